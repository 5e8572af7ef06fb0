//! The order in which proofs are tried: the cheap fixpoint first, the walk of every path last.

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
}

impl Strategy {
    /// Whether it never merges what differs, or forgets what may be read.
    pub fn is_exhaustive(&self) -> bool {
        self.width == usize::MAX
    }
}

pub(crate) const LADDER: [Strategy; 5] = [
    Strategy { width: 1, unrolled: 0, patient: false },
    Strategy { width: 3, unrolled: 2, patient: true },
    Strategy { width: 1, unrolled: u64::MAX, patient: true },
    Strategy { width: 24, unrolled: u64::MAX, patient: true },
    Strategy { width: usize::MAX, unrolled: u64::MAX, patient: true },
];

/// Reports the finding of the most precise strategy that had the budget to reach one.
pub(crate) fn prove(subject: &Subject, mut budget: u64) -> Result<Facts, Finding> {
    let mut best: Option<Finding> = None;
    for strategy in LADDER {
        let Failure { finding, is_final } = match engine::run(subject, strategy, budget) {
            Ok(facts) => return Ok(facts),
            Err(failure) => *failure,
        };
        // After one strategy has run out, a more precise one succeeds only by cutting paths short.
        if finding.code == ErrorCode::Limit {
            budget /= 8;
        }
        if finding.code != ErrorCode::Limit || best.is_none() {
            best = Some(finding);
        }
        if is_final {
            break;
        }
    }
    Err(best.expect("the ladder is not empty"))
}
