//! Moves the blocks that a profile has seldom seen to the end, so that the usual path falls through.
//!
//! The others keep their order, and with it the shape that their compiler gave each loop.

use std::collections::BTreeMap;

use kopsc_elf::BranchCounts;
use kopsc_isa::{BlockId, InsnId};

use super::End;
use super::graph::{self, Blocks};

/// A way that is taken less than once in so many runs is moved aside, at the price of a second jump.
const RARITY: u64 = 5;

/// Each branch must still have the sense of its instruction.
pub(super) fn sink(blocks: &mut Blocks, profile: &BTreeMap<InsnId, BranchCounts>) {
    let mut is_hot = graph::table(blocks, false);
    let mut pending = vec![graph::ENTRY];
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut is_hot[id], true) {
            continue;
        }
        let block = &blocks[id];
        match (block.end, block.end_origin.and_then(|at| profile.get(&at))) {
            (End::Branch { then, otherwise, .. }, Some(counts)) => {
                // A loop is left once in all its rounds.
                let is_usual = |&(to, count): &(BlockId, u64)| {
                    count > 0 && (blocks[to].depth < block.depth || count >= counts.runs() / RARITY)
                };
                let ways = [(then, counts.taken), (otherwise, counts.not_taken)];
                pending.extend(ways.into_iter().filter(is_usual).map(|way| way.0));
            }
            (end, _) => pending.extend(end.successors()),
        }
    }
    let (mut order, cold): (Vec<_>, Vec<_>) = blocks.ids().partition(|&id| is_hot[id]);
    order.extend(cold);
    graph::reorder(blocks, &order);
}
