//! The four flags that both machines have.

use kopsc_isa::{AluOp, Cond, Size};

use super::state::State;
use crate::Term;

/// Each is 1 or 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flags {
    /// After a subtraction, this says that it borrowed, as on x86.
    pub carry: Term,
    pub zero: Term,
    pub sign: Term,
    pub overflow: Term,
}

impl Flags {
    /// Flags of which nothing is known.
    pub fn any(state: &mut State) -> Self {
        let [carry, zero, sign, overflow] = [(); 4].map(|()| state.terms.variable(1));
        Self { carry, zero, sign, overflow }
    }

    /// Those of a logical operation with this result.
    pub fn logical(state: &mut State, size: Size, result: Term) -> Self {
        let [zero, sign] =
            [Cond::Eq, Cond::SLt].map(|is| state.compare(is, size, result, Term::ZERO));
        Self { carry: Term::ZERO, zero, sign, overflow: Term::ZERO }
    }

    /// Those of `a + b`. It overflows if it falls below `a` though `b` is not negative, or the
    /// other way round.
    pub fn sum(state: &mut State, size: Size, a: Term, b: Term) -> Self {
        let result = state.terms.wide(AluOp::Add, a, b);
        let [carry, fell] = [Cond::Lt, Cond::SLt].map(|is| state.compare(is, size, result, a));
        let is_negative = state.compare(Cond::SLt, size, b, Term::ZERO);
        let overflow = state.terms.is(fell, Cond::Ne, is_negative);
        Self { carry, overflow, ..Self::logical(state, size, result) }
    }

    /// Those of `a - b`. It overflows if its sign is not that of the true difference.
    pub fn difference(state: &mut State, size: Size, a: Term, b: Term) -> Self {
        let result = state.terms.wide(AluOp::Sub, a, b);
        let sign = state.compare(Cond::SLt, size, result, Term::ZERO);
        let [carry, zero, is_less] =
            [Cond::Lt, Cond::Eq, Cond::SLt].map(|is| state.compare(is, size, a, b));
        Self { carry, zero, sign, overflow: state.terms.is(sign, Cond::Ne, is_less) }
    }

    /// Neither the carry nor zero.
    pub fn is_above(self, state: &mut State) -> Term {
        let clear = [self.carry, self.zero].map(|flag| state.terms.not(flag));
        state.terms.all(&clear)
    }

    /// The sign equals the overflow.
    pub fn is_not_less(self, state: &mut State) -> Term {
        state.terms.is(self.sign, Cond::Eq, self.overflow)
    }

    /// That, and not zero.
    pub fn is_greater(self, state: &mut State) -> Term {
        let both = [self.is_not_less(state), state.terms.not(self.zero)];
        state.terms.all(&both)
    }
}
