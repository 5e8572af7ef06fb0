//! Helpers that send records to user space.

use std::ptr;

use super::{map_of, status};
use crate::maps::Ring;
use crate::{Errno, Machine};

/// `BPF_RB_NO_WAKEUP | BPF_RB_FORCE_WAKEUP`.
const WAKEUP_FLAGS: u64 = 3;
/// `BPF_F_CURRENT_CPU`.
const CURRENT_CPU: u32 = u32::MAX;
/// `BPF_F_INDEX_MASK | BPF_F_CTXLEN_MASK`.
const EVENT_FLAGS: u64 = (1 << 52) - 1;

/// Sends one record made of two parts, and says whether there was room.
///
/// # Safety
///
/// Each part is the address of that many readable bytes.
unsafe fn send(machine: &mut Machine, map: u64, parts: [(*const u8, u64); 2]) -> bool {
    let [(head, head_len), (tail, tail_len)] = parts;
    let ring = map_of(machine, map).ring();
    let Some(record) = ring.and_then(|ring| ring.reserve(head_len + tail_len)) else {
        return false;
    };
    // SAFETY: the caller's promise; the new record has room for both parts.
    unsafe {
        ptr::copy(head, record, head_len as usize);
        ptr::copy(tail, record.add(head_len as usize), tail_len as usize);
        Ring::finish(record, true);
    }
    true
}

helpers! {
    fn output(machine, map, data, size, flags) {
        if flags & !WAKEUP_FLAGS != 0 {
            return status(Err(Errno::EINVAL));
        }
        let data = data as *const u8;
        // SAFETY: the helpers' contract.
        let sent = unsafe { send(machine, map, [(data, size), (data, 0)]) };
        status(sent.then_some(()).ok_or(Errno::EAGAIN))
    }

    fn reserve(machine, map, size, flags) {
        let ring = map_of(machine, map).ring().filter(|_| flags == 0);
        let Some(record) = ring.and_then(|ring| ring.reserve(size)) else { return 0 };
        machine.held.count += 1;
        record as u64
    }

    fn submit(machine, record) {
        // SAFETY: the helpers' contract.
        let was_held = unsafe { Ring::finish(record as *mut u8, true) };
        machine.held.release(was_held, "submitted a record that it does not hold");
        0
    }

    fn discard(machine, record) {
        // SAFETY: the helpers' contract.
        let was_held = unsafe { Ring::finish(record as *mut u8, false) };
        machine.held.release(was_held, "discarded a record that it does not hold");
        0
    }

    fn query(machine, map, question) {
        map_of(machine, map).ring().map_or(0, |ring| ring.query(question))
    }

    // The reader listens on the only CPU.
    fn perf_event(machine, _context, map, flags, data, size) {
        let (index, captured) = (flags as u32, flags >> 32);
        let packet = machine.packet.page.at(machine.packet.data().start).cast_const();
        let parts = [(data as *const u8, size), (packet, captured)];
        status(match index {
            _ if flags & !EVENT_FLAGS != 0 => Err(Errno::EINVAL),
            _ if captured > machine.packet.data().len() as u64 => Err(Errno::EFAULT),
            // SAFETY: the helpers' contract, and the check of `captured` above.
            0 | CURRENT_CPU if unsafe { send(machine, map, parts) } => Ok(()),
            0 | CURRENT_CPU => Err(Errno::ENOSPC),
            _ if index >= map_of(machine, map).def().max_entries => Err(Errno::E2BIG),
            _ => Err(Errno::ENOENT),
        })
    }
}
