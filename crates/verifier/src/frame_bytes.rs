//! Sets of the bytes of one stack frame.

use std::ops::Range;

use kopsc_isa::FRAME_SIZE;

const WORDS: usize = FRAME_SIZE / 64;
const BOTTOM: i32 = -(FRAME_SIZE as i32);

/// A set of offsets from `r10`, each from -512 to -1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameBytes([u64; WORDS]);

impl FrameBytes {
    /// The offsets in a range that lie in the frame.
    pub fn of(bytes: Range<i32>) -> Self {
        let below = |end: i32, word: usize| match end - BOTTOM - 64 * word as i32 {
            ..=0 => 0,
            64.. => u64::MAX,
            bits => (1 << bits) - 1,
        };
        Self(std::array::from_fn(|word| below(bytes.end, word) & !below(bytes.start, word)))
    }

    fn combine(&self, other: &Self, f: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|word| f(self.0[word], other.0[word])))
    }

    /// Adds a range of offsets.
    pub fn insert(&mut self, bytes: Range<i32>) {
        *self = self.union(&Self::of(bytes));
    }

    /// The members of either set.
    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a | b)
    }

    /// The members of both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a & b)
    }

    /// The members that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a & !b)
    }

    /// Whether any offset in the range is a member.
    pub fn overlaps(&self, bytes: Range<i32>) -> bool {
        self.intersection(&Self::of(bytes)) != Self::default()
    }

    /// The members, as ascending ranges with gaps between them.
    pub fn runs(&self) -> Vec<Range<i32>> {
        let mut runs: Vec<Range<i32>> = Vec::new();
        for index in (0..FRAME_SIZE).filter(|index| self.0[index / 64] >> (index % 64) & 1 == 1) {
            let offset = BOTTOM + index as i32;
            match runs.last_mut() {
                Some(run) if run.end == offset => run.end += 1,
                _ => runs.push(offset..offset + 1),
            }
        }
        runs
    }
}
