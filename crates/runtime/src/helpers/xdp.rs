//! Helpers that work on the packet and choose where it goes.

use std::ptr;

use kopsc_platform::MapType;

use super::{map_of, status};
use crate::context::IFINDEX;
use crate::{Errno, MIN_PACKET};

const XDP_ABORTED: u64 = 0;
const XDP_REDIRECT: u64 = 4;
/// The flags of `bpf_redirect_map`: the action after a miss, and two that device maps take.
const FALLBACK_ACTION: u64 = 3;
const BROADCAST: u64 = 1 << 3;
const EXCLUDE_INGRESS: u64 = 1 << 4;

const LOOPBACK_MTU: i32 = 65536;

helpers! {
    fn adjust_head(machine, _context, delta) {
        status(machine.packet.adjust_head(delta as i32))
    }

    fn adjust_meta(machine, _context, delta) {
        status(machine.packet.adjust_meta(delta as i32))
    }

    fn adjust_tail(machine, _context, delta) {
        status(machine.packet.adjust_tail(delta as i32))
    }

    fn buff_len(machine) {
        machine.packet.data().len() as u64
    }

    fn load_bytes(machine, _context, offset, buffer, len) {
        let (span, len) = (machine.packet.span(offset as u32, len as u32), len as u32 as usize);
        // SAFETY: the helpers' contract, and the check that `span` made.
        status(span.map(|span| unsafe { ptr::copy(span, buffer as *mut u8, len) }))
    }

    fn store_bytes(machine, _context, offset, buffer, len) {
        let (span, len) = (machine.packet.span(offset as u32, len as u32), len as u32 as usize);
        // SAFETY: the helpers' contract, and the check that `span` made.
        status(span.map(|span| unsafe { ptr::copy(buffer as *const u8, span, len) }))
    }

    fn check_mtu(machine, _context, ifindex, word, growth, flags) {
        if flags != 0 {
            return status(Err(Errno::EINVAL));
        }
        if ![0, IFINDEX].contains(&(ifindex as u32)) {
            return status(Err(Errno::ENODEV));
        }
        // SAFETY: the helpers' contract. A word of the heap need not be aligned.
        let given = i32::from_ne_bytes(unsafe { (word as *mut [u8; 4]).replace(LOOPBACK_MTU.to_ne_bytes()) });
        let (header, own) = (MIN_PACKET as i32, machine.packet.data().len() as i32);
        let len = if given == 0 { own } else { given.wrapping_add(header) };
        u64::from(len.wrapping_add(growth as i32) > LOOPBACK_MTU + header)
    }

    fn redirect(_, _ifindex, flags) {
        if flags == 0 { XDP_REDIRECT } else { XDP_ABORTED }
    }

    fn redirect_map(machine, map, key, flags) {
        let map = map_of(machine, map);
        let has_devices = matches!(map.def().map_type, MapType::DEVMAP | MapType::DEVMAP_HASH);
        let allowed = FALLBACK_ACTION | if has_devices { BROADCAST | EXCLUDE_INGRESS } else { 0 };
        if flags & !allowed != 0 {
            return XDP_ABORTED;
        }
        let found = flags & BROADCAST != 0 || map.slot(&(key as u32).to_le_bytes()).is_some();
        if found { XDP_REDIRECT } else { flags & FALLBACK_ACTION }
    }
}
