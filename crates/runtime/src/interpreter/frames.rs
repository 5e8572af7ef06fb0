//! Calls of the program's own functions, by the program or by a helper.

use std::ops::ControlFlow;

use kopsc_isa::{FuncId, InsnId, Reg, RegSet};
use kopsc_platform::{Callback, Param, Runs};
use kopsc_scenario::Outcome;

use super::call::Call;
use super::{GARBAGE, Registers, Run};
use crate::{Errno, FaultKind, Lacking};

/// An open call.
pub(super) struct Caller {
    resume: InsnId,
    regs: Registers,
    written: RegSet,
    rounds: u64,
    repetition: Option<Repetition>,
}

/// A helper that calls a function a number of times.
#[derive(Clone, Copy)]
pub(super) struct Repetition {
    function: FuncId,
    params: &'static [Param],
    data: u64,
    done: u64,
    total: u64,
}

impl Run<'_> {
    /// Opens a call, and returns its first instruction.
    pub(super) fn enter(
        &mut self,
        function: FuncId,
        resume: InsnId,
        repetition: Option<Repetition>,
    ) -> Result<InsnId, FaultKind> {
        let (regs, written, rounds) = (self.regs, self.written, std::mem::take(&mut self.rounds));
        self.callers.push(Caller { resume, regs, written, rounds, repetition });
        self.regs[Reg::FP] = self.memory.enter()?;
        self.written = written.without(Reg::SAVED.into_iter().chain([Reg::R0]).collect());
        if let Some(Repetition { params, data, done, .. }) = repetition {
            self.give(None);
            for (reg, &param) in Reg::ARGS.into_iter().zip(params) {
                self.regs[reg] = if param == Param::Index { done } else { data };
                self.written = self.written.union(RegSet::from_iter([reg]));
            }
        }
        Ok(self.code.functions()[function].start)
    }

    pub(super) fn exit(&mut self) -> Result<ControlFlow<(), InsnId>, FaultKind> {
        let Some(caller) = self.callers.pop() else { return Ok(ControlFlow::Break(())) };
        let (mut result, mut is_set) = (self.regs[Reg::R0], self.written.contains(Reg::R0));
        self.memory.leave();
        (self.regs, self.written, self.rounds) = (caller.regs, caller.written, caller.rounds);
        if let Some(mut repetition) = caller.repetition {
            repetition.done += 1;
            if result == 0 && repetition.done < repetition.total {
                let start = self.enter(repetition.function, caller.resume, Some(repetition))?;
                return Ok(ControlFlow::Continue(start));
            }
            (result, is_set) = (repetition.done, true);
        }
        self.give((is_set || !self.program.is_strict).then_some(result));
        Ok(ControlFlow::Continue(caller.resume))
    }

    /// Leaves the registers as a call does.
    pub(super) fn give(&mut self, result: Option<u64>) {
        for reg in Reg::ARGS {
            self.regs[reg] = GARBAGE;
        }
        self.regs[Reg::R0] = result.unwrap_or(GARBAGE);
        let spoiled = Reg::ARGS.into_iter().chain([Reg::R0]).collect();
        self.written =
            self.written.without(spoiled).union(result.iter().map(|_| Reg::R0).collect());
    }

    /// Starts a helper that takes a count first and flags last, and returns the next instruction.
    pub(super) fn repeat(
        &mut self,
        call: &Call,
        function: FuncId,
        callback: &Callback,
    ) -> Result<InsnId, FaultKind> {
        if callback.runs != Runs::Counted {
            return Err(Lacking::Model(format!("the callback of `{}`", call.row.c_name())).into());
        }
        let (total, flags) = (call.word(0), call.given[call.row.args.len() - 1]);
        let result = match total {
            _ if flags != 0 => Errno::EINVAL.result(),
            0 => 0,
            1..=Outcome::MAX_ROUNDS => {
                let (params, data) = (callback.params, call.data);
                let repetition = Repetition { function, params, data, done: 0, total };
                return self.enter(function, call.at.next(), Some(repetition));
            }
            _ => Errno::E2BIG.result(),
        };
        self.give(Some(result));
        Ok(call.at.next())
    }
}
