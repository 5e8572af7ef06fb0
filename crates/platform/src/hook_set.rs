//! Sets of hooks, with which a row of a table says where it applies.

use crate::{Attach as A, Hook, ProgramType as P};

/// A bit for each attach type, and one for each program type without an attach type. It is a plain
/// integer so that constants can be combined with `|` and `& !`.
pub(crate) type HookSet = u128;

/// The programs that are attached there.
pub(crate) const fn at(attach: A) -> HookSet {
    1 << (64 + attach as u32)
}

/// All programs of a type.
const fn of(ty: P) -> HookSet {
    let (mut set, mut rest) = (1 << ty as u32, ty.attach_types());
    while let [first, others @ ..] = rest {
        (set, rest) = (set | at(*first), others);
    }
    set
}

impl Hook {
    pub(crate) fn is_in(self, set: HookSet) -> bool {
        let is_attached = self.attach.program_type() == Some(self.program_type);
        set & if is_attached { at(self.attach) } else { 1 << self.program_type as u32 } != 0
    }
}

pub(crate) const NONE: HookSet = 0;
/// A replacement has no interface of its own: it takes that of the program that it replaces.
/// kopsc's own hooks have only the rows that name them.
pub(crate) const ALL: HookSet = !(of(P::Ext) | OWN);

pub(crate) const SOCKET: HookSet = of(P::SocketFilter);
pub(crate) const KPROBE: HookSet = of(P::Kprobe);
pub(crate) const SCHED_CLS: HookSet = of(P::SchedCls);
pub(crate) const SCHED_ACT: HookSet = of(P::SchedAct);
pub(crate) const TRACEPOINT: HookSet = of(P::Tracepoint);
pub(crate) const XDP: HookSet = of(P::Xdp);
pub(crate) const PERF_EVENT: HookSet = of(P::PerfEvent);
pub(crate) const CGROUP_SKB: HookSet = of(P::CgroupSkb);
pub(crate) const CGROUP_SOCK: HookSet = of(P::CgroupSock);
pub(crate) const LWT_IN: HookSet = of(P::LwtIn);
pub(crate) const LWT_OUT: HookSet = of(P::LwtOut);
pub(crate) const LWT_XMIT: HookSet = of(P::LwtXmit);
pub(crate) const SOCK_OPS: HookSet = of(P::SockOps);
pub(crate) const SK_SKB: HookSet = of(P::SkSkb);
pub(crate) const DEVICE: HookSet = of(P::CgroupDevice);
pub(crate) const SK_MSG: HookSet = of(P::SkMsg);
pub(crate) const RAW_READ_ONLY: HookSet = of(P::RawTracepoint);
pub(crate) const SOCK_ADDR: HookSet = of(P::CgroupSockAddr);
pub(crate) const SEG6: HookSet = of(P::LwtSeg6local);
pub(crate) const LIRC: HookSet = of(P::LircMode2);
pub(crate) const REUSEPORT: HookSet = of(P::SkReuseport);
pub(crate) const DISSECTOR: HookSet = of(P::FlowDissector);
pub(crate) const SYSCTL: HookSet = of(P::CgroupSysctl);
pub(crate) const RAW_WRITABLE: HookSet = of(P::RawTracepointWritable);
pub(crate) const SOCKOPT: HookSet = of(P::CgroupSockopt);
pub(crate) const TRACING: HookSet = of(P::Tracing);
pub(crate) const STRUCT_OPS: HookSet = of(P::StructOps);
pub(crate) const LSM: HookSet = of(P::Lsm);
pub(crate) const SK_LOOKUP: HookSet = of(P::SkLookup);
pub(crate) const SYSCALL: HookSet = of(P::Syscall);
pub(crate) const NETFILTER: HookSet = of(P::Netfilter);
pub(crate) const SECCOMP: HookSet = of(P::Seccomp);
pub(crate) const EKCFI: HookSet = of(P::Ekcfi);

pub(crate) const OWN: HookSet = SECCOMP | EKCFI;
pub(crate) const TC: HookSet = SCHED_CLS | SCHED_ACT;
pub(crate) const LWT: HookSet = LWT_IN | LWT_OUT | LWT_XMIT | SEG6;
pub(crate) const RAW: HookSet = RAW_READ_ONLY | RAW_WRITABLE;
/// The hooks that can fire almost anywhere in the kernel.
pub(crate) const PROBES: HookSet = KPROBE | TRACEPOINT | PERF_EVENT | RAW;
pub(crate) const CGROUP: HookSet =
    CGROUP_SKB | CGROUP_SOCK | SOCK_ADDR | SOCK_OPS | DEVICE | SYSCTL | SOCKOPT;
/// The hooks that may store into the packet.
pub(crate) const PACKET_WRITERS: HookSet = XDP | TC | LWT_XMIT | SK_SKB | SK_MSG | SOCKOPT;
