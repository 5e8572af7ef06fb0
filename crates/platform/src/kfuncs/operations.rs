//! The kfuncs of struct_ops: schedulers, TCP congestion control and input devices.

use super::{TRACERS, fixed, rcu};
use crate::Access::{ReadWrite, Write};
use crate::Arg::*;
use crate::hook_set::*;
use crate::row::{kernel, kfuncs};
use crate::{Arg, Helper, Iter};

const QUEUED: &Iter = &Iter { name: "bpf_iter_scx_dsq", size: 48, needs_rcu: true, restarts: true };
const TASK: Arg = rcu("task_struct");
const MASK: Arg = rcu("cpumask");
const OBSERVERS: HookSet = STRUCT_OPS | TRACERS | SYSCALL;

/// Each checks at run time which of the scheduler's operations has called it.
pub(super) const ROWS: &[Helper] = kfuncs! {
    scx_bpf_select_cpu_dfl(TASK, Number, Number, fixed(1, Write)) -> Number, STRUCT_OPS;
    scx_bpf_dispatch(TASK, Number, Number, Number) -> Nothing, STRUCT_OPS;
    scx_bpf_dispatch_vtime(TASK, Number, Number, Number, Number) -> Nothing, STRUCT_OPS;
    scx_bpf_dispatch_nr_slots() -> Number, STRUCT_OPS;
    scx_bpf_dispatch_cancel() -> Nothing, STRUCT_OPS;
    scx_bpf_consume(Number) -> Number, STRUCT_OPS;
    scx_bpf_reenqueue_local() -> Number, STRUCT_OPS;
    scx_bpf_create_dsq(Number, Number) -> Number, STRUCT_OPS | SYSCALL, sleeps;
    scx_bpf_destroy_dsq(Number) -> Nothing, STRUCT_OPS | SYSCALL;
    scx_bpf_dsq_nr_queued(Number) -> Number, OBSERVERS;
    bpf_iter_scx_dsq_new(NewIterator(QUEUED), Number, Number) -> Number, OBSERVERS;
    bpf_iter_scx_dsq_next(NextOf(QUEUED)) -> rcu_element("task_struct"), STRUCT_OPS | SYSCALL;
    bpf_iter_scx_dsq_destroy(EndIterator(QUEUED)) -> Nothing, STRUCT_OPS | SYSCALL;
    scx_bpf_kick_cpu(Number, Number) -> Nothing, OBSERVERS;
    scx_bpf_cpuperf_cap(Number) -> Number, OBSERVERS;
    scx_bpf_cpuperf_cur(Number) -> Number, OBSERVERS;
    scx_bpf_cpuperf_set(Number, Number) -> Nothing, OBSERVERS;
    scx_bpf_nr_cpu_ids() -> Number, OBSERVERS;
    scx_bpf_cpu_rq(Number) -> walked("rq", false), OBSERVERS;
    scx_bpf_get_possible_cpumask() -> always_acquired("cpumask"), OBSERVERS;
    scx_bpf_get_online_cpumask() -> always_acquired("cpumask"), OBSERVERS;
    scx_bpf_get_idle_cpumask() -> always_acquired("cpumask"), OBSERVERS;
    scx_bpf_get_idle_smtmask() -> always_acquired("cpumask"), OBSERVERS;
    scx_bpf_put_cpumask(ReleaseKernel("cpumask")) -> Nothing, OBSERVERS;
    scx_bpf_put_idle_cpumask(ReleaseKernel("cpumask")) -> Nothing, OBSERVERS;
    scx_bpf_test_and_clear_cpu_idle(Number) -> Number, OBSERVERS;
    scx_bpf_pick_idle_cpu(MASK, Number) -> Number, OBSERVERS;
    scx_bpf_pick_any_cpu(MASK, Number) -> Number, OBSERVERS;
    scx_bpf_task_running(TASK) -> Number, OBSERVERS;
    scx_bpf_task_cpu(TASK) -> Number, OBSERVERS;
    scx_bpf_task_cgroup(TASK) -> always_acquired("cgroup"), OBSERVERS;
};

const SOCK: Arg = kernel("sock");
const TCP: Arg = kernel("tcp_sock");

pub(super) const CONGESTION: &[Helper] = kfuncs! {
    tcp_slow_start(TCP, Number) -> Number, STRUCT_OPS;
    tcp_cong_avoid_ai(TCP, Number, Number) -> Nothing, STRUCT_OPS;
    tcp_reno_ssthresh(SOCK) -> Number, STRUCT_OPS;
    tcp_reno_cong_avoid(SOCK, Number, Number) -> Nothing, STRUCT_OPS;
    tcp_reno_undo_cwnd(SOCK) -> Number, STRUCT_OPS;
    cubictcp_init(SOCK) -> Nothing, STRUCT_OPS;
    cubictcp_recalc_ssthresh(SOCK) -> Number, STRUCT_OPS;
    cubictcp_cong_avoid(SOCK, Number, Number) -> Nothing, STRUCT_OPS;
    cubictcp_state(SOCK, Number) -> Nothing, STRUCT_OPS;
    cubictcp_cwnd_event(SOCK, Number) -> Nothing, STRUCT_OPS;
    cubictcp_acked(SOCK, kernel("ack_sample")) -> Nothing, STRUCT_OPS;
    dctcp_init(SOCK) -> Nothing, STRUCT_OPS;
    dctcp_update_alpha(SOCK, Number) -> Nothing, STRUCT_OPS;
    dctcp_cwnd_event(SOCK, Number) -> Nothing, STRUCT_OPS;
    dctcp_ssthresh(SOCK) -> Number, STRUCT_OPS;
    dctcp_cwnd_undo(SOCK) -> Number, STRUCT_OPS;
    dctcp_state(SOCK, Number) -> Nothing, STRUCT_OPS;
    bbr_init(SOCK) -> Nothing, STRUCT_OPS;
    bbr_main(SOCK, Number, Number, kernel("rate_sample")) -> Nothing, STRUCT_OPS;
    bbr_sndbuf_expand(SOCK) -> Number, STRUCT_OPS;
    bbr_undo_cwnd(SOCK) -> Number, STRUCT_OPS;
    bbr_cwnd_event(SOCK, Number) -> Nothing, STRUCT_OPS;
    bbr_ssthresh(SOCK) -> Number, STRUCT_OPS;
    bbr_min_tso_segs(SOCK) -> Number, STRUCT_OPS;
    bbr_set_state(SOCK, Number) -> Nothing, STRUCT_OPS;
};

const HID: Arg = kernel("hid_bpf_ctx");
const DRIVERS: HookSet = STRUCT_OPS | SYSCALL;

pub(super) const DEVICES: &[Helper] = kfuncs! {
    hid_bpf_get_data(HID, Number, RecordSize) -> Bytes, STRUCT_OPS;
    hid_bpf_allocate_context(Number) -> acquired("hid_bpf_ctx"), DRIVERS, sleeps;
    hid_bpf_release_context(ReleaseKernel("hid_bpf_ctx")) -> Nothing, DRIVERS, sleeps;
    hid_bpf_hw_request(HID, Buffer(ReadWrite), Size(0), Number, Number) -> Number, DRIVERS, sleeps;
    hid_bpf_hw_output_report(HID, Buffer(ReadWrite), Size(0)) -> Number, DRIVERS, sleeps;
    hid_bpf_input_report(HID, Number, Buffer(ReadWrite), Size(0)) -> Number, DRIVERS, sleeps;
    hid_bpf_try_input_report(HID, Number, Buffer(ReadWrite), Size(0)) -> Number, STRUCT_OPS;
};
