//! The stretches of a function: its basic blocks, cut after each call.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::FlowControl;

use super::decode::Op;

pub(super) struct Stretch {
    pub ops: Range<usize>,
    /// The indices of those that can follow it.
    pub next: Vec<usize>,
}

/// In the order of the text.
pub(super) fn cut(ops: &[Op]) -> Vec<Stretch> {
    let index = |offset: u32| ops.binary_search_by_key(&offset, Op::offset).ok();
    let mut starts = BTreeSet::from([0, ops.len()]);
    for (at, op) in ops.iter().enumerate() {
        if op.insn.flow_control() != FlowControl::Next || op.branch().is_some() {
            starts.insert(at + 1);
        }
        starts.extend(op.branch().and_then(index));
    }
    let starts = Vec::from_iter(starts);
    let stretch = |ends: &[usize]| {
        let last = &ops[ends[1] - 1];
        let places = [last.goes_on.then(|| last.end()), last.branch()].into_iter().flatten();
        let next = places.filter_map(|place| starts.binary_search(&index(place)?).ok());
        Stretch { ops: ends[0]..ends[1], next: next.collect() }
    };
    starts.windows(2).map(stretch).collect()
}

/// Those that can be reached, in reverse postorder: only an edge that closes a cycle leads back.
pub(super) fn order(stretches: &[Stretch]) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; stretches.len()]);
    let mut is_new = |&stretch: &usize| !std::mem::replace(&mut is_seen[stretch], true);
    let mut path = Vec::from_iter((0..stretches.len()).find(&mut is_new));
    while let Some(&last) = path.last() {
        match stretches[last].next.iter().copied().find(&mut is_new) {
            Some(next) => path.push(next),
            None => order.extend(path.pop()),
        }
    }
    order.reverse();
    order
}
