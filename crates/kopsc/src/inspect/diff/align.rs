//! Aligns two sequences, in a time that follows their length.
//!
//! Myers' algorithm takes the square of what differs, and a deadline would make the result depend on
//! the machine. So long sequences are first cut at runs that each has just once, and what is still
//! long is cut into equal parts. That may miss a match, and never makes one up.

use std::collections::HashMap;
use std::ops::Range;

use similar::{Algorithm, DiffOp, capture_diff};

use super::Sides;

/// The most items, of both sides together, that are aligned at once.
const WINDOW: usize = 512;
/// The length of a run to cut at. Single instructions are seldom unique.
const RUN: usize = 4;

/// The index of an item of either side, or of one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub at: Sides<Option<usize>>,
    pub is_equal: bool,
}

/// Every item once, in order. Between two matches, the others are paired off.
pub(super) fn align(left: &[u32], right: &[u32]) -> Vec<Step> {
    let mut matches = Vec::new();
    let mut from = (0, 0);
    let cuts = if left.len() + right.len() > WINDOW { cuts(left, right) } else { Vec::new() };
    for to in cuts.into_iter().chain([(left.len(), right.len())]) {
        match_part(left, right, (from.0..to.0, from.1..to.1), &mut matches);
        from = to;
    }
    let (mut steps, mut from) = (Vec::new(), (0, 0));
    for to in matches.into_iter().chain([(left.len(), right.len())]) {
        let (mut lefts, mut rights) = (from.0..to.0, from.1..to.1);
        while !lefts.is_empty() || !rights.is_empty() {
            steps.push(Step { at: Sides::new(lefts.next(), rights.next()), is_equal: false });
        }
        steps.push(Step { at: Sides::new(Some(to.0), Some(to.1)), is_equal: true });
        from = (to.0 + 1, to.1 + 1);
    }
    steps.pop();
    steps
}

fn match_part(
    left: &[u32],
    right: &[u32],
    (mut a, mut b): (Range<usize>, Range<usize>),
    matches: &mut Vec<(usize, usize)>,
) {
    let is_match = |&(i, j): &(usize, usize)| left[i] == right[j];
    let head = a.clone().zip(b.clone()).take_while(is_match).count();
    matches.extend(a.by_ref().zip(b.by_ref()).take(head));
    let tail = a.clone().rev().zip(b.clone().rev()).take_while(is_match).count();
    (a.end, b.end) = (a.end - tail, b.end - tail);
    let parts = (a.len() + b.len()).div_ceil(WINDOW);
    for part in 0..parts {
        let share = |all: &Range<usize>| {
            all.start + all.len() * part / parts..all.start + all.len() * (part + 1) / parts
        };
        for op in capture_diff(Algorithm::Myers, left, share(&a), right, share(&b)) {
            if let DiffOp::Equal { old_index, new_index, len } = op {
                matches.extend((old_index..).zip(new_index..).take(len));
            }
        }
    }
    matches.extend((a.end..).zip(b.end..).take(tail));
}

/// The starts of the most runs that each side has once, and both in the same order.
fn cuts(left: &[u32], right: &[u32]) -> Vec<(usize, usize)> {
    let [lefts, rights] = [left, right].map(|items| {
        let mut starts = HashMap::new();
        for (start, run) in items.windows(RUN).enumerate() {
            starts.entry(run).and_modify(|only| *only = None).or_insert(Some(start));
        }
        starts
    });
    let shared = left.windows(RUN).filter_map(|run| Some((lefts[run]?, (*rights.get(run)?)?)));
    let shared: Vec<_> = shared.collect();
    // `ends[n]` ends the chain of `n + 1` runs that ends earliest on the right.
    let (mut ends, mut before) = (Vec::<usize>::new(), Vec::new());
    for (index, run) in shared.iter().enumerate() {
        let length = ends.partition_point(|&end| shared[end].1 < run.1);
        before.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        ends.splice(length..ends.len().min(length + 1), [index]);
    }
    let chain = std::iter::successors(ends.last().copied(), |&index| before[index]);
    let mut cuts: Vec<_> = chain.map(|index| shared[index]).collect();
    cuts.reverse();
    cuts
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The count of matches, once the steps are seen to be an alignment.
    fn matches(left: &[u32], right: &[u32]) -> usize {
        let steps = align(left, right);
        assert!(steps.iter().filter_map(|step| step.at.left).eq(0..left.len()));
        assert!(steps.iter().filter_map(|step| step.at.right).eq(0..right.len()));
        let equal = steps.iter().filter(|step| step.is_equal).map(|step| step.at.both().unwrap());
        equal.inspect(|at| assert_eq!(left[at.left], right[at.right])).count()
    }

    fn random(seed: u64, len: usize, kinds: u32) -> Vec<u32> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..len).map(|_| random.u32(..kinds)).collect()
    }

    #[test]
    fn short_sequences_get_the_most_matches() {
        assert_eq!(matches(&[1, 2, 3, 4, 5], &[2, 9, 4, 5, 1]), 3);
        assert_eq!((matches(&[], &[1]), matches(&[1], &[]), matches(&[], &[])), (0, 0, 0));
    }

    #[test]
    fn long_sequences_find_each_other_again_after_long_changes() {
        let (shared, noise) = (random(1, 20_000, 100), vec![1000; 3000]);
        let left = [&[2000], &shared[..5000], &noise, &shared[5000..]].concat();
        let right = [&shared[..15_000], &noise, &shared[15_000..], &[2000]].concat();
        assert_eq!(matches(&left, &right), shared.len());
    }

    #[test]
    fn any_sequences_are_aligned() {
        for seed in 0..40 {
            let [left, right] = [0, 1].map(|side| {
                random(2 * seed + side, (seed * (37 + side * 9)) as usize % 900, 2 + seed as u32)
            });
            assert!(matches(&left, &right) <= left.len().min(right.len()));
        }
    }
}
