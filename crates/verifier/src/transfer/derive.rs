//! Linear facts about results that are not linear: quotients, remainders and masked numbers.
//!
//! They cost more than they give in most programs, so only a state that is
//! [thorough](crate::domain::Relations::is_thorough) gets them.

use kopsc_isa::{AluOp, Width};

use super::Step;
use crate::domain::{Linear, Range, View};
use crate::state::{Derived, Number, Part};

/// How many results a state remembers, to know one that is worked out twice.
const REMEMBERED: usize = 4;

pub(super) fn can_derive(op: AluOp) -> bool {
    !matches!(op, AluOp::Add | AluOp::Sub | AluOp::Mul | AluOp::Lsh | AluOp::Xor)
}

/// An expression that is 0, if the two parts make a whole, as the chunks of a slice and its rest do.
/// Numbers that differ by a multiple of the modulus have one remainder.
fn surplus(one: &Part, other: &Part) -> Option<Linear> {
    let (remainder, rest) = if one.is_remainder { (one, other) } else { (other, one) };
    let distance = one.whole.sub(&other.whole)?;
    let is_match = one.is_remainder != other.is_remainder
        && one.modulus == other.modulus
        && distance.divide(one.modulus).is_some();
    remainder.value.add(&rest.value)?.sub(&rest.whole).filter(|_| is_match)
}

impl Step<'_> {
    /// Gives `result`, which is `a op b` and has no form, one that is related to the operands'.
    pub(super) fn derive(
        &mut self,
        op: AluOp,
        width: Width,
        [a, b]: [&Number; 2],
        result: Number,
    ) -> Option<Number> {
        let range = result.scalar.signed();
        let is_signed = matches!(op, AluOp::Arsh | AluOp::SDiv | AluOp::SMod);
        let is_negative = |number: &Number| number.scalar.range(View::new(width, true)).lo < 0;
        if range.lo < 0 || is_signed && (is_negative(a) || is_negative(b)) {
            return None;
        }
        let key = (op, width, a.linear(), b.linear());
        if let Some(known) = self.state.derived.iter().find(|known| known.key == key) {
            return Some(Number { form: Some(known.result), ..result });
        }
        // Its symbol counts in steps of its alignment.
        let unit = 1 << result.scalar.bits().possible().trailing_zeros().min(16);
        let symbol = self.names.symbol();
        self.state.relations.restrict(symbol, Range::new(range.lo / unit, range.hi / unit)).ok()?;
        let form = Linear::symbol(symbol).scale(unit as i64)?;
        for excess in self.excesses(op, width, [a, b], &form).into_iter().flatten() {
            self.state.relations.state(&excess);
        }
        let part = self.part(op, width, [a, b], &form);
        let known = self.state.derived.iter().filter_map(|known| known.part);
        for zero in Vec::from_iter(known.filter_map(|known| surplus(&known, &part?))) {
            [Some(zero), zero.scale(-1)]
                .iter()
                .flatten()
                .for_each(|it| self.state.relations.state(it));
        }
        if key.2.is_some() && key.3.is_some() {
            self.state.derived.truncate(REMEMBERED - 1);
            self.state.derived.insert(0, Derived { key, result: form, part });
        }
        Some(Number { form: Some(form), ..result })
    }

    /// What part of `a` is given by `result`, which is `a op b`, where neither operand is negative.
    fn part(&self, op: AluOp, width: Width, [a, b]: [&Number; 2], result: &Linear) -> Option<Part> {
        let view = View::new(width, false);
        let (whole, constant) = (self.state.exact(a, view)?, b.scalar.range(view).single()? as u64);
        let possible = width.size().truncate(a.scalar.bits().possible());
        let unit = 1u64.checked_shl(constant.trailing_zeros())?;
        let (modulus, is_remainder, is_quotient) = match op {
            AluOp::Mod => (constant, true, false),
            AluOp::Div => (constant, false, true),
            AluOp::Rsh => (1 << (constant % u64::from(width.bits())), false, true),
            AluOp::And if constant.wrapping_add(1).is_power_of_two() => (constant + 1, true, false),
            AluOp::And if possible & !constant < unit => (unit, false, false),
            _ => return None,
        };
        let modulus = i64::try_from(modulus).ok()?;
        let value = result.scale(if is_quotient { modulus } else { 1 })?;
        Some(Part { whole, modulus, is_remainder, value })
    }

    /// Expressions that are at most 0, where `result` is `a op b` and neither operand is negative.
    fn excesses(
        &self,
        op: AluOp,
        width: Width,
        [a, b]: [&Number; 2],
        result: &Linear,
    ) -> [Option<Linear>; 3] {
        let view = View::new(width, false);
        let (x, y) = (self.state.exact(a, view), self.state.exact(b, view));
        // `left <= right + slack`
        let at_most = |left: Option<Linear>, right: Option<Linear>, slack: i128| {
            left?.sub(&right?)?.plus(-slack)
        };
        let (own, constant) = (Some(*result), b.scalar.range(view).single());
        let possible = |number: &Number| width.size().truncate(number.scalar.bits().possible());
        let divisor = match op {
            AluOp::Rsh | AluOp::Arsh => {
                constant.map(|count| 1 << (count % i128::from(width.bits())))
            }
            _ => constant.filter(|&divisor| divisor > 0),
        };
        match (op, divisor.and_then(|divisor| i64::try_from(divisor).ok())) {
            (AluOp::Rsh | AluOp::Arsh | AluOp::Div | AluOp::SDiv, Some(divisor)) => {
                let product = result.scale(divisor);
                [at_most(product, x, 0), at_most(x, product, i128::from(divisor) - 1), None]
            }
            (AluOp::Rsh | AluOp::Arsh | AluOp::Div | AluOp::SDiv, None) => {
                [at_most(own, x, 0), None, None]
            }
            (AluOp::Mod | AluOp::SMod, _) => {
                let divisor = y.filter(|y| self.state.relations.values(y).lo > 0);
                [at_most(own, x, 0), at_most(own, divisor, -1), None]
            }
            (AluOp::And, _) => {
                let cleared = possible(a) & !b.scalar.bits().ones;
                [at_most(own, x, 0), at_most(own, y, 0), at_most(x, own, cleared.into())]
            }
            (AluOp::Or, _) => {
                [at_most(x, own, 0), at_most(y, own, 0), at_most(own, x, possible(b).into())]
            }
            _ => [None; 3],
        }
    }
}
