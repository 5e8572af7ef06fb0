//! Where a large function is cut into [pieces](super::pieces).
//!
//! Much of LLVM takes time by the square of a function's size. Pieces of a bounded size make the whole
//! linear. No loop is cut, so control only ever moves on to a later piece.

use kopsc_isa::{BlockId, FuncId, Insn, InsnId};
use kopsc_sfi::Confined;

/// About the most that a piece weighs. An instruction weighs 1, and these more.
const MAX_WEIGHT: usize = 5000;
const BRANCH: usize = 8;
/// What may be unrolled or inlined.
const LOOP: usize = 128;
const MAX_CALLEE: usize = 128;

/// An instruction, in the order of its function's blocks.
pub(super) type Position = (BlockId, InsnId);
/// It comes after all.
pub(super) const END: Position = (BlockId(i32::MAX as u32), InsnId(0));

/// Where each piece but the first starts. There are none if the function keeps state beyond its
/// registers and its frame, as for a gate or for `may_goto`. Each branch may have to merge the `words` of the frame
/// that become values.
pub(super) fn cuts(confined: &Confined, function: FuncId, words: usize) -> Vec<Position> {
    let (program, flow) = (confined.lowered(), confined.lowered().flow(function));
    let code = program.code();
    let positions =
        flow.blocks.iter().flat_map(|(id, block)| block.insns().map(move |at| (id, at)));
    let positions = Vec::from_iter(positions.filter(|&(_, at)| program.facts().insns[at].reached));
    let is_head = |(id, at): Position| flow.loop_at(id).filter(|_| at == flow.blocks[id].first);
    let weight = |position: Position| {
        let own = match code[position.1] {
            Insn::Branch { .. } => BRANCH.max(words / 2),
            Insn::CallLocal(callee) => code.functions()[callee].insns().take(MAX_CALLEE).count(),
            _ => 1,
        };
        own + is_head(position).map_or(0, |_| LOOP)
    };
    let total: usize = positions.iter().copied().map(weight).sum();
    let has_may_goto = positions.iter().any(|&(_, at)| matches!(code[at], Insn::MayGoto { .. }));
    if total <= MAX_WEIGHT || confined.is_gated() || has_may_goto {
        return Vec::new();
    }
    let share = total.div_ceil(total.div_ceil(MAX_WEIGHT));
    let (mut cuts, mut filled, mut region) = (Vec::new(), 0, InsnId(0)..InsnId(0));
    for position @ (id, at) in positions {
        let is_outermost = is_head(position).is_some_and(|it| flow.loops[it].parent.is_none());
        let is_free = (flow.blocks[id].inside.is_none() || is_outermost) && !region.contains(&at);
        if is_free && filled >= share {
            cuts.push(position);
            filled = 0;
        }
        region = confined.region_at(at).map_or(region, |it| it.start..it.end);
        filled += weight(position);
    }
    cuts
}
