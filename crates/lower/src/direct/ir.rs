//! What a direct emitter is given: operations on three registers, each of which it turns into a few
//! instructions without looking at the others.
//!
//! A [`Reg`] always means the same machine register. `r10` is the stack pointer here, so it points
//! to the frame's *lowest* byte. It appears only as the base of an address.

use kopsc_isa::{
    AluOp, AtomicOp, BlockId, Cond, IdVec, InsnId, Operand, Reg, RegSet, Size, UnaryOp, Width,
};
use kopsc_platform::cancel::Pad;
use kopsc_platform::{Cpu, Import};
use kopsc_recognizer::EInsn;

/// What a target offers.
pub trait Machine {
    /// The processor.
    fn cpu(&self) -> Cpu;

    /// The [spare](Reg::spare) registers that a call destroys. The first spare is among them.
    fn volatile_spares(&self) -> RegSet;

    /// Those that a function must restore, as it must `r6` to `r9`.
    fn saved_spares(&self) -> RegSet;

    /// Two of those, which a program with a gate keeps for itself.
    fn pinned(&self) -> Pinned;

    /// Whether one instruction does an [`Op::Binary`] with this source. Whatever the answer, the
    /// emitter must take any register, and any immediate of 32 bits.
    fn has_source(&self, op: AluOp, width: Width, source: Source) -> bool;

    /// Whether one instruction loads or stores there. Whatever the answer, the emitter must take any
    /// place without an index.
    fn has_place(&self, size: Size, place: Place) -> bool;
}

/// The registers that hold one address for a whole run.
#[derive(Clone, Copy, Debug)]
pub struct Pinned {
    /// The host's address of the heap.
    pub heap: Reg,
    /// The run's record, where a gate puts it.
    pub record: Reg,
}

/// The programs of one object.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Their functions.
    pub routines: Vec<Routine>,
    /// Their constants.
    pub rodata: Vec<u8>,
}

/// One function.
#[derive(Clone, Debug)]
pub struct Routine {
    /// Its symbol.
    pub symbol: String,
    /// The name of the program whose entry it is, if any.
    pub entry_of: Option<String>,
    /// Whether it is called by the C convention, with at most `r1` to `r3` as its arguments and `r0` as its
    /// result. Every entry is.
    pub from_c: bool,
    /// The size of its frame, a multiple of 8.
    pub frame: u32,
    /// The registers that it writes and must restore.
    pub saved: RegSet,
    /// Whether it calls nothing.
    pub is_leaf: bool,
    /// Its blocks, in the order in which to lay them out. The prologue leads to the first.
    pub blocks: IdVec<BlockId, Block>,
}

/// Steps that run one after another.
#[derive(Clone, Debug)]
pub struct Block {
    /// The steps.
    pub steps: Vec<Step>,
    /// What comes after them.
    pub end: End,
    /// The original instruction that `end` stands for.
    pub end_origin: Option<InsnId>,
    /// How many loops it is in.
    pub depth: u32,
    /// Whether an innermost loop starts here, so that it is worth aligning.
    pub starts_loop: bool,
}

/// An operation in its place.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The operation.
    pub op: Op,
    /// The original instruction that it stands for.
    pub origin: Option<InsnId>,
    /// The registers that may be read afterwards. The emitter may spoil any other that is not one
    /// to be restored.
    pub live: RegSet,
}

/// `base + (index << shift) + offset`, in 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Place {
    pub base: Reg,
    pub index: Option<(Reg, u8)>,
    pub offset: i32,
}

/// The second operand of an [`Op::Binary`]. Only its low bits count in a 32-bit operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A number. In a 32-bit operation it fits an `i32`, and as a shift's count it is in range.
    Imm(i64),
    /// A register.
    Reg(Reg),
    /// A register after `Lsh`, `Rsh` or `Arsh` at the operation's width, by a count in range.
    Shifted(Reg, AluOp, u8),
    /// A load of the operation's width.
    Memory(Place),
}

/// What is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// A function of the host, by the C convention.
    Import(Import),
    /// One of [`Plan::routines`] that C does not call. Its convention is the emitter's own.
    Routine(usize),
}

/// An operation, with the meaning that [`kopsc_isa::eval`] gives it. It reads all its operands before
/// it writes, and any of them may share a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Op {
    /// `dst = value`.
    Const { dst: Reg, value: u64 },
    /// `dst = op src`.
    Unary { op: UnaryOp, dst: Reg, src: Reg },
    /// `dst = lhs op rhs`, for all but divisions and remainders.
    Binary { op: AluOp, width: Width, dst: Reg, lhs: Reg, rhs: Source },
    /// A division or a remainder. The flags say which divisors can occur; that for -1 is only set
    /// if the operation is signed.
    Divide {
        op: AluOp,
        width: Width,
        dst: Reg,
        lhs: Reg,
        rhs: Operand,
        by_zero: bool,
        by_minus_one: bool,
    },
    /// `dst = r10 + offset`.
    FrameAddress { dst: Reg, offset: i32 },
    /// `dst` = the address of a byte of [`Plan::rodata`].
    ConstantAddress { dst: Reg, offset: u32 },
    /// `dst` = what a cell holds.
    Cell { dst: Reg, import: Import },
    /// Turns a per-CPU pointer into this CPU's address.
    AddCpuOffset { reg: Reg },
    /// `dst = *from`.
    Load { size: Size, signed: bool, dst: Reg, from: Place },
    /// A load of the kernel's memory, which gives 0 if that is not there. The base is not `r10`.
    Probe { size: Size, signed: bool, dst: Reg, base: Reg, offset: i16 },
    /// `*to = src`.
    Store { size: Size, to: Place, src: Operand },
    /// As in bytecode, so it may write `src`, or read and write `r0`. The place has no index. Those
    /// that have a result are full barriers.
    Atomic { op: AtomicOp, width: Width, at: Place, src: Reg },
    /// Takes this many of `r1` to `r5`, sets `r0`, and destroys them all and the volatile spares.
    Call { callee: Callee, arguments: usize },
    /// Calls [`Pad::Poll`](kopsc_platform::cancel::Pad), which keeps every register.
    Poll,
    /// Tells the processor that the program spins.
    Relax,
    /// `dst` = the address of a callback's gate or entry.
    GateAddress { dst: Reg, pad: Pad },
    /// An idiom that the CPU has an emit for.
    EInsn(EInsn),
}

/// How a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum End {
    Jump(BlockId),
    /// Either target may be the block that follows, or neither.
    Branch {
        cond: Cond,
        width: Width,
        lhs: Reg,
        rhs: Operand,
        then: BlockId,
        otherwise: BlockId,
    },
    /// Returns `r0`.
    Return,
}
