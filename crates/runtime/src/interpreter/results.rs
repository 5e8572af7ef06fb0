//! The result of a call: from the scenario, from the runtime's own helpers, or from the packet.

use std::ptr;

use kopsc_isa::MapId;
use kopsc_platform::{Arg, Link, Lookup, Ret, Special};
use kopsc_scenario::{self as scenario, Outcome, Patch, is_built_in};

use super::Run;
use super::call::{Buffer, Call};
use super::loan::Lent;
use super::memory::address;
use crate::helpers::socket::protocol_of;
use crate::sockets::Sock;
use crate::{BadScenario, Errno, FaultKind, Lacking, Protocol, Region};

/// `BPF_F_RECOMPUTE_CSUM | BPF_F_INVALIDATE_HASH`.
const STORE_FLAGS: u64 = 3;
const INVALIDATE_HASH: u64 = 2;
const MAX_ERRNO: i64 = 4095;

fn refused(call: &Call, why: impl std::fmt::Display) -> FaultKind {
    BadScenario(format!("`{}` of the calls: {why}", call.row.c_name())).into()
}

fn fill(call: &Call, bytes: &mut [u8], data: &Patch) -> Result<(), FaultKind> {
    let size = bytes.len();
    let too_long = |end| refused(call, format!("`data` needs {end} bytes, and there are {size}"));
    data.apply(bytes).map_err(too_long)
}

impl Run<'_> {
    pub(super) fn result(&mut self, call: &Call) -> Result<u64, FaultKind> {
        let (row, turn) = (call.row, self.turns.next(call.row.c_name()));
        if let Some(result) = self.resident_result(call, turn)? {
            return Ok(result);
        }
        let map = call.map.map_or(Ok(()), |map| self.machine.maps[map].serves(row.map_op));
        let is_built_in = is_built_in(self.hook, row) && map.is_ok();
        let finds_map = call.map.is_some_and(|map| self.machine.maps[map].holds_links());
        let moves_xdp = row.moves_packet && self.machine.framing.is_none();
        let outcome = Outcome::of(row);
        let is_determined = matches!(outcome, Outcome::CopiesPacket(_) | Outcome::PullsPacket)
            || is_built_in && (row.map_op.is_some() && !finds_map || moves_xdp)
            || row.ret == Ret::Nothing;
        match turn {
            Some(_) if is_determined => {
                Err(refused(call, "its arguments, the packet and the maps decide what it gives"))
            }
            Some(turn) => self.scripted(call, turn),
            // Its argument has given the reference back.
            None if matches!(row.args, [Arg::ReleaseSocket]) => Ok(0),
            None if is_built_in => match protocol_of(row.id) {
                Some(protocol) => self.find_socket(call, protocol),
                None if matches!(row.ret, Ret::View { .. }) => self.full_socket(call),
                None => self.built_in(call),
            },
            None => match outcome {
                Outcome::CopiesPacket(errno) => {
                    let flags = if row.args.len() == 5 { call.given[4] } else { 0 };
                    Ok(self.copy_packet(call, call.word(1), flags, Errno(errno)))
                }
                Outcome::PullsPacket if call.word(1) > self.machine.packet.data().len() as u64 => {
                    Ok(Errno::ENOMEM.result())
                }
                Outcome::Steady { least, .. } => Ok(least),
                Outcome::SteadyHalves { least, .. } => Ok(least << 32 | least),
                // The packet is linear already.
                _ if is_determined => Ok(0),
                _ => Err(map.err().unwrap_or(Lacking::Result(row.c_name())).into()),
            },
        }
    }

    /// Fills the call's buffer from the packet if the call writes that buffer, or else the reverse.
    pub(super) fn copy_packet(
        &mut self,
        call: &Call,
        offset: u64,
        flags: u64,
        errno: Errno,
    ) -> u64 {
        let Some(Buffer { host, size, access }) = call.buffer else { return errno.result() };
        if flags & !STORE_FLAGS != 0 {
            return Errno::EINVAL.result();
        }
        let span = self.machine.packet.span(offset as u32, size as u32);
        // SAFETY: the buffer was checked for this call, and `span` has checked the packet.
        unsafe {
            match (span, access.writes()) {
                (Ok(span), true) => ptr::copy(span, host, size),
                (Ok(span), false) => ptr::copy(host, span, size),
                (Err(_), true) => host.write_bytes(0, size),
                (Err(_), false) => {}
            }
        }
        if span.is_ok() && flags & INVALIDATE_HASH != 0 {
            self.machine.skb.clear_hash();
        }
        span.map_or(errno.result(), |_| 0)
    }

    fn scripted(&mut self, call: &Call, turn: &scenario::Call) -> Result<u64, FaultKind> {
        let (what, nullable, link) = match call.row.ret {
            Ret::Number | Ret::Length | Ret::Cpu => return self.scripted_number(call, turn),
            Ret::RecordOrNull if is_present(call, turn, true)? => return self.built_in(call),
            Ret::RecordOrNull => return Ok(0),
            Ret::View { view, link } => (Lent::Socket(view), true, link),
            Ret::Kernel { name, trust, nullable, link } => {
                (self.named(name, trust), nullable, link)
            }
            Ret::Memory { size, writable } => (Lent::Buffer { size, writable }, true, Link::None),
            Ret::Cookie => (Lent::Buffer { size: 8, writable: true }, false, Link::None),
            Ret::Value | Ret::ValueOrNull => {
                return self.scripted_entry(call, turn, call.map.ok_or_else(|| call.lacking())?);
            }
            _ => return Err(call.lacking()),
        };
        if is_present(call, turn, nullable)? {
            self.lend(call, &turn.data, what, link)
        } else {
            Ok(0)
        }
    }

    fn scripted_number(&mut self, call: &Call, turn: &scenario::Call) -> Result<u64, FaultKind> {
        let (result, output) = (turn.returns, call.buffer.filter(|buffer| buffer.access.writes()));
        let size = output.map_or(0, |buffer| buffer.size as i64);
        let expected = match call.row.ret {
            Ret::Length if !(-MAX_ERRNO..=size).contains(&result.cast_signed()) => {
                Some("an error from -4095 to -1, or at most the size of its buffer")
            }
            Ret::Cpu if result >= 8192 => Some("a number below 8192"),
            _ => Outcome::of(call.row).rules_out(result),
        };
        if let Some(expected) = expected {
            return Err(refused(call, format!("it returns {expected}, not {}", result as i64)));
        }
        let bytes = output.map_or(&mut [][..], |buffer| {
            // SAFETY: the buffer was checked for this call, and nothing else reaches it meanwhile.
            unsafe { std::slice::from_raw_parts_mut(buffer.host, buffer.size) }
        });
        // A text leaves alone what follows its end.
        if output.is_some_and(|buffer| !buffer.access.reads()) {
            let is_text = call.row.ret == Ret::Length && result.cast_signed() >= 0;
            let end = if is_text { result as usize } else { bytes.len() };
            bytes[..end].fill(0);
        }
        fill(call, bytes, &turn.data).map(|()| result)
    }

    /// A lookup in a map that the runtime does not hold.
    fn scripted_entry(
        &mut self,
        call: &Call,
        turn: &scenario::Call,
        map: MapId,
    ) -> Result<u64, FaultKind> {
        if !is_present(call, turn, call.row.ret == Ret::ValueOrNull)? {
            return Ok(0);
        }
        let def = self.machine.maps[map].def();
        let (what, acquires) = match def.map_type.lookup() {
            Lookup::Value if def.special == Special::None => {
                (Lent::Buffer { size: def.value_size, writable: def.is_writable() }, false)
            }
            Lookup::Value => return Err(call.lacking()),
            Lookup::View { view, acquires } => (Lent::Socket(view), acquires),
            Lookup::InnerMap => {
                let inner = self.settings.inner_maps.get(map).copied().flatten();
                return Ok(address(Region::Map, inner.ok_or_else(|| call.lacking())?.0, 0));
            }
        };
        self.lend(call, &turn.data, what, if acquires { Link::Acquires } else { Link::None })
    }

    /// A lookup among the machine's sockets.
    fn find_socket(&mut self, call: &Call, protocol: Protocol) -> Result<u64, FaultKind> {
        let tuple = call.buffer.map_or(vec![], Buffer::to_vec);
        let found = self.machine.sockets.find(protocol, &tuple, call.given[3], call.given[4]);
        let Some(socket) = found.map(|entry| entry.socket) else { return Ok(0) };
        self.lend_socket(call, &Sock::listening(socket).0)
    }

    /// The socket that is the first argument. None here is a request or in time-wait.
    fn full_socket(&mut self, call: &Call) -> Result<u64, FaultKind> {
        let bytes = self.memory.loans.find(call.given[0], &self.memory.held)?.bytes.clone();
        self.lend_socket(call, &bytes)
    }

    fn lend_socket(&mut self, call: &Call, bytes: &[u8]) -> Result<u64, FaultKind> {
        let Ret::View { view, link } = call.row.ret else { return Err(call.lacking()) };
        let pointer = self.lend(call, &Patch::default(), Lent::Socket(view), link)?;
        let loan = self.memory.loans.find(pointer, &self.memory.held)?;
        if loan.bytes.len() != bytes.len() {
            return Err(call.lacking());
        }
        loan.bytes.copy_from_slice(bytes);
        Ok(pointer)
    }

    fn lend(
        &mut self,
        call: &Call,
        data: &Patch,
        what: Lent,
        link: Link,
    ) -> Result<u64, FaultKind> {
        let shared = if link == Link::SharesFirst { self.lent_argument(call, 0)? } else { None };
        let (pointer, loan) = self.memory.loans.lend(what)?;
        fill(call, &mut loan.bytes, data)?;
        loan.owner = shared;
        if link == Link::Acquires {
            loan.owner = Some(pointer);
            self.memory.held.insert(pointer, (call.at, "reference"));
            self.machine.held.count += 1;
        }
        Ok(pointer)
    }
}

fn is_present(call: &Call, turn: &scenario::Call, nullable: bool) -> Result<bool, FaultKind> {
    match turn.returns {
        0 if nullable => Ok(false),
        0 => Err(refused(call, "it never returns NULL")),
        1 => Ok(true),
        _ => Err(refused(call, "it returns a pointer, so `returns` is 0 for NULL or else 1")),
    }
}
