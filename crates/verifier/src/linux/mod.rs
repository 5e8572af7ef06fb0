//! Predicts the verdict of Linux's own verifier, for a program that root loads.

use kopsc_elf::{Object, Program};
use kopsc_isa::InsnId;
use kopsc_platform::Linux;

use crate::Finding;

/// Linux gives up on a program once it has processed more instructions than this.
pub const INSN_LIMIT: u32 = 1_000_000;

/// The bytes that the frames of one call chain may take together.
pub const STACK_LIMIT: u32 = 512;

/// What Linux would count while it verifies a program, up to its verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Instructions visited, on all paths together.
    pub insns_processed: u32,
    /// States kept to compare later paths with.
    pub total_states: u32,
    /// The most of those that were kept at once.
    pub peak_states: u32,
    /// The most of those at one instruction.
    pub max_states_per_insn: u32,
    /// The bytes of stack that the deepest call chain takes.
    pub stack_depth: u32,
}

/// What Linux would make of a program.
#[derive(Clone, Debug)]
pub struct Prediction {
    /// Why it would refuse the program, unless it would load it.
    pub refusal: Option<Finding>,
    /// How much of its limits the program would use.
    pub usage: Usage,
}

/// Predicts what a release of Linux says of a program. This proves nothing about the program.
pub fn predict(_object: &Object, _program: &Program, linux: Linux) -> Prediction {
    let refusal = Finding::unsupported(InsnId(0), format_args!("predicting Linux {linux}"));
    Prediction { refusal: Some(refusal), usage: Usage::default() }
}
