//! Proves that a function of machine code does what its verified bytecode does.
//!
//! Both run on the bits of one circuit. They must make the same calls with the same
//! arguments, store the same bytes between those, and return the same result. Where two values that
//! must be equal are not the same bits, Z3 decides. `docs/equivalence.md` has the whole claim.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `source`, `translate`, `code` | The two sides, as steps and as instructions. |
//! | `bytecode`, `machine` | Running them. |
//! | `path`, `memory`, `join` | Their state, and one state for several. |
//! | `prover`, `convention`, `oracle` | What must agree, and whether it does. |
//! | `regions`, `cuts` | The proof by induction, and the guesses that guide it. |
//! | `paths` | The proof by following every path. |

mod bytecode;
mod code;
mod convention;
mod cuts;
mod join;
mod machine;
mod memory;
mod oracle;
mod path;
mod paths;
mod prover;
mod regions;
mod source;
mod translate;

use kopsc_elf::Native;
use kopsc_isa::{FuncId, IdVec, Insn, InsnId};
use kopsc_platform::Layouts;
use kopsc_verifier::Verified;

use self::code::Code;
use self::oracle::Oracle;
use self::prover::{Prover, Task};
use self::source::Source;
use crate::Error;

/// No frame that passes the audit is larger.
const MAX_FRAME: i64 = 2048;

/// A program, and machine code that is said to be made of it.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    /// The program as its object has it. It has passed [`kopsc_lower::check_native`].
    pub program: &'a Verified<'a>,
    /// Its place in the object.
    pub index: u32,
    /// The code. Its origins only guide the search for a proof.
    pub native: &'a Native,
    /// Where the code of each function starts. The entry's must be where the program is entered, and
    /// the others are checked at their calls.
    pub starts: &'a IdVec<FuncId, Option<u32>>,
    /// The offsets in the kernel's structs.
    pub layouts: &'a Layouts,
    /// Whether to expect the habits of `-O1`.
    pub is_direct: bool,
}

/// What kind of thing stood in the way of a proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// The bytecode uses something that has no model.
    Unsupported,
    /// The machine code does.
    Instruction,
    /// The two could not be shown to agree. They may still do so.
    Mismatch,
    /// The work ran out.
    Budget,
}

/// Why a function is not proven.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// Its kind.
    pub cause: Cause,
    /// What it is, as a sentence without a stop.
    pub message: String,
    /// The instruction of bytecode at or near which it is.
    pub insn: Option<InsnId>,
    /// The offset in the text.
    pub offset: Option<u32>,
}

/// What came of one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The function.
    pub function: FuncId,
    /// Absent if it is proven, and all that it calls is too.
    pub obstacle: Option<Obstacle>,
    /// The questions that were put to Z3.
    pub questions: u64,
}

/// The most work of one way to prove one function: steps of both sides, and Z3's own units.
#[derive(Clone, Copy)]
struct Budget {
    steps: u64,
    solver: u64,
}

type Method = fn(&mut Prover) -> Result<Option<Obstacle>, Error>;

const DIRECT: [(Method, Budget); 1] =
    [(regions::prove, Budget { steps: 2_000_000, solver: 40_000_000 })];
const OPTIMISED: [(Method, Budget); 2] = [
    (paths::prove, Budget { steps: 100_000, solver: 2_000_000 }),
    (regions::prove, Budget { steps: 100_000, solver: 1_000_000 }),
];

/// Tries each function of a program that can run.
pub fn prove(pair: &Pair) -> Result<Vec<Outcome>, Error> {
    let (code, facts) = (pair.program.code(), &pair.program.facts().insns);
    let reached = code.functions().iter().filter(|(_, function)| facts[function.start].reached);
    let mut outcomes = reached.map(|(id, _)| function(pair, id)).collect::<Result<Vec<_>, _>>()?;
    // A proof takes each callee to be right, and no function calls itself.
    while let Some((index, obstacle)) = failing_caller(pair, &outcomes) {
        outcomes[index].obstacle = Some(obstacle);
    }
    Ok(outcomes)
}

fn failing_caller(pair: &Pair, outcomes: &[Outcome]) -> Option<(usize, Obstacle)> {
    let (code, facts) = (pair.program.code(), &pair.program.facts().insns);
    let mut proven = outcomes.iter().enumerate().filter(|(_, it)| it.obstacle.is_none());
    proven.find_map(|(index, caller)| {
        code.functions()[caller.function].insns().filter(|&at| facts[at].reached).find_map(|at| {
            let Insn::CallLocal(callee) = code[at] else { return None };
            let cause = match outcomes.iter().find(|it| it.function == callee) {
                Some(outcome) => outcome.obstacle.as_ref()?.cause,
                None => Cause::Unsupported,
            };
            let name = pair.program.function_name(callee);
            let message = format!("it calls `{name}`, which is not proven");
            Some((index, Obstacle { cause, message, insn: Some(at), offset: None }))
        })
    })
}

fn function(pair: &Pair, function: FuncId) -> Result<Outcome, Error> {
    let task = match task(pair, function) {
        Ok(task) => task,
        Err(obstacle) => return Ok(Outcome { function, obstacle: Some(obstacle), questions: 0 }),
    };
    let mut outcome = Outcome { function, obstacle: None, questions: 0 };
    for &(method, budget) in if pair.is_direct { &DIRECT[..] } else { &OPTIMISED[..] } {
        let mut oracle = Oracle::default();
        let obstacle = attempt(&task, method, budget, &mut oracle)?;
        outcome.questions += oracle.questions;
        match obstacle {
            Some(obstacle) => _ = outcome.obstacle.get_or_insert(obstacle),
            None => return Ok(Outcome { obstacle: None, ..outcome }),
        }
    }
    Ok(outcome)
}

fn task<'a>(pair: &'a Pair<'a>, function: FuncId) -> Result<Task<'a>, Obstacle> {
    let obstacle = |cause, message, insn| Obstacle { cause, message, insn, offset: None };
    let unsupported = |what: &str, insn| {
        obstacle(Cause::Unsupported, format!("the prover has no model for {what}"), insn)
    };
    if pair.program.object().cancels() {
        return Err(unsupported("heaps and cancellation", None));
    }
    if let Some((at, what)) = translate::gate(pair.program) {
        return Err(unsupported(what, Some(at)));
    }
    let source = Source::new(pair, function).map_err(|(at, what)| unsupported(&what, Some(at)))?;
    let missing = || {
        obstacle(Cause::Mismatch, "it has no code of its own, as if it was inlined".into(), None)
    };
    let start = pair.starts[function].ok_or_else(missing)?;
    Ok(Task { pair, function, start, source, code: Code::new(pair.native, start) })
}

/// Tries each place in the machine's frame for the bytes that pointers reach, from the highest.
/// The obstacle is that of the try that got furthest.
fn attempt(
    task: &Task,
    method: Method,
    mut budget: Budget,
    oracle: &mut Oracle,
) -> Result<Option<Obstacle>, Error> {
    let bytes = &task.source.frame.memory;
    let highest = -((i64::from(bytes.end) + 7) & !7);
    let lowest = match task.source.frame.shared == Default::default() {
        true => highest,
        false => highest.min(-task.code.most_stack().min(MAX_FRAME) - i64::from(bytes.start)),
    };
    let mut furthest = None;
    for distance in (lowest..=highest).rev().step_by(8) {
        let mut prover = Prover::new(task, oracle, budget, distance);
        let Some(obstacle) = method(&mut prover)? else { return Ok(None) };
        let (steps, work) = (prover.steps, prover.work());
        if work > budget.steps || oracle.work() > budget.solver {
            return Ok(Some(obstacle));
        }
        budget.steps -= work;
        if furthest.as_ref().is_none_or(|(most, _)| steps > *most) {
            furthest = Some((steps, obstacle));
        }
    }
    Ok(Some(furthest.expect("the highest place is always tried").1))
}
