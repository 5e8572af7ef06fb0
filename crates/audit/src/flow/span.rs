//! Sets of 64-bit numbers.

use super::op::Binary;

/// More terms are not told apart.
const MAX_TERMS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Span {
    /// The signed numbers from the first to the second.
    Within(i64, i64),
    /// Any number. It is a sum in which this many terms have no known bounds, so that a claim on one
    /// term does not also cover a guard that is lost.
    Loose(u8),
}

use Span::{Loose, Within};

impl Span {
    pub const ANY: Self = Loose(1);
    pub const ZERO: Self = Within(0, 0);

    fn between(low: i128, high: i128) -> Self {
        low.try_into().and_then(|low| Ok(Within(low, high.try_into()?))).unwrap_or(Self::ANY)
    }

    pub fn constant(self) -> Option<i64> {
        let Within(low, high) = self else { return None };
        (low == high).then_some(low)
    }

    /// Its bounds, if no number in it is negative.
    fn natural(self) -> Option<(i64, i64)> {
        let Within(low @ 0.., high) = self else { return None };
        Some((low, high))
    }

    pub fn loose_terms(self) -> u8 {
        if let Loose(terms) = self { terms } else { 0 }
    }

    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Within(a, b), Within(c, d)) => Within(a.min(c), b.max(d)),
            _ => Loose(self.loose_terms().max(other.loose_terms())),
        }
    }

    /// A join in which each bound that moves goes on to one of `stops`, which ascend.
    pub fn widen(self, other: Self, stops: &[i64]) -> Self {
        let (Within(old_low, old_high), Within(low, high)) = (self, self.join(other)) else {
            return self.join(other);
        };
        let below = stops.iter().copied().rfind(|&stop| stop <= low);
        let above = stops.iter().copied().find(|&stop| stop >= high);
        let low = if low == old_low { Some(low) } else { below };
        let high = if high == old_high { Some(high) } else { above };
        low.zip(high).map_or(Self::ANY, |(low, high)| Within(low, high))
    }

    pub fn add(self, other: Self) -> Self {
        match (self, other) {
            (Within(a, b), Within(c, d)) => {
                Self::between(i128::from(a) + i128::from(c), i128::from(b) + i128::from(d))
            }
            _ => Loose((self.loose_terms() + other.loose_terms()).min(MAX_TERMS)),
        }
    }

    pub fn mul(self, other: Self) -> Self {
        let (Within(a, b), Within(c, d)) = (self, other) else {
            return Loose(self.loose_terms().max(other.loose_terms()));
        };
        let mut corners =
            [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| i128::from(x) * i128::from(y));
        corners.sort_unstable();
        Self::between(corners[0], corners[3])
    }

    pub fn apply(self, op: Binary, other: Self) -> Self {
        let count = other.constant().and_then(|it| u32::try_from(it).ok()).filter(|&it| it < 64);
        match (op, count) {
            (Binary::Add, _) => self.add(other),
            (Binary::Sub, _) => self.add(other.mul(Within(-1, -1))),
            (Binary::Mul, _) => self.mul(other),
            (Binary::Either, _) => self.join(other),
            (Binary::And | Binary::Or | Binary::Xor, _) => self.bitwise(op, other),
            (Binary::Insert(bits), _) => {
                let low = other.zero_extend(bits.into());
                let rest =
                    self.natural().map(|(a, b)| Within(a >> bits << bits, b >> bits << bits));
                rest.map_or(Self::ANY, |rest| rest.add(low))
            }
            (Binary::ShiftLeft, Some(count)) => match self.constant() {
                Some(value) => Within(value << count, value << count),
                // As a factor, the top bit is negative, which is the same modulo 2^64.
                None => self.mul(Within(1 << count, 1 << count)),
            },
            (Binary::ShiftRight, Some(0)) => self,
            (Binary::ShiftRight, Some(count)) if self.natural().is_none() => {
                Within(0, (u64::MAX >> count) as i64)
            }
            (Binary::ShiftRight | Binary::ShiftRightSigned, Some(count)) => match self {
                Within(low, high) => Within(low >> count, high >> count),
                Loose(_) => Self::ANY,
            },
            (Binary::ZeroExtend, Some(bits)) => self.zero_extend(bits),
            (Binary::SignExtend, Some(bits @ 1..)) => {
                let half = 1 << (bits - 1);
                self.add(Within(half, half)).zero_extend(bits).add(Within(-half, -half))
            }
            (_, _) => Self::ANY,
        }
    }

    fn zero_extend(self, bits: u32) -> Self {
        let mask = ((1_u64 << bits) - 1) as i64;
        match self {
            Within(low, high) if low >> bits == high >> bits => Within(low & mask, high & mask),
            _ => Within(0, mask),
        }
    }

    fn bitwise(self, op: Binary, other: Self) -> Self {
        if let (Some(a), Some(b)) = (self.constant(), other.constant()) {
            let value = match op {
                Binary::And => a & b,
                Binary::Or => a | b,
                _ => a ^ b,
            };
            return Within(value, value);
        }
        let ones = other.constant().filter(|&mask| mask >= 0 && mask & mask.wrapping_add(1) == 0);
        if let (Binary::And, Some(mask), Some((low, high))) = (op, ones, self.natural())
            && low & !mask == high & !mask
        {
            return Within(low & mask, high & mask);
        }
        match (op, self.natural(), other.natural()) {
            (Binary::And, Some((_, a)), Some((_, b))) => Within(0, a.min(b)),
            (Binary::And, Some((_, most)), None) | (Binary::And, None, Some((_, most))) => {
                Within(0, most)
            }
            (_, Some((a, b)), Some((c, d))) => {
                let ones = ((b.max(d) as u64 + 1).next_power_of_two() - 1) as i64;
                Within(if op == Binary::Or { a.max(c) } else { 0 }, ones.min(b.saturating_add(d)))
            }
            _ => Self::ANY,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Binary::*;

    const EDGES: [i64; 17] = {
        let (min, max) = (i64::MIN, i64::MAX);
        [
            min,
            min + 1,
            -(1 << 32),
            -129,
            -1,
            0,
            1,
            2,
            8,
            32,
            63,
            128,
            256,
            1 << 31,
            (1 << 32) - 1,
            1 << 32,
            max,
        ]
    };

    fn holds(span: Span, value: i64) -> bool {
        !matches!(span, Within(low, high) if value < low || value > high)
    }

    /// Each span between two edges, with the edges in it.
    fn spans() -> impl Iterator<Item = (Span, &'static [i64])> {
        let ends = (0..EDGES.len()).flat_map(|low| (low..EDGES.len()).map(move |high| (low, high)));
        let spans = ends.map(|(low, high)| (Within(EDGES[low], EDGES[high]), &EDGES[low..=high]));
        spans.chain([(Span::ANY, &EDGES[..])])
    }

    /// None where the operation may give anything.
    fn concrete(op: Binary, a: i64, b: i64) -> Option<i64> {
        let count = u32::try_from(b).ok().filter(|&count| count < 64);
        Some(match op {
            Add => a.wrapping_add(b),
            Sub => a.wrapping_sub(b),
            Mul => a.wrapping_mul(b),
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            ShiftLeft => a << count?,
            ShiftRight => (a as u64 >> count?) as i64,
            ShiftRightSigned => a >> count?,
            ZeroExtend => a & !(-1 << count?),
            SignExtend => a.checked_shl(64 - count?)? >> (64 - count?),
            Insert(bits) => a & -1 << bits | b & !(-1 << bits),
            Either => b,
        })
    }

    #[test]
    fn each_operation_holds_every_result() {
        let shifts = [ShiftLeft, ShiftRight, ShiftRightSigned, ZeroExtend, SignExtend];
        let ops = [Add, Sub, Mul, And, Or, Xor, Insert(8), Insert(16), Either].into_iter();
        for op in ops.chain(shifts) {
            for ((a, xs), (b, ys)) in spans().flat_map(|a| spans().map(move |b| (a, b))) {
                let result = a.apply(op, b);
                for (&x, &y) in xs.iter().flat_map(|x| ys.iter().map(move |y| (x, y))) {
                    let is_held =
                        concrete(op, x, y).map_or(result == Span::ANY, |it| holds(result, it));
                    assert!(
                        is_held,
                        "{op:?} of {x} in {a:?} and {y} in {b:?} is not in {result:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn widening_holds_both_and_stops() {
        for ((a, xs), (b, ys)) in spans().flat_map(|a| spans().map(move |b| (a, b))) {
            let wide = a.widen(b, &[0, 255]);
            assert!(xs.iter().chain(ys).all(|&value| holds(wide, value)), "{a:?}, {b:?}");
        }
        assert_eq!(Within(1, 1).widen(Within(2, 2), &[0, 255]), Within(1, 255));
        assert_eq!(Within(1, 255).widen(Within(2, 256), &[0, 255]), Span::ANY);
    }
}
