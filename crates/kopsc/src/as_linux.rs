//! Gives the verdict of a release of Linux in place of kopsc's own.

use std::fmt;
use std::time::Instant;

use kopsc_elf::Program;
use kopsc_platform::Linux;
use kopsc_verifier::linux::{self, INSN_LIMIT, STACK_LIMIT, Usage};
use serde::Serialize;

use crate::{Object, ProgramReport};

/// How much of Linux's limits a program would use. For a refused one, it counts up to the refusal.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LinuxReport {
    /// The release, such as `6.12`.
    pub version: String,
    /// The instructions that its verifier would visit, on all paths together.
    pub insns_processed: u32,
    /// The most that it may visit.
    pub insn_limit: u32,
    /// The states that it would keep, to compare later paths with.
    pub total_states: u32,
    /// The most of those that it would keep at once.
    pub peak_states: u32,
    /// The most of those at one instruction.
    pub max_states_per_insn: u32,
    /// The bytes of stack that the deepest call chain takes.
    pub stack_depth: u32,
    /// The most that it may take.
    pub stack_limit: u32,
}

impl LinuxReport {
    fn new(linux: Linux, usage: Usage) -> Self {
        Self {
            version: linux.to_string(),
            insns_processed: usage.insns_processed,
            insn_limit: INSN_LIMIT,
            total_states: usage.total_states,
            peak_states: usage.peak_states,
            max_states_per_insn: usage.max_states_per_insn,
            stack_depth: usage.stack_depth,
            stack_limit: STACK_LIMIT,
        }
    }
}

/// The release, and the headroom that is left in it.
impl fmt::Display for LinuxReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version, insn_limit, stack_limit, .. } = self;
        let insns = insn_limit.saturating_sub(self.insns_processed);
        let stack = stack_limit.saturating_sub(self.stack_depth);
        write!(f, "Linux {version}, with {insns} of {insn_limit} instructions")?;
        write!(f, " and {stack} of {stack_limit} bytes of stack to spare")
    }
}

pub(crate) fn report(object: &Object, program: &Program, linux: Linux) -> ProgramReport {
    let start = Instant::now();
    let prediction = linux::predict(object, program, linux);
    let report = ProgramReport::new(program, prediction.findings, start.elapsed());
    ProgramReport { linux: Some(LinuxReport::new(linux, prediction.usage)), ..report }
}
