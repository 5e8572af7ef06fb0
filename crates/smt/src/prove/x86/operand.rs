//! Registers, immediates, memory and the stack.

use iced_x86::{Instruction, OpKind, Register};
use kopsc_isa::{AluOp, Size};

use super::{Machine, RSP};
use crate::Term;
use crate::prove::state::{Location, Number};

/// The size of an operand that is a register or memory.
pub(super) fn size_of(insn: &Instruction, operand: u32) -> Option<Size> {
    let bytes = match insn.op_kind(operand) {
        OpKind::Register => insn.op_register(operand).size(),
        OpKind::Memory => insn.memory_size().size(),
        _ => return None,
    };
    Size::ALL.into_iter().find(|size| size.bytes() as usize == bytes)
}

/// There is no model for `ah` and its like.
fn number(reg: Register) -> Option<Number> {
    let is_high = matches!(reg, Register::AH | Register::CH | Register::DH | Register::BH);
    (reg.is_gpr() && !is_high).then(|| reg.full_register().number() as Number)
}

impl Machine<'_> {
    /// Above an operand's size, the bits are arbitrary.
    pub(super) fn read(&mut self, insn: &Instruction, operand: u32) -> Option<Term> {
        match insn.op_kind(operand) {
            OpKind::Register => Some(self.state.get(number(insn.op_register(operand))?)),
            OpKind::Memory => {
                let at = self.locate(insn)?;
                Some(self.state.load(at, size_of(insn, operand)?))
            }
            _ => insn.try_immediate(operand).ok().map(Term::Const),
        }
    }

    /// Four bytes clear the rest of a register, and fewer keep it. In an emit, only `push` and
    /// `pop` may move the stack pointer.
    pub(super) fn write(&mut self, insn: &Instruction, operand: u32, value: Term) -> Option<()> {
        let size = size_of(insn, operand)?;
        if insn.op_kind(operand) == OpKind::Memory {
            let at = self.locate(insn)?;
            self.state.store(at, size, value);
            return Some(());
        }
        let reg = number(insn.op_register(operand))?;
        (reg != RSP || self.state.is_lifting()).then_some(())?;
        let mut value = self.state.terms.truncate(size, value);
        if size < Size::B4 {
            let (old, above) = (self.state.get(reg), Term::Const(!size.truncate(u64::MAX)));
            let kept = self.state.terms.wide(AluOp::And, old, above);
            value = self.state.terms.wide(AluOp::Or, kept, value);
        }
        self.state.set(reg, value);
        Some(())
    }

    /// The address of the memory operand, if it is made of 64-bit registers or is relocated.
    pub(super) fn address(&mut self, insn: &Instruction) -> Option<Term> {
        if insn.memory_base() == Register::RIP {
            return Some(self.state.notes.as_ref()?.symbol?.0);
        }
        let [base, index] = [insn.memory_base(), insn.memory_index()].map(|reg| match reg {
            Register::None => Some(Term::ZERO),
            _ => number(reg).filter(|_| reg.is_gpr64()).map(|reg| self.state.get(reg)),
        });
        let terms = &mut self.state.terms;
        let scaled =
            terms.wide(AluOp::Lsh, index?, Term::Const(insn.memory_index_scale().ilog2().into()));
        let sum = terms.wide(AluOp::Add, base?, scaled);
        Some(terms.wide(AluOp::Add, sum, Term::Const(insn.memory_displacement64())))
    }

    fn locate(&mut self, insn: &Instruction) -> Option<Location> {
        self.address(insn).map(|address| self.state.locate(address))
    }

    /// Adds to a register, and returns where it pointed before.
    pub(super) fn advance(&mut self, reg: Number, bytes: i64) -> Location {
        let old = self.state.get(reg);
        let old = self.state.locate(old);
        let new = self.state.address(old.plus(bytes));
        self.state.set(reg, new);
        old
    }

    pub(super) fn push(&mut self, value: Term) {
        let at = self.advance(RSP, -8).plus(-8);
        match self.state.is_lifting() {
            true => self.state.store(at, Size::B8, value),
            false => self.pushed.push(value),
        }
    }

    pub(super) fn pop(&mut self, insn: &Instruction) -> Option<()> {
        let at = self.advance(RSP, 8);
        let value = match self.state.is_lifting() {
            true => self.state.load(at, Size::B8),
            false => self.pushed.pop()?,
        };
        self.write(insn, 0, value)
    }
}
