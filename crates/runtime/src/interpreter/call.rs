//! Calls of helpers: checks each argument against the helper's row, and translates addresses.

use std::cell::RefCell;

use kopsc_isa::{HelperId, MapId, Reg};
use kopsc_platform::{Access, Arg, Helper, MapDef, Ret, helpers as table};

use super::memory::{Pointer, address};
use super::{GARBAGE, Run};
use crate::helpers::{self, print};
use crate::{FaultKind, Lacking, Region};

/// A call whose arguments are being translated.
struct Call {
    row: &'static Helper,
    given: [u64; 5],
    /// The map that an argument so far gave.
    map: Option<MapId>,
}

impl Call {
    fn bad(&self, index: usize, expected: &'static str) -> FaultKind {
        FaultKind::BadArgument { helper: self.row.name(), number: index + 1, expected }
    }
}

impl Run<'_> {
    pub(super) fn call_helper(&mut self, id: HelperId) -> Result<(), FaultKind> {
        let row = table::find_native(self.hook, id).ok_or(Lacking::Helper(id))?;
        let function = helpers::find(id)?;
        let mut call = Call { row, given: Reg::ARGS.map(|reg| self.regs[reg]), map: None };
        let mut host = [0; 5];
        for (index, &arg) in row.args.iter().enumerate() {
            host[index] = self.argument(&mut call, index, arg)?;
        }
        let [r1, r2, r3, r4, r5] = host;
        let result = match id {
            table::TRACE_PRINTK => self.trace(call.given),
            // SAFETY: each argument has just been checked against the row.
            _ => unsafe { function(r1, r2, r3, r4, r5, self.machine) },
        };
        if row.moves_packet {
            self.memory.void_packet_pointers();
        }
        self.regs[Reg::R0] = self.result(&call, result);
        self.spoil_arguments();
        Ok(())
    }

    fn argument(&mut self, call: &mut Call, index: usize, arg: Arg) -> Result<u64, FaultKind> {
        let (value, next) = (call.given[index], call.given.get(index + 1).copied().unwrap_or(0));
        let size = |size: fn(&MapDef) -> u32| {
            call.map.map_or(0, |map| size(self.machine.maps[map].def()).into())
        };
        let (size, access) = match arg {
            Arg::Key => (size(|def| def.key_size), Access::Read),
            Arg::Value(access) => (size(|def| def.value_size), access),
            Arg::BufferOrNull(_) if value == 0 && next == 0 => return Ok(0),
            Arg::Buffer(access) | Arg::BufferOrNull(access) => (next, access),
            Arg::Word(access) => (4, access),
            _ => return self.plain_argument(call, index, arg),
        };
        let host = self.memory.resolve(self.machine, value, size, access)?;
        if matches!(arg, Arg::Word(_)) && !host.cast::<u32>().is_aligned() {
            return Err(call.bad(index, "aligned"));
        }
        Ok(host as u64)
    }

    /// An argument that is no buffer.
    fn plain_argument(
        &mut self,
        call: &mut Call,
        index: usize,
        arg: Arg,
    ) -> Result<u64, FaultKind> {
        let value = call.given[index];
        let expected = match arg {
            Arg::Size(min) if value < min.into() => "a size above zero",
            Arg::Context if value != address(Region::Context, 0, 0) => "the context",
            Arg::Map(types, access) => {
                let pointer =
                    Pointer::of(value).filter(|p| p.region == Region::Map && p.offset == 0);
                let id = pointer.map(|pointer| MapId(pointer.number));
                let map = id.and_then(|id| self.machine.usable_map(id)).transpose()?;
                let def = map.map(|map| map.def()).filter(|def| types.contains(&def.map_type));
                call.map =
                    id.filter(|_| def.is_some_and(|def| def.is_writable() || !access.writes()));
                return call.map.map(helpers::handle).ok_or(call.bad(index, "a map that it takes"));
            }
            Arg::ReleaseRecord => match self.memory.release_record(value) {
                Some(host) => return Ok(host as u64),
                None => "a reserved record",
            },
            Arg::Lock if !self.memory.is_lock(self.machine, value) => "a spin lock",
            Arg::Lock if self.lock.replace(value).is_some() => return Err(FaultKind::Deadlock),
            Arg::Unlock if self.lock.take() != Some(value) => "the lock that is held",
            _ => return Ok(value),
        };
        Err(call.bad(index, expected))
    }

    fn result(&mut self, call: &Call, result: u64) -> u64 {
        let size = call.row.args.iter().position(|&arg| arg == Arg::RecordSize);
        match (call.row.ret, call.map, size) {
            (Ret::Nothing, ..) => GARBAGE,
            (Ret::ValueOrNull, Some(map), _) if result != 0 => {
                self.memory.grant_value(result as *mut u8, map, self.machine.maps[map].def())
            }
            (Ret::RecordOrNull, _, Some(size)) if result != 0 => {
                self.memory.grant_record(result as *mut u8, call.given[size] as u32)
            }
            _ => result,
        }
    }

    /// The operands of a format may be addresses, which only this engine can read.
    fn trace(&mut self, [format, size, args @ ..]: [u64; 5]) -> u64 {
        let (memory, machine) = (RefCell::new(&mut self.memory), &*self.machine);
        let peek = |address| {
            let host = memory.borrow_mut().resolve(machine, address, 1, Access::Read).ok()?;
            // SAFETY: `resolve` found the byte.
            Some(unsafe { host.read() })
        };
        let format: Vec<u8> = (format..format + size).map_while(peek).collect();
        let message = print::message(&format, args, &peek);
        print::emit(self.machine, message)
    }
}
