//! A set of 64-bit numbers: those that have the known bits and lie in all four ranges.
//!
//! Each part tightens the others whenever one changes. Soundness never needs them to be tight.

use super::{Bits, Range, View};

/// The set is taken to be non-empty: an operation that finds it empty gives `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scalar {
    bits: Bits,
    /// The ends of each [`View`]'s range, as 64-bit patterns.
    ends: [(u64, u64); 4],
}

/// A [`Scalar`] in the making, whose parts have not yet tightened each other.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    pub bits: Bits,
    pub ranges: [Range; 4],
}

impl Parts {
    pub fn new(bits: Bits) -> Self {
        Self { bits, ranges: View::ALL.map(View::full) }
    }

    /// Adds that the number, read in `view`, equals a member of `range` modulo `2^bits`.
    pub fn limit(&mut self, view: View, range: Range, bits: u32) -> Option<()> {
        let own = &mut self.ranges[view as usize];
        *own = own.meet_modulo(range, bits)?;
        Some(())
    }

    /// Adds that the number's low `bits` equal those of a member of `range`.
    pub fn congruent(&mut self, range: Range, bits: u32) -> Option<()> {
        View::ALL.into_iter().try_for_each(|view| self.limit(view, range, bits.min(view.bits())))
    }

    pub fn finish(mut self) -> Option<Scalar> {
        self.ranges_from_bits()?;
        for view in [View::U64, View::S64, View::U32, View::S32] {
            self.congruent(self.ranges[view as usize], view.bits())?;
        }
        let [wide, _, narrow, _] = self.ranges;
        if wide.lo == wide.hi {
            let value = wide.lo as u64;
            return self.bits.includes(Bits::constant(value)).then(|| Scalar::constant(value));
        }
        let low = Bits::between(narrow.lo as u64, narrow.hi as u64).forget(u64::MAX << 32);
        let bits = self.bits.meet(Bits::between(wide.lo as u64, wide.hi as u64))?.meet(low)?;
        Some(Scalar { bits, ends: self.ranges.map(|range| (range.lo as u64, range.hi as u64)) })
    }

    fn ranges_from_bits(&mut self) -> Option<()> {
        let (ones, possible) = (self.bits.ones, self.bits.possible());
        for view in View::ALL {
            let is_signed = view.full().lo < 0;
            let sign = self.bits.unknown & u64::from(is_signed) << (view.bits() - 1);
            let bounds = Range::new(view.read(ones | sign), view.read(possible & !sign));
            let own = &mut self.ranges[view as usize];
            *own = own.meet(bounds)?;
        }
        self.congruent(Range::point(ones.into()), self.bits.unknown.trailing_zeros())
    }
}

impl Scalar {
    pub const ANY: Self = Self {
        bits: Bits::ANY,
        ends: [
            (0, u64::MAX),
            (i64::MIN as u64, i64::MAX as u64),
            (0, u32::MAX as u64),
            (i32::MIN as u64, i32::MAX as u64),
        ],
    };

    pub fn constant(value: u64) -> Self {
        let ends = View::ALL.map(|view| (view.read(value) as u64, view.read(value) as u64));
        Self { bits: Bits::constant(value), ends }
    }

    /// The numbers with these known bits.
    pub fn of_bits(bits: Bits) -> Self {
        Parts::new(bits).finish().unwrap_or(Self::ANY)
    }

    /// The numbers that equal a member of `range` modulo 2^64.
    pub fn of_range(range: Range) -> Self {
        Self::ANY.congruent(range).unwrap_or(Self::ANY)
    }

    /// A set that holds all of `values`, if there are any.
    pub fn of_values(values: impl Iterator<Item = u64>) -> Option<Self> {
        let each = values.map(|value| Self::constant(value).parts());
        let join = |a: Parts, b: Parts| Parts {
            bits: a.bits.join(b.bits),
            ranges: std::array::from_fn(|view| a.ranges[view].join(b.ranges[view])),
        };
        each.reduce(join)?.finish()
    }

    /// Any number that this many bytes can hold.
    pub fn of_bytes(bytes: u32) -> Self {
        Self::of_bits(Bits { ones: 0, unknown: u64::MAX >> (64 - 8 * bytes) })
    }

    pub fn bits(&self) -> Bits {
        self.bits
    }

    pub fn range(&self, view: View) -> Range {
        let (lo, hi) = self.ends[view as usize];
        Range::new(view.read(lo), view.read(hi))
    }

    pub fn signed(&self) -> Range {
        self.range(View::S64)
    }

    pub fn as_constant(&self) -> Option<u64> {
        (self.bits.unknown == 0).then_some(self.bits.ones)
    }

    pub(super) fn parts(&self) -> Parts {
        Parts { bits: self.bits, ranges: View::ALL.map(|view| self.range(view)) }
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.bits.includes(other.bits)
            && View::ALL.into_iter().all(|view| self.range(view).includes(other.range(view)))
    }

    #[cfg(test)]
    pub fn contains(&self, value: u64) -> bool {
        self.includes(&Self::constant(value))
    }

    pub fn join(&self, other: &Self) -> Self {
        if self.includes(other) {
            return *self;
        }
        let ranges = View::ALL.map(|view| self.range(view).join(other.range(view)));
        Parts { bits: self.bits.join(other.bits), ranges }.finish().unwrap_or(Self::ANY)
    }

    /// A superset of both that can grow only a few more times. An end that moves jumps to the
    /// next of `stops`, which ascend, or else as far as it can go.
    pub fn widen(&self, other: &Self, stops: &[i128]) -> Self {
        if self.includes(other) {
            return *self;
        }
        let ranges = View::ALL.map(|view| {
            let (old, new, full) = (self.range(view), other.range(view), view.full());
            let below = stops.iter().rev().find(|&&stop| stop <= new.lo).map_or(full.lo, |&s| s);
            let above = stops.iter().find(|&&stop| stop >= new.hi).map_or(full.hi, |&s| s);
            Range::new(
                if new.lo < old.lo { below.max(full.lo) } else { old.lo },
                if new.hi > old.hi { above.min(full.hi) } else { old.hi },
            )
        });
        let joined = self.bits.join(other.bits);
        let first_lost = (joined.unknown & !self.bits.unknown).trailing_zeros();
        let bits = joined.forget(u64::MAX.checked_shl(first_lost).unwrap_or(0));
        Parts { bits, ranges }.finish().unwrap_or(Self::ANY)
    }

    pub fn meet(&self, other: &Self) -> Option<Self> {
        if other.includes(self) {
            return Some(*self);
        }
        let mut parts = Parts { bits: self.bits.meet(other.bits)?, ..self.parts() };
        for view in View::ALL {
            parts.ranges[view as usize] = self.range(view).meet(other.range(view))?;
        }
        parts.finish()
    }

    /// The members that lie in `range` when read in `view`.
    pub fn within(&self, view: View, range: Range) -> Option<Self> {
        if range.includes(self.range(view)) {
            return Some(*self);
        }
        let mut parts = self.parts();
        parts.ranges[view as usize] = self.range(view).meet(range)?;
        parts.finish()
    }

    /// The members that equal a member of `range` modulo 2^64.
    pub fn congruent(&self, range: Range) -> Option<Self> {
        if range.includes(self.signed()) {
            return Some(*self);
        }
        let mut parts = self.parts();
        parts.congruent(range, 64)?;
        parts.finish()
    }
}
