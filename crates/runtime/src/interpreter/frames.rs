//! Calls of the program's own functions, by the program or by a helper.

use std::ops::ControlFlow;

use kopsc_isa::{FuncId, InsnId, MapId, Reg, RegSet};
use kopsc_platform::{Arg, Callback, MapOp, Param, Runs};
use kopsc_scenario::Outcome;

use super::call::Call;
use super::loan::Lent;
use super::memory::address;
use super::{GARBAGE, Registers, Run};
use crate::maps::Walk;
use crate::{Errno, FaultKind, Lacking, Region};

/// An open call.
pub(super) struct Caller {
    resume: InsnId,
    regs: Registers,
    written: RegSet,
    pointers: RegSet,
    rounds: u64,
    repetition: Option<Repetition>,
}

/// A helper that calls a function a number of times.
pub(super) struct Repetition {
    function: FuncId,
    params: &'static [Param],
    data: u64,
    is_data_a_pointer: bool,
    done: u64,
    rounds: Rounds,
}

enum Rounds {
    Count(u64),
    /// `key` is the address of the buffer that shows each key in turn.
    Entries {
        map: MapId,
        walk: Walk,
        key: u64,
    },
}

impl Run<'_> {
    /// Opens a call, and returns its first instruction.
    pub(super) fn enter(
        &mut self,
        function: FuncId,
        resume: InsnId,
        repetition: Option<Repetition>,
    ) -> Result<InsnId, FaultKind> {
        let (regs, written, pointers) = (self.regs, self.written, self.pointers);
        let rounds = std::mem::take(&mut self.rounds);
        self.callers.push(Caller { resume, regs, written, pointers, rounds, repetition });
        self.regs[Reg::FP] = self.memory.enter()?;
        self.written = written.without(Reg::SAVED.into_iter().chain([Reg::R0]).collect());
        Ok(self.code.functions()[function].start)
    }

    pub(super) fn exit(&mut self) -> Result<ControlFlow<(), InsnId>, FaultKind> {
        let Some(caller) = self.callers.pop() else { return Ok(ControlFlow::Break(())) };
        let (result, is_set) = (self.regs[Reg::R0], self.written.contains(Reg::R0));
        let is_pointer = self.pointers.contains(Reg::R0);
        self.memory.leave();
        (self.regs, self.written, self.rounds) = (caller.regs, caller.written, caller.rounds);
        self.pointers = caller.pointers;
        match caller.repetition {
            Some(repetition) if result == 0 => {
                return self.next_round(repetition, caller.resume).map(ControlFlow::Continue);
            }
            Some(repetition) => self.give(Some(repetition.done)),
            None => {
                self.give((is_set || !self.settings.is_strict).then_some(result));
                self.mark(Reg::R0, is_pointer);
            }
        }
        Ok(ControlFlow::Continue(caller.resume))
    }

    /// Calls the callback once more, or else ends its helper. Returns the next instruction.
    fn next_round(&mut self, mut helper: Repetition, resume: InsnId) -> Result<InsnId, FaultKind> {
        let entry = match &mut helper.rounds {
            Rounds::Count(total) => (helper.done < *total).then_some([0; 3]),
            Rounds::Entries { map, walk, key } => self.next_entry(*map, walk, *key)?,
        };
        let Some([map, key, value]) = entry else {
            self.give(Some(helper.done));
            return Ok(resume);
        };
        self.give(None);
        for (reg, &param) in Reg::ARGS.into_iter().zip(helper.params) {
            let (argument, is_pointer) = match param {
                Param::Index => (helper.done, false),
                Param::Map => (map, true),
                Param::Key => (key, true),
                Param::Value => (value, true),
                _ => (helper.data, helper.is_data_a_pointer),
            };
            (self.regs[reg], self.written) = (argument, self.written.with(reg));
            self.mark(reg, is_pointer);
        }
        helper.done += 1;
        self.enter(helper.function, resume, Some(helper))
    }

    /// The addresses of the map, and of its next key and value.
    fn next_entry(
        &mut self,
        map: MapId,
        walk: &mut Walk,
        key: u64,
    ) -> Result<Option<[u64; 3]>, FaultKind> {
        let Some((bytes, host)) = walk.next(&self.machine.maps[map]) else { return Ok(None) };
        self.memory.loans.find(key, &self.memory.held)?.bytes.copy_from_slice(bytes);
        let value = self.memory.grant_value(host, map, self.machine.maps[map].def());
        Ok(Some([address(Region::Map, map.0, 0), key, value]))
    }

    /// Leaves the registers as a call does.
    pub(super) fn give(&mut self, result: Option<u64>) {
        for reg in Reg::ARGS {
            self.regs[reg] = GARBAGE;
        }
        self.regs[Reg::R0] = result.unwrap_or(GARBAGE);
        let spoiled = Reg::ARGS.into_iter().chain([Reg::R0]).collect();
        self.pointers = self.pointers.without(spoiled);
        self.written =
            self.written.without(spoiled).union(result.iter().map(|_| Reg::R0).collect());
    }

    /// Starts a helper that takes a count or a map first and flags last, and returns the next instruction.
    pub(super) fn repeat(
        &mut self,
        call: &Call,
        function: FuncId,
        callback: &Callback,
    ) -> Result<InsnId, FaultKind> {
        let (count, flags) = (call.word(0), call.given[call.row.args.len() - 1]);
        let walked = call.map.filter(|_| call.row.map_op == Some(MapOp::ForEach));
        if walked.is_none() && callback.runs != Runs::Counted {
            return Err(Lacking::Model(format!("the callback of `{}`", call.row.c_name())).into());
        }
        let rounds = match walked {
            _ if flags != 0 => Err(Errno::EINVAL),
            Some(map) => Ok(self.entries(map)?),
            None if count > Outcome::MAX_ROUNDS => Err(Errno::E2BIG),
            None => Ok(Rounds::Count(count)),
        };
        let rounds = match rounds {
            Ok(rounds) => rounds,
            Err(errno) => {
                self.give(Some(errno.result()));
                return Ok(call.at.next());
            }
        };
        let data = call.position(|arg| arg == Arg::CallbackData).map(|index| Reg::ARGS[index]);
        let is_data_a_pointer = data.is_some_and(|reg| self.pointers.contains(reg));
        let (params, data) = (callback.params, call.data);
        let helper = Repetition { function, params, data, is_data_a_pointer, done: 0, rounds };
        self.next_round(helper, call.at.next())
    }

    fn entries(&mut self, id: MapId) -> Result<Rounds, FaultKind> {
        let map = &self.machine.maps[id];
        map.usable()?;
        let key = Lent::Buffer { size: map.def().key_size, writable: false };
        Ok(Rounds::Entries { map: id, walk: map.walk(), key: self.memory.loans.lend(key)?.0 })
    }
}
