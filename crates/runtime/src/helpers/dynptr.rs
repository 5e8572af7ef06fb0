//! Dynptrs for native code. The interpreter keeps its own, apart from the program's stack.

use std::ptr;

use kopsc_scenario::Outcome;

use super::{Function, output, skb, status, xdp};
use crate::{Errno, Machine};

/// The code behind a helper or a kernel function with this name in C.
pub(super) fn find(name: &str) -> Option<Function> {
    Some(match name.strip_prefix("bpf_")? {
        "dynptr_from_mem" => from_memory,
        "dynptr_from_xdp" => from_xdp,
        "dynptr_from_skb" => from_skb,
        "dynptr_from_skb_rdonly" => from_read_only_skb,
        "ringbuf_reserve_dynptr" => reserve,
        "ringbuf_submit_dynptr" => submit,
        "ringbuf_discard_dynptr" => discard,
        "dynptr_read" => read,
        "dynptr_write" => write,
        "dynptr_data" => data,
        "dynptr_slice" => slice,
        "dynptr_slice_rdwr" => writable_slice,
        "dynptr_adjust" => adjust,
        "dynptr_is_null" => is_null,
        "dynptr_is_rdonly" => is_read_only,
        "dynptr_size" => size,
        "dynptr_clone" => copy,
        _ => return None,
    })
}

/// The kinds. One that is all zeros is null.
const NULL: u32 = 0;
const MEMORY: u32 = 1;
const XDP: u32 = 2;
const SKB: u32 = 3;
const READ_ONLY_SKB: u32 = 4;
/// The kind lies above the size.
const SIZE_BITS: u32 = 28;

/// A `struct bpf_dynptr`, which no program reads.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Dynptr {
    /// The address of its memory, unless that is the packet.
    data: u64,
    kind_and_size: u32,
    offset: u32,
}

impl Dynptr {
    /// # Safety
    ///
    /// It is a dynptr's address.
    unsafe fn at<'a>(address: u64) -> &'a mut Self {
        // SAFETY: the caller's promise. Any bytes are a dynptr.
        unsafe { &mut *(address as *mut Self) }
    }

    fn new(kind: u32, data: u64, size: u64) -> Self {
        Self { data, kind_and_size: kind << SIZE_BITS | size as u32, offset: 0 }
    }

    fn kind(self) -> u32 {
        self.kind_and_size >> SIZE_BITS
    }

    fn size(self) -> u32 {
        self.kind_and_size % (1 << SIZE_BITS)
    }

    /// Where some bytes of it start in its memory or its packet.
    fn locate(self, offset: u64, len: u64) -> Result<u64, Errno> {
        let (offset, len) = (u64::from(offset as u32), u64::from(len as u32));
        match self.kind() {
            NULL => Err(Errno::EINVAL),
            _ if offset + len > self.size().into() => Err(Errno::E2BIG),
            _ => Ok(u64::from(self.offset) + offset),
        }
    }

    fn slice(self, machine: &Machine, offset: u64, len: u64) -> Option<u64> {
        let start = self.locate(offset, len).ok()?;
        match self.kind() {
            MEMORY => Some(self.data + start),
            _ => machine.packet.span(start as u32, len as u32).ok().map(|span| span as u64),
        }
    }
}

/// # Safety
///
/// `address` is that of a dynptr.
unsafe fn settle(address: u64, made: Result<Dynptr, Errno>) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { *Dynptr::at(address) = made.unwrap_or_default() };
    status(made.map(drop))
}

fn of_packet(machine: &Machine, kind: u32, flags: u64) -> Result<Dynptr, Errno> {
    let size = machine.packet.data().len() as u64;
    (flags == 0).then(|| Dynptr::new(kind, 0, size)).ok_or(Errno::EINVAL)
}

/// # Safety
///
/// `address` is that of a dynptr from [`reserve`], and `finish` takes a record.
unsafe fn release(machine: &mut Machine, address: u64, finish: Function) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        let dynptr = std::mem::take(Dynptr::at(address));
        if dynptr.kind() == NULL { 0 } else { finish(dynptr.data, 0, 0, 0, 0, machine) }
    }
}

helpers! {
    fn from_memory(_, data, size, flags, dynptr) {
        let made = match u64::from(size as u32) {
            size if size > Outcome::MAX_DYNPTR => Err(Errno::E2BIG),
            _ if flags != 0 => Err(Errno::EINVAL),
            size => Ok(Dynptr::new(MEMORY, data, size)),
        };
        // SAFETY: the helpers' contract.
        unsafe { settle(dynptr, made) }
    }

    fn from_xdp(machine, _context, flags, dynptr) {
        // SAFETY: the helpers' contract.
        unsafe { settle(dynptr, of_packet(machine, XDP, flags)) }
    }

    fn from_skb(machine, _context, flags, dynptr) {
        // SAFETY: the helpers' contract.
        unsafe { settle(dynptr, of_packet(machine, SKB, flags)) }
    }

    fn from_read_only_skb(machine, _context, flags, dynptr) {
        // SAFETY: the helpers' contract.
        unsafe { settle(dynptr, of_packet(machine, READ_ONLY_SKB, flags)) }
    }

    fn reserve(machine, map, size, flags, dynptr) {
        let size = u64::from(size as u32);
        // SAFETY: the helpers' contract.
        unsafe {
            if flags == 0 && size > Outcome::MAX_DYNPTR {
                return settle(dynptr, Err(Errno::E2BIG));
            }
            let record = output::reserve(map, size, flags, 0, 0, machine);
            settle(dynptr, (record != 0).then(|| Dynptr::new(MEMORY, record, size)).ok_or(Errno::EINVAL))
        }
    }

    fn submit(machine, dynptr) {
        // SAFETY: the helpers' contract.
        unsafe { release(machine, dynptr, output::submit) }
    }

    fn discard(machine, dynptr) {
        // SAFETY: the helpers' contract.
        unsafe { release(machine, dynptr, output::discard) }
    }

    fn read(machine, buffer, len, dynptr, offset, flags) {
        // SAFETY: the helpers' contract, and the check that `locate` made.
        unsafe {
            let dynptr = *Dynptr::at(dynptr);
            match (dynptr.locate(offset, len), dynptr.kind()) {
                _ if flags != 0 => Errno::EINVAL.result(),
                (Err(errno), _) => errno.result(),
                (Ok(start), MEMORY) => {
                    ptr::copy((dynptr.data + start) as *const u8, buffer as *mut u8, len as u32 as usize);
                    0
                }
                (Ok(start), XDP) => xdp::load_bytes(0, start, buffer, len, 0, machine),
                (Ok(start), _) => skb::load_bytes(0, start, buffer, len, 0, machine),
            }
        }
    }

    fn write(machine, dynptr, offset, buffer, len, flags) {
        // SAFETY: the helpers' contract, and the check that `locate` made.
        unsafe {
            let dynptr = *Dynptr::at(dynptr);
            match (dynptr.locate(offset, len), dynptr.kind()) {
                (_, READ_ONLY_SKB) => Errno::EINVAL.result(),
                (Err(errno), _) => errno.result(),
                (Ok(start), SKB) => skb::store_bytes(0, start, buffer, len, flags, machine),
                _ if flags != 0 => Errno::EINVAL.result(),
                (Ok(start), XDP) => xdp::store_bytes(0, start, buffer, len, 0, machine),
                (Ok(start), _) => {
                    ptr::copy(buffer as *const u8, (dynptr.data + start) as *mut u8, len as u32 as usize);
                    0
                }
            }
        }
    }

    fn data(machine, dynptr, offset, len) {
        // SAFETY: the helpers' contract.
        let dynptr = unsafe { *Dynptr::at(dynptr) };
        dynptr.slice(machine, offset, len).filter(|_| dynptr.kind() == MEMORY).unwrap_or(0)
    }

    // No packet is in fragments, so the buffer is never needed.
    fn slice(machine, dynptr, offset, _buffer, len) {
        // SAFETY: the helpers' contract.
        unsafe { Dynptr::at(dynptr) }.slice(machine, offset, len).unwrap_or(0)
    }

    fn writable_slice(machine, dynptr, offset, _buffer, len) {
        // SAFETY: the helpers' contract.
        let dynptr = unsafe { *Dynptr::at(dynptr) };
        dynptr.slice(machine, offset, len).filter(|_| dynptr.kind() != READ_ONLY_SKB).unwrap_or(0)
    }

    fn adjust(_, dynptr, start, end) {
        // SAFETY: the helpers' contract.
        let (dynptr, start, end) = (unsafe { Dynptr::at(dynptr) }, start as u32, end as u32);
        if dynptr.kind() == NULL || start > end {
            return Errno::EINVAL.result();
        }
        if end > dynptr.size() {
            return Errno::ERANGE.result();
        }
        let offset = dynptr.offset + start;
        *dynptr = Dynptr { offset, ..Dynptr::new(dynptr.kind(), dynptr.data, (end - start).into()) };
        0
    }

    fn is_null(_, dynptr) {
        // SAFETY: the helpers' contract.
        (unsafe { Dynptr::at(dynptr) }.kind() == NULL).into()
    }

    fn is_read_only(_, dynptr) {
        // SAFETY: the helpers' contract.
        (unsafe { Dynptr::at(dynptr) }.kind() == READ_ONLY_SKB).into()
    }

    fn size(_, dynptr) {
        // SAFETY: the helpers' contract.
        let dynptr = unsafe { *Dynptr::at(dynptr) };
        u64::from(if dynptr.kind() == NULL { Errno::EINVAL.result() as u32 } else { dynptr.size() })
    }

    fn copy(_, dynptr, copy) {
        // SAFETY: the helpers' contract.
        unsafe {
            let dynptr = *Dynptr::at(dynptr);
            settle(copy, (dynptr.kind() != NULL).then_some(dynptr).ok_or(Errno::EINVAL))
        }
    }
}
