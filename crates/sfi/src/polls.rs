//! Where a run counts its work, so that it looks at the clock often enough and no more.
//!
//! A poll takes its weight from the run's countdown, and asks the host once that is negative. The
//! weight is the most work on any path since the poll before. So the time between two looks at the
//! clock does not depend on how large a loop's body is, or on what it calls.
//!
//! The worst path of a loop may be far heavier than its usual one, and charging that in every round
//! would have the run look at the clock all the time. So a second pass gives heavy work that a
//! polled loop may skip a poll of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kopsc_isa::{BlockId, Flow, FuncId, IdVec, Insn, InsnId, LoopId};
use kopsc_platform::{cancel, heap, helpers};
use kopsc_recognizer::Recognized;
use kopsc_verifier::{Memory, Verified};

use crate::calls::{Calls, Lent, callee, lent};

/// The most work that one function does without a poll. A plain instruction counts 1.
const MAX_UNPOLLED: u64 = 1 << 14;
/// The most that straight code, or a loop, adds to the weight of a poll that can be reached without it.
const MAX_OPTIONAL: u64 = 1 << 8;
const MAX_OPTIONAL_LOOP: u64 = 1 << 10;
/// A loop of up to this much work is unrolled by a back end that can, with one poll for all copies.
/// One more branch would take a fifth of the time of a walk along a list.
const MAX_UNROLLED: u64 = 32;
/// More copies gain nothing there, and a walk down a tree measures slower with four.
const COPIES: u64 = 2;
/// It may miss the cache, and in a process it may be a page's first use.
const HEAP_ACCESS: u64 = 8;
const ATOMIC: u64 = 32;
const RELAX: u64 = 128;
const HELPER: u64 = 512;
/// A walk over a hash table looks at each, in use or not.
const BUCKET: u64 = 8;
/// A helper gets through this many bytes of a buffer for 1.
const BYTES_PER_UNIT: u64 = 16;

/// A cancellation point that looks at the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Poll {
    /// The instruction that a cancellation here is reported at.
    pub at: InsnId,
    /// What it takes from the countdown.
    pub weight: i32,
    /// How often its edge is taken for each time that it runs, counted from the loop's entry.
    pub rounds: u32,
}

/// The polls of a program.
#[derive(Debug, Default)]
pub struct Polls {
    pub(crate) back_edges: BTreeMap<InsnId, Poll>,
    pub(crate) stretches: BTreeMap<InsnId, Poll>,
    callbacks: BTreeMap<FuncId, Poll>,
    counting: BTreeSet<FuncId>,
}

impl Polls {
    pub(crate) fn new(recognized: &Recognized, calls: &Calls, unrolls: bool) -> Self {
        let needed = Self::place(recognized, calls, &Self::default(), unrolls);
        if needed.back_edges.is_empty() {
            needed
        } else {
            Self::place(recognized, calls, &needed, unrolls)
        }
    }

    /// The functions that run inside a loop with a poll.
    fn repeated(&self, program: &Verified, calls: &Calls) -> BTreeSet<FuncId> {
        let mut repeated = BTreeSet::new();
        for &caller in calls.order.iter().rev() {
            let flow = program.flow(caller);
            let polled = flow.loops.values().iter().map(|it| &it.blocks);
            let polled =
                polled.filter(|blocks| self.back_to(flow.blocks[blocks.start].first).is_some());
            let blocks = polled.flat_map(|blocks| blocks.start.0..blocks.end.0);
            let insns = blocks.flat_map(|id| flow.blocks[BlockId(id)].insns());
            if repeated.contains(&caller) {
                repeated.extend(calls.sites[caller].iter().map(|site| site.1));
            } else {
                repeated.extend(insns.filter_map(|at| callee(program, at)));
            }
        }
        repeated
    }

    /// The loops with a poll in `earlier` keep it.
    fn place(recognized: &Recognized, calls: &Calls, earlier: &Self, unrolls: bool) -> Self {
        let program = recognized.lowered();
        let repeated = earlier.repeated(program, calls);
        let mut polls = Self::default();
        let mut costs: IdVec<FuncId, u64> = vec![0; program.code().functions().len()].into();
        for &function in &calls.order {
            let (flow, before) = (program.flow(function), polls.len());
            let mut weigher = Weigher {
                recognized,
                flow,
                costs: &costs,
                polls: &mut polls,
                earlier,
                unrolls,
                is_repeated: repeated.contains(&function),
                may_poll: !calls.after_run[function],
                arriving: vec![0; flow.blocks.len()].into(),
            };
            costs[function] = weigher.stretch(Flow::ENTRY..BlockId(flow.blocks.len() as u32), None);
            let calls_one = calls.sites[function].iter().any(|site| polls.counts(site.1));
            if polls.len() > before || calls_one {
                polls.counting.insert(function);
            }
        }
        for &Lent { function, .. } in &calls.lent {
            let start = program.code().functions()[function].start;
            polls.callbacks.insert(function, Poll::new(start, costs[function] + ATOMIC));
        }
        polls
    }

    fn len(&self) -> usize {
        self.back_edges.len() + self.stretches.len()
    }

    /// Whether the program has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The poll of every edge back to the loop's head that starts here. A call that repeats a
    /// callback is such a head.
    pub fn back_to(&self, head: InsnId) -> Option<Poll> {
        self.back_edges.get(&head).copied()
    }

    /// The poll right before an instruction, which is much work or ends a long stretch.
    pub fn before(&self, at: InsnId) -> Option<Poll> {
        self.stretches.get(&at).copied()
    }

    /// The poll before each call of a function by a helper.
    pub fn before_callback(&self, function: FuncId) -> Option<Poll> {
        self.callbacks.get(&function).copied()
    }

    /// Whether a call of a function may change the countdown.
    pub fn counts(&self, function: FuncId) -> bool {
        self.counting.contains(&function)
    }
}

impl Poll {
    fn new(at: InsnId, work: u64) -> Self {
        Self { at, weight: work.clamp(1, 1 << 30) as i32, rounds: 1 }
    }
}

/// Goes through one function, with the work that no poll has counted yet.
struct Weigher<'a> {
    recognized: &'a Recognized<'a>,
    flow: &'a Flow,
    /// The uncounted work of a call of each function.
    costs: &'a IdVec<FuncId, u64>,
    polls: &'a mut Polls,
    earlier: &'a Polls,
    unrolls: bool,
    /// Whether the code at hand runs inside a loop that has a poll in `earlier`.
    is_repeated: bool,
    /// The cancel callback runs after the countdown has ended.
    may_poll: bool,
    /// The most uncounted work with which each block is entered.
    arriving: IdVec<BlockId, u64>,
}

impl Weigher<'_> {
    fn program(&self) -> &Verified<'_> {
        self.recognized.lowered()
    }

    /// The most uncounted work anywhere in a function, or in one round of a loop.
    fn stretch(&mut self, blocks: Range<BlockId>, own: Option<LoopId>) -> u64 {
        let (mut id, mut most, mut skipped_to) = (blocks.start, 0, blocks.start);
        while id < blocks.end {
            let is_optional = self.is_repeated && skipped_to > id;
            let (end, work) = match self.flow.loop_at(id).filter(|&inner| Some(inner) != own) {
                Some(inner) => {
                    (self.flow.loops[inner].blocks.end, self.whole_loop(inner, is_optional))
                }
                None => (BlockId(id.0 + 1), self.block(id, is_optional)),
            };
            for block in (id.0..end.0).map(|id| &self.flow.blocks[BlockId(id)]) {
                for next in block.successors().filter(|&next| next >= end) {
                    self.arriving[next] = self.arriving[next].max(work);
                    skipped_to = skipped_to.max(if next < blocks.end { next } else { id });
                }
                let goes_round =
                    own.is_some() && block.successors().any(|next| next == blocks.start);
                if goes_round || own.is_none() && block.successors().next().is_none() {
                    skipped_to = blocks.end;
                }
            }
            (id, most) = (end, most.max(work));
        }
        most
    }

    fn whole_loop(&mut self, id: LoopId, is_optional: bool) -> u64 {
        let blocks = self.flow.loops[id].blocks.clone();
        let inside = (blocks.start.0..blocks.end.0).map(BlockId);
        let entries = inside.clone().map(|block| std::mem::take(&mut self.arriving[block]));
        let before = entries.max().unwrap_or(0);
        let head = self.flow.blocks[blocks.start].first;
        let had_poll = self.earlier.back_to(head).is_some();
        let outside = self.is_repeated;
        self.is_repeated |= had_poll;
        let round = self.stretch(blocks.clone(), Some(id));
        self.is_repeated = outside;

        let facts = &self.program().facts().insns;
        let is_lent = lent(self.program(), head).is_some();
        // A path that enters in the middle makes one round more.
        let rounds = if is_lent { u32::MAX } else { facts[head].rounds };
        let all = round.saturating_mul(u64::from(rounds) + 2).saturating_add(before);
        let is_long =
            all > MAX_UNPOLLED || had_poll || is_optional && all - before > MAX_OPTIONAL_LOOP;
        let latches = inside.map(|block| &self.flow.blocks[block]).filter(|block| {
            facts[block.last].reached && block.successors().any(|next| next == blocks.start)
        });
        match latches.map(|block| block.last).max() {
            Some(latch) if is_long && self.may_poll => {
                let is_innermost = (blocks.start.0..blocks.end.0)
                    .all(|block| self.flow.blocks[BlockId(block)].inside == Some(id));
                let is_small =
                    is_innermost && round <= MAX_UNROLLED && callee(self.program(), head).is_none();
                let copies = if self.unrolls && is_small { COPIES } else { 1 };
                let poll = Poll { rounds: copies as u32, ..Poll::new(latch, copies * round) };
                self.polls.back_edges.insert(head, poll);
                before.saturating_add(copies * round)
            }
            Some(_) => all,
            None => before.saturating_add(round),
        }
    }

    fn block(&mut self, id: BlockId, is_optional: bool) -> u64 {
        let (block, mut work) = (&self.flow.blocks[id], self.arriving[id]);
        // A poll before a call that repeats a callback would run once, and not in each round.
        let repeats = block.taken.is_some() && self.program().code()[block.last].target().is_none();
        for at in block.insns() {
            if !self.program().facts().insns[at].reached {
                break;
            }
            let cost = self.cost(at);
            work = work.saturating_add(cost);
            let is_heavy = cost > MAX_OPTIONAL || at == block.last && work > MAX_OPTIONAL;
            let is_due = work > MAX_UNPOLLED || is_optional && is_heavy;
            if is_due && self.may_poll && !repeats && self.can_poll_before(at) {
                self.polls.stretches.insert(at, Poll::new(at, work));
                work = 0;
            }
        }
        work
    }

    /// A back end may emit an idiom in one piece.
    fn can_poll_before(&self, at: InsnId) -> bool {
        let regions = self.recognized.regions();
        let last = regions[..regions.partition_point(|region| region.start <= at)].last();
        self.program().code()[at] != Insn::Filler && last.is_none_or(|region| region.end <= at)
    }

    fn cost(&self, at: InsnId) -> u64 {
        let facts = self.program().facts();
        let own = match self.program().code()[at] {
            Insn::Atomic { .. } | Insn::CallHelper(heap::CLAIM | heap::SETTLE) => ATOMIC,
            Insn::CallHelper(heap::RELAX) => RELAX,
            Insn::CallHelper(cancel::PANIC | cancel::OVERFLOW) => 1,
            // These zero any amount of memory.
            Insn::CallHelper(heap::ALLOC_PAGES | heap::FREE_PAGES) => 8 * MAX_UNPOLLED,
            Insn::CallHelper(helpers::LOOP | helpers::GET_SMP_PROCESSOR_ID) => HEAP_ACCESS,
            Insn::CallHelper(helpers::FOR_EACH_MAP_ELEM) => HELPER + BUCKET * self.buckets(at),
            Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::LoadPacket { .. } => {
                let buffers = facts.cancel.buffers.get(&at).into_iter().flatten();
                let in_heap: u64 = buffers.map(|buffer| buffer.most / BYTES_PER_UNIT).sum();
                let elsewhere = facts.cancel.lent.get(&at).map_or(0, |most| most / BYTES_PER_UNIT);
                in_heap + elsewhere.max(HELPER)
            }
            _ if facts.insns[at].memory.one() == Some(Memory::Heap) => HEAP_ACCESS,
            _ => 1,
        };
        own.saturating_add(callee(self.program(), at).map_or(0, |callee| self.costs[callee]))
    }

    /// The most buckets of the map that a call walks.
    fn buckets(&self, at: InsnId) -> u64 {
        let own = self.program().facts().insns[at].map.one();
        let maps = self.program().object().maps.iter();
        let defs = maps.filter(|&(id, _)| own.is_none_or(|own| own == id)).map(|it| &it.1.def);
        let tables = defs.filter(|def| def.key_size != 0 && def.map_type.storage().is_none());
        tables.map(|def| def.max_entries.into()).max().unwrap_or(0)
    }
}
