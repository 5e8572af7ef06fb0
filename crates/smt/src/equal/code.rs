//! The instructions that a function of machine code can reach.

use std::collections::BTreeMap;
use std::ops::Range;

use kopsc_elf::{Native, NativeFunction};
use kopsc_isa::InsnId;

use crate::prove::Number;
use crate::prove::lift::{FlagsAfter, Flow, Lifted, Meaning, lift};

/// How far ahead a reader of the flags is looked for.
const FLAGS_REACH: usize = 64;
/// The most jumps in a row that are followed around a poll.
const MAX_JUMPS: usize = 4;

pub(super) struct Code {
    /// One that has no model is absent, and so is all that lies outside the function.
    pub insns: BTreeMap<u32, Lifted>,
    /// The branches that go on at one place with or without a call of the poll. They count as jumps,
    /// and each is here with the target of its call.
    pub polls: BTreeMap<u32, u32>,
}

impl Code {
    /// The first of `starts` tells the function.
    pub fn new(native: &Native, starts: &[u32], poll: &Range<u32>) -> Self {
        let (bytes, lift) = function_at(native, starts[0]);
        let (mut insns, mut polls, mut open) = (BTreeMap::new(), BTreeMap::new(), starts.to_vec());
        while let Some(at) = open.pop() {
            if !insns.contains_key(&at)
                && let Some(mut lifted) = lift(at)
            {
                if let Some((called, rest)) = around_poll(&lifted, poll, &lift) {
                    lifted.flow = Flow::Jump(rest);
                    polls.insert(at, called);
                }
                if matches!(lifted.flow, Flow::Jump(to) if !bytes.contains(&to)) {
                    lifted.flow = Flow::Leave;
                }
                open.extend(successors(&lifted));
                insns.insert(at, lifted);
            }
        }
        Self { insns, polls }
    }

    pub fn writes(&self, reg: Number) -> bool {
        self.insns.values().any(|insn| insn.registers.iter().any(|it| it.0 == reg))
    }

    pub fn reads(&self, reg: Number) -> bool {
        let mut inputs = self.insns.values().flat_map(|insn| &insn.inputs);
        inputs.any(|input| matches!(input.1, Meaning::Register(it) if it == reg))
    }

    /// No frame of the function is deeper.
    pub fn most_stack(&self) -> i64 {
        let drops = self.insns.values().map(|insn| insn.stack_change.min(0).saturating_neg());
        drops.fold(0, i64::saturating_add)
    }

    /// Whether the flags from here on are worth working out.
    pub fn wants_flags(&self, at: u32) -> bool {
        let next = |insn: &&Lifted| match (insn.flags, insn.flow) {
            (FlagsAfter::Kept, Flow::Next) => self.insns.get(&insn.next),
            (_, Flow::Jump(to)) => self.insns.get(&to),
            _ => None,
        };
        std::iter::successors(self.insns.get(&at), next).take(FLAGS_REACH).any(|it| it.reads_flags)
    }
}

pub(super) fn extent(function: &NativeFunction) -> Range<u32> {
    function.offset..function.offset.saturating_add(function.size)
}

/// The bytes of the function that has an offset, and what lifts an instruction among them.
fn function_at(native: &Native, at: u32) -> (Range<u32>, impl Fn(u32) -> Option<Lifted>) {
    let mut functions = native.functions.iter().map(extent);
    let bytes = functions.find(|bytes| bytes.contains(&at)).unwrap_or_default();
    let mut relocs = native.relocs.clone();
    relocs.sort_by_key(|reloc| reloc.offset);
    (bytes.clone(), move |at| bytes.contains(&at).then(|| lift(native, &relocs, at)).flatten())
}

/// The place at which the audit makes unwinding enter a gate: after the first return that follows its
/// first call. That is in the order of the text, whether a path leads there or not.
pub(super) fn landing(native: &Native, gate: u32) -> Option<u32> {
    let (_, lift) = function_at(native, gate);
    let insns = std::iter::successors(lift(gate), |insn| lift(insn.next));
    let mut rest = insns.skip_while(|insn| !matches!(insn.flow, Flow::Call(_)));
    rest.find(|insn| insn.flow == Flow::Return).map(|insn| insn.next)
}

/// If one way of a branch calls into the poll and both do nothing else: the target of that call, and
/// where they go on.
fn around_poll(
    branch: &Lifted,
    poll: &Range<u32>,
    lift: &dyn Fn(u32) -> Option<Lifted>,
) -> Option<(u32, u32)> {
    let (Flow::Branch(_, target), false) = (branch.flow, poll.is_empty()) else { return None };
    let jump = |&at: &u32| if let Flow::Jump(to) = lift(at)?.flow { Some(to) } else { None };
    let end = |at| std::iter::successors(Some(at), jump).take(MAX_JUMPS).last();
    [(target, branch.next), (branch.next, target)].into_iter().find_map(|(due, other)| {
        let Lifted { flow: Flow::Call(called), next, .. } = lift(end(due)?)? else { return None };
        let rest = end(other).filter(|&rest| poll.contains(&called) && end(next) == Some(rest))?;
        Some((called, rest))
    })
}

pub(super) fn successors(insn: &Lifted) -> impl Iterator<Item = u32> + use<> {
    let (first, second) = match insn.flow {
        Flow::Next | Flow::Call(_) | Flow::Import(_) | Flow::Atomic(_) => (Some(insn.next), None),
        Flow::Jump(to) => (Some(to), None),
        Flow::Branch(_, to) => (Some(insn.next), Some(to)),
        Flow::Return | Flow::Leave => (None, None),
    };
    first.into_iter().chain(second)
}

/// The instruction of bytecode that the code at an offset is said to stand for.
pub(super) fn origin(native: &Native, at: u32) -> Option<InsnId> {
    let after = native.origins.partition_point(|origin| origin.offset <= at);
    native.origins[after.checked_sub(1)?].insn
}
