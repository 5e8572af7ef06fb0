//! The eBPF instruction set of RFC 9669: its instructions, their encoding, text form and meaning,
//! and the control flow and liveness of a program made of them.

mod code;
mod decode;
pub mod eval;
mod flow;
mod id;
mod insn;
mod liveness;
mod slot;
pub mod text;

pub use code::{Casts, Code, Function, Linking, MAX_INSNS, Malformed, MalformedKind};
pub use flow::{Block, Flow, Loop, MAX_LOOP_DEPTH, NestedTooDeep};
pub use id::{BlockId, ExternId, FuncId, HelperId, Id, IdVec, InsnId, LoopId, MapId};
pub use insn::{
    Address, AluOp, AtomicOp, Cond, Insn, Operand, Reg, RegSet, Size, UnaryOp, Unmodelled, Wide,
    Width,
};
pub use liveness::{Live, Liveness};
pub use slot::{Shape, Slot};

/// The bytes of stack that each bytecode frame has below `r10`.
pub const FRAME_SIZE: usize = 512;

/// The most frames that a chain of calls may have, as in Linux.
pub const MAX_FRAMES: usize = 8;

/// The same for a program that can be cancelled, which Linux would not take anyway.
pub const MAX_CANCELLABLE_FRAMES: usize = 40;
