//! The kfuncs of tasks, cgroups, processor masks, files, keys and probes.

use super::{GENERAL, TRACERS, rcu, trusted};
use crate::Access::{Read, Write};
use crate::Arg::*;
use crate::Attach::{TraceIter, TraceKprobeSession};
use crate::hook_set::*;
use crate::row::{kernel, kfuncs};
use crate::{Arg, Helper, Iter};

const AREAS: &Iter = &Iter { name: "bpf_iter_task_vma", size: 8, needs_rcu: false, restarts: true };
const MEMBERS: &Iter =
    &Iter { name: "bpf_iter_css_task", size: 8, needs_rcu: false, restarts: false };
const STATES: &Iter = &Iter { name: "bpf_iter_css", size: 24, needs_rcu: true, restarts: true };
const TASKS: &Iter = &Iter { name: "bpf_iter_task", size: 24, needs_rcu: true, restarts: false };

const TASK: Arg = rcu("task_struct");
const LIVE_TASK: Arg = trusted("task_struct");
const GROUP: Arg = rcu("cgroup");
const STATE: Arg = trusted("cgroup_subsys_state");
const MASK: Arg = rcu("cpumask");
const OWN_MASK: Arg = rcu("bpf_cpumask");

const MASKS: HookSet = TRACERS | STRUCT_OPS | SYSCALL;
/// Hooks that never run under the lock of a cgroup's members, besides those that sleep.
const UNLOCKED: HookSet = LSM | at(TraceIter);

pub(super) const ROWS: &[Helper] = kfuncs! {
    bpf_task_acquire(TASK) -> acquired("task_struct"), GENERAL;
    bpf_task_from_pid(Number) -> acquired("task_struct"), GENERAL;
    bpf_task_release(ReleaseKernel("task_struct")) -> Nothing, GENERAL;
    bpf_task_under_cgroup(TASK, GROUP) -> Number, GENERAL;
    bpf_task_get_cgroup1(TASK, Number) -> acquired("cgroup"), GENERAL;
    bpf_send_signal_task(LIVE_TASK, Number, Number, Number) -> Number, GENERAL;
    bpf_cgroup_acquire(GROUP) -> acquired("cgroup"), GENERAL;
    bpf_cgroup_ancestor(GROUP, Number) -> acquired("cgroup"), GENERAL;
    bpf_cgroup_from_id(Number) -> acquired("cgroup"), GENERAL;
    bpf_cgroup_release(ReleaseKernel("cgroup")) -> Nothing, GENERAL;
    cgroup_rstat_flush(kernel("cgroup")) -> Nothing, TRACERS, sleeps;
    bpf_map_sum_elem_count(trusted("bpf_map")) -> Number, ALL;

    bpf_iter_task_new(NewIterator(TASKS), OrNull(&LIVE_TASK), Number) -> Number, ALL;
    bpf_iter_task_next(NextOf(TASKS)) -> rcu_element("task_struct"), ALL;
    bpf_iter_task_destroy(EndIterator(TASKS)) -> Nothing, ALL;
    bpf_iter_task_vma_new(NewIterator(AREAS), TASK, Number) -> Number, ALL;
    bpf_iter_task_vma_next(NextOf(AREAS)) -> pinned_element("vm_area_struct"), ALL;
    bpf_iter_task_vma_destroy(EndIterator(AREAS)) -> Nothing, ALL;
    bpf_iter_css_new(NewIterator(STATES), STATE, Number) -> Number, ALL;
    bpf_iter_css_next(NextOf(STATES)) -> rcu_element("cgroup_subsys_state"), ALL;
    bpf_iter_css_destroy(EndIterator(STATES)) -> Nothing, ALL;
    bpf_iter_css_task_new(NewIterator(MEMBERS), STATE, Number) -> Number, UNLOCKED;
    bpf_iter_css_task_new(NewIterator(MEMBERS), STATE, Number) -> Number, ALL & !UNLOCKED, if_sleepable(true);
    bpf_iter_css_task_next(NextOf(MEMBERS)) -> pinned_element("task_struct"), ALL;
    bpf_iter_css_task_destroy(EndIterator(MEMBERS)) -> Nothing, ALL;

    bpf_cpumask_create() -> acquired("bpf_cpumask"), MASKS;
    bpf_cpumask_acquire(trusted("bpf_cpumask")) -> always_acquired("bpf_cpumask"), MASKS;
    bpf_cpumask_release(ReleaseKernel("bpf_cpumask")) -> Nothing, MASKS;
    bpf_cpumask_first(MASK) -> Number, MASKS;
    bpf_cpumask_first_zero(MASK) -> Number, MASKS;
    bpf_cpumask_first_and(MASK, MASK) -> Number, MASKS;
    bpf_cpumask_any_distribute(MASK) -> Number, MASKS;
    bpf_cpumask_any_and_distribute(MASK, MASK) -> Number, MASKS;
    bpf_cpumask_test_cpu(Number, MASK) -> Number, MASKS;
    bpf_cpumask_equal(MASK, MASK) -> Number, MASKS;
    bpf_cpumask_intersects(MASK, MASK) -> Number, MASKS;
    bpf_cpumask_subset(MASK, MASK) -> Number, MASKS;
    bpf_cpumask_empty(MASK) -> Number, MASKS;
    bpf_cpumask_full(MASK) -> Number, MASKS;
    bpf_cpumask_weight(MASK) -> Number, MASKS;
    bpf_cpumask_set_cpu(Number, OWN_MASK) -> Nothing, MASKS;
    bpf_cpumask_clear_cpu(Number, OWN_MASK) -> Nothing, MASKS;
    bpf_cpumask_test_and_set_cpu(Number, OWN_MASK) -> Number, MASKS;
    bpf_cpumask_test_and_clear_cpu(Number, OWN_MASK) -> Number, MASKS;
    bpf_cpumask_setall(OWN_MASK) -> Nothing, MASKS;
    bpf_cpumask_clear(OWN_MASK) -> Nothing, MASKS;
    bpf_cpumask_copy(OWN_MASK, MASK) -> Nothing, MASKS;
    bpf_cpumask_and(OWN_MASK, MASK, MASK) -> Number, MASKS;
    bpf_cpumask_or(OWN_MASK, MASK, MASK) -> Nothing, MASKS;
    bpf_cpumask_xor(OWN_MASK, MASK, MASK) -> Nothing, MASKS;

    bpf_get_task_exe_file(LIVE_TASK) -> acquired("file"), LSM, in_run;
    bpf_put_file(ReleaseKernel("file")) -> Nothing, LSM;
    bpf_path_d_path(trusted("path"), Buffer(Write), Size(0)) -> Number, LSM, in_run;
    bpf_get_dentry_xattr(trusted("dentry"), Text, Dynptr(Write)) -> Number, LSM, sleeps;
    bpf_get_file_xattr(trusted("file"), Text, Dynptr(Write)) -> Number, LSM, sleeps;
    bpf_get_fsverity_digest(trusted("file"), Dynptr(Write)) -> Number, LSM;

    bpf_lookup_user_key(Number, Number) -> acquired("bpf_key"), TRACERS, sleeps;
    bpf_lookup_system_key(Number) -> acquired("bpf_key"), TRACERS;
    bpf_key_put(ReleaseKernel("bpf_key")) -> Nothing, TRACERS;
    bpf_verify_pkcs7_signature(Dynptr(Read), Dynptr(Read), trusted("bpf_key")) -> Number, TRACERS, sleeps;

    bpf_session_is_return() -> Number, at(TraceKprobeSession);
    bpf_session_cookie() -> Cookie, at(TraceKprobeSession);
};
