//! The helpers that belong to no subsystem.

use super::{BASE, CURRENT, SKB_WRITERS, SOCKET_BASE, TRACERS};
use crate::Access::{Read, Write};
use crate::Arg::*;
use crate::hook_set::*;
use crate::rewrite::{Hidden, Hot, Rewrite};
use crate::row::{TASK, helpers, kernel};
use crate::{Arg, Helper, MapType as M, Param, Returns, Runs};

const OUT_U64: Arg = Fixed { size: 8, align: 8, access: Write };
pub(super) const INITIAL: Arg = OrNull(&Value(Read));
const CGROUP_OR_NULL: Arg = OrNull(&kernel("cgroup"));
const EVENTS: Arg = Map(&[M::PERF_EVENT_ARRAY], Read);

pub(super) const EACH_ROUND: Arg = Callback(&crate::Callback {
    params: &[Param::Index, Param::Data],
    returns: Returns::within(0, 1),
    runs: Runs::Counted,
});
const ON_EXPIRY: Arg = Callback(&crate::Callback {
    params: &[Param::Map, Param::Key, Param::Value],
    returns: Returns::within(0, 0),
    runs: Runs::Later { sleepable: false },
});

const OUTPUT: HookSet = TRACERS | CGROUP | SOCKET | TC | XDP | LWT | SK_MSG | SK_SKB | SK_LOOKUP;
const COARSE: HookSet = SOCKET_BASE | CGROUP_SOCK | SYSCTL | REUSEPORT | STRUCT_OPS;

pub(super) const ROWS: &[Helper] = helpers! {
    5 ktime_get_ns() -> Number, ALL;
    118 jiffies64() -> Number, BASE;
    125 ktime_get_boot_ns() -> Number, ALL;
    160 ktime_get_coarse_ns() -> Number, COARSE;
    208 ktime_get_tai_ns() -> Number, BASE;
    7 get_prandom_u32() -> Number, ALL;
    8 get_smp_processor_id() -> Cpu, BASE, rewrite(Rewrite::Hot(Hot::Cpu));
    42 get_numa_node_id() -> Number, BASE;
    153 per_cpu_ptr(PerCpu, Number) -> per_cpu(true), BASE, rewrite(Rewrite::PerCpu);
    154 this_cpu_ptr(PerCpu) -> per_cpu(false), BASE, rewrite(Rewrite::PerCpu);

    14 get_current_pid_tgid() -> Number, BASE, rewrite(Rewrite::Hot(Hot::TaskIds));
    15 get_current_uid_gid() -> Number, TRACERS | CURRENT | SK_MSG;
    16 get_current_comm(Buffer(Write), Size(1)) -> Number, TRACERS | CURRENT;
    35 get_current_task() -> Number, BASE, gpl, addresses, rewrite(Rewrite::Hot(Hot::Task));
    37 current_task_under_cgroup(Map(&[M::CGROUP_ARRAY], Read), Number) -> Number, TRACERS | CURRENT;
    80 get_current_cgroup_id() -> Number, BASE;
    120 get_ns_current_pid_tgid(Number, Number, Buffer(Write), Size(1)) -> Number, BASE;
    123 get_current_ancestor_cgroup_id(Number) -> Number, BASE;
    158 get_current_task_btf() -> trusted("task_struct"), BASE, gpl, rewrite(Rewrite::Hot(Hot::Task));
    175 task_pt_regs(TASK) -> walked("pt_regs", false), BASE, gpl;

    112 probe_read_user(Buffer(Write), Size(0), Number) -> Number, BASE, gpl;
    113 probe_read_kernel(Buffer(Write), Size(0), Number) -> Number, BASE, gpl, addresses;
    114 probe_read_user_str(Buffer(Write), Size(0), Number) -> Length, BASE, gpl;
    115 probe_read_kernel_str(Buffer(Write), Size(0), Number) -> Length, BASE, gpl;

    6 trace_printk(Buffer(Read), Size(1), Optional, Optional, Optional) -> Number, ALL, gpl;
    25 perf_event_output(Context, EVENTS, Number, Buffer(Read), Size(0)) -> Number, OUTPUT, gpl;
    105 strtol(Buffer(Read), Size(1), Number, OUT_U64) -> Number, BASE;
    106 strtoul(Buffer(Read), Size(1), Number, OUT_U64) -> Number, BASE;
    149 snprintf_btf(Buffer(Write), Size(1), Buffer(Read), Size(1), Number) -> Number, BASE, follows;
    165 snprintf(BufferOrNull(Write), Size(0), Text, BufferOrNull(Read), Size(0)) -> Number, BASE, gpl, follows;
    177 trace_vprintk(Buffer(Read), Size(1), BufferOrNull(Read), Size(0)) -> Number, BASE, gpl, follows;
    182 strncmp(Buffer(Read), Size(1), Text) -> Number, BASE;

    93 spin_lock(Lock) -> Nothing, BASE;
    94 spin_unlock(Unlock) -> Nothing, BASE, locked;
    169 timer_init(Timer, Map(M::WITH_TIMERS, Read), Number) -> Number, BASE, gpl;
    170 timer_set_callback(Timer, ON_EXPIRY) -> Number, BASE, gpl, hides(&[Hidden::Aux]);
    171 timer_start(Timer, Number, Number) -> Number, BASE, gpl;
    172 timer_cancel(Timer) -> Number, BASE, gpl;
    181 loop(Number, EACH_ROUND, CallbackData, Number) -> Number, BASE;
    194 kptr_xchg(Kptr, NewKptr) -> OldKptr, BASE;

    197 dynptr_from_mem(DynptrSource, Size(0), Number, NewDynptr(crate::Dynptr::Local)) -> Number, BASE;
    201 dynptr_read(Buffer(Write), Size(0), Dynptr(Read), Number, Number) -> Number, BASE;
    202 dynptr_write(Dynptr(Write), Number, Buffer(Read), Size(0), Number) -> Number, BASE & !SKB_WRITERS;
    202 dynptr_write(Dynptr(Write), Number, Buffer(Read), Size(0), Number) -> Number, SKB_WRITERS, moves;
    203 dynptr_data(Dynptr(Read), Number, RecordSize) -> slice(true, false), BASE;

    156 task_storage_get(Map(&[M::TASK_STORAGE], Read), OrNull(&TASK), INITIAL, Number) -> ValueOrNull, TRACERS | STRUCT_OPS, allocates;
    157 task_storage_delete(Map(&[M::TASK_STORAGE], Read), OrNull(&TASK)) -> Number, TRACERS | STRUCT_OPS;
    210 cgrp_storage_get(Map(&[M::CGRP_STORAGE], Read), CGROUP_OR_NULL, INITIAL, Number) -> ValueOrNull, BASE, allocates;
    211 cgrp_storage_delete(Map(&[M::CGRP_STORAGE], Read), CGROUP_OR_NULL) -> Number, BASE;
};
