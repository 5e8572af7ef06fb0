//! Division, and the instructions that widen its dividend.

use iced_x86::{Instruction, Mnemonic};
use kopsc_isa::{AluOp, Cond, Size, Width};

use super::operand::size_of;
use super::{Machine, RAX};
use crate::Term;
use crate::prove::state::Number;

const RDX: Number = 2;

impl Machine<'_> {
    fn sign_of_rax(&mut self, width: Width) -> Term {
        let a = self.state.get(RAX);
        self.state.terms.alu(AluOp::Arsh, width, a, Term::Const((width.bits() - 1).into()))
    }

    /// `cdq` or `cqo`.
    pub(super) fn spread_sign(&mut self, width: Width) -> Option<()> {
        let sign = self.sign_of_rax(width);
        self.state.set(RDX, sign);
        Some(())
    }

    /// There is a model only where `rdx` adds nothing to the dividend, and the result is no trap.
    pub(super) fn divide(&mut self, insn: &Instruction) -> Option<()> {
        let size = size_of(insn, 0).filter(|&size| size >= Size::B4)?;
        let width = if size == Size::B8 { Width::W64 } else { Width::W32 };
        let is_signed = insn.mnemonic() == Mnemonic::Idiv;
        let (a, high, b) = (self.state.get(RAX), self.state.get(RDX), self.read(insn, 0)?);
        let extension = if is_signed { self.sign_of_rax(width) } else { Term::ZERO };
        let terms = &mut self.state.terms;
        let edge = [(b, u64::MAX), (a, 1 << (width.bits() - 1))]
            .map(|(term, value)| terms.compare(Cond::Eq, width, term, Term::Const(value)));
        let overflows = if is_signed { terms.all(&edge) } else { Term::ZERO };
        let demands = [
            terms.compare(Cond::Eq, width, high, extension),
            terms.compare(Cond::Ne, width, b, Term::ZERO),
            terms.not(overflows),
        ];
        let ops = if is_signed { [AluOp::SDiv, AluOp::SMod] } else { [AluOp::Div, AluOp::Mod] };
        let [quotient, remainder] = ops.map(|op| terms.alu(op, width, a, b));
        demands.into_iter().try_for_each(|demand| self.state.demand(demand))?;
        self.state.set(RAX, quotient);
        self.state.set(RDX, remainder);
        self.flags = None;
        Some(())
    }
}
