//! Intervals of true integers, and the four ways to read a register as one.

use kopsc_isa::Width;

/// The integers from `lo` to `hi`, both included. It is never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub lo: i128,
    pub hi: i128,
}

/// A way to read 64 bits as an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    U64,
    S64,
    U32,
    S32,
}

impl View {
    pub const ALL: [Self; 4] = [Self::U64, Self::S64, Self::U32, Self::S32];

    pub fn new(width: Width, signed: bool) -> Self {
        match (width, signed) {
            (Width::W64, false) => Self::U64,
            (Width::W64, true) => Self::S64,
            (Width::W32, false) => Self::U32,
            (Width::W32, true) => Self::S32,
        }
    }

    pub fn bits(self) -> u32 {
        if matches!(self, Self::U64 | Self::S64) { 64 } else { 32 }
    }

    pub fn read(self, value: u64) -> i128 {
        match self {
            Self::U64 => value.into(),
            Self::S64 => (value as i64).into(),
            Self::U32 => (value as u32).into(),
            Self::S32 => (value as i32).into(),
        }
    }

    pub fn full(self) -> Range {
        match self {
            Self::U64 => Range::new(0, u64::MAX as i128),
            Self::S64 => Range::new(i64::MIN as i128, i64::MAX as i128),
            Self::U32 => Range::new(0, u32::MAX as i128),
            Self::S32 => Range::new(i32::MIN as i128, i32::MAX as i128),
        }
    }
}

impl Range {
    pub const fn new(lo: i128, hi: i128) -> Self {
        Self { lo, hi }
    }

    pub fn point(value: i128) -> Self {
        Self::new(value, value)
    }

    /// All integers that fit in this many bits.
    pub fn of_bits(bits: u32, signed: bool) -> Self {
        let lo = if signed { -(1 << (bits - 1)) } else { 0 };
        Self::new(lo, lo + (1 << bits) - 1)
    }

    /// The smallest range that holds all of `values`.
    pub fn around<const N: usize>(values: [i128; N]) -> Self {
        values.into_iter().fold(Self::point(values[0]), |all, value| all.join(Self::point(value)))
    }

    pub fn single(self) -> Option<i128> {
        (self.lo == self.hi).then_some(self.lo)
    }

    pub fn includes(self, other: Self) -> bool {
        self.lo <= other.lo && other.hi <= self.hi
    }

    pub fn join(self, other: Self) -> Self {
        Self::new(self.lo.min(other.lo), self.hi.max(other.hi))
    }

    pub fn meet(self, other: Self) -> Option<Self> {
        Self::checked(self.lo.max(other.lo), self.hi.min(other.hi))
    }

    pub fn checked(lo: i128, hi: i128) -> Option<Self> {
        (lo <= hi).then_some(Self::new(lo, hi))
    }

    pub fn add(self, other: Self) -> Self {
        Self::new(self.lo + other.lo, self.hi + other.hi)
    }

    pub fn sub(self, other: Self) -> Self {
        Self::new(self.lo - other.hi, self.hi - other.lo)
    }

    /// The products, unless they are so large that they say nothing modulo 2^64.
    pub fn mul(self, other: Self) -> Option<Self> {
        let product =
            |a: i128, b| a.checked_mul(b).filter(|product| product.unsigned_abs() < 1 << 120);
        Some(Self::around([
            product(self.lo, other.lo)?,
            product(self.lo, other.hi)?,
            product(self.hi, other.lo)?,
            product(self.hi, other.hi)?,
        ]))
    }

    /// Moves both ends inwards to members that equal a member of `other` modulo `2^bits`.
    ///
    /// Every deduction from one view to another, and every wrap-around, is a case of this.
    #[inline]
    pub fn meet_modulo(self, other: Self, bits: u32) -> Option<Self> {
        let mask = u64::MAX.checked_shr(64 - bits).unwrap_or(0);
        let span = match u64::try_from(other.hi.wrapping_sub(other.lo)) {
            Ok(span) if span < mask => span,
            _ => return Some(self),
        };
        let gap = |from: i128, to: i128| match (to as u64).wrapping_sub(from as u64) & mask {
            inside if inside <= span => 0,
            outside => i128::from(mask - outside) + 1,
        };
        Self::checked(self.lo + gap(other.lo, self.lo), self.hi - gap(self.hi, other.hi))
    }
}
