//! Helpers that find sockets.

use kopsc_isa::HelperId;
use kopsc_platform::helpers::{SK_LOOKUP_TCP, SK_LOOKUP_UDP, SKC_LOOKUP_TCP};

use super::bytes;
use crate::{Machine, Protocol};

/// The protocol of the sockets that a helper looks up.
pub(crate) fn protocol_of(helper: HelperId) -> Option<Protocol> {
    match helper {
        SK_LOOKUP_TCP | SKC_LOOKUP_TCP => Some(Protocol::Tcp),
        SK_LOOKUP_UDP => Some(Protocol::Udp),
        _ => None,
    }
}

/// # Safety
///
/// `size` bytes at `tuple` are readable.
unsafe fn lookup(machine: &mut Machine, protocol: Protocol, arguments: [u64; 4]) -> u64 {
    let [tuple, size, namespace, flags] = arguments;
    // SAFETY: the caller's promise.
    let tuple = unsafe { bytes(tuple, size as u32) };
    let Some(entry) = machine.sockets.find(protocol, tuple, namespace, flags) else { return 0 };
    machine.held.count += 1;
    entry.acquire()
}

helpers! {
    fn lookup_tcp(machine, _context, tuple, size, namespace, flags) {
        // SAFETY: the helpers' contract.
        unsafe { lookup(machine, Protocol::Tcp, [tuple, size, namespace, flags]) }
    }

    fn lookup_udp(machine, _context, tuple, size, namespace, flags) {
        // SAFETY: the helpers' contract.
        unsafe { lookup(machine, Protocol::Udp, [tuple, size, namespace, flags]) }
    }

    fn release(machine, socket) {
        let was_held = machine.sockets.release(socket);
        machine.held.release(was_held, "released a socket that it does not hold");
        0
    }
}
