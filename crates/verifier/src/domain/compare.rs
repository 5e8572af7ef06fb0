//! What the outcome of a branch says about its operands.

use kopsc_isa::{Cond, Width};

use super::{Bits, Range, Scalar, View};

/// How the left operand stands to the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Equal,
    Unequal,
    /// `left + gap <= right`, where `gap` is 0 or 1.
    Below {
        gap: i64,
    },
    /// `right + gap <= left`.
    Above {
        gap: i64,
    },
    ShareABit,
    ShareNoBit,
}

/// One outcome of a comparison.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Test {
    pub order: Order,
    pub view: View,
}

impl Test {
    pub fn new(cond: Cond, width: Width, holds: bool) -> Self {
        let (yes, no) = match cond {
            Cond::Eq => (Order::Equal, Order::Unequal),
            Cond::Ne => (Order::Unequal, Order::Equal),
            Cond::Lt | Cond::SLt => (Order::Below { gap: 1 }, Order::Above { gap: 0 }),
            Cond::Le | Cond::SLe => (Order::Below { gap: 0 }, Order::Above { gap: 1 }),
            Cond::Gt | Cond::SGt => (Order::Above { gap: 1 }, Order::Below { gap: 0 }),
            Cond::Ge | Cond::SGe => (Order::Above { gap: 0 }, Order::Below { gap: 1 }),
            Cond::Set => (Order::ShareABit, Order::ShareNoBit),
        };
        let signed = !matches!(cond, Cond::Lt | Cond::Le | Cond::Gt | Cond::Ge | Cond::Set);
        Self { order: if holds { yes } else { no }, view: View::new(width, signed) }
    }

    /// The members of each operand for which the outcome is possible.
    pub fn refine(self, a: &Scalar, b: &Scalar) -> Option<(Scalar, Scalar)> {
        Some((self.narrow(self.order, a, b)?, self.narrow(self.order.mirror(), b, a)?))
    }

    fn narrow(self, order: Order, own: &Scalar, other: &Scalar) -> Option<Scalar> {
        let (view, full) = (self.view, self.view.full());
        let unseen = u64::MAX.checked_shl(view.bits()).unwrap_or(0);
        let with_bits = |bits: Bits| own.meet(&Scalar::of_bits(bits.forget(unseen)));
        let mut views = View::ALL.into_iter().filter(|other| other.bits() == view.bits());
        match order {
            Order::Below { gap } => {
                own.within(view, Range::checked(full.lo, other.range(view).hi - i128::from(gap))?)
            }
            Order::Above { gap } => {
                own.within(view, Range::checked(other.range(view).lo + i128::from(gap), full.hi)?)
            }
            Order::Equal => views.try_fold(with_bits(other.bits())?, |own, view| {
                own.within(view, other.range(view))
            }),
            Order::Unequal => views.try_fold(*own, |own, view| {
                let (range, hole) = (own.range(view), other.range(view).single());
                let step = |end| i128::from(hole == Some(end));
                own.within(
                    view,
                    Range::checked(range.lo + step(range.lo), range.hi - step(range.hi))?,
                )
            }),
            Order::ShareABit => match own.bits().possible() & other.bits().possible() & !unseen {
                0 => None,
                only if only.is_power_of_two() => with_bits(Bits { ones: only, unknown: !only }),
                _ => own.within(view, Range::new(1, full.hi)),
            },
            Order::ShareNoBit => with_bits(Bits { ones: 0, unknown: !other.bits().ones }),
        }
    }
}

impl Order {
    /// The same fact, from the other operand's side.
    fn mirror(self) -> Self {
        match self {
            Self::Below { gap } => Self::Above { gap },
            Self::Above { gap } => Self::Below { gap },
            Self::Equal | Self::Unequal | Self::ShareABit | Self::ShareNoBit => self,
        }
    }
}
