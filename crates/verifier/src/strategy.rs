//! The order in which proofs are tried: the cheap fixpoint first, the walk of every path last.

use std::collections::HashSet;

use kopsc_isa::InsnId;

use crate::engine::{self, Failure, Trail};
use crate::focus::{Doubts, Focus};
use crate::subject::Subject;
use crate::{ErrorCode, Facts, Finding};

/// How much the engine keeps apart. Every setting is sound; they differ in cost and precision.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strategy {
    /// How many states that differ in the [`Focus`] may wait at one block before any are merged.
    pub width: usize,
    /// How many rounds of each loop are followed one by one before its invariant is sought.
    pub unrolled: u64,
    /// Whether widening takes small steps.
    pub patient: bool,
    /// Whether quotients, remainders and masked numbers are related to their operands.
    pub is_thorough: bool,
    /// Whether a global function is verified once, for all that its signature allows, rather than
    /// at each call. That costs less and proves less.
    pub by_signature: bool,
    /// Whether every value is in focus, and none that may be read is forgotten.
    pub is_exhaustive: bool,
}

const FIRST: Strategy = Strategy {
    width: 8,
    unrolled: 0,
    patient: false,
    is_thorough: false,
    by_signature: false,
    is_exhaustive: false,
};

/// The ways to treat loops, each with how many tries at one fault it is worth.
const LADDER: [(Strategy, usize); 3] = [
    (FIRST, 2),
    (Strategy { unrolled: 2, patient: true, is_thorough: true, ..FIRST }, 4),
    (Strategy { unrolled: u64::MAX, patient: true, is_thorough: true, ..FIRST }, usize::MAX),
];

const EXHAUSTIVE: Strategy = Strategy { width: usize::MAX, is_exhaustive: true, ..LADDER[2].0 };

/// How many of the branches before a fault are doubted when it is first met.
const FIRST_DOUBTS: usize = 4;

/// After this many faults everything is doubted, so that each does not cost a try of its own.
const MANY_FAULTS: usize = 8;

/// The work for each instruction that is spent on global functions at their calls, for the better
/// facts that this gives, before their signatures are tried.
const FIRST_TRY: u64 = 32;

pub(crate) fn prove(subject: &Subject, budget: u64) -> Result<Facts, Finding> {
    let has_globals = subject.program.globals.keys().any(|start| start.0 != 0);
    if !has_globals {
        return Search::new(subject, budget).climb(false);
    }
    let modest = budget.min(FIRST_TRY * subject.code.insns().len().max(1000) as u64);
    match Search::new(subject, modest).run(FIRST) {
        Ok(facts) => return Ok(facts),
        Err(failed) if failed.failure.is_final && failed.code() != ErrorCode::Limit => {
            return Err(failed.failure.finding);
        }
        Err(_) => {}
    }
    Search::new(subject, budget).climb(true).or_else(|by_signature| {
        let at_calls = Search::new(subject, budget).climb(false);
        at_calls.map_err(|found| better(by_signature, found))
    })
}

/// A fault tells the user more than a loop without a proof, and that more than a spent budget.
/// Between equals, the later comes of the more precise try.
fn better(earlier: Finding, later: Finding) -> Finding {
    let weight = |finding: &Finding| match finding.code {
        ErrorCode::Limit => 0,
        ErrorCode::Unbounded => 1,
        _ => 2,
    };
    if weight(&later) >= weight(&earlier).max(1) { later } else { earlier }
}

/// A try that did not end in a proof.
struct Failed {
    failure: Failure,
    trail: Trail,
    seen: Facts,
}

impl Failed {
    fn code(&self) -> ErrorCode {
        self.failure.finding.code
    }
}

/// What the tries so far have shown to be worth keeping apart.
struct Search<'a> {
    subject: &'a Subject<'a>,
    budget: u64,
    spent: u64,
    /// The greatest width that has been called for.
    width: usize,
    doubts: Doubts,
    focus: Focus,
    /// The instructions at which a try has failed.
    faults: HashSet<InsnId>,
    best: Option<Finding>,
}

impl<'a> Search<'a> {
    fn new(subject: &'a Subject<'a>, budget: u64) -> Self {
        let (doubts, focus, faults) = Default::default();
        Self { subject, budget, spent: 0, width: 0, doubts, focus, faults, best: None }
    }

    fn run(&mut self, strategy: Strategy) -> Result<Facts, Box<Failed>> {
        let (seen, trail, outcome) =
            engine::run(self.subject, strategy, &self.focus, self.budget, &mut self.spent);
        match outcome {
            Ok(()) => Ok(seen),
            Err(mut failure) => {
                failure.is_final &=
                    strategy.is_thorough || failure.finding.code == ErrorCode::Limit;
                Err(Box::new(Failed { failure: *failure, trail, seen }))
            }
        }
    }

    /// Reports the finding of the most precise strategy that had the means to reach one.
    fn climb(mut self, by_signature: bool) -> Result<Facts, Finding> {
        let mut blames_loop = true;
        for (strategy, tries) in LADDER.into_iter().chain([(EXHAUSTIVE, 1)]) {
            // Unrolling is no help where no loop is to blame.
            if !blames_loop && strategy.unrolled == u64::MAX && !strategy.is_exhaustive {
                continue;
            }
            // What all the rest could not prove, this does only if its paths are few.
            if strategy.is_exhaustive {
                self.budget /= 8;
            }
            let failed = match self.refine(
                Strategy { by_signature, width: strategy.width.max(self.width), ..strategy },
                tries,
            ) {
                Ok(facts) => return Ok(facts),
                Err(failed) => failed,
            };
            if failed.failure.is_final && failed.code() != ErrorCode::Limit {
                return Err(failed.failure.finding);
            } else if failed.failure.is_final {
                break;
            }
            blames_loop = failed.trail.widened;
            // After one strategy has run out, a more precise one succeeds only by cutting paths short.
            if failed.code() == ErrorCode::Limit {
                self.budget /= 4;
            }
        }
        Err(self.best.expect("a try has failed"))
    }

    /// Runs one strategy, and again with more kept apart for as long as a merge may be to blame.
    /// Where a loop may be too, it gives one fault only so many `tries`.
    fn refine(&mut self, mut strategy: Strategy, tries: usize) -> Result<Facts, Box<Failed>> {
        self.spent = 0;
        let (mut fault, mut repeats) = (None, 0);
        loop {
            let failed = match self.run(strategy) {
                Ok(facts) => return Ok(facts),
                Err(failed) => failed,
            };
            let finding = failed.failure.finding.clone();
            self.best = Some(match self.best.take() {
                Some(best) => better(best, finding),
                None => finding,
            });
            repeats = if fault.replace(failed.trail.latest) == fault { repeats + 1 } else { 0 };
            let is_hopeless = failed.failure.is_final
                || failed.code() == ErrorCode::Limit
                || !failed.trail.merged;
            if is_hopeless
                || strategy.is_exhaustive
                || failed.trail.widened && repeats + 1 >= tries
                || !self.plan(&failed, &mut strategy, repeats)
            {
                return Err(failed);
            }
        }
    }

    /// Changes what is kept apart, after a fault that has come back so often, unless nothing is
    /// left to change. A fault that comes of merging, such as of a check from the flag that reports
    /// it, mostly has its cause in the last few branches.
    fn plan(&mut self, failed: &Failed, strategy: &mut Strategy, repeats: usize) -> bool {
        let Failed { trail, seen, .. } = failed;
        let mut doubts = self.doubts.clone();
        doubts.packet |= failed.code() == ErrorCode::PacketBounds;
        doubts.some.insert(trail.latest);
        self.faults.insert(trail.latest);
        doubts.all |= self.faults.len() > MANY_FAULTS;
        // A branch that no state decides is only in the way of those that some do.
        let futile =
            trail.forks.iter().filter(|&&at| self.doubts.has(at) && trail.was_never_decided(at));
        doubts.futile.extend(futile);
        let is_crowded = trail.overflowed && repeats > 0;
        if is_crowded {
            strategy.width = strategy.width.saturating_mul(4);
            self.width = strategy.width;
        }
        if !is_crowded || repeats % 2 == 1 {
            let fresh = trail.forks.iter().rev().filter(|at| !self.doubts.some.contains(at));
            doubts.some.extend(fresh.take(FIRST_DOUBTS << (2 * repeats).min(20)));
        }
        let has_more = doubts.some.len() > self.doubts.some.len()
            || (doubts.all, doubts.packet) != (self.doubts.all, self.doubts.packet);
        self.focus = Focus::new(self.subject, &doubts, seen);
        self.doubts = doubts;
        has_more || is_crowded
    }
}
