//! Program types and attach types, by the names and numbers of `bpf(2)`.

use serde::{Deserialize, Serialize};

/// Declares each program type with the attach types that belong to it.
macro_rules! program_types {
    ($($ty:ident = $number:literal [$($attach:ident = $at:literal),*])*) => {
        /// A kind of program.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[allow(missing_docs)]
        pub enum ProgramType {
            $($ty = $number,)*
        }

        /// Where a program expects to be attached.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[allow(missing_docs)]
        pub enum Attach {
            /// The program does not say. Linux has no number for this.
            None = -1,
            $($($attach = $at,)*)*
        }

        impl ProgramType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$ty),*];

            /// The attach types that its programs can have.
            pub const fn attach_types(self) -> &'static [Attach] {
                match self {
                    $(Self::$ty => &[$(Attach::$attach),*],)*
                }
            }
        }

        impl Attach {
            /// The type of the programs that are attached there.
            pub const fn program_type(self) -> Option<ProgramType> {
                match self {
                    Self::None => None,
                    $($(Self::$attach => Some(ProgramType::$ty),)*)*
                }
            }
        }
    };
}

program_types! {
    SocketFilter = 1 []
    Kprobe = 2 [TraceKprobeMulti = 42, TraceUprobeMulti = 48, TraceKprobeSession = 56]
    SchedCls = 3 [TcxIngress = 46, TcxEgress = 47, NetkitPrimary = 54, NetkitPeer = 55]
    SchedAct = 4 []
    Tracepoint = 5 []
    Xdp = 6 [XdpDevmap = 33, XdpCpumap = 35, Xdp = 37]
    PerfEvent = 7 [PerfEvent = 41]
    CgroupSkb = 8 [CgroupInetIngress = 0, CgroupInetEgress = 1]
    CgroupSock = 9 [CgroupInetSockCreate = 2, CgroupInet4PostBind = 12, CgroupInet6PostBind = 13,
        CgroupInetSockRelease = 34]
    LwtIn = 10 []
    LwtOut = 11 []
    LwtXmit = 12 []
    SockOps = 13 [CgroupSockOps = 3]
    SkSkb = 14 [SkSkbStreamParser = 4, SkSkbStreamVerdict = 5, SkSkbVerdict = 38]
    CgroupDevice = 15 [CgroupDevice = 6]
    SkMsg = 16 [SkMsgVerdict = 7]
    RawTracepoint = 17 []
    CgroupSockAddr = 18 [CgroupInet4Bind = 8, CgroupInet6Bind = 9, CgroupInet4Connect = 10,
        CgroupInet6Connect = 11, CgroupUdp4Sendmsg = 14, CgroupUdp6Sendmsg = 15,
        CgroupUdp4Recvmsg = 19, CgroupUdp6Recvmsg = 20, CgroupInet4Getpeername = 29,
        CgroupInet6Getpeername = 30, CgroupInet4Getsockname = 31, CgroupInet6Getsockname = 32,
        CgroupUnixConnect = 49, CgroupUnixSendmsg = 50, CgroupUnixRecvmsg = 51,
        CgroupUnixGetpeername = 52, CgroupUnixGetsockname = 53]
    LwtSeg6local = 19 []
    LircMode2 = 20 [LircMode2 = 16]
    SkReuseport = 21 [SkReuseportSelect = 39, SkReuseportSelectOrMigrate = 40]
    FlowDissector = 22 [FlowDissector = 17]
    CgroupSysctl = 23 [CgroupSysctl = 18]
    RawTracepointWritable = 24 []
    CgroupSockopt = 25 [CgroupGetsockopt = 21, CgroupSetsockopt = 22]
    Tracing = 26 [TraceRawTp = 23, TraceFentry = 24, TraceFexit = 25, ModifyReturn = 26,
        TraceIter = 28]
    StructOps = 27 [StructOps = 44]
    Ext = 28 []
    Lsm = 29 [LsmMac = 27, LsmCgroup = 43]
    SkLookup = 30 [SkLookup = 36]
    Syscall = 31 []
    Netfilter = 32 [Netfilter = 45]
    Seccomp = 62 []
    Ekcfi = 63 []
}

impl ProgramType {
    /// Whether it is kopsc's own. Linux has no such type, and a module beside the loader runs it.
    pub const fn is_own(self) -> bool {
        matches!(self, Self::Seccomp | Self::Ekcfi)
    }

    /// The type of its stubs. To a raw tracepoint the context is plain bytes, whose number the
    /// kernel checks wherever else such a stub is run.
    pub const fn of_stub(self) -> Self {
        if self.is_own() { Self::RawTracepoint } else { self }
    }
}

/// Whether Linux lets code under this licence use its GPL-only helpers.
pub fn is_gpl_compatible(license: &str) -> bool {
    ["GPL", "GPL v2", "GPL and additional rights", "Dual BSD/GPL", "Dual MIT/GPL", "Dual MPL/GPL"]
        .contains(&license)
}
