//! `bpf_for_each_map_elem` for native code.

use super::map_of;
use crate::{Errno, Machine};

type Callback = unsafe extern "C" fn(u64, *const u8, *mut u8, u64) -> u64;

/// The callback calls other helpers, so the machine is borrowed only between its calls.
///
/// # Safety
///
/// The helpers' contract, and nothing else borrows `machine`.
pub(crate) unsafe extern "C" fn for_each(
    map: u64,
    callback: Callback,
    data: u64,
    flags: u64,
    _: u64,
    machine: *mut Machine,
) -> u64 {
    if flags != 0 {
        return Errno::EINVAL.result();
    }
    // SAFETY: the caller's promise.
    let (mut walk, mut visited) = (map_of(unsafe { &mut *machine }, map).walk(), 0);
    // SAFETY: as above. Neither the key nor the value borrows the machine.
    while let Some((key, value)) = walk.next(map_of(unsafe { &mut *machine }, map)) {
        visited += 1;
        // SAFETY: the helpers' contract.
        if unsafe { callback(map, key.as_ptr(), value, data) } != 0 {
            break;
        }
    }
    visited
}
