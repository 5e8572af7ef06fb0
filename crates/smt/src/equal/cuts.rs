//! Guesses which step of the source belongs to each place where paths of the machine code meet.
//!
//! The guesses come from the module's listing. No proof rests on them: a wrong one gives a state from
//! which the two sides cannot be shown to agree.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_elf::Native;
use kopsc_isa::{AluOp, InsnId};

use super::code::{Code, origin, successors};
use super::source::{Op, Source};
use crate::prove::lift::Flow;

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
        let guesser = Guesser { native, code, source, sources, kept };
        let joins = ways.iter().filter(|(_, ways)| ways.len() > 1);
        Self {
            steps: joins.filter_map(|(&at, ways)| Some((at, guesser.step(at, ways)?))).collect(),
        }
    }
}

impl Guesser<'_> {
    /// There is none inside the code of one instruction, nor where only a return follows.
    fn step(&self, at: u32, ways: &[Option<InsnId>]) -> Option<usize> {
        let next =
            |at: &u32| self.code.insns.get(at).filter(|it| it.flow == Flow::Next).map(|it| it.next);
        let block = std::iter::successors(Some(at), next).take(MAX_SEARCH);
        let origins = Vec::from_iter(block.filter_map(|at| origin(self.native, at)));
        let inner = ways[0].filter(|_| ways.iter().all(|&way| way == ways[0]));
        if inner.is_some_and(|it| origins.contains(&it) || self.is_division(it)) {
            return None;
        }
        let steps = origins.iter().filter_map(|insn| self.source.starts.get(insn).copied());
        let earlier = |first, step| if self.leads_to(step, first) { step } else { first };
        let mut step = steps.reduce(earlier)?;
        if matches!(self.source.ops.get(step)?, Op::Exit) {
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
