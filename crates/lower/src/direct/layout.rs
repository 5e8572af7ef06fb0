//! Where the bytes of a frame go, and where loops start.

use std::ops::Range;

use kopsc_isa::{Id, Reg};

use super::graph::{self, Blocks};
use super::{Op, Place, Target};

/// Words of the frame that must stay together.
struct Run {
    bytes: Range<i32>,
    accesses: u64,
    /// What is added to an offset from the top of the bytecode's frame.
    shift: i32,
}

fn whole_words(bytes: Range<i32>) -> Range<i32> {
    bytes.start & !7..(bytes.end + 7) & !7
}

/// Drops the words that nothing uses, and puts the busiest lowest, where offsets are short. From
/// here on `r10` is the stack pointer. Gives the frame's size.
pub(super) fn pack_frame(blocks: &mut Blocks, target: &Target) -> u32 {
    let shared = &target.frame.memory;
    let shared = target.frame.shared.overlaps(shared.clone()).then(|| shared.clone());
    let accesses =
        blocks.values().iter().flat_map(|block| &block.steps).flat_map(|step| step.op.accesses());
    let mut used: Vec<Range<i32>> = accesses
        .filter_map(|access| access.frame_bytes())
        .chain(shared.clone())
        .map(whole_words)
        .collect();
    used.sort_unstable_by_key(|bytes| bytes.start);
    let mut runs: Vec<Run> = Vec::new();
    for bytes in used {
        match runs.last_mut() {
            Some(run) if bytes.start < run.bytes.end => {
                (run.bytes.end, run.accesses) = (run.bytes.end.max(bytes.end), run.accesses + 1)
            }
            _ => runs.push(Run { bytes, accesses: 1, shift: 0 }),
        }
    }
    runs.sort_by_key(|run| std::cmp::Reverse(run.accesses * 512 / run.bytes.len() as u64));
    let mut size = 0;
    for run in &mut runs {
        run.shift = size - run.bytes.start;
        size += run.bytes.len() as i32;
    }
    let shift_at = |offset: i32| {
        runs.iter().find(|run| run.bytes.contains(&offset)).map_or(0, |run| run.shift)
    };
    // A pointer into the frame reaches only shared bytes.
    let pointer_shift = shared.map_or(0, |shared| shift_at(shared.start));
    for step in blocks.values_mut().iter_mut().flat_map(|block| &mut block.steps) {
        let moved = step.op.map_places(|access| match access.place {
            Place { base: Reg::FP, index, offset } => {
                let shift = if index.is_some() { pointer_shift } else { shift_at(offset) };
                Place { offset: offset + shift, ..access.place }
            }
            place => place,
        });
        step.op = match moved.expect("an offset inside the frame is short") {
            Op::FrameAddress { dst, offset } => {
                Op::FrameAddress { dst, offset: offset + pointer_shift }
            }
            op => op,
        };
    }
    size as u32
}

/// In each stretch of blocks that is deeper in loops than its neighbours, marks the first that is
/// jumped back to.
pub(super) fn mark_loops(blocks: &mut Blocks) {
    let mut is_revisited = graph::table(blocks, false);
    for (id, block) in blocks.iter() {
        block
            .end
            .successors()
            .filter(|&next| next <= id)
            .for_each(|next| is_revisited[next] = true);
    }
    let ids: Vec<_> = blocks.ids().collect();
    let depth = |index: usize| blocks.values().get(index).map_or(0, |block| block.depth);
    let stretches = ids.chunk_by(|a, b| depth(a.index()) == depth(b.index())).filter(|stretch| {
        let (first, after) = (stretch[0].index(), stretch[0].index() + stretch.len());
        depth(first) > depth(first.wrapping_sub(1)).max(depth(after))
    });
    let starts: Vec<_> =
        stretches.filter_map(|stretch| stretch.iter().find(|&&id| is_revisited[id])).collect();
    starts.into_iter().for_each(|&id| blocks[id].starts_loop = true);
}
