//! Hooks, and the rules that follow from a program's hook alone.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hook_set::*;
use crate::{Access, Arch, Attach as A, Helper, MapType as M, ProgramType as P, Record, section};

/// All that a section's name says of its programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hook {
    /// The kind of program.
    pub program_type: P,
    /// Where it is attached.
    pub attach: A,
    /// Whether it takes packets that span several buffers.
    pub fragments: bool,
    /// Whether it may sleep.
    #[serde(default)]
    pub sleepable: bool,
}

/// What a function may return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Returns {
    /// Nothing, so `r0` may be unset.
    Nothing,
    /// Any number.
    Any,
    /// A number in this range. If it is `narrow`, only its low 32 bits count.
    Within { least: i32, most: i32, narrow: bool },
}

impl Returns {
    /// A range for the whole register.
    pub const fn within(least: i32, most: i32) -> Self {
        Self::Within { least, most, narrow: false }
    }
}

impl Hook {
    /// The hook of `SEC("xdp")`.
    pub const XDP: Self = section::on(A::Xdp);

    /// Whether the back ends and the loader serve it.
    pub fn is_native(self) -> bool {
        self.refusal().is_none()
    }

    /// Why they do not.
    pub fn refusal(self) -> Option<&'static str> {
        match self.program_type {
            P::Ext => {
                Some("a replacement runs as a function of another program, which no stub can")
            }
            P::StructOps => {
                Some("only a struct_ops map can attach its programs, and none is loaded")
            }
            P::LircMode2 => {
                Some("no test kernel has infrared receivers, so no stub for them is tested")
            }
            _ => None,
        }
    }

    /// Its `expected_attach_type` for `bpf(2)`.
    pub fn attach_type(self) -> u32 {
        if self.attach == A::None { 0 } else { self.attach as u32 }
    }

    /// Whether the kernel's BTF describes its context.
    pub fn has_typed_context(self) -> bool {
        self.is_in(TRACING | LSM | STRUCT_OPS)
    }

    /// Its context on x86-64, whose name is the same everywhere.
    pub fn context(self) -> &'static Record {
        self.program_type.context()
    }

    /// Its context, which is empty if it is typed.
    pub fn context_on(self, arch: Arch) -> &'static Record {
        self.program_type.context_on(arch)
    }

    /// What its programs may return, unless their target says more.
    pub fn returns(self) -> Returns {
        let (least, most) = match self.attach {
            // Bit 1 lifts the limit on low ports, or reports congestion.
            A::CgroupInet4Bind | A::CgroupInet6Bind | A::CgroupInetEgress => (0, 3),
            A::CgroupUdp4Recvmsg | A::CgroupUdp6Recvmsg | A::CgroupUnixRecvmsg => (1, 1),
            A::CgroupInet4Getpeername | A::CgroupInet6Getpeername => (1, 1),
            A::CgroupInet4Getsockname | A::CgroupInet6Getsockname => (1, 1),
            A::CgroupUnixGetpeername | A::CgroupUnixGetsockname => (1, 1),
            A::TraceFentry | A::TraceFexit => (0, 0),
            A::TraceIter | A::TraceKprobeSession | A::LsmCgroup => (0, 1),
            _ if self.is_in(EKCFI) => return Returns::Within { least: 0, most: 2, narrow: true },
            _ if self.is_in(CGROUP | SK_LOOKUP | NETFILTER) => (0, 1),
            _ => return Returns::Any,
        };
        Returns::within(least, most)
    }

    /// What a cancelled run returns: what lets a packet go on as if there were no program, and what
    /// denies a request.
    pub fn cancelled_verdict(self) -> i32 {
        const XDP_PASS: i32 = 2;
        const TC_ACT_UNSPEC: i32 = -1;
        const EPERM: i32 = 1;
        match (self.program_type, self.attach, self.returns()) {
            (P::Xdp, ..) => XDP_PASS,
            (P::SchedCls | P::SchedAct, ..) => TC_ACT_UNSPEC,
            // This many bytes are kept.
            (P::SocketFilter, ..) => -1,
            (P::CgroupSkb | P::SkSkb | P::SkMsg | P::SkReuseport | P::SkLookup, ..) => 1,
            (P::Netfilter | P::SockOps, ..) => 1,
            // `BPF_FLOW_DISSECTOR_CONTINUE`.
            (P::FlowDissector, ..) => 129,
            (P::Lsm, A::LsmMac, _) => -EPERM,
            // `SECCOMP_RET_KILL_PROCESS`.
            (P::Seccomp, ..) => i32::MIN,
            // `EKCFI_LOG`.
            (P::Ekcfi, ..) => 1,
            (.., Returns::Within { least, .. }) => least,
            _ => 0,
        }
    }

    /// Whether a cancellation stops its programs for good, unless the loader is told otherwise. A
    /// stopped policy would deny everything, and a program that sleeps may just have been unlucky.
    pub fn stops_when_cancelled(self) -> bool {
        !self.is_in(LSM | OWN) && !self.sleepable
    }

    /// What its programs may do to the packet through pointers.
    pub fn packet(self) -> Option<Access> {
        if self.is_in(PACKET_WRITERS) {
            return Some(Access::ReadWrite);
        }
        self.is_in(LWT | REUSEPORT | DISSECTOR | CGROUP_SKB | SOCK_OPS).then_some(Access::Read)
    }

    /// Whether both ends of its packet may be NULL.
    pub fn may_lack_packet(self) -> bool {
        self.is_in(SOCK_OPS | SK_MSG)
    }

    /// Whether its context is NULL in a test run that is given none.
    pub fn may_lack_context(self) -> bool {
        self.is_in(RAW_READ_ONLY | SYSCALL | OWN)
    }

    /// Whether a memory argument of `helper` may lie in the packet. The buffer of a socket option
    /// never moves, so every helper takes that.
    pub fn passes_packet(self, helper: &Helper) -> bool {
        self.is_in(SOCKOPT)
            || helper.takes_packet && self.packet().is_some() && !self.is_in(SOCK_OPS)
    }

    /// Whether its programs may use `LD_ABS` and `LD_IND`.
    pub fn has_legacy_loads(self) -> bool {
        self.is_in(SOCKET | TC)
    }

    /// Whether its stubs can fire almost anywhere, so that its maps may hold no lock, timer, list or
    /// tree.
    pub fn is_tracing(self) -> bool {
        self.is_in(PROBES | OWN)
    }

    /// The most stack that the emitted frames of any chain of calls may take, return addresses
    /// included. A kernel stack has 16 KiB for everyone, and tracing programs nest.
    pub fn max_native_stack(self) -> u32 {
        if self.is_tracing() || self.program_type == P::Tracing { 1024 } else { 2048 }
    }

    /// The kernel struct that its context really is.
    pub fn kernel_context(self) -> Option<&'static str> {
        Some(match self.program_type {
            P::Xdp => "xdp_buff",
            P::SocketFilter | P::SchedCls | P::SchedAct | P::CgroupSkb | P::SkSkb => "sk_buff",
            P::LwtIn | P::LwtOut | P::LwtXmit | P::LwtSeg6local => "sk_buff",
            P::FlowDissector => "bpf_flow_dissector",
            P::SkMsg => "sk_msg",
            P::SkReuseport => "sk_reuseport_kern",
            P::SkLookup => "bpf_sk_lookup_kern",
            P::Netfilter => "bpf_nf_ctx",
            P::CgroupSock => "sock",
            P::CgroupSockAddr => "bpf_sock_addr_kern",
            P::SockOps => "bpf_sock_ops_kern",
            P::CgroupDevice => "bpf_cgroup_dev_ctx",
            P::CgroupSysctl => "bpf_sysctl_kern",
            P::CgroupSockopt => "bpf_sockopt_kern",
            P::Kprobe => "pt_regs",
            P::PerfEvent => "bpf_perf_event_data_kern",
            P::Tracepoint | P::RawTracepoint | P::RawTracepointWritable | P::LircMode2 => {
                return None;
            }
            P::Tracing | P::Lsm | P::StructOps | P::Ext | P::Syscall => return None,
            P::Seccomp | P::Ekcfi => return None,
        })
    }

    /// Whether its programs may refer to a map of this type, and if not, why.
    pub fn may_use_map(self, map_type: M) -> Result<(), &'static str> {
        #[rustfmt::skip]
        const SLEEPABLE: &[M] = &[
            M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH,
            M::ARRAY_OF_MAPS, M::HASH_OF_MAPS, M::RINGBUF, M::USER_RINGBUF, M::QUEUE, M::STACK,
            M::INODE_STORAGE, M::SK_STORAGE, M::TASK_STORAGE, M::CGRP_STORAGE, M::ARENA,
        ];
        if map_type == M::STRUCT_OPS {
            Err("no program may use a struct_ops map")
        } else if self.sleepable && !SLEEPABLE.contains(&map_type) {
            Err("a sleepable program may use only arrays, hashes, queues, rings and local storage")
        } else {
            Ok(())
        }
    }
}

/// The first section name that selects it.
impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::sections().chain(Self::own_sections()).find(|row| row.1 == *self) {
            Some((name, _)) => f.write_str(name),
            None => write!(f, "{:?}", self.program_type),
        }
    }
}
