//! The contract between native code and its *stub*, the ordinary BPF program that enters it.
//!
//! The kernel prepares each run by what its verifier has seen of a program, and counts tail calls in
//! the frames of its JIT. So the stub shows the verifier what native code does, and makes its tail
//! calls.
//!
//! The entry of a program without tail calls takes the context, and returns `r0`. That of one with
//! them takes three arguments, and returns either a verdict or a *request*:
//!
//! | Argument | Holds |
//! | --- | --- |
//! | First | The context. |
//! | Second | The address of [`Needs::state_bytes`] of the stub's stack, aligned to 8, if there are any. |
//! | Third | An [`Entering`]. |
//!
//! A result whose upper half is `n` from 1 to the number of [`Needs::tail_calls`] asks for the one at
//! `n - 1`, with the index in the lower half. Any other has 0 or all ones there, and is a verdict.
//!
//! Native code asks only for a slot that it has seen filled. If the call fails all the same, the
//! stub enters again, from the same frame and with the state as it was left.

use std::collections::BTreeSet;

use kopsc_isa::{HelperId, MapId};
use serde::{Deserialize, Serialize};

/// The most tail calls that Linux lets one run make.
pub const MAX_TAIL_CALLS: usize = 33;
/// The most tail calls that a stub tries in one run. A call of a filled slot fails if the chain has
/// its 33, as all later ones then do, or if the slot is emptied at that moment.
pub const MAX_TRIES: u32 = 8;
/// The most state that a stub's stack holds.
pub const MAX_STATE_BYTES: u32 = 504;

/// No program has this id.
pub const NO_STUB: u64 = 1 << 32;

/// Why a stub enters a program that has tail calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entering {
    /// A run starts.
    Start = 0,
    /// The request has failed.
    Resume = 1,
    /// So have [`MAX_TRIES`] of them, and the entry must return a verdict.
    Finish = 2,
}

/// What a program does that the kernel must know of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    /// Its accesses to a context that is not typed. A helper's counts as one of its last byte.
    pub context: BTreeSet<ContextAccess>,
    /// Whether it may write the packet through a pointer, or have a helper do so.
    pub writes_packet: bool,
    /// How far it may reach into the buffer of a writable raw tracepoint, or an iterator's value.
    pub buffer_bytes: u32,
    /// Likewise, for an iterator's key.
    pub key_bytes: u32,
    /// The helpers that it calls.
    pub helpers: BTreeSet<HelperId>,
    /// The maps that it names.
    pub maps: BTreeSet<MapId>,
    /// What it may ask for.
    pub tail_calls: Vec<TailCall>,
    /// The room for what is live across a tail call: a multiple of 8, at most [`MAX_STATE_BYTES`].
    pub state_bytes: u32,
    /// Whether it holds copies of programs that it tail-calls, to enter while their slots are unchanged.
    pub has_direct_calls: bool,
}

/// A load or a store, as bytecode makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ContextAccess {
    pub offset: u32,
    pub bytes: u32,
    pub writes: bool,
}

/// A tail call that a stub makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TailCall {
    /// The program array.
    pub map: MapId,
    /// The index, if it is always the same. The kernel then makes the call a direct jump.
    pub index: Option<u32>,
}
