//! What was found, and what became of it.

use std::fmt;

use kopsc_isa::InsnId;

use crate::{EInsn, Idiom};

/// One occurrence of an idiom in the original program.
#[derive(Clone, Debug)]
pub struct Site {
    /// The idiom.
    pub idiom: Idiom,
    /// The instruction that completes it. Its region has this origin.
    pub at: InsnId,
    /// The operation, if its operands could be given registers.
    pub einsn: Option<EInsn>,
    /// What became of it.
    pub outcome: Outcome,
}

impl Site {
    /// Whether it is rewritten.
    pub fn is_taken(&self) -> bool {
        !matches!(self.outcome, Outcome::Left(_))
    }
}

/// What became of a [`Site`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is rewritten, and the target has an emit for it.
    Applied,
    /// It is rewritten, but the target has no emit, so the proof sequence runs.
    Proof,
    /// It is as it was, for this reason.
    Left(&'static str),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Applied => f.write_str("applied"),
            Self::Proof => f.write_str("applied as its proof sequence: this CPU has no emit"),
            Self::Left(why) => write!(f, "not applied: {why}"),
        }
    }
}
