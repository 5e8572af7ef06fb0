//! Runs one round of a loop on [sums](Sum).
//!
//! What is cut to fewer bits stays a sum, on the condition that the cut changes nothing.

use kopsc_isa::{Address, AluOp, Cond, Insn, MapId, Operand, Reg, Size, UnaryOp, Wide, Width};
use kopsc_verifier::{InsnFacts, Memory};

use super::{Base, Cursor, Sum};

/// Up to here a number is the same in 32 and in 64 bits, signed or not.
const SMALL: i64 = i32::MAX as i64;

#[derive(Clone, Copy)]
pub(super) enum Value {
    /// The register is the one that it is likely an address from.
    Sum(Sum, Option<Reg>),
    /// The address of a map's only value, and a sum.
    Global(MapId, Sum),
    /// A sum, shifted to the upper half.
    Raised(Sum),
    /// What the load gave.
    Loaded,
    Unknown,
}

pub(super) struct Round {
    pub regs: [Value; Reg::COUNT],
    /// The sums are right if each of these is at most its bound, unsigned.
    pub bounds: Vec<(Sum, i64)>,
    /// The unsigned comparisons that hold if it goes back to the head.
    pub conditions: Vec<(Sum, Cond, Sum)>,
    pub load: Option<(Cursor, Size)>,
    pub store: Option<(Cursor, Size, Value)>,
}

impl Round {
    pub fn new() -> Self {
        let mut regs = [Value::Unknown; Reg::COUNT];
        Reg::all().for_each(|reg| regs[reg.index()] = Value::Sum(Sum::of(reg), Some(reg)));
        Self { regs, bounds: Vec::new(), conditions: Vec::new(), load: None, store: None }
    }

    fn read(&self, operand: Operand) -> Value {
        match operand {
            Operand::Reg(reg) => self.regs[reg.index()],
            Operand::Imm(imm) => Value::Sum(Sum::number(imm.into()), None),
        }
    }

    fn at_most(&mut self, value: Value, most: i64) -> Value {
        let Value::Sum(sum, _) = value else { return Value::Unknown };
        self.bounds.push((sum, most));
        value
    }

    /// `None` if the instruction has an effect beyond registers, one load and one store.
    pub fn execute(&mut self, insn: Insn, facts: &InsnFacts) -> Option<()> {
        let (dst, value) = match insn {
            Insn::Filler | Insn::Jump { .. } | Insn::Branch { .. } => return Some(()),
            Insn::Set { dst, value: Wide::Const(number) } => {
                (dst, Value::Sum(Sum::number(number as i64), None))
            }
            Insn::Set { dst, value: Wide::MapValue(map, offset) } => {
                (dst, Value::Global(map, Sum::number(offset.into())))
            }
            Insn::Unary { op, dst, src } => (dst, self.unary(op, self.regs[src.index()])),
            Insn::Alu { op, width, dst, src } => {
                let value = self.alu(op, width, self.regs[dst.index()], self.read(src), facts);
                (dst, if width == Width::W32 { self.at_most(value, SMALL) } else { value })
            }
            Insn::Load { size, dst, address, .. }
                if self.load.is_none() && self.store.is_none() =>
            {
                self.load = Some((self.cursor(address, facts)?, size));
                (dst, Value::Loaded)
            }
            Insn::Store { size, address, src } if self.store.is_none() => {
                self.store = Some((self.cursor(address, facts)?, size, self.read(src)));
                return Some(());
            }
            _ => return None,
        };
        self.regs[dst.index()] = value;
        Some(())
    }

    fn unary(&mut self, op: UnaryOp, value: Value) -> Value {
        match op {
            UnaryOp::ZeroExtend(Size::B8) => value,
            UnaryOp::ZeroExtend(Size::B4) | UnaryOp::SignExtend(Size::B4, _) => {
                self.at_most(value, SMALL)
            }
            _ => Value::Unknown,
        }
    }

    /// The low half of a 32-bit operation is that of the result.
    fn alu(&mut self, op: AluOp, width: Width, a: Value, b: Value, facts: &InsnFacts) -> Value {
        let Value::Sum(second, other_base) = b else { return Value::Unknown };
        let (is_wide, constant) = (width == Width::W64, second.as_constant());
        let (first, base) = match (a, op, constant) {
            (Value::Sum(first, base), ..) => (first, base),
            (Value::Global(map, sum), AluOp::Add, _) if is_wide => {
                return Value::Global(map, sum.plus(1, second));
            }
            (Value::Raised(sum), AluOp::Rsh | AluOp::Arsh, Some(32)) if is_wide => {
                return self.at_most(Value::Sum(sum, None), SMALL);
            }
            _ => return Value::Unknown,
        };
        // An address that started from a number would belong to no memory.
        let base = match facts.pointers.one() {
            Some([true, false]) => base,
            Some([false, true]) => other_base,
            _ => None,
        };
        match (op, constant) {
            (AluOp::Add, _) => Value::Sum(first.plus(1, second), base),
            (AluOp::Sub, _) => Value::Sum(first.plus(-1, second), base),
            (AluOp::Lsh, Some(32)) if is_wide => Value::Raised(first),
            (AluOp::Lsh, Some(count @ 0..32)) => {
                Value::Sum(Sum::default().plus(1 << count, first), None)
            }
            (AluOp::And, Some(mask @ 0..=0xffff_ffff)) if mask & (mask + 1) == 0 => {
                self.at_most(a, mask)
            }
            _ => Value::Unknown,
        }
    }

    fn cursor(&self, address: Address, facts: &InsnFacts) -> Option<Cursor> {
        let (base, sum) = match self.regs[address.base.index()] {
            Value::Sum(sum, Some(reg)) => (Base::Reg(reg), sum.plus(-1, Sum::of(reg))),
            Value::Global(map, sum) => (Base::Global(map), sum),
            _ => return None,
        };
        let memory = facts.memory.one().filter(|_| !facts.may_fault)?;
        let is_plain = !matches!(memory, Memory::Heap | Memory::Context(_) | Memory::Frame { .. });
        let offset = sum.plus(1, Sum::number(address.offset.into()));
        is_plain.then_some(Cursor { base, offset, memory })
    }

    /// Notes that a branch goes this way. `None` if that cannot be said of sums.
    pub fn stay(&mut self, insn: Insn, jumps: bool) -> Option<()> {
        let Insn::Branch { cond, width, lhs, rhs, .. } = insn else { return None };
        let (unsigned, negated) = match cond {
            Cond::Gt | Cond::SGt => (Cond::Gt, Cond::Le),
            Cond::Ge | Cond::SGe => (Cond::Ge, Cond::Lt),
            Cond::Lt | Cond::SLt => (Cond::Lt, Cond::Ge),
            Cond::Le | Cond::SLe => (Cond::Le, Cond::Gt),
            Cond::Eq => (Cond::Eq, Cond::Ne),
            Cond::Ne => (Cond::Ne, Cond::Eq),
            Cond::Set => return None,
        };
        let is_exact = width == Width::W64 && unsigned == cond;
        let [Value::Sum(a, _), Value::Sum(b, _)] = [Operand::Reg(lhs), rhs].map(|operand| {
            if is_exact { self.read(operand) } else { self.at_most(self.read(operand), SMALL) }
        }) else {
            return None;
        };
        self.conditions.push((a, if jumps { unsigned } else { negated }, b));
        Some(())
    }
}
