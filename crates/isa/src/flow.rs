//! Basic blocks and loops.
//!
//! Blocks are numbered in a weak topological order (Bourdoncle, 1993): each loop is one run of
//! numbers with its head first, and every edge goes forward unless it goes to the head of a loop
//! that it is in. So every cycle passes a head, even in code that enters a loop in the middle.

use std::ops::Range;

use crate::{BlockId, Code, FuncId, Id, IdVec, Insn, InsnId, LoopId};

/// How deeply loops may nest in one function.
pub const MAX_LOOP_DEPTH: usize = 32;

/// A function's loops nest more than [`MAX_LOOP_DEPTH`] deep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NestedTooDeep {
    /// The head of the loop that is one too many.
    pub at: InsnId,
}

/// Instructions that run one after another.
#[derive(Clone, Debug)]
pub struct Block {
    /// Its first instruction.
    pub first: InsnId,
    /// Its last instruction, the only one that may jump.
    pub last: InsnId,
    /// Where `last` jumps to.
    pub taken: Option<BlockId>,
    /// Where `last` falls through to.
    pub next: Option<BlockId>,
    /// The innermost loop that it is in.
    pub inside: Option<LoopId>,
}

impl Block {
    /// Its instructions, in order.
    pub fn insns(&self) -> impl DoubleEndedIterator<Item = InsnId> + use<> {
        (self.first.0..=self.last.0).map(InsnId)
    }

    /// The blocks that may run next.
    pub fn successors(&self) -> impl Iterator<Item = BlockId> + use<> {
        self.taken.into_iter().chain(self.next)
    }
}

/// A strongly connected set of blocks.
#[derive(Clone, Debug)]
pub struct Loop {
    /// Its blocks. The first is its head.
    pub blocks: Range<BlockId>,
    /// The loop around it.
    pub parent: Option<LoopId>,
}

/// The blocks of one function that its entry can reach. The entry is block 0.
#[derive(Clone, Debug)]
pub struct Flow {
    /// The blocks, in weak topological order.
    pub blocks: IdVec<BlockId, Block>,
    /// The loops, each before those inside it.
    pub loops: IdVec<LoopId, Loop>,
}

impl Flow {
    /// The block at which a function starts.
    pub const ENTRY: BlockId = BlockId(0);

    /// Finds the blocks and loops of a function.
    pub fn new(code: &Code, function: FuncId) -> Result<Self, NestedTooDeep> {
        Self::with_repeats(code, function, |_| false)
    }

    /// As [`new`](Self::new), where each instruction that `repeats` is a loop of its own: a block
    /// whose `taken` is itself. That is the shape of a call that runs a callback many times.
    pub fn with_repeats(
        code: &Code,
        function: FuncId,
        repeats: impl Fn(&Insn) -> bool,
    ) -> Result<Self, NestedTooDeep> {
        let blocks = split(code, function, repeats);
        let mut orderer = Orderer {
            marks: blocks.values().iter().map(|_| Mark::default()).collect(),
            blocks,
            order: Vec::new(),
            loops: IdVec::default(),
        };
        orderer.place(&[Self::ENTRY], None, 0)?;
        Ok(orderer.finish())
    }

    /// The loops that `block` is in, innermost first.
    pub fn loops_around(&self, block: BlockId) -> impl Iterator<Item = LoopId> {
        std::iter::successors(self.blocks[block].inside, |&inner| self.loops[inner].parent)
    }

    /// The loop whose head is `block`.
    pub fn loop_at(&self, block: BlockId) -> Option<LoopId> {
        self.blocks[block].inside.filter(|&inner| self.loops[inner].blocks.start == block)
    }
}

/// The blocks of a function in the order of their slots.
fn split(code: &Code, function: FuncId, repeats: impl Fn(&Insn) -> bool) -> IdVec<BlockId, Block> {
    let target = |at: InsnId| code[at].target().or_else(|| repeats(&code[at]).then_some(at));
    let function = code.functions()[function];
    let mut starts = vec![function.start, function.end];
    for at in function.insns() {
        let target = target(at);
        starts.extend(target);
        if target.is_some() || !code[at].falls_through() {
            starts.push(at.next());
        }
    }
    starts.sort_unstable();
    starts.dedup();
    let block_at = |at: InsnId| BlockId::new(starts.partition_point(|&start| start < at));
    let blocks = starts.windows(2).map(|bounds| {
        let last = InsnId(bounds[1].0 - 1);
        Block {
            first: bounds[0],
            last,
            taken: target(last).map(block_at),
            next: code[last].falls_through().then(|| block_at(bounds[1])),
            inside: None,
        }
    });
    blocks.collect()
}

/// A block's place in Tarjan's search for strongly connected components.
#[derive(Clone, Copy, Default)]
struct Mark {
    /// When it was found, from 1. Zero until then.
    found: u32,
    /// The earliest open block that it reaches.
    low: u32,
    /// Whether it has a component. A search passes over such blocks.
    closed: bool,
}

struct Orderer {
    blocks: IdVec<BlockId, Block>,
    marks: IdVec<BlockId, Mark>,
    order: Vec<BlockId>,
    loops: IdVec<LoopId, Loop>,
}

impl Orderer {
    /// Orders the open blocks that `roots` reach, and then the inside of each loop among them.
    fn place(
        &mut self,
        roots: &[BlockId],
        parent: Option<LoopId>,
        depth: usize,
    ) -> Result<(), NestedTooDeep> {
        let (members, sizes) = self.components(roots);
        let mut rest = members.as_slice();
        for size in sizes.into_iter().rev() {
            let component;
            (rest, component) = rest.split_at(rest.len() - size);
            let head = self.head_of(component);
            let start = self.order.len();
            self.order.push(head);
            self.blocks[head].inside = parent;
            let successors = self.blocks[head].successors();
            if size == 1 && !self.blocks[head].successors().any(|next| next == head) {
                continue;
            }
            if depth == MAX_LOOP_DEPTH {
                return Err(NestedTooDeep { at: self.blocks[head].first });
            }
            let blocks = BlockId::new(start)..BlockId::new(start + size);
            let inside = Some(self.loops.push(Loop { blocks, parent }));
            self.blocks[head].inside = inside;
            for &member in component.iter().filter(|&&member| member != head) {
                self.marks[member] = Mark::default();
            }
            self.place(&Vec::from_iter(successors), inside, depth + 1)?;
        }
        Ok(())
    }

    /// An instruction that leads to itself stays a loop of its own, unless it is the entry.
    fn head_of(&self, component: &[BlockId]) -> BlockId {
        let may_lead = |&&id: &&BlockId| {
            let block = &self.blocks[id];
            id == Flow::ENTRY || block.first != block.last || block.taken != Some(id)
        };
        *component.iter().find(may_lead).unwrap_or(&component[0])
    }

    /// The members of all components, and the size of each. A component comes after those that
    /// it leads to, and starts with the block by which the search entered it.
    fn components(&mut self, roots: &[BlockId]) -> (Vec<BlockId>, Vec<usize>) {
        let (mut members, mut sizes, mut open) = (Vec::new(), Vec::new(), Vec::new());
        let mut path: Vec<(BlockId, usize)> = Vec::new();
        let mut clock = 0;
        for &root in roots {
            path.push((root, 0));
            while let Some((block, edge)) = path.pop() {
                if edge == 0 {
                    if self.marks[block].found != 0 {
                        continue;
                    }
                    clock += 1;
                    self.marks[block] = Mark { found: clock, low: clock, closed: false };
                    open.push(block);
                }
                if let Some(next) = self.blocks[block].successors().nth(edge) {
                    path.extend([(block, edge + 1), (next, 0)]);
                    continue;
                }
                let reached = self.blocks[block].successors().map(|next| self.marks[next]);
                let low = reached.filter(|mark| !mark.closed).map(|mark| mark.low).min();
                let mark = &mut self.marks[block];
                mark.low = mark.low.min(low.unwrap_or(u32::MAX));
                if mark.low == mark.found {
                    let size = open.iter().rev().take_while(|&&other| other != block).count() + 1;
                    for member in open.drain(open.len() - size..) {
                        self.marks[member].closed = true;
                        members.push(member);
                    }
                    sizes.push(size);
                }
            }
        }
        (members, sizes)
    }

    fn finish(self) -> Flow {
        let mut place: IdVec<BlockId, Option<BlockId>> = vec![None; self.blocks.len()].into();
        for (index, &block) in self.order.iter().enumerate() {
            place[block] = Some(BlockId::new(index));
        }
        let blocks = self.order.iter().map(|&id| {
            let block = &self.blocks[id];
            let (taken, next) = (block.taken, block.next);
            Block {
                taken: taken.and_then(|id| place[id]),
                next: next.and_then(|id| place[id]),
                ..*block
            }
        });
        Flow { blocks: blocks.collect(), loops: self.loops }
    }
}
