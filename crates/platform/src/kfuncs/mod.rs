//! The kernel functions that Linux 6.12 on x86-64 lets programs call by name.

mod generic;
mod network;
mod operations;
mod system;

use crate::hook_set::*;
use crate::typed::Trust;
use crate::{Arg, Helper, Hook, Link, Ret};

/// The hooks that share the kfuncs of tracing programs.
const TRACERS: HookSet = TRACING | TRACEPOINT | PERF_EVENT | LSM;
/// The hooks that have allocations, lists, trees, exceptions, and references to tasks and cgroups.
const GENERAL: HookSet = TRACERS | SCHED_CLS | XDP | STRUCT_OPS | SYSCALL | CGROUP & !SOCK_OPS;

/// The kfuncs of the kernel proper.
const BUILT_IN: &[&[Helper]] = &[generic::ROWS, network::ROWS, operations::ROWS, system::ROWS];
/// Those that a module may provide.
const MODULAR: &[&[Helper]] = &[network::MODULAR, operations::CONGESTION, operations::DEVICES];

/// The kfuncs that have no row.
#[rustfmt::skip]
const UNMODELLED: &[&str] = &[
    // It stops the kernel.
    "crash_kexec",
    // It indexes by a processor's number that it does not check.
    "cgroup_rstat_updated",
    // They read a format up to its NUL, and programs keep that format in writable memory.
    "scx_bpf_dump_bstr", "scx_bpf_error_bstr", "scx_bpf_exit_bstr",
    // They take an iterator without advancing it.
    "scx_bpf_dispatch_from_dsq", "scx_bpf_dispatch_from_dsq_set_slice",
    "scx_bpf_dispatch_from_dsq_set_vtime", "scx_bpf_dispatch_vtime_from_dsq",
    // They serve only the kernel's own tests.
    "bpf_kfunc_call_memb_release", "bpf_kfunc_call_test_release", "bpf_modify_return_test_tp",
];

/// The kfuncs that are linked as helpers of the [heap](crate::heap).
const OF_HEAP: &[&str] = &["bpf_arena_alloc_pages", "bpf_arena_free_pages"];

/// Why a kfunc has no row for a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    /// Linux has it, but not for this program.
    NotForHook,
    /// It has no model.
    Unmodelled,
}

/// Every row.
pub fn all() -> impl Iterator<Item = &'static Helper> {
    BUILT_IN.iter().chain(MODULAR).copied().flatten()
}

fn has(table: &[Helper], name: &str) -> bool {
    table.iter().any(|row| row.c_name == name)
}

/// The row of a kfunc for a program on `hook` that is attached to `target`. It searches the tables,
/// so a caller that asks often should keep the answer.
pub fn find(hook: Hook, target: &str, name: &str) -> Result<&'static Helper, Absent> {
    let mut rows = all().filter(|row| row.c_name == name).peekable();
    rows.peek().ok_or(Absent::Unmodelled)?;
    // These rely on a locked TCP socket.
    if has(operations::CONGESTION, name) && !target.starts_with("tcp_congestion_ops.") {
        return Err(Absent::NotForHook);
    }
    rows.find(|row| row.is_for(hook)).ok_or(Absent::NotForHook)
}

/// Whether Linux 6.12 has a kfunc with this name.
pub fn is_known(name: &str) -> bool {
    all().any(|row| row.c_name == name) || OF_HEAP.contains(&name) || UNMODELLED.contains(&name)
}

/// Whether a kfunc may be in a module, so that the BTF of the kernel itself need not have it.
pub fn is_in_module(name: &str) -> bool {
    MODULAR.iter().any(|table| has(table, name))
}

/// A kernel struct that is alive for the whole call.
const fn trusted(name: &'static str) -> Arg {
    Arg::Kernel { name, needs: Trust::Trusted }
}

/// A kernel struct that RCU at least keeps from being freed.
const fn rcu(name: &'static str) -> Arg {
    Arg::Kernel { name, needs: Trust::Rcu }
}

/// A small struct or a number that is passed by its address.
const fn fixed(size: u32, access: crate::Access) -> Arg {
    Arg::Fixed { size, align: 1, access }
}

impl Ret {
    /// NULL, or a new reference.
    const fn acquired(name: &'static str) -> Self {
        Self::Kernel { name, trust: Trust::Trusted, nullable: true, link: Link::Acquires }
    }

    /// A new reference.
    const fn always_acquired(name: &'static str) -> Self {
        Self::Kernel { name, trust: Trust::Trusted, nullable: false, link: Link::Acquires }
    }

    /// NULL, or an element that its iterator keeps alive.
    const fn pinned_element(name: &'static str) -> Self {
        Self::Kernel { name, trust: Trust::Trusted, nullable: true, link: Link::SharesFirst }
    }

    /// NULL, or an element that RCU keeps alive.
    const fn rcu_element(name: &'static str) -> Self {
        Self::Kernel { name, trust: Trust::Rcu, nullable: true, link: Link::None }
    }
}
