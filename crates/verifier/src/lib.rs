//! Verifies eBPF programs by abstract interpretation.
//!
//! [`verify`] gives either a [`Finding`], or a [`Verified`] program with the [`Facts`] that hold on
//! every path. The verdict depends on the program alone, never on time.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `domain` | Sets of numbers, and linear relations between them. |
//! | `state` | Registers, stack and resources; merging two states. |
//! | `transfer` | What each instruction requires and does. |
//! | `engine` | The order in which blocks, loops and calls are visited. |
//! | `strategy` | What to try next when a proof fails. |
//! | `focus` | The values that a failed proof turned on. |
//! | [`linux`] | What Linux's own verifier would say. |
//! | `diagnose` | Every independent fault, and the story of each. |
//! | `safe_rust` | What has to be added to safe Rust for a proof. |

mod call_facts;
mod diagnose;
mod domain;
mod engine;
mod facts;
mod finding;
mod focus;
mod frame_bytes;
pub mod limits;
pub mod linux;
mod ranges;
mod safe_rust;
mod state;
mod strategy;
mod subject;
mod transfer;
mod types;

use kopsc_elf::{Object, Program};
use kopsc_isa::{BlockId, Code, Flow, FuncId, InsnId, RegSet};
use kopsc_platform::Hook;

pub use call_facts::CallFacts;
pub use diagnose::{MAX_FINDINGS, PathStep, diagnose, diagnose_within, paths};
pub use facts::{
    Agreed, CancelFacts, Facts, FrameFacts, HeapBuffer, HookFacts, InsnFacts, Memory, Offsets,
};
pub use finding::{ErrorCode, Finding, Note};
pub use frame_bytes::FrameBytes;
pub use ranges::Ranges;
pub use safe_rust::prepare_safe_rust;

use crate::strategy::Proof;
use crate::subject::Subject;

/// A program that is safe to run. Only [`verify`] makes one, and back ends take nothing else.
#[derive(Debug)]
pub struct Verified<'a> {
    subject: Subject<'a>,
    proof: Proof,
}

/// Proves a program of an object safe, or says what stands in the way.
pub fn verify<'a>(object: &'a Object, program: &'a Program) -> Result<Verified<'a>, Finding> {
    verify_within(object, program, limits::BASE_BUDGET)
}

/// As [`verify`], with another [base budget](limits::BASE_BUDGET). A smaller one can only turn an
/// acceptance into a refusal, and reaches that sooner.
pub fn verify_within<'a>(
    object: &'a Object,
    program: &'a Program,
    base_budget: u64,
) -> Result<Verified<'a>, Finding> {
    let subject = Subject::new(object, program)?;
    let proof = strategy::prove(&subject, limits::budget(program, base_budget));
    Ok(Verified { proof: proof.map_err(|refuted| refuted.finding)?, subject })
}

impl<'a> Verified<'a> {
    /// Proves other instructions safe in the place of the program's own. Nothing of this proof is
    /// taken over but a measure of its work. The error is the instruction at fault.
    pub fn verify_rewritten(&self, code: Code) -> Result<Self, InsnId> {
        let budget = limits::budget_for_rewriting(self.subject.program, self.proof.work);
        let subject = self.subject.rewritten(code).map_err(|finding| finding.at)?;
        let proof = strategy::prove(&subject, budget).map_err(|refuted| refuted.finding.at)?;
        Ok(Self { subject, proof })
    }

    /// The object that the program is part of.
    pub fn object(&self) -> &'a Object {
        self.subject.object
    }

    /// The program. Its tables go by the instructions that it had before any rewriting.
    pub fn program(&self) -> &'a Program {
        self.subject.program
    }

    /// The hook that it is safe on.
    pub fn hook(&self) -> Hook {
        self.subject.hook
    }

    /// Its instructions.
    pub fn code(&self) -> &Code {
        &self.subject.code
    }

    /// The name of one of its functions, or "".
    pub fn function_name(&self, function: FuncId) -> &'a str {
        self.subject.program.sources.function(self.subject.starts[function]).unwrap_or_default()
    }

    /// The function that turns the verdict of a cancelled run, in `r1`, into another. Neither it nor
    /// what it calls touches the heap, has a loop with no bound, or is called from anywhere else
    /// with a cancellation point. None of them takes a resource.
    pub fn cancel_callback(&self) -> Option<FuncId> {
        self.subject.cancel_callback()
    }

    /// What a cancelled run returns, before that callback has its say.
    pub fn cancelled_verdict(&self) -> i32 {
        self.subject.cancelled_verdict()
    }

    /// The function that turns the cookie of an exception, in `r1`, into the program's result.
    pub fn exception_callback(&self) -> Option<FuncId> {
        let Subject { starts, program, .. } = &self.subject;
        starts.ids().find(|&id| Some(starts[id]) == program.exception_callback)
    }

    /// The row of the helper or kfunc that an instruction calls. A callback may differ from its
    /// program in whether it can sleep, and so have a row that the program lacks.
    pub fn row(&self, at: InsnId) -> Option<&'static kopsc_platform::Helper> {
        let (insn, own) = (&self.code()[at], self.hook().sleepable);
        self.subject.row(insn, own).or_else(|| self.subject.row(insn, !own))
    }

    /// The blocks of one of its functions.
    pub fn flow(&self, function: FuncId) -> &Flow {
        &self.subject.functions[function].flow
    }

    /// How many of `r1` to `r5` a function may read.
    pub fn argument_count(&self, function: FuncId) -> usize {
        self.subject.functions[function].argument_count
    }

    /// The registers that may be read from the start of a block on, before they are written.
    pub fn live_registers(&self, function: FuncId, block: BlockId) -> RegSet {
        self.subject.functions[function].liveness.at(block).regs
    }

    /// What holds on every path.
    pub fn facts(&self) -> &Facts {
        &self.proof.facts
    }

    /// How many [steps](limits::BASE_BUDGET) the analysis took, with the tries that failed.
    pub fn work(&self) -> u64 {
        self.proof.work
    }

    /// Whether the cheap tries failed, so that the proof related quotients, remainders and masked
    /// numbers to their operands.
    pub fn is_thorough(&self) -> bool {
        self.proof.plan.is_thorough()
    }

    /// Runs the proof again, for the values that it predicts.
    pub fn ranges(&self) -> Ranges {
        self.proof.plan.ranges(&self.subject)
    }
}
