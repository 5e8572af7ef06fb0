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
//! | `gated` | What the parts of a program behind a gate expect of each other. |
//! | `points` | What must be so wherever a run can fault or be cancelled. |
//! | `regions`, `cuts` | The proof by induction, and the guesses that guide it. |
//! | `resume` | Its step over a tail call. |
//! | `paths` | The proof by following every path. |

mod bytecode;
mod code;
mod convention;
mod cuts;
mod gated;
mod join;
mod machine;
mod memory;
mod oracle;
mod path;
mod paths;
mod points;
mod prover;
mod regions;
mod resume;
mod source;
mod translate;

use std::collections::BTreeSet;

use kopsc_elf::Native;
use kopsc_isa::{FuncId, IdVec, Insn, InsnId};
use kopsc_lower::{HelperCall, TailCalls};
use kopsc_platform::Layouts;
use kopsc_platform::stub::Needs;
use kopsc_recognizer::Recognized;
use kopsc_sfi::{Confined, Sandbox};
use kopsc_verifier::Verified;

use self::code::Code;
use self::convention::Convention;
use self::gated::Gating;
use self::oracle::Oracle;
use self::prover::{Part, Prover, Task};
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
    /// What the stub of the program is made from.
    pub needs: &'a Needs,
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
    let plan = &kopsc_sfi::confine(Recognized::unchanged(pair.program), Sandbox::default(), false);
    let gating = &gating(pair, plan);
    let mut outcomes =
        reached.map(|(id, _)| function(pair, gating, id)).collect::<Result<Vec<_>, _>>()?;
    // A proof takes each callee to be right, and no function calls itself.
    while let Some((index, obstacle)) = failing_caller(pair, plan, &outcomes) {
        outcomes[index].obstacle = Some(obstacle);
    }
    Ok(outcomes)
}

fn failing_caller(pair: &Pair, plan: &Confined, outcomes: &[Outcome]) -> Option<(usize, Obstacle)> {
    let (code, facts) = (pair.program.code(), &pair.program.facts().insns);
    let mut proven = outcomes.iter().enumerate().filter(|(_, it)| it.obstacle.is_none());
    proven.find_map(|(index, caller)| {
        let reached = code.functions()[caller.function].insns().filter(|&at| facts[at].reached);
        let calls = reached.filter_map(|at| Some((callee(pair.program, at)?, Some(at))));
        let verdict = plan.on_cancel().filter(|_| caller.function == FuncId::ENTRY);
        calls.chain(verdict.map(|it| (it, None))).find_map(|(callee, insn)| {
            let cause = match outcomes.iter().find(|it| it.function == callee) {
                Some(outcome) => outcome.obstacle.as_ref()?.cause,
                None => Cause::Unsupported,
            };
            let name = pair.program.function_name(callee);
            let message = format!("it calls `{name}`, which is not proven");
            Some((index, Obstacle { cause, message, insn, offset: None }))
        })
    })
}

fn callee(program: &Verified, at: InsnId) -> Option<FuncId> {
    match program.code()[at] {
        Insn::CallLocal(callee) => Some(callee),
        Insn::CallHelper(_) => match HelperCall::new(program, at) {
            HelperCall::Loop(callback) => callback,
            _ => None,
        },
        _ => None,
    }
}

fn mismatch(message: &str) -> Obstacle {
    Obstacle { cause: Cause::Mismatch, message: message.into(), insn: None, offset: None }
}

fn unsupported(what: &str, insn: Option<InsnId>) -> Obstacle {
    let message = format!("the prover has no model for {what}");
    Obstacle { cause: Cause::Unsupported, message, insn, offset: None }
}

/// An obstacle here is one to all of the program's functions.
fn gating<'a>(pair: &Pair, plan: &'a Confined<'a>) -> Result<Option<Gating<'a>>, Obstacle> {
    match translate::unmodelled_call(pair.program) {
        Some((at, what)) => Err(unsupported(what, Some(at))),
        None if !pair.is_direct && pair.program.object().cancels() => {
            Err(unsupported("heaps and cancellation at -O2", None))
        }
        None if !plan.is_gated() => Ok(None),
        None => Gating::new(pair, plan).map(Some).ok_or_else(|| mismatch("it has no gate")),
    }
}

fn function(
    pair: &Pair,
    gating: &Result<Option<Gating>, Obstacle>,
    function: FuncId,
) -> Result<Outcome, Error> {
    let mut outcome = Outcome { function, obstacle: None, questions: 0 };
    let gating = gating.as_ref().map_err(Clone::clone);
    match gating.and_then(|gating| tasks(pair, gating.as_ref(), function)) {
        Ok(tasks) => {
            for task in &tasks {
                if outcome.obstacle.is_none() {
                    outcome.obstacle = by_any_method(task, &mut outcome.questions)?;
                }
            }
        }
        Err(obstacle) => outcome.obstacle = Some(obstacle),
    }
    Ok(outcome)
}

/// The obstacle is that of the first.
fn by_any_method(task: &Task, questions: &mut u64) -> Result<Option<Obstacle>, Error> {
    let mut first = None;
    for &(method, budget) in if task.pair.is_direct { &DIRECT[..] } else { &OPTIMISED[..] } {
        let mut oracle = Oracle::default();
        let obstacle = attempt(task, method, budget, &mut oracle)?;
        *questions += oracle.questions;
        let Some(obstacle) = obstacle else { return Ok(None) };
        first.get_or_insert(obstacle);
    }
    Ok(first)
}

/// The function's own code, and the gate or the poll that it rests on.
fn tasks<'a>(
    pair: &'a Pair<'a>,
    gating: Option<&'a Gating<'a>>,
    function: FuncId,
) -> Result<Vec<Task<'a>>, Obstacle> {
    let source = Source::new(pair, gating, function);
    let source = source.map_err(|(at, what)| unsupported(&what, Some(at)))?;
    if function == FuncId::ENTRY && !serves(pair.needs, &TailCalls::new(pair.program)) {
        return Err(mismatch("its stub does not make the tail calls that the bytecode does"));
    }
    let own = gating.filter(|_| function == FuncId::ENTRY);
    let start = own.map(|it| it.body).or(pair.starts[function]);
    let start = start.ok_or_else(|| mismatch("it has no code of its own, as if it was inlined"))?;
    let task = |part, starts: &[u32], source| {
        let poll = gating.filter(|_| part == Part::Function).map_or(0..0, |it| it.poll.clone());
        let code = Code::new(pair.native, starts, &poll);
        Task { pair, function, start: starts[0], source, code, part, gating }
    };
    let mut tasks = vec![task(Part::Function, &[start], source)];
    let polls = BTreeSet::from_iter(tasks[0].code.polls.values().copied());
    tasks.extend(polls.into_iter().map(|start| task(Part::Poll, &[start], Source::of_poll(pair))));
    let Some(own) = own else { return Ok(tasks) };
    tasks.push(task(Part::Gate, &[own.gate, own.landing], Source::of_gate(pair, own.plan)));
    if let Some((start, function)) = own.verdict.zip(own.plan.on_cancel()) {
        let convention = Convention(pair.native.arch);
        if gated::reads(pair.native, start, &[convention.heap(), convention.record()]) {
            return Err(mismatch("what gives the verdict of a cancelled run needs the run"));
        }
        tasks.push(task(Part::Verdict, &[start], Source::of_verdict(pair, function)));
    }
    Ok(tasks)
}

fn serves(stub: &Needs, tails: &TailCalls) -> bool {
    stub.tail_calls == tails.requests && stub.state_bytes >= tails.state_bytes()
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
