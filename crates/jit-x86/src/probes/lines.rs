//! Finds the stretches in which each line starts.
//!
//! A line goes on in a stretch if every way there comes straight from code of that line, as after
//! the first half of `a && b` or after a call. It starts in any other stretch that has its code, and
//! at the head of a loop that could otherwise go round without starting it.

use std::collections::BTreeMap;

use iced_x86::Mnemonic;

use super::decode::Op;
use super::stretch::{self, Stretch};

/// For each line that is under way at a stretch's end, the least rank at which it may have started.
type UnderWay = BTreeMap<usize, usize>;

/// The lines that start in each stretch, ascending.
pub(super) fn starts(stretches: &[Stretch], ops: &[Op]) -> Vec<Vec<usize>> {
    // From here on a stretch is named by its rank in this order.
    let order = stretch::order(stretches);
    let mut ranks = vec![0; stretches.len()];
    order.iter().enumerate().for_each(|(rank, &index)| ranks[index] = rank);
    let (mut entries, mut latches) = (vec![vec![]; order.len()], vec![vec![]; order.len()]);
    for (from, stretch) in order.iter().map(|&index| &stretches[index]).enumerate() {
        for to in stretch.next.iter().map(|&next| ranks[next]) {
            if to > from {
                entries[to].push(from);
            } else if to < from || !is_retry(&ops[stretch.ops.clone()]) {
                latches[to].push(from);
            }
        }
    }
    let own = |rank: usize| ops[stretches[order[rank]].ops.clone()].iter().filter_map(|it| it.line);
    let mut under_way: Vec<UnderWay> = Vec::new();
    for (rank, entries) in entries.iter().enumerate() {
        let since = |line: usize| {
            let mut each = entries.iter().map(|&from| under_way[from].get(&line).copied());
            each.next()?.and_then(|first| each.try_fold(first, |least, it| Some(least.min(it?))))
        };
        let mut lines: UnderWay = own(rank).map(|it| (it, since(it).unwrap_or(rank))).collect();
        // Code that a back end has added ends no line.
        if let ([first, ..], true) = (&entries[..], lines.is_empty() && latches[rank].is_empty()) {
            lines = under_way[*first].keys().filter_map(|&it| Some((it, since(it)?))).collect();
        }
        under_way.push(lines);
    }
    let mut starts = vec![Vec::new(); stretches.len()];
    for (rank, lines) in under_way.iter().enumerate() {
        let is_started_inside =
            |line, latch: usize| under_way[latch].get(line).is_some_and(|&since| since > rank);
        let starting = lines.iter().filter(|&(line, &since)| {
            since == rank || !latches[rank].iter().all(|&latch| is_started_inside(line, latch))
        });
        starts[order[rank]] = starting.map(|(&line, _)| line).collect();
    }
    starts
}

/// Whether a loop of one stretch is a single atomic operation.
fn is_retry(ops: &[Op]) -> bool {
    matches!(ops, [.., last, _] if last.insn.mnemonic() == Mnemonic::Cmpxchg)
}
