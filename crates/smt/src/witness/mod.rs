//! The search for an input on which a program faults at a given instruction.
//!
//! It runs the program on terms, one path at a time and each from the entry. At a fork it takes
//! the side nearer to the goal, and notes the other for later. It keeps one model of the path's
//! conditions, so the solver is asked only when that model disagrees with a new one.
//!
//! The search may miss inputs, and nothing trusts it: its caller replays what it proposes.

mod arguments;
mod call;
mod fields;
mod heap;
mod inputs;
mod maps;
mod memory;
mod outcomes;
mod path;
mod reach;
mod region;
mod resident;
mod run;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use kopsc_elf::{Object, Program};
use kopsc_isa::{Code, InsnId};
use kopsc_platform::Hook;
use kopsc_scenario::Scenario;

use self::path::{Budget, Path, Start, Stop};
use self::reach::Distances;
use self::run::Run;
use crate::{Error, Solver};

const MAX_PATHS: u32 = 2000;
const MAX_CANDIDATES: u32 = 8;

/// A way to go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    /// An access outside its region.
    Bounds,
    /// An access through NULL.
    Null,
    /// An access through another number.
    Wild,
    /// A use of a pointer whose region is gone.
    Stale,
    /// An access that its region does not allow.
    Forbidden,
    /// An atomic access that is not aligned.
    Misaligned,
    /// A plain access to a dynptr or an iterator.
    Managed,
    /// A read of a register that was not written.
    Unset,
    /// An argument that the callee does not take.
    Argument,
    /// The program ends and still holds what the instruction took.
    Leak,
}

/// What to search for.
#[derive(Clone, Copy, Debug)]
pub struct Goal<'a> {
    /// The instruction.
    pub at: InsnId,
    /// Any of these counts.
    pub hazards: &'a [Hazard],
}

/// An input on which the search expects the fault.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// The input.
    pub scenario: Scenario,
    /// What it takes for granted of the kernel, as clauses.
    pub assumptions: Vec<String>,
}

/// What all paths of a search share.
struct Subject<'a> {
    object: &'a Object,
    program: &'a Program,
    code: Code,
    hook: Hook,
    goal: Goal<'a>,
    distances: Distances,
}

/// The paths that are yet to be tried, by the instruction at which they fork.
#[derive(Default)]
struct Frontier(BTreeMap<InsnId, (u32, VecDeque<Start>)>);

impl Frontier {
    /// Takes a path from the fork that has had the fewest turns, so that no loop starves the rest.
    /// Its oldest and its newest take turns: one varies early rounds, the other goes deep.
    fn pop(&mut self) -> Option<Start> {
        let open = self.0.values_mut().rev().filter(|(_, starts)| !starts.is_empty());
        let (turns, starts) = open.min_by_key(|(turns, _)| *turns)?;
        *turns += 1;
        if *turns % 2 == 1 { starts.pop_back() } else { starts.pop_front() }
    }
}

/// Proposes inputs until `confirm` takes one, or the work is used up. The result depends only on
/// the program, the goal and the release of Z3.
pub fn search<T>(
    object: &Object,
    program: &Program,
    goal: Goal,
    mut confirm: impl FnMut(Candidate) -> Option<T>,
) -> Result<Option<T>, Error> {
    let (Ok(code), Some(hook)) = (program.code(), program.hook) else { return Ok(None) };
    let distances = Distances::new(&code, hook, goal.at);
    let subject = Subject { object, program, code, hook, goal, distances };
    let mut budget = Budget::new(Solver::new()?);
    let (mut frontier, mut start, mut candidates) = (Frontier::default(), Start::default(), 0);
    for _ in 0..MAX_PATHS {
        let mut run = Run::new(&subject, Path::new(&mut budget, start));
        match run.explore() {
            Stop::Found => {
                if let Some(confirmed) = run.candidate().and_then(&mut confirm) {
                    return Ok(Some(confirmed));
                }
                candidates += 1;
            }
            Stop::Dead => {}
            Stop::Failed(error) => return Err(*error),
        }
        let (trail, forks) = run.path.finish();
        let trail = Rc::<[u64]>::from(trail);
        for (at, fork) in forks {
            frontier.0.entry(at).or_default().1.push_back(Start { trail: trail.clone(), ..fork });
        }
        match frontier.pop() {
            Some(next) if !budget.is_spent() && candidates < MAX_CANDIDATES => start = next,
            _ => break,
        }
    }
    Ok(None)
}
