//! The helpers of probes, trampolines, iterators, security modules and other small types.

use super::{TRACERS, TYPED};
use crate::Access::{Read, Write};
use crate::Arg::*;
use crate::Attach::*;
use crate::hook_set::*;
use crate::rewrite::Inline;
use crate::row::{TASK, helpers, kernel};
use crate::{Arg, Helper, MapType as M, Param, Returns, Runs};

const OUT_U64: Arg = Fixed { size: 8, align: 8, access: Write };
const EVENTS: Arg = Map(&[M::PERF_EVENT_ARRAY], Read);
const STACKS: Arg = Map(&[M::STACK_TRACE], Read);
const INODES: Arg = Map(&[M::INODE_STORAGE], Read);
const INODE: Arg = kernel("inode");
const SEQ: Arg = kernel("seq_file");

const WITH_AREA: Arg = Callback(&crate::Callback {
    params: &[Param::Passed(0), Param::Kernel("vm_area_struct"), Param::Data],
    returns: Returns::within(0, 1),
    runs: Runs::Repeatedly,
});

const EOPNOTSUPP: u16 = 95;

const ENTRY: HookSet = at(TraceFentry);
const FUNCTIONS: HookSet = ENTRY | at(TraceFexit) | at(ModifyReturn);
const TRAMPOLINES: HookSet = FUNCTIONS | at(LsmMac);
const MULTI: HookSet = at(TraceKprobeMulti) | at(TraceKprobeSession) | at(TraceUprobeMulti);
const ITER: HookSet = at(TraceIter);

pub(super) const ROWS: &[Helper] = helpers! {
    4 probe_read(Buffer(Write), Size(0), Number) -> Number, TRACERS, gpl, addresses;
    45 probe_read_str(Buffer(Write), Size(0), Number) -> Length, TRACERS, gpl;
    36 probe_write_user(Number, Buffer(Read), Size(1)) -> Number, TRACERS, gpl;
    148 copy_from_user(Buffer(Write), Size(0), Number) -> Number, TRACERS, sleeps;
    191 copy_from_user_task(Buffer(Write), Size(0), Number, TASK, Number) -> Number, TRACERS, gpl, sleeps;
    109 send_signal(Number) -> Number, TRACERS;
    117 send_signal_thread(Number) -> Number, TRACERS;
    180 find_vma(TASK, Number, WITH_AREA, CallbackData, Number) -> Number, TRACERS;
    58 override_return(Context, Number) -> Number, KPROBE, gpl;

    27 get_stackid(Context, STACKS, Number) -> Number, TRACERS & !PERF_EVENT, gpl;
    27 get_stackid(Context, STACKS, Number) -> Number, PERF_EVENT;
    67 get_stack(Context, Buffer(Write), Size(0), Number) -> Length, TRACERS & !KPROBE, gpl;
    67 get_stack(Context, Buffer(Write), Size(0), Number) -> Length, KPROBE, gpl, if_sleepable(false);
    67 get_stack(Context, Buffer(Write), Size(0), Number) -> Length, KPROBE, gpl, if_sleepable(true), sleeps;
    141 get_task_stack(TASK, Buffer(Write), Size(0), Number) -> Length, TRACERS, if_sleepable(false);
    141 get_task_stack(TASK, Buffer(Write), Size(0), Number) -> Length, TRACERS, if_sleepable(true), sleeps;

    22 perf_event_read(EVENTS, Number) -> Number, TRACERS, gpl;
    55 perf_event_read_value(EVENTS, Number, Buffer(Write), Size(1)) -> Number, TRACERS, gpl;
    56 perf_prog_read_value(Context, Buffer(Write), Size(1)) -> Number, PERF_EVENT, gpl;
    119 read_branch_records(Context, BufferOrNull(Write), Size(0), Number) -> Number, PERF_EVENT, gpl;
    176 get_branch_snapshot(Buffer(Write), Size(0), Optional) -> Number, TRACERS, gpl;
    111 skb_output(kernel("sk_buff"), EVENTS, Number, Buffer(Read), Size(0)) -> Number, TYPED, gpl;
    121 xdp_output(kernel("xdp_buff"), EVENTS, Number, Buffer(Read), Size(0)) -> Number, TYPED, gpl;
    188 xdp_get_buff_len(kernel("xdp_buff")) -> Number, TYPED;

    173 get_func_ip(Context) -> Number, FUNCTIONS, gpl, inline(Inline::TracedAddress);
    173 get_func_ip(Context) -> Number, KPROBE & !MULTI, gpl;
    173 get_func_ip(Context) -> Number, MULTI;
    174 get_attach_cookie(Context) -> Number, PROBES | TRAMPOLINES | at(TraceRawTp);
    183 get_func_arg(Context, Number, OUT_U64) -> Number, TRAMPOLINES, addresses, inline(Inline::TracedArgument);
    184 get_func_ret(Context, OUT_U64) -> Number, TRAMPOLINES & !ENTRY, addresses, inline(Inline::TracedResult);
    184 get_func_ret(Context, OUT_U64) -> Number, ENTRY, addresses, inline(Inline::Error(EOPNOTSUPP));
    185 get_func_arg_cnt(Context) -> Number, TRAMPOLINES, inline(Inline::TracedCount);

    126 seq_printf(SEQ, Buffer(Read), Size(1), BufferOrNull(Read), Size(0)) -> Number, ITER, gpl, follows;
    127 seq_write(SEQ, Buffer(Read), Size(0)) -> Number, ITER, gpl;
    150 seq_printf_btf(SEQ, Buffer(Read), Size(0), Number) -> Number, ITER, gpl, follows;
    147 d_path(kernel("path"), Buffer(Write), Size(0)) -> Number, FUNCTIONS | ITER | LSM, in_run;

    145 inode_storage_get(INODES, OrNull(&INODE), OrNull(&Value(Read)), Number) -> ValueOrNull, LSM, allocates;
    146 inode_storage_delete(INODES, OrNull(&INODE)) -> Number, LSM;
    159 bprm_opts_set(kernel("linux_binprm"), Number) -> Number, LSM;
    161 ima_inode_hash(INODE, Buffer(Write), Size(1)) -> Number, LSM, sleeps;
    193 ima_file_hash(kernel("file"), Buffer(Write), Size(1)) -> Number, LSM, sleeps;

    167 btf_find_by_name_kind(Buffer(Read), Size(1), Number, Number) -> Number, SYSCALL, sleeps;
    168 sys_close(Number) -> Number, SYSCALL, sleeps;
    179 kallsyms_lookup_name(Buffer(Read), Size(0), Number, OUT_U64) -> Number, SYSCALL, addresses;

    77 rc_repeat(Context) -> Number, LIRC, gpl;
    78 rc_keydown(Context, Number, Number, Number) -> Number, LIRC, gpl;
    92 rc_pointer_rel(Context, Number, Number) -> Number, LIRC, gpl;
};
