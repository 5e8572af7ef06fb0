//! Helpers that work on the entries of maps.

use std::ptr;

use super::{bytes, map_of, status};
use crate::{Errno, Map};

/// # Safety
///
/// `value` points to as many writable bytes as a value of the map has.
unsafe fn take(map: &mut Map, value: u64, remove: bool) -> u64 {
    let (value, size) = (value as *mut u8, map.def().value_size as usize);
    let slot = map.next(remove);
    // SAFETY: the caller's promise; a slot has as many bytes.
    unsafe {
        match slot {
            Some(slot) => ptr::copy(map.address(slot), value, size),
            None => value.write_bytes(0, size),
        }
    }
    status(slot.map(drop).ok_or(Errno::ENOENT))
}

helpers! {
    fn lookup(machine, map, key) {
        let map = map_of(machine, map);
        // SAFETY: the helpers' contract.
        let key = unsafe { bytes(key, map.def().key_size) };
        match map.slot(key) {
            Some(slot) if map.holds_links() => map.link_in(slot),
            Some(slot) => map.address(slot) as u64,
            None => 0,
        }
    }

    fn element(machine, map, key) {
        let map = map_of(machine, map);
        // SAFETY: the helpers' contract.
        map.element(unsafe { bytes(key, map.def().key_size) }).unwrap_or(0)
    }

    fn lookup_per_cpu(machine, map, key, cpu) {
        // SAFETY: the two helpers take the same map and key.
        if cpu as u32 == 0 { unsafe { lookup(map, key, 0, 0, 0, machine) } } else { 0 }
    }

    fn update(machine, map, key, value, flags) {
        let map = map_of(machine, map);
        // SAFETY: the helpers' contract. The key is done with before any value changes.
        unsafe {
            let slot = map.place(bytes(key, map.def().key_size), flags);
            status(slot.map(|slot| map.fill(slot, value as *const u8)))
        }
    }

    fn delete(machine, map, key) {
        let map = map_of(machine, map);
        // SAFETY: the helpers' contract.
        status(map.remove(unsafe { bytes(key, map.def().key_size) }))
    }

    fn push(machine, map, value, flags) {
        // SAFETY: the helpers' contract. A queue's keys have no bytes.
        unsafe { update(map, 0, value, flags, 0, machine) }
    }

    fn pop(machine, map, value) {
        // SAFETY: the helpers' contract.
        unsafe { take(map_of(machine, map), value, true) }
    }

    fn peek(machine, map, value) {
        // SAFETY: the helpers' contract.
        unsafe { take(map_of(machine, map), value, false) }
    }

    // With one CPU nothing contends, and no program may read the lock's word.
    fn spin_lock(machine, lock) {
        machine.held.lock = Some(lock);
        machine.held.count += 1;
        0
    }

    fn spin_unlock(machine, lock) {
        let was_held = machine.held.lock.take() == Some(lock);
        machine.held.release(was_held, "released a spin lock that it does not hold");
        0
    }
}
