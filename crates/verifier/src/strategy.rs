//! The order in which proofs are tried: the cheap fixpoint first, the walk of every path last.

use std::collections::HashSet;

use kopsc_isa::InsnId;

use crate::engine::{self, Failure};
use crate::subject::Subject;
use crate::{ErrorCode, Facts, Finding};

/// How much the engine keeps apart. Every setting is sound; they differ in cost and precision.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strategy {
    /// How many states with the same kinds of pointers may wait at one block before any are merged.
    pub width: usize,
    /// How many rounds of each loop are followed one by one before its invariant is sought.
    pub unrolled: u64,
    /// Whether widening takes small steps.
    pub patient: bool,
    /// Whether a global function is verified once, for all that its signature allows, rather than
    /// at each call. That costs less and proves less.
    pub by_signature: bool,
}

impl Strategy {
    /// Whether it never merges what differs, or forgets what may be read.
    pub fn is_exhaustive(&self) -> bool {
        self.width == usize::MAX
    }
}

const fn rung(width: usize, unrolled: u64, patient: bool) -> Strategy {
    Strategy { width, unrolled, patient, by_signature: false }
}

const LADDER: [Strategy; 5] = [
    rung(1, 0, false),
    rung(1, 2, true),
    rung(1, u64::MAX, true),
    rung(24, u64::MAX, true),
    rung(usize::MAX, u64::MAX, true),
];

/// The work for each instruction that is spent on global functions at their calls, for the better
/// facts that this gives, before their signatures are tried.
const FIRST_TRY: u64 = 32;

/// The width at the merges that a fault has cast doubt on.
pub(crate) const REFINED_WIDTH: usize = 16;

/// How often one fault may be met again, with more kept apart, before the strategy gives up.
const MAX_RETRIES: u32 = 4;

pub(crate) fn prove(subject: &Subject, budget: u64) -> Result<Facts, Finding> {
    let has_globals = subject.program.globals.keys().any(|start| start.0 != 0);
    if !has_globals {
        return climb(subject, false, budget);
    }
    let modest = budget.min(FIRST_TRY * subject.code.insns().len().max(1000) as u64);
    match refine(subject, LADDER[0], &mut HashSet::new(), modest) {
        Ok(facts) => return Ok(facts),
        Err(failure) if failure.is_final && failure.finding.code != ErrorCode::Limit => {
            return Err(failure.finding);
        }
        Err(_) => {}
    }
    climb(subject, true, budget).or_else(|by_signature| {
        let at_calls = climb(subject, false, budget);
        at_calls.map_err(
            |found| if weight(&found) >= weight(&by_signature) { found } else { by_signature },
        )
    })
}

/// Reports the finding of the most precise strategy that had the means to reach one.
fn climb(subject: &Subject, by_signature: bool, mut budget: u64) -> Result<Facts, Finding> {
    let mut best: Option<Finding> = None;
    let mut apart = HashSet::new();
    for strategy in LADDER.map(|rung| Strategy { by_signature, ..rung }) {
        let Failure { finding, is_final, .. } = match refine(subject, strategy, &mut apart, budget)
        {
            Ok(facts) => return Ok(facts),
            Err(failure) => *failure,
        };
        // After one strategy has run out, a more precise one succeeds only by cutting paths short.
        if finding.code == ErrorCode::Limit {
            budget /= 8;
        }
        if best.as_ref().is_none_or(|best| {
            is_final && finding.code != ErrorCode::Limit || weight(&finding) >= weight(best)
        }) {
            best = Some(finding);
        }
        if is_final {
            break;
        }
    }
    Err(best.expect("the ladder is not empty"))
}

/// A fault tells the user more than a loop without a proof, and that more than a spent budget.
fn weight(finding: &Finding) -> u8 {
    match finding.code {
        ErrorCode::Limit => 0,
        ErrorCode::Unbounded => 1,
        _ => 2,
    }
}

/// Runs one strategy, and again with the last merges before each fault kept apart. A fault that
/// comes of merging, such as of a check from the flag that reports it, mostly has its cause there.
fn refine(
    subject: &Subject,
    strategy: Strategy,
    apart: &mut HashSet<InsnId>,
    budget: u64,
) -> Result<Facts, Box<Failure>> {
    let (mut spent, mut retries, mut last) = (0, 0, None);
    loop {
        let failure = match engine::run(subject, strategy, apart, budget, &mut spent) {
            Ok(facts) => return Ok(facts),
            Err(failure) => failure,
        };
        retries = if last.replace(failure.finding.at) == Some(failure.finding.at) {
            retries + 1
        } else {
            0
        };
        let known = apart.len();
        if !failure.is_final && retries < MAX_RETRIES && strategy.width < REFINED_WIDTH {
            apart.extend(failure.merges.into_iter().flatten());
        }
        if apart.len() == known {
            return Err(failure);
        }
    }
}
