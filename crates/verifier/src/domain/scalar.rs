//! A set of 64-bit numbers: those that have the known bits and lie in all four ranges.
//!
//! Each part tightens the others whenever one changes. Soundness never needs them to be tight.

use super::{Bits, Range, View};

/// The set is taken to be non-empty: an operation that finds it empty gives `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scalar {
    bits: Bits,
    u64: (u64, u64),
    s64: (i64, i64),
    u32: (u32, u32),
    s32: (i32, i32),
}

/// The numbers that read the same in every view. Most are, so they have short cuts.
const SMALL: Range = Range::new(0, i32::MAX as i128);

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

    /// Adds that the number's low `bits` equal those of a member of `range`.
    pub fn congruent(&mut self, range: Range, bits: u32) -> Option<()> {
        let [u64, s64, u32, s32] = &mut self.ranges;
        if range.hi.wrapping_sub(range.lo) >> bits == 0 {
            (*u64, *s64) = (u64.meet_modulo(range, bits)?, s64.meet_modulo(range, bits)?);
            let bits = bits.min(32);
            (*u32, *s32) = (u32.meet_modulo(range, bits)?, s32.meet_modulo(range, bits)?);
        }
        Some(())
    }

    pub fn finish(mut self) -> Option<Scalar> {
        let [u64, s64, u32, s32] = self.ranges;
        if SMALL.includes(u64) || SMALL.includes(s64) {
            return Scalar::small(self.bits, u64.meet(s64)?.meet(u32)?.meet(s32)?);
        }
        self.ranges_from_bits()?;
        for view in [View::U64, View::S64, View::U32, View::S32] {
            self.congruent(self.ranges[view as usize], view.bits())?;
        }
        let [wide, signed, narrow, narrow_signed] = self.ranges;
        if wide.lo == wide.hi {
            let value = wide.lo as u64;
            return self.bits.includes(Bits::constant(value)).then(|| Scalar::constant(value));
        }
        let low = Bits::between(narrow.lo as u64, narrow.hi as u64).forget(u64::MAX << 32);
        let bits = self.bits.meet(Bits::between(wide.lo as u64, wide.hi as u64))?.meet(low)?;
        Some(Scalar {
            bits,
            u64: (wide.lo as u64, wide.hi as u64),
            s64: (signed.lo as i64, signed.hi as i64),
            u32: (narrow.lo as u32, narrow.hi as u32),
            s32: (narrow_signed.lo as i32, narrow_signed.hi as i32),
        })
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
        u64: (0, u64::MAX),
        s64: (i64::MIN, i64::MAX),
        u32: (0, u32::MAX),
        s32: (i32::MIN, i32::MAX),
    };

    /// Any number of 32 bits.
    pub const ANY_WORD: Self = Self {
        bits: Bits { ones: 0, unknown: u32::MAX as u64 },
        u64: (0, u32::MAX as u64),
        s64: (0, u32::MAX as i64),
        ..Self::ANY
    };

    pub fn constant(value: u64) -> Self {
        Self::between(Bits::constant(value), value, value)
    }

    /// No view may wrap between the ends.
    fn between(bits: Bits, lo: u64, hi: u64) -> Self {
        let (s64, u32, s32) =
            ((lo as i64, hi as i64), (lo as u32, hi as u32), (lo as i32, hi as i32));
        Self { bits, u64: (lo, hi), s64, u32, s32 }
    }

    /// The members of a range within [`SMALL`] that have these bits.
    fn small(bits: Bits, range: Range) -> Option<Self> {
        let bits = bits.meet(Bits::between(range.lo as u64, range.hi as u64))?;
        let range = range.meet(Range::new(bits.ones.into(), bits.possible().into()))?;
        let range =
            range.meet_modulo(Range::point(bits.ones.into()), bits.unknown.trailing_zeros())?;
        let (lo, hi) = (range.lo as u64, range.hi as u64);
        Some(Self::between(bits.meet(Bits::between(lo, hi))?, lo, hi))
    }

    /// The numbers with these bits that equal a member of `range` modulo 2^64.
    pub(super) fn of_bits_in(bits: Bits, range: Range) -> Option<Self> {
        if SMALL.includes(range) {
            return Self::small(bits, range);
        }
        let mut parts = Parts::new(bits);
        parts.congruent(range, 64)?;
        parts.finish()
    }

    /// Whether every view reads its members alike.
    pub(super) fn is_small(&self) -> bool {
        self.u64.1 <= i32::MAX as u64
    }

    /// The numbers with these known bits.
    pub fn of_bits(bits: Bits) -> Self {
        Parts::new(bits).finish().unwrap_or(Self::ANY)
    }

    /// The numbers that equal a member of `range` modulo 2^64.
    pub fn of_range(range: Range) -> Self {
        Self::of_bits_in(Bits::ANY, range).unwrap_or(Self::ANY)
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
        let most = u64::MAX >> (64 - 8 * bytes);
        let own = Self::between(Bits { ones: 0, unknown: most }, 0, most);
        match bytes {
            ..4 => own,
            4..8 => Self { s32: Self::ANY.s32, ..own },
            8.. => Self::ANY,
        }
    }

    pub fn bits(&self) -> Bits {
        self.bits
    }

    pub fn range(&self, view: View) -> Range {
        match view {
            View::U64 => Range::new(self.u64.0.into(), self.u64.1.into()),
            View::S64 => Range::new(self.s64.0.into(), self.s64.1.into()),
            View::U32 => Range::new(self.u32.0.into(), self.u32.1.into()),
            View::S32 => Range::new(self.s32.0.into(), self.s32.1.into()),
        }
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
        fn holds<T: Ord>(outer: (T, T), inner: (T, T)) -> bool {
            outer.0 <= inner.0 && inner.1 <= outer.1
        }
        self.bits.includes(other.bits)
            && holds(self.u64, other.u64)
            && holds(self.s64, other.s64)
            && holds(self.u32, other.u32)
            && holds(self.s32, other.s32)
    }

    pub fn contains(&self, value: u64) -> bool {
        self.includes(&Self::constant(value))
    }

    pub fn join(&self, other: &Self) -> Self {
        if self.includes(other) {
            return *self;
        }
        if other.includes(self) {
            return *other;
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
        if self.includes(other) {
            return Some(*other);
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
        self.congruent_modulo(range, 64)
    }

    /// The members whose low `bits` equal those of a member of `range`.
    pub fn congruent_modulo(&self, range: Range, bits: u32) -> Option<Self> {
        let mut parts = self.parts();
        parts.congruent(range, bits)?;
        parts.finish()
    }
}
