//! Calls of helpers and kfuncs: finds the row, checks the arguments, and has the result made.

use std::cell::RefCell;
use std::ops::ControlFlow;

use kopsc_isa::{ExternId, FuncId, HelperId, InsnId, MapId, Reg};
use kopsc_platform::{
    Access, Arg, Callback, Dynptr, Effect, Helper, Ret, helpers as table, kfuncs,
};

use super::cancel::CALL_NS;
use super::memory::address;
use super::resident::Span;
use super::{Run, heap};
use crate::helpers::{self, print};
use crate::{FaultKind, Lacking, Region};

/// A call, and what its arguments have given so far.
pub(super) struct Call {
    pub row: &'static Helper,
    pub at: InsnId,
    pub given: [u64; 5],
    /// The arguments as the runtime's own helpers take them.
    pub host: [u64; 5],
    pub map: Option<MapId>,
    /// Its last memory argument, unless an earlier one is written and that one is not.
    pub buffer: Option<Buffer>,
    pub dynptr: Option<Span>,
    pub callback: Option<(FuncId, &'static Callback)>,
    pub data: u64,
}

/// Host memory that was checked for this call.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub host: *mut u8,
    pub size: usize,
    pub access: Access,
}

impl Buffer {
    pub fn to_vec(self) -> Vec<u8> {
        // SAFETY: it was checked for the call that is being made.
        unsafe { std::slice::from_raw_parts(self.host, self.size) }.to_vec()
    }
}

impl Call {
    pub fn bad(&self, index: usize, expected: &'static str) -> FaultKind {
        FaultKind::BadArgument { helper: self.row.c_name(), number: index + 1, expected }
    }

    pub fn lacking(&self) -> FaultKind {
        Lacking::Model(format!("`{}`", self.row.c_name())).into()
    }

    /// An argument that the kernel takes as 32 bits.
    pub fn word(&self, index: usize) -> u64 {
        (self.given[index] as u32).into()
    }

    pub fn position(&self, wanted: impl Fn(Arg) -> bool) -> Option<usize> {
        self.row.args.iter().position(|&arg| wanted(arg))
    }

    pub fn record_size(&self) -> u64 {
        self.position(|arg| arg == Arg::RecordSize).map_or(0, |index| self.given[index])
    }
}

impl Run<'_> {
    pub(super) fn call_helper(
        &mut self,
        at: InsnId,
        id: HelperId,
    ) -> Result<ControlFlow<(), InsnId>, FaultKind> {
        if let Some(signature) = heap::signature(id) {
            return self.call_heap(at, id, signature).map(ControlFlow::Continue);
        }
        let map = self.map_at(self.regs[Reg::ARGS[0]]).map(|map| self.machine.maps[map].def());
        let row = match map {
            Some(def) => table::find_for_map(self.hook, id, def.map_type),
            None => table::find(self.hook, id),
        };
        self.call(at, row.ok_or(Lacking::Helper(id))?)
    }

    pub(super) fn call_kernel(
        &mut self,
        at: InsnId,
        id: ExternId,
    ) -> Result<ControlFlow<(), InsnId>, FaultKind> {
        let name = self.settings.externs.get(id).ok_or(Lacking::Insn(self.code[at]))?.name();
        let row = kfuncs::find(self.hook, &self.settings.target, name);
        self.call(at, row.map_err(|_| Lacking::Model(format!("`{name}` in this program type")))?)
    }

    fn call(
        &mut self,
        at: InsnId,
        row: &'static Helper,
    ) -> Result<ControlFlow<(), InsnId>, FaultKind> {
        self.charged_ns += CALL_NS;
        let (given, host) = (Reg::ARGS.map(|reg| self.regs[reg]), [0; 5]);
        let (map, buffer, dynptr, callback, data) = Default::default();
        let mut call = Call { row, at, given, host, map, buffer, dynptr, callback, data };
        let needed = Reg::ARGS.into_iter().zip(row.args);
        let needed = needed.filter(|(_, arg)| !matches!(arg, Arg::Optional | Arg::Unused));
        self.ensure_written(needed.map(|(reg, _)| reg).collect())?;
        for (index, &arg) in row.args.iter().enumerate() {
            call.host[index] = self.argument(&mut call, index, arg)?;
        }
        if let Some((function, callback)) = call.callback {
            return self.repeat(&call, function, callback).map(ControlFlow::Continue);
        }
        let result = match row.effect {
            Effect::Throw => return self.throw(&call),
            Effect::Cancel(cause) if self.is_cancellable => {
                return Ok(self
                    .cancel(cause, at)?
                    .map_or(ControlFlow::Break(()), ControlFlow::Continue));
            }
            Effect::TailCall => match self.tail_call(&call)? {
                Some(flow) => return Ok(flow),
                None => 0,
            },
            _ => self.result(&call)?,
        };
        // A tail call that comes back has done nothing.
        let moves_packet = row.moves_packet && row.effect != Effect::TailCall;
        if moves_packet && call.dynptr.is_none_or(|span| span.kind == Dynptr::Skb) {
            self.memory.void_packet_pointers();
        }
        self.give((row.ret != Ret::Nothing).then_some(result));
        self.mark_result(row.ret);
        Ok(ControlFlow::Continue(at.next()))
    }

    /// Calls the runtime's own code for a helper.
    pub(super) fn built_in(&mut self, call: &Call) -> Result<u64, FaultKind> {
        if call.row.id == table::TRACE_PRINTK {
            return Ok(self.trace(call));
        }
        let ([r1, r2, r3, r4, r5], function) = (call.host, helpers::of_row(self.hook, call.row)?);
        // SAFETY: each argument has been checked against the row.
        let result = unsafe { function(r1, r2, r3, r4, r5, self.machine) };
        if let Some(lacking) = self.machine.held.lacking.take() {
            return Err(lacking.into());
        }
        Ok(match (call.row.ret, call.map) {
            (Ret::ValueOrNull, Some(map))
                if result != 0 && self.machine.maps[map].holds_links() =>
            {
                address(Region::Map, result as u32, 0)
            }
            (Ret::ValueOrNull, Some(map)) if result != 0 => {
                self.memory.grant_value(result as *mut u8, map, self.machine.maps[map].def())
            }
            (Ret::RecordOrNull, _) if result != 0 => {
                self.hold_record(call, result, call.record_size())
            }
            _ => result,
        })
    }

    pub(super) fn hold_record(&mut self, call: &Call, host: u64, size: u64) -> u64 {
        let record = self.memory.grant_record(host as *mut u8, size as u32);
        self.memory.held.insert(record, (call.at, "ring-buffer record"));
        record
    }

    /// The operands of a format may be addresses, which only this engine can read. As in a kernel,
    /// one in the heap cannot be read.
    fn trace(&mut self, call: &Call) -> u64 {
        let [_, _, args @ ..] = call.given;
        let numbers = Reg::ARGS[2..].iter().filter(|&&reg| self.reaches_heap(reg));
        let numbers: Vec<u64> = numbers.map(|&reg| self.regs[reg]).collect();
        let (memory, machine) = (RefCell::new(&mut self.memory), &*self.machine);
        let peek = |address| {
            let host = memory.borrow_mut().resolve(machine, address, 1, Access::Read).ok();
            // SAFETY: `resolve` found the byte.
            host.filter(|_| !numbers.contains(&address)).map(|host| unsafe { host.read() })
        };
        let message = print::message(&call.buffer.map_or(vec![], Buffer::to_vec), args, &peek);
        print::emit(self.machine, message)
    }
}
