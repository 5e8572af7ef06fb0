//! The control flow of a routine: tidying it, and solving analyses that run against it.

use kopsc_isa::{BlockId, Id, IdVec};

use super::{Block, End};

pub(super) type Blocks = IdVec<BlockId, Block>;

pub(super) const ENTRY: BlockId = BlockId(0);
/// The longest chain of empty blocks that a jump is led past.
const MAX_HOPS: usize = 16;

impl Block {
    pub(super) fn empty(depth: u32) -> Self {
        Self { steps: Vec::new(), end: End::Return, end_origin: None, depth, starts_loop: false }
    }
}

pub(super) fn table<T: Clone>(blocks: &Blocks, value: T) -> IdVec<BlockId, T> {
    vec![value; blocks.len()].into()
}

/// The blocks that the entry reaches, each after its successors but for those that close a cycle.
fn postorder(blocks: &Blocks) -> Vec<BlockId> {
    let (mut order, mut seen) = (Vec::with_capacity(blocks.len()), table(blocks, false));
    let mut path = vec![(ENTRY, blocks[ENTRY].end.successors())];
    seen[ENTRY] = true;
    while let Some((block, successors)) = path.last_mut() {
        if let Some(next) = successors.find(|&next| !seen[next]) {
            seen[next] = true;
            path.push((next, blocks[next].end.successors()));
        } else {
            order.push(*block);
            path.pop();
        }
    }
    order
}

/// How many edges lead to each block. The prologue counts as one.
pub(super) fn edge_counts(blocks: &Blocks) -> IdVec<BlockId, u32> {
    let mut counts = table(blocks, 0);
    counts[ENTRY] = 1;
    let edges = postorder(blocks).into_iter().flat_map(|id| blocks[id].end.successors());
    edges.for_each(|target| counts[target] += 1);
    counts
}

/// Keeps these blocks, in this order. They lead to no other.
pub(super) fn reorder(blocks: &mut Blocks, order: &[BlockId]) {
    let mut places = table(blocks, None);
    order.iter().enumerate().for_each(|(index, &id)| places[id] = Some(BlockId::new(index)));
    let moved = order.iter().map(|&id| {
        let mut block = std::mem::replace(&mut blocks[id], Block::empty(0));
        block.end.retarget(|target| places[target].expect("a block that is led to is kept"));
        block
    });
    *blocks = moved.collect();
}

/// Leads jumps past empty blocks, joins blocks that only follow each other, and drops those that
/// nothing reaches.
pub(super) fn tidy(blocks: &mut Blocks) {
    for id in postorder(blocks) {
        let mut end = blocks[id].end;
        end.retarget(|target| {
            let hop = |&at: &BlockId| match blocks[at] {
                Block { end: End::Jump(next), ref steps, .. } if steps.is_empty() => Some(next),
                _ => None,
            };
            std::iter::successors(Some(target), hop).take(MAX_HOPS).last().unwrap_or(target)
        });
        blocks[id].end = match end {
            End::Branch { then, otherwise, .. } if then == otherwise => End::Jump(then),
            end => end,
        };
    }
    let mut counts = edge_counts(blocks);
    for id in postorder(blocks).into_iter().rev() {
        while let End::Jump(next) = blocks[id].end
            && counts[id] != 0
            && counts[next] == 1
        {
            let tail = std::mem::replace(&mut blocks[next], Block::empty(0));
            let block = &mut blocks[id];
            block.steps.extend(tail.steps);
            (block.end, block.end_origin, counts[next]) = (tail.end, tail.end_origin, 0);
        }
    }
    let kept: Vec<BlockId> = blocks.ids().filter(|&id| counts[id] != 0).collect();
    reorder(blocks, &kept);
}

/// Returns in the place of each jump to a return. That pays where there is nothing to restore.
pub(super) fn return_at_once(blocks: &mut Blocks) {
    for id in blocks.ids() {
        if let End::Jump(next) = blocks[id].end
            && next.index() != id.index() + 1
            && let Block { end: End::Return, end_origin, ref steps, .. } = blocks[next]
            && steps.is_empty()
        {
            (blocks[id].end, blocks[id].end_origin) = (End::Return, end_origin);
        }
    }
    tidy(blocks);
}

/// The least solution of a backward analysis: the state at the end of each block, before its
/// [`End`] is counted. `through` takes such a state to the block's start, and is monotone.
pub(super) fn solve_backward<S: Clone + PartialEq>(
    blocks: &Blocks,
    nothing: S,
    join: impl Fn(&mut S, &S),
    through: impl Fn(&Block, &mut S),
) -> IdVec<BlockId, S> {
    let mut sources = table(blocks, Vec::new());
    for (id, block) in blocks.iter() {
        block.end.successors().for_each(|next| sources[next].push(id));
    }
    let (order, mut is_stale) = (postorder(blocks), table(blocks, true));
    let (mut ends, mut has_changed) = (table(blocks, nothing), true);
    while std::mem::take(&mut has_changed) {
        for &id in &order {
            if !std::mem::take(&mut is_stale[id]) {
                continue;
            }
            let mut start = ends[id].clone();
            through(&blocks[id], &mut start);
            for &source in &sources[id] {
                let old = ends[source].clone();
                join(&mut ends[source], &start);
                if ends[source] != old {
                    (is_stale[source], has_changed) = (true, true);
                }
            }
        }
    }
    ends
}
