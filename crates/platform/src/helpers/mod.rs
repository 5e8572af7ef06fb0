//! The helpers of Linux 6.12, as a privileged loader gets them, and those of the heap.
//!
//! A helper has several rows where hooks differ in its prototype. No hook has two of them.

mod cfi;
mod generic;
mod heap;
mod ids;
mod maps;
mod network;
mod seccomp;
mod socket;
mod targets;
mod tracing;

use std::sync::LazyLock;

use kopsc_isa::HelperId;

pub use self::heap::needs_heap;
pub use self::ids::*;
pub use self::targets::allows_target;
use crate::hook_set::*;
use crate::{Arg, Helper, Hook, MapType};

/// The hooks that have the common helpers. Infrared decoders have only a few of them.
const BASE: HookSet = ALL & !LIRC;
/// The hooks that have the helpers of trampolines.
const TYPED: HookSet = TRACING | LSM | SYSCALL;
const TRACERS: HookSet = PROBES | TYPED;
/// The cgroup hooks that run on behalf of the current task.
const CURRENT: HookSet = CGROUP & !(CGROUP_SKB | SOCK_OPS);
#[rustfmt::skip]
const SOCKET_BASE: HookSet = SOCKET | TC | XDP | LWT | DISSECTOR | CGROUP_SKB | SOCK_ADDR | SOCK_OPS
    | SK_MSG | SK_SKB | SK_LOOKUP;

/// The hooks on which a dynptr can be a writable view of a `struct sk_buff`.
pub(crate) const SKB_WRITERS: HookSet = TC | SK_SKB | LWT_XMIT;

/// One name a line, from helper 0 on.
const NAMES: &str = include_str!("names.txt");

#[rustfmt::skip]
const TABLES: &[&[Helper]] = &[
    generic::ROWS, maps::ROWS, network::ROWS, socket::ROWS, tracing::ROWS, seccomp::ROWS, cfi::ROWS,
];

/// The helpers that have no row: each one's number, the hooks that have it, and why.
const UNMODELLED: &[(u32, HookSet, &str)] =
    &[(166, SYSCALL, "it reads and writes through addresses in its buffer, which nothing checks")];

/// The rows of each helper, by its number.
static ROWS: LazyLock<Vec<Vec<&Helper>>> = LazyLock::new(|| {
    let mut rows = vec![Vec::new(); NAMES.lines().count()];
    TABLES.iter().copied().flatten().for_each(|row| rows[row.id.0 as usize].push(row));
    rows
});

/// The name of a helper, without `bpf_`, if Linux 6.12 or the heap has it.
pub fn name(id: HelperId) -> Option<&'static str> {
    of_heap(id).map(Helper::name).or_else(|| NAMES.lines().nth(id.0 as usize).filter(|_| id.0 != 0))
}

/// The name by which C calls a helper.
pub fn c_name(id: HelperId) -> Option<String> {
    of_heap(id).map(|row| row.c_name.into()).or_else(|| Some(format!("bpf_{}", name(id)?)))
}

fn of_heap(id: HelperId) -> Option<&'static Helper> {
    heap::ROWS.iter().find(|row| row.id == id)
}

/// The number of the helper with this name, without `bpf_`.
pub fn by_name(name: &str) -> Option<HelperId> {
    let linux = (0..).zip(NAMES.lines()).skip(1).map(|(id, name)| (HelperId(id), name));
    let own = heap::ROWS.iter().map(|row| (row.id, row.name()));
    linux.chain(own).find(|row| row.1 == name).map(|row| row.0)
}

/// Every helper of Linux that programs on a hook may call, by ascending number.
pub fn all(hook: Hook) -> impl Iterator<Item = &'static Helper> {
    ROWS.iter().flatten().copied().filter(move |row| row.is_for(hook))
}

/// The row of a helper, if programs on this hook may call it.
pub fn find(hook: Hook, id: HelperId) -> Option<&'static Helper> {
    match ROWS.get(id.0 as usize) {
        Some(rows) => rows.iter().copied().find(|row| row.is_for(hook)),
        None => of_heap(id).filter(|row| row.is_for(hook)),
    }
}

/// The row for a call whose map has this type. An update takes a socket for a map of sockets, and
/// a peek reads its value for a Bloom filter. In all other cases this is what [`find`] gives.
pub fn find_for_map(hook: Hook, id: HelperId, map_type: MapType) -> Option<&'static Helper> {
    let takes =
        |row: &Helper| matches!(row.args, [Arg::Map(types, _), ..] if types.contains(&map_type));
    let other =
        maps::FOR_OTHER_MAPS.iter().find(|row| row.id == id && row.is_for(hook) && takes(row));
    other.or_else(|| find(hook, id))
}

/// Why a helper that Linux gives to this hook has no row. Calls to it are unsupported.
pub fn unmodelled(hook: Hook, id: HelperId) -> Option<&'static str> {
    UNMODELLED.iter().find(|row| row.0 == id.0 && hook.is_in(row.1)).map(|row| row.2)
}

/// Section names whose programs may call a helper: one for each program type.
pub fn hooks_with(id: HelperId) -> Vec<&'static str> {
    let mut sections: Vec<_> = Hook::sections().filter(|row| find(row.1, id).is_some()).collect();
    sections.dedup_by_key(|row| row.1.program_type);
    sections.into_iter().map(|row| row.0).collect()
}

/// Why one of kopsc's own hooks lacks a helper, if there is more to say than that it does.
pub fn why_withheld(hook: Hook, id: HelperId) -> Option<&'static str> {
    let reads_user = |name: &str| name.starts_with("probe_read") || name.starts_with("copy_from");
    match name(id)? {
        name if hook.is_in(SECCOMP) && reads_user(name) => {
            Some("a process's memory can change between the filter's check and the call's use")
        }
        "get_current_task" | "get_current_task_btf" if hook.is_in(SECCOMP) => {
            Some("task storage is always the calling thread's here, so pass NULL for the task")
        }
        _ if hook.is_in(EKCFI) => Some("a policy has only helpers that make no indirect call"),
        _ => None,
    }
}

/// A helper of `hook` that does the job of the one with this name, which `hook` lacks.
pub fn kin(hook: Hook, name: &str) -> Option<&'static Helper> {
    let swaps = [("probe_read", "probe_read_kernel"), ("skb_", "xdp_"), ("xdp_", "skb_")];
    let names = swaps
        .into_iter()
        .filter_map(|(old, new)| Some(format!("{new}{}", name.strip_prefix(old)?)));
    names.into_iter().find_map(|name| find(hook, by_name(&name)?))
}
