//! The helpers of system-call filters: those that mean the same in the kernel and in a supervisor.

use super::generic::{EACH_ROUND, INITIAL};
use super::maps::QUEUES;
use crate::Access::{Read, Write};
use crate::Arg::*;
use crate::hook_set::SECCOMP;
use crate::rewrite::Rewrite;
use crate::row::helpers;
use crate::{Arg, Helper, MapOp, MapType as M};

/// A supervisor has no copy of a map for each CPU.
const KEYED: &[M] = &[M::HASH, M::ARRAY, M::LRU_HASH, M::LPM_TRIE];
const TASKS: Arg = Map(&[M::TASK_STORAGE], Read);

pub(super) const ROWS: &[Helper] = helpers! {
    1 map_lookup_elem(Map(KEYED, Read), Key) -> ValueOrNull, SECCOMP, op(MapOp::Lookup);
    2 map_update_elem(Map(KEYED, Write), Key, Value(Read), Number) -> Number, SECCOMP, op(MapOp::Update);
    3 map_delete_elem(Map(KEYED, Write), Key) -> Number, SECCOMP, op(MapOp::Delete);
    87 map_push_elem(Map(QUEUES, Write), Value(Read), Number) -> Number, SECCOMP, op(MapOp::Push);
    88 map_pop_elem(Map(QUEUES, Write), Value(Write)) -> Number, SECCOMP, op(MapOp::Pop);
    89 map_peek_elem(Map(QUEUES, Read), Value(Write)) -> Number, SECCOMP, op(MapOp::Peek);
    156 task_storage_get(TASKS, Number, INITIAL, Number) -> ValueOrNull, SECCOMP, rewrite(Rewrite::OwnTask);
    157 task_storage_delete(TASKS, Number) -> Number, SECCOMP, rewrite(Rewrite::OwnTask);

    5 ktime_get_ns() -> Number, SECCOMP;
    125 ktime_get_boot_ns() -> Number, SECCOMP;
    7 get_prandom_u32() -> Number, SECCOMP;
    14 get_current_pid_tgid() -> Number, SECCOMP;
    6 trace_printk(Buffer(Read), Size(1), Optional, Optional, Optional) -> Number, SECCOMP, gpl;
    181 loop(Number, EACH_ROUND, CallbackData, Number) -> Number, SECCOMP;
};
