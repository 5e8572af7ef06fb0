//! Why a program is not accepted.

use std::fmt;

use kopsc_isa::{InsnId, Reg};

macro_rules! codes {
    ($($(#[doc = $doc:literal])* $name:ident = $number:literal,)*) => {
        /// The kind of a finding. Its number never changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $($(#[doc = $doc])* $name = $number,)*
        }

        impl ErrorCode {
            /// Every code, ascending.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

codes! {
    /// The bytes are not a program.
    Malformed = 1,
    /// The program uses something that nothing defines.
    Undefined = 2,
    /// The target kernel lacks a type, a field, a function or a hook that the program needs.
    Missing = 3,
    /// An access may lie outside the packet.
    PacketBounds = 101,
    /// An access may lie outside a map value, a global, a record, an object or a buffer.
    ValueBounds = 102,
    /// An access may lie outside the stack frame.
    StackBounds = 103,
    /// The context or a socket has no such field, or it may not be used in that way.
    ContextAccess = 104,
    /// Memory or a map is read or written against its flags.
    Forbidden = 105,
    /// An atomic operation is misaligned, or on memory that takes none.
    Atomic = 106,
    /// An access touches what the kernel manages: a timer, a kptr, a list, a dynptr, an iterator.
    Managed = 107,
    /// A struct of the kernel has no such field, or it may not be used in that way.
    KernelAccess = 108,
    /// One instruction or argument is in the heap on one path, and elsewhere on another.
    MixedMemory = 109,
    /// A pointer to the kernel's memory is stored in the heap.
    Escape = 110,
    /// A pointer may be NULL.
    MaybeNull = 201,
    /// Something that is not a pointer to memory is followed.
    NotAPointer = 202,
    /// A pointer is used after its memory moved or was given back.
    Stale = 203,
    /// A register is read before it is written.
    Unset = 204,
    /// A kernel pointer is passed on, though nothing keeps its object alive.
    Untrusted = 205,
    /// A call's argument is of the wrong kind.
    Argument = 301,
    /// A helper or kfunc does not exist, or the program's type or licence does not allow it.
    Helper = 302,
    /// Calls recurse or nest too deeply.
    CallDepth = 303,
    /// A program or a callback may return a value that is not allowed.
    ReturnValue = 304,
    /// A call may sleep where the program may not.
    Sleep = 305,
    /// A reference, a lock or a section may be kept when the program ends.
    Leak = 401,
    /// A spin lock is misused.
    Lock = 402,
    /// Something is given back that the program does not hold.
    NotHeld = 403,
    /// A loop is not proven to end.
    Unbounded = 501,
    /// The callback of a cancelled run could itself be cancelled.
    CancelCallback = 502,
    /// Linux's verifier loses track of a fact that the program's safety rests on.
    LinuxPrecision = 601,
    /// Linux's verifier runs out of its budget, or takes a loop for endless.
    LinuxBudget = 602,
    /// A chain of calls takes more stack than Linux allows.
    LinuxStack = 603,
    /// Linux's verifier forbids an operation, safe or not.
    LinuxRule = 604,
    /// That release of Linux lacks a helper, a kfunc, a type of map or program, or an instruction.
    LinuxLacks = 605,
    /// The program uses something that has no model.
    Unsupported = 901,
    /// The program is past one of the limits of kopsc.
    Limit = 902,
}

impl ErrorCode {
    /// Whether the finding is about kopsc rather than about the program.
    pub fn is_unsupported(self) -> bool {
        matches!(self, Self::Unsupported | Self::Limit)
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "K{:04}", *self as u32)
    }
}

/// Another instruction that has a part in a finding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The instruction.
    pub at: InsnId,
    /// Its part.
    pub message: String,
    /// The register that it is about, as the instruction finds it.
    pub subject: Option<Reg>,
}

/// What findings of one code share if mending one mends them all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Nothing but the line that they are on.
    Own,
    Insn(InsnId),
    Named(String),
}

/// What stands between a program and its acceptance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Its kind.
    pub code: ErrorCode,
    /// The instruction at fault. For a leak, that is the one that took the resource.
    pub at: InsnId,
    /// What is wrong, in one line.
    pub message: String,
    /// Other instructions that have a part in it.
    pub notes: Vec<Note>,
    /// How to mend it.
    pub help: Option<String>,
    /// The register at fault, as the instruction finds it.
    pub subject: Option<Reg>,
    pub(crate) cause: Cause,
    /// How far an access goes wrong. The help of the furthest serves all that share a cause.
    pub(crate) reach: i32,
}

impl Finding {
    /// A finding with no notes and no help.
    pub fn new(code: ErrorCode, at: InsnId, message: impl Into<String>) -> Self {
        Self {
            code,
            at,
            message: message.into(),
            notes: Vec::new(),
            help: None,
            subject: None,
            cause: Cause::Own,
            reach: 0,
        }
    }

    pub(crate) fn unsupported(at: InsnId, what: impl fmt::Display) -> Self {
        Self::new(ErrorCode::Unsupported, at, format!("kopsc does not support {what}"))
    }

    pub(crate) fn note(mut self, at: InsnId, message: impl Into<String>) -> Self {
        self.add_note(at, message.into(), None);
        self
    }

    pub(crate) fn add_note(&mut self, at: InsnId, message: String, subject: Option<Reg>) {
        self.notes.push(Note { at, message, subject });
    }

    /// A note on the instruction that is to blame.
    pub(crate) fn blame(self, at: InsnId, message: impl Into<String>) -> Self {
        Self { cause: Cause::Insn(at), ..self.note(at, message) }
    }

    pub(crate) fn because_of(self, name: &str) -> Self {
        Self { cause: Cause::Named(name.into()), ..self }
    }

    /// Names the register at fault, unless that is known or the finding is at another instruction.
    pub(crate) fn about(self, at: InsnId, reg: Reg) -> Self {
        Self { subject: self.subject.or((self.at == at).then_some(reg)), ..self }
    }

    /// Adds advice.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}
