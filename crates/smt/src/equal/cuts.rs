//! Guesses which step of the source belongs to each place where paths of the machine code meet.
//!
//! The guesses come from the module's listing. No proof rests on them: a wrong one gives a state from
//! which the two sides cannot be shown to agree.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_elf::Native;
use kopsc_isa::{AluOp, InsnId};

use super::code::{Code, origin, successors};
use super::source::{Op, Source};
use crate::prove::lift::{Flow, Lifted};

/// The most steps that are searched for a way from one to another, and the most instructions whose
/// origins are asked.
const MAX_SEARCH: usize = 256;

/// A step of the source, and an offset in the text. Their order is that of the source's flow.
pub(super) type Cut = (usize, u32);

pub(super) struct Cuts {
    /// By offset.
    pub steps: BTreeMap<u32, usize>,
}

struct Guesser<'a> {
    native: &'a Native,
    code: &'a Code,
    source: &'a Source,
    /// The steps that lead to each.
    sources: Vec<Vec<usize>>,
    /// The instructions for which the machine code branches.
    kept: BTreeSet<InsnId>,
    /// The code that counts down to a poll. Its origin may be a branch that has been made already.
    polling: BTreeSet<u32>,
}

impl Cuts {
    pub fn new(native: &Native, code: &Code, source: &Source, start: u32) -> Self {
        let mut ways = BTreeMap::from([(start, vec![None])]);
        for (&at, insn) in &code.insns {
            successors(insn).for_each(|to| ways.entry(to).or_default().push(origin(native, at)));
        }
        let (mut sources, mut open) = (vec![Vec::new(); source.ops.len()], vec![0]);
        sources[0].push(usize::MAX);
        while let Some(at) = open.pop() {
            for to in source.successors(at) {
                open.extend(sources[to].is_empty().then_some(to));
                sources[to].push(at);
            }
        }
        let branches = code.insns.iter().filter(|(_, insn)| matches!(insn.flow, Flow::Branch(..)));
        let kept = branches.filter_map(|(&at, _)| origin(native, at)).collect();
        let polling = code.polls.keys().flat_map(|&poll| {
            let is_part = move |&(&at, insn): &(&u32, &Lifted)| {
                insn.flow == Flow::Next && origin(native, at) == origin(native, poll)
            };
            code.insns.range(..poll).rev().take_while(is_part).map(|it| *it.0).chain([poll])
        });
        let guesser = Guesser { native, code, source, sources, kept, polling: polling.collect() };
        let joins = ways.iter().filter(|(_, ways)| ways.len() > 1);
        let steps = joins.filter_map(|(&at, ways)| Some((at, guesser.step(at, ways)?)));
        let rounds = code.insns.keys().filter_map(|&at| guesser.round(at));
        Self { steps: steps.chain(rounds).collect() }
    }

    /// A gate has no origins. Each branch of its landing skips what the source's next one does.
    pub fn of_gate(code: &Code, source: &Source, landing: u32) -> Self {
        let ops = source.ops.iter().skip_while(|op| !matches!(op, Op::Call(..)));
        let steps = ops.filter_map(|op| if let Op::Branch(_, to) = op { Some(*to) } else { None });
        let target = |it: (_, &Lifted)| match it.1.flow {
            Flow::Branch(_, to) => Some(to),
            _ => None,
        };
        Self { steps: code.insns.range(landing..).filter_map(target).zip(steps).collect() }
    }
}

impl Guesser<'_> {
    /// There is none inside the code of one instruction, nor where only a return follows.
    fn step(&self, at: u32, ways: &[Option<InsnId>]) -> Option<usize> {
        let next = |at: &u32| match self.code.insns.get(at).map(|it| (it.flow, it.next))? {
            (Flow::Next, next) => Some(next),
            (Flow::Jump(rest), _) if self.polling.contains(at) => Some(rest),
            _ => None,
        };
        let block = std::iter::successors(Some(at), next).take(MAX_SEARCH);
        let is_poll = |at: &u32| self.polling.contains(at);
        let block = block.skip_while(is_poll).take_while(|at| !is_poll(at));
        let origins = Vec::from_iter(block.filter_map(|at| origin(self.native, at)));
        let inner = ways[0].filter(|_| ways.iter().all(|&way| way == ways[0]));
        if inner.is_some_and(|it| origins.contains(&it) || self.is_division(it)) {
            return None;
        }
        let steps = origins.iter().filter_map(|insn| self.source.starts.get(insn).copied());
        let earlier = |first, step| if self.leads_to(step, first) { step } else { first };
        let mut step = steps.reduce(earlier)?;
        // A request leaves by the same code, after the verdict has been cut to 32 bits.
        let last = self.code.insns.range(at..).find(|it| it.1.flow != Flow::Next)?.1;
        let is_shared = self.source.has_requests && last.flow == Flow::Return;
        if is_shared && origins.iter().all(|&it| it == origins[0])
            || matches!(self.source.ops.get(step)?, Op::Exit)
        {
            return None;
        }
        while let [before] = self.sources[step][..]
            && before < step
            && !matches!(self.source.ops[before], Op::Branch(..) | Op::Call(..))
        {
            step = before;
        }
        Some(step)
    }

    /// The start of a loop within one instruction of bytecode, if this instruction jumps back to it.
    fn round(&self, at: u32) -> Option<(u32, usize)> {
        let insn = origin(self.native, at)?;
        let step = *self.source.rounds.get(&insn)?;
        let head = successors(&self.code.insns[&at]).find(|&to| to < at)?;
        let mut body = self.code.insns.range(head..at);
        body.all(|(&at, _)| origin(self.native, at) == Some(insn)).then_some((head, step))
    }

    fn is_division(&self, insn: InsnId) -> bool {
        use AluOp::{Div, Mod, SDiv, SMod};
        let start = self.source.starts.get(&insn).map_or(&[][..], |&at| &self.source.ops[at..]);
        let first = start.iter().find(|op| !matches!(op, Op::Within(..) | Op::Holds(..)));
        matches!(first, Some(Op::Alu(_, Div | Mod | SDiv | SMod, ..)))
    }

    /// Whether a way leads forward from one step to another, past no branch of the machine code.
    fn leads_to(&self, from: usize, to: usize) -> bool {
        let mut open = BTreeSet::from([from]);
        for _ in 0..MAX_SEARCH {
            let Some(at) = open.pop_first().filter(|&at| at < to) else { break };
            let is_branch = matches!(self.source.ops[at], Op::Branch(..));
            if !is_branch || !self.kept.contains(&self.source.origins[at]) {
                open.extend(self.source.successors(at).filter(|&next| next > at));
            }
            if open.contains(&to) {
                return true;
            }
        }
        false
    }
}
