//! Predicts the verdict of Linux's own verifier, for a program that root loads.
//!
//! It walks paths with the shared state, domain and rules for memory and calls, but keeps no
//! relations. Nothing here can make a [`Verified`](crate::Verified).
//!
//! | Modules | Their job |
//! | --- | --- |
//! | `walk`, `path`, `points` | The order of the walk, and what it carries. |
//! | `prune`, `cover`, `history` | Where a path may end, which decides what a program costs. |
//! | `numbers`, `arithmetic`, `branch`, `memory`, `stack`, `helpers`, `functions` | Where Linux knows or allows less. |
//! | `features`, `call_graph` | What it checks before and after the walk. |
//! | `refusal` | The words for all that. |

mod arithmetic;
mod branch;
mod call_graph;
mod cover;
mod features;
mod functions;
mod helpers;
mod history;
mod memory;
mod numbers;
mod path;
mod points;
mod prune;
mod refusal;
mod stack;
mod walk;

use kopsc_elf::{Object, Program};
use kopsc_isa::Insn;
use kopsc_platform::Linux;

use self::walk::Walk;
use crate::engine::{OFFER, OFFER_FOR_CALL, OFFER_FOR_TRAP};
use crate::subject::Subject;
use crate::{ErrorCode, Finding};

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
    /// Why it would refuse the program, the root cause first. There is none if it would load it.
    pub findings: Vec<Finding>,
    /// How much of its limits the program would use.
    pub usage: Usage,
}

/// Predicts what a release of Linux says of a program. That it would load proves nothing.
///
/// If kopsc rejects the program too, the findings are kopsc's own, which tell more.
pub fn predict(object: &Object, program: &Program, linux: Linux) -> Prediction {
    let subject = match Subject::new(object, program) {
        Ok(subject) => subject,
        Err(finding) => return Prediction { findings: vec![finding], usage: Usage::default() },
    };
    let mut walk = Walk::new(&subject, linux);
    let refusal = walk.program().err();
    let mut findings = refusal.map(|refusal| explain(&walk, refusal)).unwrap_or_default();
    // Linux cancels nothing.
    for help in findings.iter_mut().filter_map(|finding| finding.help.as_mut()) {
        let mut offers = [OFFER, OFFER_FOR_CALL, OFFER_FOR_TRAP].into_iter();
        help.truncate(offers.find_map(|it| help.strip_suffix(it)).map_or(help.len(), str::len));
    }
    Prediction { findings, usage: walk.usage }
}

/// Whether Linux would load a program, if it visited at most `budget` instructions. This is much
/// quicker than [`predict`] on one that is refused, and tells less.
pub fn loads_within(
    object: &Object,
    program: &Program,
    linux: Linux,
    budget: u32,
) -> Result<(), Finding> {
    let subject = Subject::new(object, program)?;
    let mut walk = Walk::new(&subject, linux);
    walk.budget = budget.min(INSN_LIMIT);
    walk.program()
}

fn explain(walk: &Walk, refusal: Finding) -> Vec<Finding> {
    let subject = walk.subject;
    if refusal.code.is_unsupported() {
        return vec![refusal];
    }
    match crate::diagnose(subject.object, subject.program) {
        Ok(_) => {
            let is_global = |function| subject.signature(function).is_some();
            let is_at_call =
                matches!(subject.code[refusal.at], Insn::CallLocal(to) if is_global(to));
            vec![refusal::of_safe_program(refusal, walk.linux, is_at_call || is_global(walk.root))]
        }
        Err(own) if own[0].code.is_unsupported() => vec![refusal],
        // Mending kopsc's findings would not bring what the release lacks.
        Err(own) if refusal.code == ErrorCode::LinuxLacks => [vec![refusal], own].concat(),
        Err(own) => own,
    }
}
