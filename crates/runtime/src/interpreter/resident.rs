//! Dynptrs and iterators over numbers, which the kernel keeps in a program's stack.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;

use kopsc_isa::FRAME_SIZE;
use kopsc_platform::{Access, Arg, Dynptr, FieldValue, Ret, helpers as table};
use kopsc_scenario::{self as scenario, Outcome};

use super::Run;
use super::call::{Buffer, Call};
use super::loan::Lent;
use super::memory::Pointer;
use crate::{Errno, FaultKind, Region, helpers};

const DYNPTR_SIZE: u64 = 16;

/// What a dynptr spans.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub kind: Dynptr,
    /// The address of its data, or 0 if making it failed. A packet's is looked up at each use.
    data: u64,
    /// Where in that it starts.
    start: u64,
    size: u64,
}

enum Resident {
    Dynptr(Span),
    Count(Range<i32>),
}

/// By their addresses, with their sizes. No two overlap.
#[derive(Default)]
pub(super) struct Residents(BTreeMap<u64, (u64, Resident)>);

impl Residents {
    /// Checks a plain access. A write ends a dynptr that owns nothing.
    #[inline]
    pub fn touch(&mut self, address: u64, size: u64, access: Access) -> Result<(), FaultKind> {
        while let Some((&start, (length, resident))) = self.0.range(..address + size).next_back() {
            match resident {
                _ if start + length <= address || size == 0 => break,
                Resident::Count(_) => return Err(FaultKind::Managed("an iterator")),
                Resident::Dynptr(span) if access.reads() || span.kind == Dynptr::Ringbuf => {
                    return Err(FaultKind::Managed("a dynptr"));
                }
                Resident::Dynptr(_) => self.0.remove(&start),
            };
        }
        Ok(())
    }

    /// Forgets those of the frame that ends at `top`.
    pub fn leave(&mut self, top: u64) {
        self.0.retain(|address, _| !(top - FRAME_SIZE as u64..top).contains(address));
    }
}

impl Run<'_> {
    pub(super) fn resident_argument(
        &mut self,
        call: &mut Call,
        index: usize,
        arg: Arg,
    ) -> Result<(), FaultKind> {
        let address = call.given[index];
        let resident = self.memory.residents.0.get(&address).map(|entry| &entry.1);
        let size = match (arg, resident) {
            (Arg::NewDynptr(_) | Arg::CloneDynptr, _) => DYNPTR_SIZE,
            (Arg::NewIterator(kind), _) => kind.size.into(),
            (Arg::Dynptr(_), Some(&Resident::Dynptr(span)))
            | (
                Arg::ReleaseDynptr,
                Some(&Resident::Dynptr(span @ Span { kind: Dynptr::Ringbuf, .. })),
            ) => {
                call.dynptr = Some(span);
                return Ok(());
            }
            (Arg::NextOf(_) | Arg::EndIterator(_), Some(Resident::Count(_))) => return Ok(()),
            (Arg::Dynptr(_) | Arg::ReleaseDynptr, _) => {
                return Err(call.bad(index, "a live dynptr"));
            }
            (Arg::NextOf(_) | Arg::EndIterator(_), _) => {
                return Err(call.bad(index, "a live iterator"));
            }
            _ => return Err(call.lacking()),
        };
        if Pointer::of(address).is_none_or(|p| p.region != Region::Stack || p.offset % 8 != 0) {
            return Err(call.bad(index, "in the stack, at a multiple of 8 bytes"));
        }
        self.memory.resolve(self.machine, address, size, Access::Write).map(drop)
    }

    /// Makes the call, if it is one that works on a dynptr or an iterator.
    pub(super) fn resident_result(
        &mut self,
        call: &Call,
        turn: Option<&scenario::Call>,
    ) -> Result<Option<u64>, FaultKind> {
        // A copy comes after its original, so the last such argument says what the call does.
        for (&arg, address) in call.row.args.iter().zip(call.given).rev() {
            let result = match (arg, call.dynptr) {
                (Arg::NewDynptr(kind), _) => {
                    let made = self.new_span(call, kind, turn)?;
                    self.settle(address, made.unwrap_or(Span { kind, data: 0, start: 0, size: 0 }));
                    made.err().map_or(0, Errno::result)
                }
                (Arg::CloneDynptr, Some(span)) => {
                    self.settle(address, span);
                    if span.data == 0 { Errno::EINVAL.result() } else { 0 }
                }
                (Arg::ReleaseDynptr, Some(span)) => self.release_span(call, address, span)?,
                (Arg::Dynptr(_), Some(span)) => match self.manage_span(call, address, span) {
                    Some(result) => result,
                    None => self.use_span(call, span)?,
                },
                (Arg::NewIterator(kind), _) => self.start_count(call, address, kind.size)?,
                (Arg::NextOf(_), _) => self.next_count(address)?,
                (Arg::EndIterator(_), _) => {
                    self.memory.residents.0.remove(&address);
                    self.memory.held.remove(&address);
                    0
                }
                _ => continue,
            };
            return Ok(Some(result));
        }
        Ok(None)
    }

    fn settle(&mut self, address: u64, span: Span) {
        self.memory.residents.0.insert(address, (DYNPTR_SIZE, Resident::Dynptr(span)));
    }

    fn new_span(
        &mut self,
        call: &Call,
        kind: Dynptr,
        turn: Option<&scenario::Call>,
    ) -> Result<Result<Span, Errno>, FaultKind> {
        // The flags come just before the dynptr.
        let flags = call.given[call.row.args.len() - 2];
        let (data, size) = match kind {
            Dynptr::Skb | Dynptr::Xdp if call.row.args[0] != Arg::Context => {
                return Err(call.lacking());
            }
            Dynptr::Skb | Dynptr::Xdp => (call.given[0], self.machine.packet.data().len() as u64),
            Dynptr::Local | Dynptr::Ringbuf => (call.given[0], call.word(1)),
        };
        if flags != 0 || size > Outcome::MAX_DYNPTR {
            return Ok(Err(if flags != 0 { Errno::EINVAL } else { Errno::E2BIG }));
        }
        if kind != Dynptr::Ringbuf {
            return Ok(Ok(Span { kind, data, start: 0, size }));
        }
        let reserve = helpers::find(table::RINGBUF_RESERVE)?;
        let host = match turn {
            Some(turn) if turn.returns != 0 => 0,
            // SAFETY: the first argument was checked to be a ring buffer.
            _ => unsafe { reserve(call.host[0], size, 0, 0, 0, self.machine) },
        };
        let span = (host != 0).then(|| Span {
            kind,
            data: self.hold_record(call, host, size),
            start: 0,
            size,
        });
        Ok(span.ok_or(Errno::EINVAL))
    }

    /// Ends a dynptr and its copies, and does to the record what the helper's plain form does.
    fn release_span(&mut self, call: &Call, address: u64, span: Span) -> Result<u64, FaultKind> {
        let plain = call.row.name().strip_suffix("_dynptr").and_then(table::by_name);
        let finish = helpers::find(plain.ok_or_else(|| call.lacking())?)?;
        self.memory.residents.0.retain(|&other, (_, resident)| match resident {
            Resident::Dynptr(copy) if span.data != 0 => copy.data != span.data,
            _ => other != address,
        });
        if let Some(host) = self.memory.release_record(span.data) {
            // SAFETY: the record was reserved, and is given back once.
            unsafe { finish(host as u64, call.given[1], 0, 0, 0, self.machine) };
        }
        Ok(0)
    }

    /// Makes the call, if it asks about a dynptr or narrows it.
    fn manage_span(&mut self, call: &Call, address: u64, span: Span) -> Option<u64> {
        let (is_null, start, end) = (span.data == 0, call.word(1), call.word(2));
        Some(match call.row.c_name() {
            "bpf_dynptr_is_null" => is_null.into(),
            "bpf_dynptr_is_rdonly" => (!is_null && self.is_read_only(span)).into(),
            "bpf_dynptr_size" if is_null => (Errno::EINVAL.result() as u32).into(),
            "bpf_dynptr_size" => span.size,
            "bpf_dynptr_adjust" if is_null || start > end => Errno::EINVAL.result(),
            "bpf_dynptr_adjust" if end > span.size => Errno::ERANGE.result(),
            "bpf_dynptr_adjust" => {
                self.settle(address, Span { start: span.start + start, size: end - start, ..span });
                0
            }
            _ => return None,
        })
    }

    fn is_read_only(&self, span: Span) -> bool {
        matches!(span.kind, Dynptr::Skb | Dynptr::Xdp) && self.memory.is_packet_read_only
    }

    fn use_span(&mut self, call: &Call, span: Span) -> Result<u64, FaultKind> {
        let offset =
            call.position(|arg| matches!(arg, Arg::Dynptr(_))).map_or(0, |at| call.word(at + 1));
        let is_packet = matches!(span.kind, Dynptr::Skb | Dynptr::Xdp);
        let (is_read_only, start) = (self.is_read_only(span), span.start + offset);
        if let Ret::Slice { writable, may_copy } = call.row.ret {
            let end = offset + u64::from(call.record_size() as u32);
            return Ok(match span.data {
                _ if end > span.size || writable && is_read_only => 0,
                0 => 0,
                data if !is_packet => data + start,
                _ if !may_copy || span.start + end > self.machine.packet.data().len() as u64 => 0,
                _ => self.memory.packet_pointer(self.machine, FieldValue::PacketStart) + start,
            });
        }
        let buffer = call.buffer.filter(|_| Outcome::of(call.row) == Outcome::CopiesDynptr);
        let Buffer { host, size, access } = buffer.ok_or_else(|| call.lacking())?;
        let (is_store, flags) = (!access.writes(), call.given[4]);
        let takes_flags = is_store && span.kind == Dynptr::Skb;
        if span.data == 0 || is_store && is_read_only || flags != 0 && !is_store {
            return Ok(Errno::EINVAL.result());
        }
        if offset + size as u64 > span.size {
            return Ok(Errno::E2BIG.result());
        }
        if flags != 0 && !takes_flags {
            return Ok(Errno::EINVAL.result());
        }
        if is_packet {
            let errno = if span.kind == Dynptr::Skb { Errno::EFAULT } else { Errno::EINVAL };
            return Ok(self.copy_packet(call, start, flags, errno));
        }
        let theirs = if is_store { Access::Write } else { Access::Read };
        let data = self.memory.resolve(self.machine, span.data + start, size as u64, theirs)?;
        let (from, to) = if is_store { (host, data) } else { (data, host) };
        // SAFETY: both were checked to have `size` bytes.
        unsafe { ptr::copy(from, to, size) };
        Ok(0)
    }

    fn start_count(&mut self, call: &Call, address: u64, size: u32) -> Result<u64, FaultKind> {
        if Outcome::of(call.row) != Outcome::StartsCount {
            return Err(call.lacking());
        }
        let (start, end) = (call.given[1] as i32, call.given[2] as i32);
        let (count, result) = match i64::from(end) - i64::from(start) {
            ..0 => (0..0, Errno::EINVAL.result()),
            rounds if rounds as u64 > Outcome::MAX_ROUNDS => (0..0, Errno::E2BIG.result()),
            _ => (start..end, 0),
        };
        self.memory.residents.0.insert(address, (size.into(), Resident::Count(count)));
        self.memory.held.insert(address, (call.at, "iterator"));
        Ok(result)
    }

    fn next_count(&mut self, address: u64) -> Result<u64, FaultKind> {
        let Some((_, Resident::Count(count))) = self.memory.residents.0.get_mut(&address) else {
            return Ok(0);
        };
        let Some(number) = count.next() else { return Ok(0) };
        let (pointer, loan) = self.memory.loans.lend(Lent::Buffer { size: 4, writable: false })?;
        loan.bytes.copy_from_slice(&number.to_le_bytes());
        Ok(pointer)
    }
}
