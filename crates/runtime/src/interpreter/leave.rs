//! The calls that do not come back: tail calls and `bpf_throw`.

use std::mem;
use std::ops::ControlFlow;

use kopsc_isa::{FuncId, InsnId, Reg, RegSet};

use super::call::Call;
use super::{GARBAGE, Registers, Run};
use crate::{FaultKind, Lacking};

impl Run<'_> {
    /// Runs the program in the slot, which takes the place of the calling function. `None` says
    /// that the call has failed.
    pub(super) fn tail_call(
        &mut self,
        call: &Call,
    ) -> Result<Option<ControlFlow<(), InsnId>>, FaultKind> {
        let (map, caller) = (call.map.ok_or_else(|| call.lacking())?, self.machine.running);
        self.machine.maps[map].usable()?;
        let is_scripted = self.turns.next(call.row.c_name()).is_some();
        let index = call.word(2) as u32;
        let place = if is_scripted { None } else { self.machine.take_tail_call(map, index) };
        let Some(place) = place else { return Ok(None) };
        let name = self.machine.program_name(place);
        let callee = self.settings.others.iter().find(|it| it.name == name && it.hook == self.hook);
        let Some(callee) = callee else {
            let lacking = Lacking::Callee(name.into());
            self.machine.running = caller;
            return Err(lacking.into());
        };
        let cancellations = self.machine.cancellations();
        let result = if self.machine.is_stopped(&callee.name) {
            callee.cancelled_verdict()
        } else {
            let mut run = Run::new(self.settings, callee, self.machine)?;
            run.steps_left = self.steps_left;
            mem::swap(&mut run.context.bytes, &mut self.context.bytes);
            mem::swap(&mut run.turns.used, &mut self.turns.used);
            let result = run.complete(&mut |_, _| {});
            mem::swap(&mut run.context.bytes, &mut self.context.bytes);
            mem::swap(&mut run.turns.used, &mut self.turns.used);
            self.steps_left = run.steps_left;
            result.map_err(|fault| {
                self.callee_fault = Some(fault.at);
                fault.kind
            })?
        };
        let was_cancelled = self.machine.cancellations() > cancellations;
        if !self.callers.is_empty() && !was_cancelled {
            self.machine.running = caller;
        }
        self.memory.void_packet_pointers();
        self.give(Some(result));
        self.exit().map(Some)
    }

    pub(super) fn throw(&mut self, call: &Call) -> Result<ControlFlow<(), InsnId>, FaultKind> {
        let next = self.restart(self.program.on_exception, call.given[0])?;
        Ok(next.map_or(ControlFlow::Break(()), ControlFlow::Continue))
    }

    /// Drops every frame. Returns the start of `callback`, which is ready to run on `value`. If there
    /// is none, `r0` has that value.
    pub(super) fn restart(
        &mut self,
        callback: Option<FuncId>,
        value: u64,
    ) -> Result<Option<InsnId>, FaultKind> {
        for _ in 0..=self.callers.len() {
            self.memory.leave();
        }
        self.callers.clear();
        self.rounds = 0;
        self.regs = Registers([GARBAGE; Reg::COUNT]);
        (self.regs[Reg::R0], self.regs[Reg::ARGS[0]]) = (value, value);
        self.regs[Reg::FP] = self.memory.enter()?;
        (self.written, self.pointers) = (RegSet::from(Reg::ARGS[0]).with(Reg::FP), Reg::FP.into());
        Ok(callback.map(|function| self.code.functions()[function].start))
    }
}
