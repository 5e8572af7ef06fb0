//! The order in which proofs are tried: the cheap fixpoint first, the walk of every path last.

use std::collections::HashSet;
use std::rc::Rc;

use kopsc_isa::InsnId;

use crate::engine::{self, Event, Record, Try};
use crate::focus::{Doubts, Focus};
use crate::subject::Subject;
use crate::{ErrorCode, Facts, Finding, Ranges};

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

pub(crate) const FIRST: Strategy = Strategy {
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

/// All that decides how a try goes, so that it can be run again.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    strategy: Strategy,
    focus: Rc<Focus>,
}

#[derive(Debug)]
pub(crate) struct Proof {
    pub facts: Facts,
    pub plan: Plan,
    pub work: u64,
}

/// The best reason why there is no proof, and the try that met it.
pub(crate) struct Refuted {
    pub finding: Finding,
    pub plan: Plan,
    pub work: u64,
}

type Outcome = Result<Proof, Box<Refuted>>;

impl Plan {
    pub fn is_thorough(&self) -> bool {
        self.strategy.is_thorough
    }

    /// The path on which the try fails. It ended within its budget, so it ends again.
    pub fn path(&self, subject: &Subject) -> Vec<Event> {
        let again =
            engine::run(subject, self.strategy, &self.focus, u64::MAX, Record::Events(Vec::new()));
        let (Record::Events(events), Some(failure)) = (again.record, again.failure) else {
            return Vec::new();
        };
        let event = |index: Option<u32>| index.map(|index| events[index as usize]);
        let mut path: Vec<_> =
            std::iter::successors(event(failure.history), |own| event(own.previous)).collect();
        path.reverse();
        path
    }

    pub fn ranges(&self, subject: &Subject) -> Ranges {
        let record = Record::Values(vec![None; subject.code.insns().len()].into());
        match engine::run(subject, self.strategy, &self.focus, u64::MAX, record).record {
            Record::Values(values) => Ranges(values),
            Record::Nothing | Record::Events(_) => {
                unreachable!("a try gives back the record that it got")
            }
        }
    }
}

pub(crate) fn prove(subject: &Subject, budget: u64) -> Outcome {
    // Safe Rust's ladder starts with a costlier try, which much of it can do without.
    if subject.object.is_safe_rust {
        let first = Search::new(subject, budget).run(FIRST).ok();
        let first = first.filter(|proof| proof.facts.unproven.is_empty());
        return first.map_or_else(|| Search::new(subject, budget).climb(false), Ok);
    }
    let has_globals = subject.program.globals.keys().any(|start| start.0 != 0);
    if !has_globals {
        return Search::new(subject, budget).climb(false);
    }
    let modest = budget.min(FIRST_TRY * subject.code.insns().len().max(1000) as u64);
    let mut first = Search::new(subject, modest);
    first.run(FIRST).or_else(|_| {
        Search::new(subject, budget).climb(true).or_else(|by_signature| {
            let at_calls = Search::new(subject, budget).climb(false);
            at_calls.map_err(|found| better(by_signature, found))
        })
    })
}

/// A fault tells the user more than a loop without a proof, and that more than a spent budget.
/// Between equals, the later comes of the more precise try.
fn better(earlier: Box<Refuted>, later: Box<Refuted>) -> Box<Refuted> {
    let weight = |refuted: &Refuted| match refuted.finding.code {
        ErrorCode::Limit => 0,
        ErrorCode::Unbounded => 1,
        _ => 2,
    };
    if weight(&later) >= weight(&earlier).max(1) { later } else { earlier }
}

/// A try that did not end in a proof.
struct Failed {
    code: ErrorCode,
    /// Whether no other try would fare better.
    is_final: bool,
    trail: engine::Trail,
    seen: Facts,
}

/// What the tries so far have shown to be worth keeping apart.
struct Search<'a> {
    subject: &'a Subject<'a>,
    budget: u64,
    /// The work of the current strategy, and of all.
    spent: u64,
    work: u64,
    /// The greatest width that has been called for.
    width: usize,
    doubts: Doubts,
    focus: Rc<Focus>,
    /// The instructions at which a try has failed.
    faults: HashSet<InsnId>,
    /// Whether leaving out futile branches has been given up.
    has_pardoned: bool,
    best: Option<Box<Refuted>>,
}

impl<'a> Search<'a> {
    fn new(subject: &'a Subject<'a>, budget: u64) -> Self {
        let (doubts, focus, faults, has_pardoned) = Default::default();
        Self {
            subject,
            budget,
            spent: 0,
            work: 0,
            width: 0,
            doubts,
            focus,
            faults,
            has_pardoned,
            best: None,
        }
    }

    fn run(&mut self, strategy: Strategy) -> Result<Proof, Box<Failed>> {
        let left = self.budget.saturating_sub(self.spent);
        let Try { facts, trail, failure, spent, .. } =
            engine::run(self.subject, strategy, &self.focus, left, Record::Nothing);
        (self.spent, self.work) = (self.spent + spent, self.work + spent);
        let (plan, work) = (Plan { strategy, focus: self.focus.clone() }, self.work);
        let Some(failure) = failure else { return Ok(Proof { facts, plan, work }) };
        let code = failure.finding.code;
        let is_final = failure.is_final && (strategy.is_thorough || code == ErrorCode::Limit);
        let refuted = Box::new(Refuted { finding: failure.finding, plan, work });
        self.best = Some(match self.best.take() {
            Some(best) if !is_final || code == ErrorCode::Limit => better(best, refuted),
            _ => refuted,
        });
        Err(Box::new(Failed { code, is_final, trail, seen: facts }))
    }

    /// Reports the finding of the most precise strategy that had the means to reach one.
    fn climb(mut self, by_signature: bool) -> Outcome {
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
            // What safe Rust's first try cannot prove is checked at run time, so that takes more care.
            let is_thorough = strategy.is_thorough || self.subject.object.is_safe_rust;
            let width = strategy.width.max(self.width);
            let strategy = Strategy { by_signature, width, is_thorough, ..strategy };
            let failed = match self.refine(strategy, tries) {
                Ok(proof) => return Ok(proof),
                Err(failed) => failed,
            };
            if failed.is_final {
                break;
            }
            blames_loop = failed.trail.widened;
            if self.subject.object.cancels() {
                let open = failed.seen.insns.iter().filter(|(_, seen)| seen.rounds == u32::MAX);
                Rc::make_mut(&mut self.focus).open.extend(open.map(|(head, _)| head));
            }
            // After one strategy has run out, a more precise one succeeds only by cutting paths short.
            if failed.code == ErrorCode::Limit {
                self.budget /= 4;
            }
        }
        Err(Box::new(Refuted { work: self.work, ..*self.best.expect("a try has failed") }))
    }

    /// Runs one strategy, and again with more kept apart for as long as a merge may be to blame.
    /// Where a loop may be too, it gives one fault only so many `tries`.
    fn refine(&mut self, mut strategy: Strategy, tries: usize) -> Result<Proof, Box<Failed>> {
        self.spent = 0;
        let (mut fault, mut repeats) = (None, 0);
        loop {
            let failed = match self.run(strategy) {
                Ok(proof) => return Ok(proof),
                Err(failed) => failed,
            };
            repeats = if fault.replace(failed.trail.latest) == fault { repeats + 1 } else { 0 };
            let is_hopeless =
                failed.is_final || failed.code == ErrorCode::Limit || !failed.trail.merged;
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
        doubts.packet |= failed.code == ErrorCode::PacketBounds;
        doubts.some.insert(trail.latest);
        self.faults.insert(trail.latest);
        doubts.all |= self.faults.len() > MANY_FAULTS;
        // A branch that no state decides is only in the way of those that some do.
        let futile =
            trail.forks.iter().filter(|&&at| self.doubts.has(at) && trail.was_never_decided(at));
        doubts.futile.extend(futile.filter(|_| !self.has_pardoned));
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
        // Such a branch may still have told the states something that they needed.
        let pardons = !has_more && !is_crowded && !doubts.futile.is_empty();
        if pardons {
            (doubts.futile, self.has_pardoned) = (Default::default(), true);
        }
        let open = self.focus.open.clone();
        self.focus = Rc::new(Focus::new(self.subject, &doubts, seen, open));
        self.doubts = doubts;
        has_more || is_crowded || pardons
    }
}
