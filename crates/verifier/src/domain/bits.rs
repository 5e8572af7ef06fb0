//! Known bits. A [`Bits`] stands for every number that equals `ones` wherever `unknown` is clear.

/// `ones` and `unknown` share no bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bits {
    pub ones: u64,
    pub unknown: u64,
}

impl Bits {
    pub const ANY: Self = Self { ones: 0, unknown: u64::MAX };

    pub fn constant(value: u64) -> Self {
        Self { ones: value, unknown: 0 }
    }

    fn new(ones: u64, unknown: u64) -> Self {
        Self { ones: ones & !unknown, unknown }
    }

    /// The leading bits that all numbers from `min` to `max` share.
    pub fn between(min: u64, max: u64) -> Self {
        Self::new(min, u64::MAX.checked_shr((min ^ max).leading_zeros()).unwrap_or(0))
    }

    /// The bits that may be set, which is also the largest member.
    pub fn possible(self) -> u64 {
        self.ones | self.unknown
    }

    pub fn includes(self, other: Self) -> bool {
        (other.unknown | self.ones ^ other.ones) & !self.unknown == 0
    }

    pub fn join(self, other: Self) -> Self {
        Self::new(self.ones, self.unknown | other.unknown | self.ones ^ other.ones)
    }

    pub fn meet(self, other: Self) -> Option<Self> {
        let clash = (self.ones ^ other.ones) & !(self.unknown | other.unknown);
        (clash == 0).then(|| Self::new(self.ones | other.ones, self.unknown & other.unknown))
    }

    /// Forgets the bits of `mask`.
    pub fn forget(self, mask: u64) -> Self {
        Self::new(self.ones, self.unknown | mask)
    }

    /// Applies a function that only moves, copies or clears bits.
    pub fn permute(self, f: impl Fn(u64) -> u64) -> Self {
        Self::new(f(self.ones), f(self.unknown))
    }

    pub fn and(self, other: Self) -> Self {
        let ones = self.ones & other.ones;
        Self::new(ones, self.possible() & other.possible() & !ones)
    }

    pub fn or(self, other: Self) -> Self {
        let ones = self.ones | other.ones;
        Self::new(ones, (self.unknown | other.unknown) & !ones)
    }

    pub fn xor(self, other: Self) -> Self {
        Self::new(self.ones ^ other.ones, self.unknown | other.unknown)
    }

    /// A carry is known where the smallest and the largest sum agree on it.
    pub fn add(self, other: Self) -> Self {
        let least = self.ones.wrapping_add(other.ones);
        let most = self.possible().wrapping_add(other.possible());
        Self::new(least, least ^ most | self.unknown | other.unknown)
    }

    pub fn sub(self, other: Self) -> Self {
        let least = self.ones.wrapping_sub(other.possible());
        let most = self.possible().wrapping_sub(other.ones);
        Self::new(least, least ^ most | self.unknown | other.unknown)
    }

    /// Long multiplication over the bits of the factor that has fewer.
    pub fn mul(self, other: Self) -> Self {
        const MOST_ROWS: u32 = 16;
        let rows = |bits: Self| bits.possible().count_ones();
        let (short, long) = if rows(self) <= rows(other) { (self, other) } else { (other, self) };
        let (mut product, mut rest) = (Self::constant(0), short.possible());
        for _ in 0..rows(short).min(MOST_ROWS) {
            let place = rest.trailing_zeros();
            let row = long.permute(|bits| bits << place);
            let is_sure = short.ones >> place & 1 == 1;
            product = product.add(if is_sure { row } else { row.join(Self::constant(0)) });
            rest &= rest - 1;
        }
        let first_left_out = rest.trailing_zeros() + long.possible().trailing_zeros();
        product.forget(u64::MAX.checked_shl(first_left_out).unwrap_or(0))
    }
}
