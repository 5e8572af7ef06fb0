//! Numbers as sums of what the registers held at the head of a loop, modulo 2^64.

use kopsc_isa::Reg;

/// A constant, and a multiple of each register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    /// The constant.
    pub constant: i64,
    /// By register.
    pub factors: [i64; Reg::COUNT],
}

impl Sum {
    pub(super) fn number(constant: i64) -> Self {
        Self { constant, ..Self::default() }
    }

    /// One register.
    pub fn of(reg: Reg) -> Self {
        Self { constant: 0, factors: std::array::from_fn(|index| (index == reg.index()).into()) }
    }

    /// `self + factor * other`.
    pub fn plus(self, factor: i64, other: Self) -> Self {
        let each = |own: i64, other: i64| own.wrapping_add(other.wrapping_mul(factor));
        let factors = std::array::from_fn(|index| each(self.factors[index], other.factors[index]));
        Self { constant: each(self.constant, other.constant), factors }
    }

    /// The registers that it has, with their factors.
    pub fn terms(self) -> impl Iterator<Item = (Reg, i64)> {
        Reg::all().zip(self.factors).filter(|term| term.1 != 0)
    }

    pub(super) fn as_constant(self) -> Option<i64> {
        self.terms().next().is_none().then_some(self.constant)
    }

    /// By how much it grows in a round, if the registers grow by these steps.
    pub(super) fn step(self, steps: &[Option<i64>; Reg::COUNT]) -> Option<i64> {
        self.terms().try_fold(0_i64, |sum, (reg, factor)| {
            Some(sum.wrapping_add(steps[reg.index()]?.wrapping_mul(factor)))
        })
    }
}
