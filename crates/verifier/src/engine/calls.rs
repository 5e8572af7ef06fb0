//! Visits functions: a callee at each of its calls, a callback as the body of a loop, and by
//! themselves the functions that the kernel enters or that are taken by their signatures.

use kopsc_elf::{Param, Signature};
use kopsc_isa::{BlockId, Cond, FuncId, InsnId, Live, Operand, Reg, Width};
use kopsc_platform::{Returns, Runs};

use super::{Engine, Failure, Result, Visit, fault};
use crate::state::{Frame, Resource, State, Taint, Value, Voided};
use crate::transfer::{Effects, Given, Round, Scope, Step};
use crate::{ErrorCode, Finding};

/// What a function does for any arguments that its signature allows.
#[derive(Clone)]
pub(super) struct Summary {
    pub effects: Effects,
    /// The most frames that it needs, with its own.
    pub height: usize,
    pub rounds: i128,
}

fn inside(at: InsnId, what: &'static str) -> impl Fn(Box<Failure>) -> Box<Failure> {
    move |failed| Box::new(Failure { finding: failed.finding.note(at, what), ..*failed })
}

impl<'a> Engine<'a> {
    /// Verifies the program, and then each function that it has the kernel call.
    pub(super) fn program(&mut self) -> Result<()> {
        let subject = self.subject;
        let context = Signature { params: vec![Param::Context(String::new())], is_void: false };
        let signature = subject.signature(FuncId::ENTRY).unwrap_or(&context);
        let scope = self.scope.clone();
        let mut effects = self.alone(FuncId::ENTRY, scope.clone(), signature)?.effects;
        let handler = subject.program.exception_callback.filter(|_| effects.throws.is_some());
        if let Some(handler) = subject.starts.ids().find(|&id| Some(subject.starts[id]) == handler)
        {
            let cookie = Signature { params: vec![Param::Number], is_void: false };
            let scope = Scope { noun: "exception callback", is_deferred: true, ..scope };
            effects.deferred.extend(self.alone(handler, scope, &cookie)?.effects.deferred);
        }
        let mut done = Vec::new();
        while let Some(deferred) = effects.deferred.pop() {
            if !done.contains(&deferred) {
                let (sleepable, returns) = (deferred.sleepable, deferred.callback.returns);
                let scope =
                    Scope { is_deferred: true, ..Scope::new("callback", sleepable, returns) };
                let summary = self
                    .by_itself(deferred.function, scope, |step| step.begin_deferred(&deferred))?;
                effects.deferred.extend(summary.effects.deferred);
                done.push(deferred);
            }
        }
        subject.cancel_callback().map_or(Ok(()), |function| self.cancel_callback(function))
    }

    fn alone(&mut self, function: FuncId, scope: Scope, signature: &Signature) -> Result<Summary> {
        self.by_itself(function, scope, |step| {
            step.begin_global(signature);
            Ok(())
        })
    }

    /// Verifies a function from a state of its own, whose arguments `begin` sets.
    pub(super) fn by_itself(
        &mut self,
        function: FuncId,
        scope: Scope,
        begin: impl FnOnce(&mut Step) -> std::result::Result<(), Finding>,
    ) -> Result<Summary> {
        use std::mem::{replace, take};
        let base = self.chain.len();
        let outer = (replace(&mut self.scope, scope), take(&mut self.running));
        let counts =
            (take(&mut self.nested), take(&mut self.heaviest), replace(&mut self.deepest, base));
        let start = self.subject.code.functions()[function].start;
        let mut state =
            State::entry(self.new_frame(function, 0), self.strategy.is_thorough, &mut self.names);
        let begun = begin(&mut self.step(&mut state, start)).map_err(|f| fault(f, &state));
        let outcome = begun.and_then(|()| self.function(function, state));
        self.chain.truncate(base);
        let effects = replace(&mut self.scope, outer.0).effects;
        let summary = Summary { effects, height: self.deepest - base, rounds: self.nested };
        (self.running, self.nested, self.heaviest) = (outer.1, counts.0, counts.1);
        self.deepest = self.deepest.max(counts.2);
        outcome.map(|_| summary)
    }

    fn new_frame(&self, function: FuncId, depth: usize) -> Frame {
        let start = self.subject.code.functions()[function].start;
        Frame::new(function, depth, start, self.subject.object.big_endian)
    }

    /// Checks that a function that needs `height` frames may be called.
    pub(super) fn check_depth(
        &mut self,
        callee: FuncId,
        height: usize,
        state: &State,
        at: InsnId,
    ) -> Result<()> {
        let most = self.subject.object.max_frames();
        let error = |message| Finding::new(ErrorCode::CallDepth, at, message);
        let finding = if self.chain.contains(&callee) {
            let offer = if self.subject.object.cancels() { "" } else { super::OFFER_FOR_CALL };
            error("this call is recursive".into())
                .help(format!("turn the recursion into a loop{offer}"))
        } else if self.chain.len() + height > most {
            error(format!("calls nest more than {most} frames deep"))
        } else {
            self.deepest = self.deepest.max(self.chain.len() + height);
            return Ok(());
        };
        Err(fault(finding, state))
    }

    /// Runs a call to a function of the program, and gives the states after it.
    pub(super) fn call(
        &mut self,
        callee: FuncId,
        mut state: State,
        at: InsnId,
    ) -> Result<Vec<State>> {
        self.facts.insns[at].reached = true;
        self.record_event(&mut state, at, None, None);
        if let Some(after) = self.call_numeric(callee, &state, at)? {
            return Ok(after);
        }
        if let Some(signature) =
            self.subject.signature(callee).filter(|_| self.strategy.by_signature)
            && let Some(given) = self.step(&mut state, at).given(signature)
        {
            self.call_by_signature(callee, signature, given, &mut state, at)?;
            return Ok(vec![state]);
        }
        let arguments = Reg::ARGS.map(|reg| std::mem::replace(&mut state[reg], Value::Unset));
        let returned = self.enter(callee, arguments, state, at);
        let mut returned = returned.map_err(inside(at, "in the function called here"))?;
        let function = self.subject.code.functions()[callee];
        for held in returned.iter_mut().flat_map(|state| &mut state.held) {
            if let Resource::Claim { call, .. } = &mut held.resource
                && (function.start..function.end).contains(call)
            {
                *call = at;
            }
        }
        Ok(returned)
    }

    fn call_by_signature(
        &mut self,
        callee: FuncId,
        signature: &Signature,
        given: [Given; 5],
        state: &mut State,
        at: InsnId,
    ) -> Result<()> {
        self.check_depth(callee, 1, state, at)?;
        if self.subject.object.cancels() {
            self.facts.cancel.apart.insert(callee);
        }
        let params = given.into_iter().zip(&signature.params);
        let params =
            params.map(|(given, own)| if given == Given::Heap { &Param::Number } else { own });
        let signature = &Signature { params: params.cloned().collect(), ..*signature };
        let key = (callee, self.scope.sleepable, given);
        if !self.summaries.contains_key(&key) {
            let returns = if signature.is_void { Returns::Nothing } else { Returns::Any };
            let summary = self.by_itself(callee, Scope::new("function", key.1, returns), |step| {
                step.begin_global(signature);
                for (reg, _) in Reg::ARGS.into_iter().zip(given).filter(|it| it.1 == Given::Tainted)
                {
                    step.state[reg] = step.state[reg].tainted(Some(Taint::Address));
                }
                Ok(())
            });
            let summary = summary.map_err(inside(at, "in the function called here"))?;
            self.summaries.insert(key, summary);
        }
        let Summary { effects, height, rounds } = self.summaries[&key].clone();
        self.check_depth(callee, height, state, at)?;
        self.add_rounds(rounds, at)?;
        let called = self.step(state, at).call_global(callee, signature, &effects);
        self.scope.effects.defer(effects.deferred);
        called.map_err(|finding| fault(finding, state))
    }

    fn enter(
        &mut self,
        callee: FuncId,
        arguments: [Value; 5],
        mut state: State,
        at: InsnId,
    ) -> Result<Vec<State>> {
        self.check_depth(callee, 1, &state, at)?;
        let mut frame = self.new_frame(callee, state.frames.len());
        let hints = &mut self.facts.frames[callee].pointer_arguments;
        for ((reg, value), is_pointer) in Reg::ARGS.into_iter().zip(arguments).zip(hints) {
            *is_pointer |= value.pointer().is_some();
            frame.regs[reg.index()] = value;
        }
        state[Reg::R0] = Value::Unset;
        state.frames.push(frame);
        self.function(callee, state)
    }

    /// Ends the running function, from inside `loops` of its loops.
    pub(super) fn return_from(
        &mut self,
        visit: &mut Visit,
        mut state: State,
        loops: usize,
        at: InsnId,
    ) -> Result<()> {
        let ended = state.depth() as u8;
        if ended == 0 {
            return Ok(());
        }
        if let Some(returns) = visit.returns {
            self.step(&mut state, at)
                .check_return(returns, "callback")
                .map_err(|f| fault(f, &state))?;
        }
        let result = state[Reg::R0];
        state.frames.pop();
        state.leave_loops(loops);
        state[Reg::R0] = result;
        state.void(Voided::FrameEnded(at), |pointer| pointer.region.frame() == Some(ended));
        self.gather(&mut visit.returned, state, Live::ALL, at)
    }

    /// Runs the block of a call that repeats a callback. It may return at any time, or else run
    /// the callback once and come round again.
    pub(super) fn repeat(
        &mut self,
        visit: &mut Visit<'a>,
        id: BlockId,
        mut state: State,
    ) -> Result<()> {
        let at = visit.flow.blocks[id].last;
        let round = self.step(&mut state, at).round().map_err(|finding| fault(finding, &state))?;
        let again = match round.as_ref().map(|round| &round.condition) {
            Some(Some(condition)) => {
                self.observe_branch(visit, id, condition, &state);
                let [again, _] = condition.outcomes(state.clone());
                again
            }
            Some(None) => Some(state.clone()),
            None => None,
        };
        self.end_repeat(visit, id, state)?;
        let Some((round, mut state)) = round.zip(again) else { return Ok(()) };
        self.facts.see_rounds(at, round.most);
        let held = state.held.len();
        let arguments =
            self.step(&mut state, at).begin_round(&round).map_err(|f| fault(f, &state))?;
        self.callback_returns = Some(round.callback.returns);
        let returned = self.enter(round.function, arguments, state, at);
        self.callback_returns = None;
        for mut state in returned.map_err(inside(at, "in the callback of this call"))? {
            self.step(&mut state, at).end_round(held).map_err(|finding| fault(finding, &state))?;
            self.after_round(visit, id, &round, state)?;
        }
        Ok(())
    }

    fn after_round(
        &mut self,
        visit: &mut Visit<'a>,
        id: BlockId,
        round: &Round,
        mut state: State,
    ) -> Result<()> {
        if round.callback.runs != Runs::Counted {
            state.pay(state.rounds.len() - 1);
            return self.follow(visit, Some(id), id, state);
        }
        // The count is the callback's argument, so it must stay true.
        state.take_payment();
        let mut step = self.step(&mut state, visit.flow.blocks[id].last);
        let is_done = step.comparison(Cond::Ne, Width::W64, Reg::R0, Operand::Imm(0));
        let [done, again] = is_done.map_err(|finding| fault(finding, &state))?.outcomes(state);
        done.map_or(Ok(()), |state| self.end_repeat(visit, id, state))?;
        again.map_or(Ok(()), |state| self.follow(visit, Some(id), id, state))
    }

    fn end_repeat(&mut self, visit: &mut Visit<'a>, id: BlockId, mut state: State) -> Result<()> {
        let block = &visit.flow.blocks[id];
        self.execute(&mut state, block.last)?;
        block.next.map_or(Ok(()), |next| self.follow(visit, Some(id), next, state))
    }
}
