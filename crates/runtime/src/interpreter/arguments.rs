//! Checks each argument of a call against its row, and translates addresses.

use kopsc_isa::{FuncId, MapId, Reg};
use kopsc_platform::{Access, Arg, ProgramType};

use super::Run;
use super::call::{Buffer, Call};
use super::memory::{Pointer, address};
use crate::{FaultKind, Region, helpers};

impl Run<'_> {
    /// Returns the argument as the runtime's own helpers take it.
    pub(super) fn argument(
        &mut self,
        call: &mut Call,
        index: usize,
        arg: Arg,
    ) -> Result<u64, FaultKind> {
        let (value, next) = (call.given[index], call.given.get(index + 1).copied().unwrap_or(0));
        let def = call.map.map(|map| self.machine.maps[map].def());
        let is_in_heap = self.reaches_heap(Reg::ARGS[index]);
        let (size, access) = match arg {
            Arg::OrNull(_) | Arg::SliceBuffer if value == 0 => return Ok(0),
            Arg::OrNull(&arg) => return self.argument(call, index, arg),
            Arg::Key => (def.map_or(0, |def| def.key_size.into()), Access::Read),
            Arg::Value(access) => (def.map_or(0, |def| def.value_buffer_size(is_in_heap)), access),
            Arg::BufferOrNull(_) if value == 0 && next == 0 => return Ok(0),
            Arg::Buffer(access) | Arg::BufferOrNull(access) => (next, access),
            Arg::DynptrSource | Arg::SliceBuffer if is_in_heap => return Err(call.lacking()),
            Arg::DynptrSource if region(value) == Some(Region::Stack) => {
                return Err(call.bad(index, "in a map value or a global"));
            }
            Arg::DynptrSource | Arg::SliceBuffer => (next, Access::ReadWrite),
            Arg::Word(access) => (4, access),
            Arg::Fixed { size, access, .. } => (size.into(), access),
            Arg::Text => (1, Access::Read),
            _ if is_in_heap && !takes_numbers(arg) => {
                return Err(call.bad(index, "a pointer of the kernel"));
            }
            _ => return self.plain_argument(call, index, arg),
        };
        let is_struct = matches!(region(value), Some(Region::Context | Region::Kernel));
        if is_struct && !is_in_heap && self.hook.program_type != ProgramType::Xdp {
            // Linux lets some hooks pass these as plain memory.
            return Err(call.lacking());
        }
        let host = if is_in_heap {
            self.in_heap(self.guard(value), size)?
        } else {
            self.memory.resolve(self.machine, value, size, access)?
        };
        if matches!(arg, Arg::Word(_)) && !is_in_heap && !host.cast::<u32>().is_aligned() {
            return Err(call.bad(index, "aligned"));
        }
        if access.writes() || call.buffer.is_none_or(|buffer| !buffer.access.writes()) {
            call.buffer = Some(Buffer { host, size: size as usize, access });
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
            Arg::Zero if value != 0 => "0",
            Arg::Context if value != address(Region::Context, 0, 0) => "the context",
            Arg::Map(types, access) => {
                call.map = self.map_at(value).filter(|&map| {
                    let def = self.machine.maps[map].def();
                    types.contains(&def.map_type) && (def.is_writable() || !access.writes())
                });
                return call.map.map(helpers::handle).ok_or(call.bad(index, "a map that it takes"));
            }
            Arg::ReleaseRecord => match self.memory.release_record(value) {
                Some(host) => return Ok(host as u64),
                None => "a reserved record",
            },
            Arg::Lock if !self.memory.is_lock(self.machine, value) => "a spin lock",
            Arg::Lock if self.lock.replace(value).is_some() => return Err(FaultKind::Deadlock),
            Arg::Unlock if self.lock.take() != Some(value) => "the lock that is held",
            Arg::Lock => {
                self.memory.held.insert(value, (call.at, "spin lock"));
                return Ok(value);
            }
            Arg::Unlock => {
                self.memory.held.remove(&value);
                return Ok(value);
            }
            Arg::Callback(callback) => {
                let function = start_of(value, Region::Function).map(FuncId);
                let function = function.filter(|&id| self.code.functions().get(id).is_some());
                call.callback = Some((function.ok_or(call.bad(index, "a function"))?, callback));
                return Ok(value);
            }
            Arg::CallbackData => {
                call.data = value;
                return Ok(value);
            }
            Arg::Size(_) | Arg::Zero | Arg::Context | Arg::RecordSize => return Ok(value),
            Arg::Number | Arg::Optional | Arg::Unused => return Ok(value),
            Arg::Socket { .. } | Arg::AnySocket | Arg::Kernel { .. } => {
                return self.lent_argument(call, index).map(|_| value);
            }
            Arg::ReleaseSocket | Arg::ReleaseKernel(_) => {
                let owner = self.lent_argument(call, index)?;
                if owner.and_then(|owner| self.memory.held.remove(&owner)).is_some() {
                    self.machine.held.count -= 1;
                    return Ok(value);
                }
                "a reference that the program holds"
            }
            _ => return self.resident_argument(call, index, arg).map(|()| value),
        };
        Err(call.bad(index, expected))
    }

    /// An object of the kernel, of any type. Returns the reference that keeps it alive.
    pub(super) fn lent_argument(
        &mut self,
        call: &Call,
        index: usize,
    ) -> Result<Option<u64>, FaultKind> {
        let value = call.given[index];
        match region(value) {
            Some(Region::Socket | Region::Kernel) => {
                Ok(self.memory.loans.find(value, &self.memory.held)?.owner)
            }
            Some(Region::Context | Region::Map) => Ok(None),
            _ => Err(call.bad(index, "an object of the kernel")),
        }
    }

    pub(super) fn map_at(&self, address: u64) -> Option<MapId> {
        start_of(address, Region::Map).map(MapId).filter(|&id| self.machine.maps.get(id).is_some())
    }
}

/// Whether an argument that is no buffer may be other than a pointer.
fn takes_numbers(arg: Arg) -> bool {
    use Arg::*;
    matches!(arg, Number | Optional | Unused | Zero | Size(_) | RecordSize | CallbackData)
        || matches!(arg, KernelType | OwnType | NewKptr)
}

fn region(address: u64) -> Option<Region> {
    Pointer::of(address).map(|pointer| pointer.region)
}

/// The number of the region of this kind that starts at `address`.
fn start_of(address: u64, region: Region) -> Option<u32> {
    Pointer::of(address).filter(|p| p.region == region && p.offset == 0).map(|p| p.number)
}
