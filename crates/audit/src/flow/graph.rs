//! The blocks of a function, and the cycles among them.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use kopsc_platform::Arch;

use super::Scene;
use super::op::{Condition, FIRST_TEMPORARY, Lifted, Op, Ops, Source, Symbols};
use crate::auditor::Role;
use crate::sealed::fixup;
use crate::sealed::step::Flow;
use crate::{Violation, arm64, holder, x86};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Callee {
    Import,
    Poll,
    Own(usize),
}

pub(super) struct Insn {
    /// Its bytes in the text.
    pub bytes: Range<u32>,
    pub ops: Range<usize>,
    pub callee: Option<Callee>,
    pub returns: bool,
    pub condition: Option<Condition>,
    /// Where it goes on in its function: if it is taken, and otherwise.
    next: [Option<u32>; 2],
}

/// A call of the poll ends its block.
pub(super) struct Block {
    pub insns: Range<usize>,
    /// As [`Insn::next`].
    pub next: [Option<usize>; 2],
}

/// Instructions and blocks are in the order of the text, and only those that can be reached.
pub(super) struct Graph {
    pub ops: Vec<Op>,
    pub insns: Vec<Insn>,
    pub blocks: Vec<Block>,
}

impl Graph {
    /// The function has passed its walk, so each place that it goes to is an instruction.
    pub fn new(scene: &Scene, function: usize) -> Result<Self, Violation> {
        let (native, mut ops, mut found) = (scene.auditor.native, Ops::default(), BTreeMap::new());
        let start = native.functions[function].offset;
        let (symbols, mut info) = (Symbols { heap: scene.heap, imports: &scene.imports }, None);
        let (mut pending, mut leaders) = (vec![start], HashSet::from([start]));
        while let Some(at) = pending.pop() {
            if found.contains_key(&at) {
                continue;
            }
            let first = ops.list.len();
            ops.start_instruction();
            let lifted = match native.arch {
                Arch::X86_64 => {
                    let info = info.get_or_insert_with(iced_x86::InstructionInfoFactory::new);
                    x86::operations(native, at, symbols, info, &mut ops)
                }
                Arch::Aarch64 => arm64::operations(native, at, symbols, &mut ops),
            };
            let lifted = lifted.map_err(|problem| Violation::at(native, at, problem))?;
            if fixup(native, at) == Some(at + lifted.size) {
                spoil_results(&mut ops, first);
            }
            let insn = Insn::new(scene, function, at, lifted, first..ops.list.len());
            let ends_block = insn.next[0].is_some() || insn.callee == Some(Callee::Poll);
            leaders.extend(insn.next.into_iter().flatten().filter(|_| ends_block));
            pending.extend(insn.next.into_iter().flatten());
            found.insert(at, insn);
        }
        let insns = Vec::from_iter(found.into_values());
        let firsts = (0..insns.len()).filter(|&index| leaders.contains(&insns[index].bytes.start));
        let firsts = Vec::from_iter(firsts.chain([insns.len()]));
        let block_at =
            |at| firsts[..firsts.len() - 1].partition_point(|&it| insns[it].bytes.start < at);
        let blocks = firsts.windows(2).map(|ends| Block {
            insns: ends[0]..ends[1],
            next: insns[ends[1] - 1].next.map(|next| next.map(block_at)),
        });
        Ok(Self { blocks: blocks.collect(), ops: ops.list, insns })
    }

    pub fn last(&self, block: usize) -> &Insn {
        &self.insns[self.blocks[block].insns.end - 1]
    }

    fn bytes(&self, block: usize) -> Range<u32> {
        self.insns[self.blocks[block].insns.start].bytes.start..self.last(block).bytes.end
    }

    /// The blocks in reverse postorder, from the function's start, and the rank of each in that.
    pub fn order(&self) -> (Vec<usize>, Vec<usize>) {
        let mut order = postorder(self.blocks.len(), |block| self.blocks[block].next);
        order.reverse();
        let mut ranks = vec![0; order.len()];
        order.iter().enumerate().for_each(|(rank, &block)| ranks[block] = rank);
        (order, ranks)
    }

    /// For each block, whether every path from the function's start comes to it. A path may stay in a
    /// loop for ever.
    pub fn unavoidable(&self) -> Vec<bool> {
        let (order, ranks) = self.order();
        let (mut found, mut furthest) = (vec![false; order.len()], 0);
        for (rank, &block) in order.iter().enumerate() {
            found[block] = furthest <= rank;
            let next = self.blocks[block].next.into_iter().flatten().map(|to| ranks[to]);
            let reach = next.map(|to| if to > rank { to } else { usize::MAX }).max();
            furthest = furthest.max(reach.unwrap_or(usize::MAX));
        }
        found
    }

    /// The call of the poll that a block leads to with no choice, within a few jumps.
    pub fn poll_after(&self, block: usize) -> Option<u32> {
        let only_next = |&block: &usize| match self.blocks[block].next {
            [Some(only), None] | [None, Some(only)] => Some(only),
            _ => None,
        };
        let lasts = std::iter::successors(Some(block), only_next).take(8).map(|it| self.last(it));
        lasts
            .into_iter()
            .find(|insn| insn.callee == Some(Callee::Poll))
            .map(|insn| insn.bytes.start)
    }

    /// The code of each largest set of blocks in which `edges` lead from any to any, if they make a
    /// cycle. This is Kosaraju's algorithm.
    pub fn cycles(&self, edges: &[[Option<usize>; 2]]) -> Vec<Vec<(u32, u32)>> {
        let mut sources = vec![Vec::new(); edges.len()];
        for (from, next) in edges.iter().enumerate() {
            next.iter().flatten().for_each(|&to| sources[to].push(from));
        }
        let (mut is_placed, mut cycles) = (vec![false; edges.len()], Vec::new());
        for root in postorder(edges.len(), |block| edges[block]).into_iter().rev() {
            let (mut members, mut pending) = (Vec::new(), vec![root]);
            while let Some(block) = pending.pop() {
                if !std::mem::replace(&mut is_placed[block], true) {
                    members.push(block);
                    pending.extend(&sources[block]);
                }
            }
            if members.len() > 1 || members == [root] && edges[root].contains(&Some(root)) {
                members.sort_unstable();
                let runs = members.chunk_by(|&a, &b| self.bytes(a).end == self.bytes(b).start);
                let ends =
                    |run: &[usize]| (self.bytes(run[0]).start, self.bytes(run[run.len() - 1]).end);
                cycles.push(runs.map(ends).collect());
            }
        }
        cycles
    }
}

impl Insn {
    fn new(scene: &Scene, function: usize, at: u32, lifted: Lifted, ops: Range<usize>) -> Self {
        let (auditor, end) = (scene.auditor, at + lifted.size);
        let inside = |to| (holder(auditor.native, to) == Some(function)).then_some(to as u32);
        let (callee, next) = match lifted.flow {
            Flow::Next => (None, [None, Some(end)]),
            Flow::Jump(to) => (None, [inside(to), None]),
            Flow::Branch { to, .. } => (None, [inside(to), Some(end)]),
            Flow::Return => (None, [None, None]),
            Flow::Import(_) => (Some(Callee::Import), [None, Some(end)]),
            Flow::Call(to) => {
                let index = holder(auditor.native, to).expect("the walk has found the callee");
                let is_poll = auditor.role(index) == Role::Poll;
                let next = Some(end).filter(|_| auditor.summary(index).returns);
                (Some(if is_poll { Callee::Poll } else { Callee::Own(index) }), [None, next])
            }
        };
        let returns = matches!(lifted.flow, Flow::Return);
        Self { bytes: at..end, ops, callee, returns, condition: lifted.condition, next }
    }
}

/// An instruction that a fault skips may leave its registers as they were.
fn spoil_results(ops: &mut Ops, first: usize) {
    for index in first..ops.list.len() {
        if let Op::Copy { to: to @ ..FIRST_TEMPORARY, .. } = ops.list[index] {
            ops.set(to, Source::Unknown);
        }
    }
}

/// Of depth-first searches from each node in turn.
fn postorder(count: usize, next: impl Fn(usize) -> [Option<usize>; 2]) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::with_capacity(count), vec![false; count]);
    let mut is_new = |node: usize| !std::mem::replace(&mut is_seen[node], true);
    for root in 0..count {
        let mut path = Vec::from_iter(is_new(root).then_some(root));
        while let Some(&node) = path.last() {
            match next(node).into_iter().flatten().find(|&it| is_new(it)) {
                Some(child) => path.push(child),
                None => order.extend(path.pop()),
            }
        }
    }
    order
}
