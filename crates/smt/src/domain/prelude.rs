//! What the domain uses of Rust's own library, for the prover to read. rustc does not compile it.
//!
//! In `Integer`, `Self` is the type of the receiver. Types that settle no number are left as `T`.

impl Integer {
    fn min(self, other: Self) -> Self {
        if other < self { other } else { self }
    }

    fn max(self, other: Self) -> Self {
        if other < self { self } else { other }
    }

    fn abs(self) -> Self {
        if self < 0 { -self } else { self }
    }

    fn unsigned_abs(self) -> T {
        (if self < 0 { self.wrapping_neg() } else { self }).cast_unsigned()
    }

    fn wrapping_neg(self) -> Self {
        let zero: Self = 0;
        zero.wrapping_sub(self)
    }

    fn wrapping_div(self, other: Self) -> Self {
        if Self::MIN != 0 && self == Self::MIN && !other == 0 { self } else { self / other }
    }

    fn wrapping_rem(self, other: Self) -> Self {
        if Self::MIN != 0 && self == Self::MIN && !other == 0 { 0 } else { self % other }
    }

    fn checked_mul(self, other: Self) -> Option<Self> {
        self.product_fits(other).then_some(self.wrapping_mul(other))
    }

    fn checked_shl(self, count: u32) -> Option<Self> {
        (count < Self::BITS).then_some(if count < Self::BITS { self << count } else { self })
    }

    fn checked_shr(self, count: u32) -> Option<Self> {
        (count < Self::BITS).then_some(if count < Self::BITS { self >> count } else { self })
    }

    fn is_power_of_two(self) -> bool {
        self != 0 && self & self.wrapping_sub(1) == 0
    }

    fn leading_zeros(self) -> u32 {
        let later = |zeros, bit| if self >> bit & 1 == 1 { Self::BITS - 1 - bit } else { zeros };
        hide((0..Self::BITS).fold(Self::BITS, later))
    }

    fn trailing_zeros(self) -> u32 {
        let earlier = |zeros, bit| if self >> bit & 1 == 1 { bit } else { zeros };
        hide((0..Self::BITS).rev().fold(Self::BITS, earlier))
    }

    fn count_ones(self) -> u32 {
        let more = |ones: u32, bit| ones.wrapping_add((self >> bit & 1) as u32);
        hide((0..Self::BITS).rev().fold(0, more))
    }

    fn swap_bytes(self) -> Self {
        let next = |done: Self, byte| done << 8 | self >> (8 * byte) & 0xff;
        hide((0..Self::BITS / 8).fold(0, next))
    }
}

impl bool {
    fn then(self, make: F) -> Option<T> {
        if self { Some(make()) } else { None }
    }
}

impl Option {
    fn is_some(self) -> bool {
        self.map_or(false, |_| true)
    }

    fn is_some_and(self, test: F) -> bool {
        self.map_or(false, test)
    }

    fn is_none_or(self, test: F) -> bool {
        self.map_or(true, test)
    }

    fn map(self, change: F) -> Option<T> {
        self.map_or(None, |value| Some(change(value)))
    }

    fn and_then(self, change: F) -> Option<T> {
        self.map_or(None, change)
    }

    fn filter(self, test: F) -> Option<T> {
        self.map_or(None, |value| test(value).then_some(value))
    }

    fn map_or(self, default: T, change: F) -> T {
        match self {
            Some(value) => change(value),
            None => default,
        }
    }
}

impl Array {
    fn contains(self, wanted: T) -> bool {
        !self.iter().all(|item| item != wanted)
    }
}

impl Iterator {
    fn fold(self, start: T, step: F) -> T {
        let mut all = start;
        for item in self {
            all = step(all, item);
        }
        all
    }

    fn try_fold(self, start: T, step: F) -> Option<T> {
        self.fold(Some(start), |all, item| step(all?, item))
    }

    fn reduce(self, step: F) -> Option<T> {
        self.fold(None, |all, item| Some(all.map_or(item, |all| step(all, item))))
    }

    fn all(self, test: F) -> bool {
        self.fold(true, |all, item| all && test(item))
    }

    fn find(self, test: F) -> Option<T> {
        self.fold(
            None,
            |found, item| if found.is_some() { found } else { test(item).then_some(item) },
        )
    }
}

struct RangeInclusive {
    start: T,
    end: T,
}

impl RangeInclusive {
    fn map(self, change: F) -> Mapped {
        Mapped { range: self, change }
    }
}

/// Unlike other iterators it stays a loop over numbers, for which a claim can give an invariant.
struct Mapped {
    range: RangeInclusive,
    change: F,
}

impl Mapped {
    fn reduce(self, step: F) -> Option<T> {
        let (RangeInclusive { start, end }, change) = (self.range, self.change);
        if end < start {
            return None;
        }
        let mut reduced = change(start);
        for last in start..end {
            reduced = step(reduced, change(last + 1));
        }
        Some(reduced)
    }
}
