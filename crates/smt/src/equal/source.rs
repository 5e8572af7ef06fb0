//! What a function of bytecode means in the kernel, as simple steps.

use foldhash::HashMap;
use kopsc_isa::{AluOp, AtomicOp, Cond, FuncId, InsnId, MapId, Operand, Reg, Size, UnaryOp, Width};
use kopsc_lower::Frame;
use kopsc_platform::Import;

use super::memory::Kind;

/// A register, or after those a value that a formula keeps.
pub(super) type Slot = usize;

/// How often `may_goto` may still fall through.
pub(super) const MAY_GOTO: Slot = Reg::COUNT;
/// The address of the state for tail calls, or 0 once the stub makes no more.
pub(super) const STATE: Slot = MAY_GOTO + 1;
/// The slots from here on last for one instruction.
pub(super) const TEMPORARIES: Slot = STATE + 1;

#[derive(Clone, Copy, Debug)]
pub(super) enum Value {
    Slot(Slot),
    Const(u64),
    Cell(Import),
    /// What a register of the machine held at the start.
    First(usize),
    /// The address of a map's frozen data.
    Frozen(MapId),
}

impl From<Reg> for Value {
    fn from(reg: Reg) -> Self {
        Self::Slot(reg.index())
    }
}

impl From<Operand> for Value {
    fn from(operand: Operand) -> Self {
        match operand {
            Operand::Reg(reg) => reg.into(),
            Operand::Imm(imm) => Self::Const(i64::from(imm) as u64),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Site {
    /// Private bytes of the frame, by their offset from `r10`.
    Private(i32),
    Memory(Value, i32, Kind),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Test(pub Cond, pub Width, pub Value, pub Value);

#[derive(Clone, Copy, Debug)]
pub(super) enum Callee {
    Import(Import),
    Function(FuncId),
    /// The entry, from its gate. It takes the countdown after its arguments. If it is cancelled, the
    /// given step comes next, with the point as the result and the record as the private bytes.
    Body(usize),
    /// What a gate asks for the verdict of a cancelled run.
    Verdict,
    /// The pads, from a poll that cancels its run. They do not return.
    Unwind,
    /// Takes an address and its operands, and gives what was there.
    Atomic(AtomicOp, Size),
    /// Takes the address of a debt's word, and what it adds after all earlier accesses.
    Pay,
    /// Takes what some private bytes hold and its operands, and gives what they hold afterwards.
    PrivateAtomic(AtomicOp, Size),
    /// Returns its argument to the [stub](kopsc_platform::stub), and gives why that enters again. The
    /// steps up to the given one stand for the way back to the call.
    Stub(usize),
}

#[derive(Clone, Debug)]
pub(super) enum Op {
    Alu(Slot, AluOp, Width, Value, Value),
    Unary(Slot, UnaryOp, Value),
    Load(Slot, Size, Site),
    /// A load from a base and an offset, which gives 0 if it faults.
    Probe(Slot, Size, Value, i32),
    /// A load of a byte in the heap, which is made only so that no helper faults on its page.
    Touch(Value),
    Store(Size, Site, Value),
    Branch(Test, usize),
    Jump(usize),
    /// Each argument comes with its place among them.
    Call(Slot, Callee, Vec<(usize, Value)>),
    Exit,
    /// The fact that a value has no other bits.
    Within(Value, u64),
    /// The fact that a test has this outcome.
    Holds(Test, bool),
}

/// The steps are in the order of the function's flow, so only a loop's edge leads back.
pub(super) struct Source {
    pub ops: Vec<Op>,
    pub origins: Vec<InsnId>,
    /// The first step of each instruction.
    pub starts: HashMap<InsnId, usize>,
    /// For each instruction that has a loop of its own, the first step of a round.
    pub rounds: HashMap<InsnId, usize>,
    /// Whether it may ask its stub for a tail call.
    pub has_requests: bool,
    pub slots: usize,
    pub frame: Frame,
}

impl Source {
    pub fn successors(&self, at: usize) -> impl Iterator<Item = usize> + use<> {
        let (first, second) = match self.ops[at] {
            Op::Branch(_, target) => (Some(at + 1), Some(target)),
            Op::Jump(target) => (Some(target), None),
            Op::Exit | Op::Holds(Test(_, _, Value::Const(_), Value::Const(_)), _) => (None, None),
            _ => (Some(at + 1), None),
        };
        first.into_iter().chain(second)
    }
}
