//! Which registers may still be read.

use kopsc_isa::{BlockId, IdVec, RegSet};

use super::graph::{self, Blocks};
use super::{Op, Target};

fn before(op: Op, after: RegSet, target: &Target) -> RegSet {
    after.without(target.writes(op)).union(op.reads())
}

/// What is live once each block has been left.
pub(super) fn at_ends(blocks: &Blocks, target: &Target) -> IdVec<BlockId, RegSet> {
    graph::solve_backward(
        blocks,
        RegSet::NONE,
        |all, more| *all = all.union(*more),
        |block, live| {
            let steps = block.steps.iter().rev();
            *live = steps
                .fold(live.union(block.end.reads()), |live, step| before(step.op, live, target));
        },
    )
}

/// Sets [`Step::live`](super::Step::live) everywhere.
pub(super) fn annotate(blocks: &mut Blocks, target: &Target) {
    for (id, &live) in at_ends(blocks, target).iter() {
        let mut live = live.union(blocks[id].end.reads());
        for step in blocks[id].steps.iter_mut().rev() {
            step.live = live;
            live = before(step.op, live, target);
        }
    }
}
