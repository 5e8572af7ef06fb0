//! What can go wrong before a run, and during one.

use std::{fmt, io};

use kopsc_isa::{
    HelperId, Insn, InsnId, MAX_CANCELLABLE_FRAMES, MAX_FRAMES, Malformed, MapId, Reg,
};
use kopsc_platform::{Arch, MissingField, helpers};

use crate::MAX_MAP_BYTES;

/// One of Linux's error numbers. A helper returns its negation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", io::Error::from_raw_os_error(*.0))]
pub struct Errno(pub i32);

#[allow(missing_docs)]
impl Errno {
    pub const EPERM: Self = Self(1);
    pub const ENOENT: Self = Self(2);
    pub const E2BIG: Self = Self(7);
    pub const EAGAIN: Self = Self(11);
    pub const ENOMEM: Self = Self(12);
    pub const EACCES: Self = Self(13);
    pub const EFAULT: Self = Self(14);
    pub const EEXIST: Self = Self(17);
    pub const ENODEV: Self = Self(19);
    pub const EINVAL: Self = Self(22);
    pub const ENOSPC: Self = Self(28);
    pub const ERANGE: Self = Self(34);
    pub const EBADMSG: Self = Self(74);
    pub const EOPNOTSUPP: Self = Self(95);
    pub const EALREADY: Self = Self(114);
    /// The kernel's own, which it does not mean user space to see.
    pub const ENOTSUPP: Self = Self(524);

    /// What a helper leaves in `r0`.
    pub(crate) fn result(self) -> u64 {
        -i64::from(self.0) as u64
    }
}

/// Something that Linux has and the runtime does not.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Lacking {
    #[error("the user-space runtime has no {}", helper_name(*.0))]
    Helper(HelperId),
    #[error("the user-space runtime has no kernel function `{0}`")]
    Function(String),
    #[error("the user-space runtime cannot hold the map `{name}`: it has no model of {feature}")]
    Map { name: String, feature: String },
    #[error("the user-space runtime can only redirect through a map of sockets such as `{0}`")]
    Sockets(String),
    #[error("the user-space runtime has no context for the section `{0}`")]
    Section(String),
    #[error("the user-space runtime cannot run `{0}`")]
    Insn(Insn),
    #[error("the user-space runtime has no helper `{0}`; give its result in a scenario's `calls`")]
    Result(&'static str),
    #[error("the user-space runtime has no model of {0}")]
    Model(String),
    #[error("a tail call reaches `{0}`, which is not among the programs of its caller's type")]
    Callee(String),
    #[error("code for {0} cannot run on this machine, which is {host}", host = std::env::consts::ARCH)]
    Host(Arch),
}

fn helper_name(id: HelperId) -> String {
    helpers::name(id).map_or_else(|| format!("helper {id}"), |name| format!("helper `bpf_{name}`"))
}

/// A scenario does not fit the program, or asks for what Linux never gives.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("in the scenario, {0}")]
pub struct BadScenario(pub(crate) String);

/// An object or a program cannot be made ready to run.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Lacking(#[from] Lacking),
    #[error(transparent)]
    Scenario(#[from] BadScenario),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Layout(#[from] MissingField),
    #[error("Linux would not create the map `{name}`: {reason}")]
    BadMap { name: String, reason: &'static str },
    #[error("map `{map}`: {why}")]
    BadEntry { map: String, why: String },
    #[error("with `{0}`, the maps pass the user-space runtime's limit of {n} GiB", n = MAX_MAP_BYTES >> 30)]
    MapsTooLarge(String),
    #[error("the native code {0}")]
    BadCode(String),
    #[error("cannot reserve the heap of {}: {cause}{}", amount(*size), heap_advice(cause))]
    Heap { size: u64, cause: io::Error },
    #[error("cannot get memory: {0}")]
    Memory(#[from] io::Error),
}

fn amount(bytes: u64) -> String {
    match bytes % (1 << 30) {
        0 => format!("{} GiB", bytes >> 30),
        _ => format!("{} KiB", bytes >> 10),
    }
}

fn heap_advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::OutOfMemory => {
            "; declare a smaller one, or raise the limit on address space (`ulimit -v`)"
        }
        _ => "",
    }
}

/// Some bytes are outside the heap, or in a part of it that has no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the heap has no memory for {len} bytes at offset {offset:#x}")]
#[allow(missing_docs)]
pub struct NoMemory {
    pub offset: u64,
    pub len: usize,
}

/// The interpreter stopped a program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("instruction {at}: {kind}")]
pub struct Fault {
    /// The instruction that did not run, or the one that took what was never given back. After a tail
    /// call it is one of [`Machine::last_callee`](crate::Machine::last_callee).
    pub at: InsnId,
    /// Why not.
    pub kind: FaultKind,
}

/// A kind of memory that a program can point into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Region {
    Context,
    Packet,
    Stack,
    Map,
    Value,
    Record,
    Socket,
    Kernel,
    Buffer,
    Function,
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Context => "the context",
            Self::Packet => "the packet",
            Self::Stack => "a stack frame",
            Self::Map => "a map",
            Self::Value => "a map value",
            Self::Record => "a ring-buffer record",
            Self::Socket => "a socket",
            Self::Kernel => "a struct of the kernel",
            Self::Buffer => "a buffer of the kernel",
            Self::Function => "a function",
        })
    }
}

/// Why the interpreter stopped. All but the last three show that the program is unsafe.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum FaultKind {
    #[error("{0:#x} is not the address of any memory that the program has")]
    WildPointer(u64),
    #[error("the {size}-byte access at offset {offset} is outside {region}")]
    OutOfBounds { region: Region, offset: i64, size: u64 },
    #[error("the pointer into {0} is no longer valid")]
    Stale(Region),
    #[error("{0} does not allow this access")]
    Forbidden(Region),
    #[error("the atomic access is not aligned")]
    Misaligned,
    #[error("argument {number} of `{helper}` is not {expected}")]
    BadArgument { helper: &'static str, number: usize, expected: &'static str },
    #[error("the object has no map {0} that this instruction can load")]
    BadMap(MapId),
    #[error("the access touches the bytes of {0}")]
    Managed(&'static str),
    #[error("r{} is read before it is written", .0.index())]
    Unset(Reg),
    #[error("the program ends and still holds this {0}")]
    Leaked(&'static str),
    #[error("a pointer of the kernel is stored in the heap")]
    PointerInHeap,
    /// Where a run can be cancelled, this cancels it instead.
    #[error(transparent)]
    NoMemory(#[from] NoMemory),
    #[error("a spin lock is already held")]
    Deadlock,
    #[error(
        "calls nest more than {MAX_FRAMES} deep, or {MAX_CANCELLABLE_FRAMES} with cancellation"
    )]
    TooDeep,
    #[error("the run passed the interpreter's limit of {0} steps")]
    StepLimit(u64),
    #[error(transparent)]
    Lacking(#[from] Lacking),
    #[error(transparent)]
    Scenario(#[from] BadScenario),
}

impl FaultKind {
    /// Whether it shows that the program is unsafe, rather than that the run could not go on.
    pub fn is_unsafe(&self) -> bool {
        !matches!(self, Self::StepLimit(_) | Self::Lacking(_) | Self::Scenario(_))
    }
}
