//! Gates and cancellation: the contract between a back end, the code that seals its output, and
//! the host.
//!
//! A program that can be cancelled, or that hands a callback to a helper, is entered through a
//! *gate*. The gate keeps a [`run`] record in its frame, saves every register that C wants kept and
//! that any function behind it writes, and calls the *body*. Any point of the body can then leave
//! by dropping all frames down to the gate, which releases what the record's slots hold.
//!
//! - A body takes its arguments and returns by the C convention, but need not keep any register.
//! - It gets the record's address in `r13` on x86-64 and in `x28` on ARM64. No ARM64 function
//!   behind a gate writes `x28`.
//! - A callback has a gate of its own, so that nothing unwinds through a helper. That gate takes
//!   the record's address in the place of the callback's data. If its body is cancelled, it returns 1
//!   with [`run::POINT`] set, and the helper's caller goes on with [`Pad::Cancel`].
//! - A callback that runs later, such as a timer's, is an entry of its own, with its own copy of
//!   every function that it calls.
//! - An exception needs no pad. Each function returns at once while [`run::POINT`] is set, with the
//!   cookie in [`run::DATA`], and the body clears the point.

use kopsc_isa::{FuncId, HelperId, InsnId};
use serde::{Deserialize, Serialize};

use crate::{Import, KernelFunction, helpers};

/// `()`: cancels the run with [`Cause::Panic`]. Like the [heap's](crate::heap), it is a helper with a
/// number that Linux does not use.
pub const PANIC: HelperId = HelperId(0x4b46_0007);
/// `()`: cancels the run with [`Cause::Stack`].
pub const OVERFLOW: HelperId = HelperId(0x4b46_0008);

/// The offsets of the 64-bit words of a run's record.
pub mod run {
    /// The work that is left until the next poll, which comes once it is negative. It starts as
    /// the first word of the program's [`Import::Control`](crate::Import::Control).
    pub const COUNTDOWN: u32 = 0;
    /// The host's own. It starts as 0.
    pub const DEADLINE: u32 = 8;
    /// 0, or the first [`Point`](super::Point) at which the run was cancelled.
    pub const POINT: u32 = 16;
    /// The body's own: what a program gives its callback, or the cookie of an exception.
    pub const DATA: u32 = 24;
    /// The gates' own.
    pub const GATE: u32 = 32;
    /// The first [slot](super::Release). All start as 0.
    pub const SLOTS: u32 = 40;
}

/// What a slot of the record holds unless its first word is 0, in the order of unwinding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Release {
    /// A `struct bpf_spin_lock`. It comes first, since interrupts are off while it is held.
    Lock,
    /// 1, for a section that this function ends.
    Section(KernelFunction),
    /// A ring-buffer record.
    Record,
    /// A socket.
    Socket,
    /// A reference to a struct of the kernel, which this function gives back.
    Reference(KernelFunction),
    /// The host's address of an aligned word of the heap, and then what is to be added to that,
    /// atomically and after all earlier accesses. The addition may fault.
    Debt,
}

impl Release {
    /// Every kind that needs no kfunc.
    pub const PLAIN: [Self; 4] = [Self::Lock, Self::Record, Self::Socket, Self::Debt];

    /// The size of its slot.
    pub fn bytes(self) -> u32 {
        if self == Self::Debt { 16 } else { 8 }
    }

    /// The helper that releases it, if any.
    pub fn helper(self) -> Option<HelperId> {
        match self {
            Self::Lock => Some(helpers::SPIN_UNLOCK),
            Self::Record => Some(helpers::RINGBUF_DISCARD),
            Self::Socket => Some(helpers::SK_RELEASE),
            Self::Section(_) | Self::Reference(_) | Self::Debt => None,
        }
    }

    /// The function that releases it, given the slot's word and 0. A debt has none.
    pub fn import(self, helpers_of: u32) -> Option<Import> {
        match self {
            Self::Section(function) | Self::Reference(function) => Some(Import::Function(function)),
            _ => self.helper().map(|helper| Import::Helper(helpers_of, helper)),
        }
    }
}

/// Why a run was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A poll ended it.
    Time = 1,
    /// It touched a part of the heap that has no memory.
    Fault = 2,
    /// It panicked, or reached a trap.
    Panic = 3,
    /// It recursed deeper than its stack has room for.
    Stack = 4,
}

impl Cause {
    const ALL: [Self; 4] = [Self::Time, Self::Fault, Self::Panic, Self::Stack];
}

/// Where and why a run was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Point {
    pub cause: Cause,
    /// The instruction of the program as the object has it, unless LLVM has merged several.
    pub insn: Option<InsnId>,
}

impl Point {
    const NOWHERE: u32 = 0xff_ffff;

    /// The cause in the top byte, and the instruction or all ones below it. It is never 0.
    pub fn encode(self) -> u32 {
        (self.cause as u32) << 24 | self.insn.map_or(Self::NOWHERE, |insn| insn.0)
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(word: u32) -> Option<Self> {
        let cause = Cause::ALL.into_iter().find(|&c| c as u32 == word >> 24)?;
        let insn = word & Self::NOWHERE;
        Some(Self { cause, insn: (insn != Self::NOWHERE).then_some(InsnId(insn)) })
    }
}

/// A function of the host, by the C convention. Its first argument is what the program's
/// [`Import::Control`](crate::Import::Control) holds. None sleeps, and each may run in an NMI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    /// `(control, record) -> i64`: the next countdown, or a negative number to cancel the run.
    Poll,
    /// `(control, point, record)`: the run was cancelled, and has released all that it held.
    Cancelled,
    /// See [`heap::SUPPLY`](crate::heap::SUPPLY).
    Supply,
    /// See [`heap::ALLOC_PAGES`](crate::heap::ALLOC_PAGES).
    AllocPages,
    /// See [`heap::FREE_PAGES`](crate::heap::FREE_PAGES).
    FreePages,
}

/// What a body refers to, and sealing supplies. No host ever sees one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pad {
    /// A function that calls [`Service::Poll`], and then either cancels the run with
    /// [`Cause::Time`] or sets [`run::COUNTDOWN`] and returns. It takes the record as a body does,
    /// and keeps every general register but `x16`, `x17` and `x30`.
    Poll,
    /// A function that never returns. It cancels the run, with this cause unless [`run::POINT`] is
    /// set already.
    Cancel(Cause),
    /// The address of the gate of [`Gate::callbacks`]`[n]`, taken as a constant's is.
    Callback(u32),
    /// The address of the entry by which the kernel later runs this function of this program.
    Later(u32, FuncId),
}

/// What sealing is told of one entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gate {
    /// The place of its program among the object's.
    pub program: u32,
    /// The place of the program whose [helpers](crate::Import::Helper) it calls.
    pub helpers_of: u32,
    /// Its name.
    pub name: String,
    /// The symbol that the gate gets.
    pub symbol: String,
    /// The symbol of the body.
    pub body: String,
    /// The record's slots, in order.
    pub slots: Vec<Release>,
    /// What a cancelled run returns, and any run of a stopped program.
    pub verdict: i32,
    /// The symbol of a function that takes that verdict and returns another, by the C convention.
    /// It has no cancellation point, and no record.
    pub on_cancel: Option<String>,
    /// The bodies of the callbacks that helpers call.
    pub callbacks: Vec<Callback>,
}

/// A body that a helper calls with at most four arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Callback {
    /// The function of the program that it calls in turn.
    pub function: FuncId,
    /// The index of the argument with its data. Without one, it cannot be cancelled.
    pub data: Option<usize>,
    /// The symbol that its gate gets.
    pub symbol: String,
    /// Its own symbol.
    pub body: String,
}

impl Gate {
    /// The size of the record.
    pub fn record_bytes(&self) -> u32 {
        run::SLOTS + self.slots.iter().map(|slot| slot.bytes()).sum::<u32>()
    }
}
