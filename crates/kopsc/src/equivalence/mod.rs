//! Holds the code of an audited module against the object that it is said to be made of.
//!
//! Each function is proven equal to its bytecode if that can be done. Otherwise its program is
//! tested against the interpreter, which proves nothing.

mod identity;
mod inputs;
mod sandbox;
mod trial;

use kopsc_audit::Audited;
use kopsc_elf::{Native, NativeFunction};
use kopsc_isa::{FuncId, IdVec};
pub use kopsc_smt::equal::Cause;
use kopsc_smt::equal::{Outcome, Pair};
use serde::Serialize;

use self::trial::Trial;
use crate::Verified;
use crate::inspect::{self, InspectError};

/// Why a module and an object could not be compared.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Listing(#[from] InspectError),
    #[error(transparent)]
    Solver(#[from] kopsc_smt::Error),
}

/// What is known of a module's code.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Equivalence {
    /// The value of `-O` that the module's listing gives.
    pub level: Option<u8>,
    /// How its programs or maps are not the object's. No function is looked at then.
    pub foreign: Option<String>,
    /// Each function of each program that can run.
    pub functions: Vec<Function>,
}

/// What is known of one function.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Function {
    /// The name of its program.
    pub program: String,
    /// Its own.
    pub name: String,
    /// The upshot.
    pub verdict: Standing,
    /// Whether its runs can be cancelled. Of one that is, a proof covers only the gate and the poll.
    pub cancellable: bool,
    /// The questions that were put to Z3.
    pub questions: u64,
    /// Why it is not proven.
    pub obstacle: Option<Obstacle>,
    /// How far the test went, if it is tested.
    pub test: Option<Coverage>,
    /// The first run of its program that differed.
    pub difference: Option<Difference>,
    /// Why it is not tested either.
    pub untested: Option<String>,
}

/// What a function got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// It does what its bytecode does, on every input.
    Proven,
    /// It did on the inputs that were tried.
    Tested,
    /// Its program did not on one.
    Differs,
    /// It is neither proven nor tested.
    Unchecked,
}

/// Why a function is not proven.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Obstacle {
    /// The kind of reason.
    pub cause: Cause,
    /// The reason.
    pub message: String,
    /// The instruction of bytecode at or near which it is.
    pub insn: Option<u32>,
    /// The offset in `.text`.
    pub offset: Option<u32>,
}

/// How much of a function a test has run.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The runs that entered it.
    pub runs: usize,
    /// The instructions that some run reached.
    pub reached: usize,
    /// Those that the verifier did.
    pub instructions: usize,
}

/// A run in which the machine code and the interpreter differed. Earlier runs have shaped the maps.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Its number, from 0.
    pub run: usize,
    /// Its packet, in hexadecimal.
    pub packet: String,
    /// What went wrong.
    pub message: String,
}

impl Equivalence {
    /// Whether the module is shown not to be the object's.
    pub fn is_refuted(&self) -> bool {
        self.foreign.is_some() || self.functions.iter().any(|it| it.verdict == Standing::Differs)
    }

    /// Whether each function has all that its level promises. `-O1` promises a proof, unless the
    /// bytecode has no model.
    pub fn is_complete(&self) -> bool {
        let is_excused = |it: &Obstacle| self.level != Some(1) || it.cause == Cause::Unsupported;
        let is_enough = |it: &Function| match it.verdict {
            Standing::Tested => it.obstacle.as_ref().is_some_and(is_excused),
            verdict => verdict == Standing::Proven,
        };
        self.foreign.is_none() && self.functions.iter().all(is_enough)
    }
}

/// Proves or tests each function of `module`, whose audit gave `audited`.
///
/// A test runs the module's code in a child process that can do no more than compute.
pub fn compare(module: &[u8], audited: &Audited, object: &Verified) -> Result<Equivalence, Error> {
    judge(module, audited, object, |program| trial::run(program, audited))
}

/// As [`compare`], but runs no code. What is not proven is left unchecked.
pub fn prove(module: &[u8], audited: &Audited, object: &Verified) -> Result<Equivalence, Error> {
    judge(module, audited, object, |_| Err("no test was asked for".into()))
}

fn judge(
    module: &[u8],
    audited: &Audited,
    object: &Verified,
    test: impl Fn(&kopsc_verifier::Verified) -> Result<Trial, String>,
) -> Result<Equivalence, Error> {
    let is_linked = audited.description.programs.iter().any(|it| it.needs.has_direct_calls);
    let linked = is_linked.then(|| object.with_direct_calls()).flatten();
    let linked = linked.as_ref().and_then(|linked| crate::verify(linked).ok());
    let object = linked.as_ref().unwrap_or(object);
    let (level, origins) = inspect::hints(module, audited.native.text.len())?;
    let (native, mut functions) = (Native { origins, ..audited.native.clone() }, Vec::new());
    // Given the origins, the audit also sees which instruction each cancellation is blamed on.
    let misplaced = || kopsc_audit::audit(&native).err().map(|it| format!("by its listing, {it}"));
    let foreign = identity::difference(module, object.object).or_else(misplaced);
    for (index, program) in object.programs.iter().enumerate().filter(|_| foreign.is_none()) {
        let (starts, layouts) = (&starts(&native, index, program), &audited.description.layouts);
        let needs = &audited.description.programs[index].needs;
        let (index, is_direct) = (index as u32, level == Some(1));
        let pair = Pair { program, index, native: &native, starts, layouts, needs, is_direct };
        let outcomes = kopsc_smt::equal::prove(&pair)?;
        let is_proven = outcomes.iter().all(|outcome| outcome.obstacle.is_none());
        let trial = (!is_proven).then(|| test(program));
        functions.extend(outcomes.into_iter().map(|it| function(program, it, trial.as_ref())));
    }
    Ok(Equivalence { level, foreign, functions })
}

fn starts(
    native: &Native,
    index: usize,
    program: &kopsc_verifier::Verified,
) -> IdVec<FuncId, Option<u32>> {
    let find = |id| {
        let symbol = NativeFunction::symbol(index, id, program.function_name(id)).replace('.', "_");
        match id {
            FuncId::ENTRY => native.entry(&program.program().name),
            _ => native.functions.iter().find(|function| function.name == symbol),
        }
    };
    program.code().functions().ids().map(|id| find(id).map(|function| function.offset)).collect()
}

fn function(
    program: &kopsc_verifier::Verified,
    Outcome { function: id, obstacle, questions }: Outcome,
    trial: Option<&Result<Trial, String>>,
) -> Function {
    let name = match program.function_name(id) {
        _ if id == FuncId::ENTRY => program.program().name.clone(),
        "" => format!("F{id}"),
        name => name.into(),
    };
    let obstacle = obstacle.map(|it| Obstacle {
        cause: it.cause,
        message: it.message,
        insn: it.insn.map(|insn| insn.0),
        offset: it.offset,
    });
    let (mut test, mut difference, mut untested) = (None, None, None);
    let verdict = match trial.filter(|_| obstacle.is_some()) {
        None => Standing::Proven,
        Some(Ok(Trial { difference: Some(found), .. })) => {
            difference = Some(found.clone());
            Standing::Differs
        }
        Some(Ok(trial)) if trial.coverage[id].runs > 0 => {
            test = Some(trial.coverage[id]);
            Standing::Tested
        }
        Some(other) => {
            untested = Some(other.as_ref().err().map_or("no input reached it", |it| it).into());
            Standing::Unchecked
        }
    };
    let (cancellable, program) = (program.object().cancels(), program.program().name.clone());
    Function {
        program,
        name,
        verdict,
        cancellable,
        questions,
        obstacle,
        test,
        difference,
        untested,
    }
}
