//! Verifies a function with an open loop once for many calls, if it takes and gives only numbers.
//!
//! A loop is solved anew in each pass over the loops around it, in all frames, so an allocator's
//! nest of retries would cost some hundred times its length at each call. Such a function cannot
//! see its caller's state, and its code is shared, so its facts are those of all its calls anyway.
//! All that is lost is how its result relates to its arguments.
//!
//! The same goes for one depth of a recursion, whose chains of calls double with each branch.

use kopsc_isa::{Flow, FuncId, InsnId, Reg};
use kopsc_platform::Returns;

use super::calls::Summary;
use super::{Engine, Result};
use crate::domain::Scalar;
use crate::limits::MAX_ROUNDS;
use crate::state::{State, Value};
use crate::strategy::FIRST;
use crate::transfer::{Effects, Scope};

/// After a function has been verified so often, an argument that grows again may be anything.
const CAREFUL_TRIES: usize = 3;

/// The facts of so many instructions are copied for the work of one step.
const COPIED_PER_STEP: usize = 64;

/// The number in each of `r1` to `r5`, unless that is not read.
type Arguments = [Option<Scalar>; 5];

/// A function that is safe for these arguments.
#[derive(Clone)]
pub(super) struct Numeric {
    arguments: Arguments,
    summary: Summary,
    tries: usize,
}

impl Engine<'_> {
    /// Gives the states after a call, unless its function must be verified at the call.
    pub(super) fn call_numeric(
        &mut self,
        callee: FuncId,
        state: &State,
        at: InsnId,
    ) -> Result<Option<Vec<State>>> {
        let Some(given) = self.numeric_arguments(callee, state) else { return Ok(None) };
        self.check_depth(callee, 1, state, at)?;
        let Some(Summary { effects, height, rounds }) = self.numeric_summary(callee, given) else {
            return Ok(None);
        };
        self.check_depth(callee, height, state, at)?;
        self.add_rounds(rounds, at)?;
        self.facts.cancel.apart.insert(callee);
        let after = effects.result.map(|result| {
            let mut state = state.clone();
            self.step(&mut state, at).spoil_arguments();
            state[Reg::R0] = result;
            state
        });
        Ok(Some(after.into_iter().collect()))
    }

    fn numeric_arguments(&self, callee: FuncId, state: &State) -> Option<Arguments> {
        let function = &self.subject.functions[callee];
        let is_costly = function.may_loop || self.subject.is_level(callee);
        (self.subject.object.cancels() && is_costly && state.lock().is_none()).then_some(())?;
        let (live, mut arguments) = (function.liveness.at(Flow::ENTRY).regs, [None; 5]);
        for (reg, argument) in Reg::ARGS.into_iter().zip(&mut arguments) {
            match &state[reg] {
                _ if !live.contains(reg) => {}
                value @ Value::Number(number) if value.taint().is_none() => {
                    *argument = Some(state.narrowed(number));
                }
                _ => return None,
            }
        }
        Some(arguments)
    }

    fn numeric_summary(&mut self, callee: FuncId, mut given: Arguments) -> Option<Summary> {
        let (key, mut tries) = ((callee, self.scope.sleepable), 0);
        if let Some(known) = self.numeric.get(&key) {
            let Numeric { arguments, summary, tries: earlier } = known.as_ref()?;
            tries = *earlier;
            for (new, old) in given.iter_mut().flatten().zip(arguments.iter().flatten()) {
                *new = match () {
                    () if old.includes(new) => *old,
                    () if tries < CAREFUL_TRIES => old.join(new),
                    () => Scalar::ANY,
                };
            }
            if given == *arguments {
                return Some(summary.clone());
            }
        }
        let summary = self.try_numeric(callee, &given);
        let proven = |summary| Numeric { arguments: given, summary, tries: tries + 1 };
        self.numeric.insert(key, summary.clone().map(proven));
        summary
    }

    /// A try that does not serve leaves no fact behind: it may have reached what no call does.
    fn try_numeric(&mut self, callee: FuncId, arguments: &Arguments) -> Option<Summary> {
        self.spent += (self.facts.insns.len() / COPIED_PER_STEP) as u64;
        let before = (self.facts.clone(), self.summaries.clone(), self.open.clone());
        let mut known = self.numeric.clone();
        let strategy = std::mem::replace(&mut self.strategy, FIRST);
        let blame = (self.trail.merged, self.trail.widened, self.trail.overflowed);
        let scope = Scope::new("function", self.scope.sleepable, Returns::Nothing);
        let summary = self.by_itself(callee, scope, |step| {
            for (reg, argument) in Reg::ARGS.into_iter().zip(arguments) {
                step.state[reg] = argument.map_or(Value::Unset, Value::from);
            }
            Ok(())
        });
        (self.trail.merged, self.trail.widened, self.trail.overflowed) = blame;
        self.strategy = strategy;
        let is_costly = |it: &Summary| it.rounds > MAX_ROUNDS || self.subject.is_level(callee);
        let summary = summary.ok().filter(is_costly).filter(is_numeric);
        if summary.is_none() {
            (self.facts, self.summaries, self.open) = before;
            known.extend(self.numeric.drain().filter(|own| own.1.is_none()));
            self.numeric = known;
        }
        summary
    }
}

/// Whether the function has no effect that its caller must know of.
fn is_numeric(summary: &Summary) -> bool {
    let Effects { moves_packet, sleeps, throws, tail_calls, needs_run, leaks, result, deferred } =
        &summary.effects;
    !(*moves_packet || *tail_calls || *needs_run || *leaks)
        && sleeps.or(*throws).is_none()
        && deferred.is_empty()
        && !matches!(result, Some(Value::Pointer(_) | Value::Void(_)))
}
