//! Runs a proof sequence on terms, which give each operation the meaning that `kopsc_isa` does.

use kopsc_isa::{Address, Id, Insn, Operand, Reg, Wide};

use super::state::{Location, Number, Registers, State};
use crate::Term;

pub(super) struct Run<'a> {
    pub state: &'a mut State,
    pub sequence: &'a [Insn],
    pub register: fn(Reg) -> Number,
}

impl Run<'_> {
    /// Runs from one instruction to the end. There is no model for calls, for jumps backwards or
    /// out, or for memory behind a branch.
    pub fn from(&mut self, mut at: usize) -> Option<()> {
        while let Some(&insn) = self.sequence.get(at) {
            at += 1;
            let ahead = at..=self.sequence.len();
            match insn {
                Insn::Jump { target } if ahead.contains(&target.index()) => at = target.index(),
                Insn::Branch { cond, width, lhs, rhs, target }
                    if ahead.contains(&target.index()) =>
                {
                    let (a, b) = (self.get(lhs), self.operand(rhs));
                    let is_taken = self.state.terms.compare(cond, width, a, b);
                    self.state.conditions.push(is_taken);
                    return self.both(is_taken, target.index(), at);
                }
                _ => self.step(insn)?,
            }
        }
        Some(())
    }

    fn both(&mut self, is_taken: Term, target: usize, next: usize) -> Option<()> {
        let (before, accesses) =
            (self.state.effect.written.registers, self.state.effect.accesses.len());
        self.from(target)?;
        let taken: Registers = std::mem::replace(&mut self.state.effect.written.registers, before);
        self.from(next)?;
        for (reg, then) in (0..).zip(taken) {
            if then != self.state.effect.written.registers[usize::from(reg)] {
                let then = then.unwrap_or_else(|| self.state.initial(reg));
                let otherwise = self.state.get(reg);
                let value = self.state.terms.select(is_taken, then, otherwise);
                self.state.set(reg, value);
            }
        }
        (self.state.effect.accesses.len() == accesses).then_some(())
    }

    fn step(&mut self, insn: Insn) -> Option<()> {
        let (dst, value) = match insn {
            Insn::Alu { op, width, dst, src } => {
                let (a, b) = (self.get(dst), self.operand(src));
                (dst, self.state.terms.alu(op, width, a, b))
            }
            Insn::Unary { op, dst, src } => {
                let a = self.get(src);
                (dst, self.state.terms.unary(op, a))
            }
            Insn::Set { dst, value: Wide::Const(value) } => (dst, Term::Const(value)),
            Insn::Load { size, signed: false, dst, address } => {
                let at = self.locate(address);
                (dst, self.state.load(at, size))
            }
            Insn::Store { size, address, src } => {
                let (at, value) = (self.locate(address), self.operand(src));
                self.state.store(at, size, value);
                return Some(());
            }
            Insn::Filler => return Some(()),
            _ => return None,
        };
        self.state.set((self.register)(dst), value);
        Some(())
    }

    fn get(&mut self, reg: Reg) -> Term {
        self.state.get((self.register)(reg))
    }

    fn operand(&mut self, operand: Operand) -> Term {
        match operand {
            Operand::Reg(reg) => self.get(reg),
            Operand::Imm(imm) => Term::signed(imm.into()),
        }
    }

    fn locate(&mut self, address: Address) -> Location {
        let base = self.get(address.base);
        self.state.locate(base).plus(address.offset.into())
    }
}
