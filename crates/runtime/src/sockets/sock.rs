//! One socket, as bytecode sees it and as native code does.

use kopsc_isa::Size::B2;
use kopsc_platform::members::{self as kernel, member};
use kopsc_platform::{KernelField, Layouts};

use super::{Protocol, Socket};
use crate::skb::{Field, IPV4, IPV6, Record, field};

/// A `struct bpf_sock`. The fields that have no name here are 0.
pub(crate) type Sock = Record<80>;

pub(crate) const FAMILY: Field = field(4, 2);
const TYPE: Field = field(8, 2);
const PROTOCOL: Field = field(12, 2);
pub(crate) const SRC_IP4: Field = field(24, 4);
pub(crate) const SRC_IP6: Field = field(28, 16);
pub(crate) const SRC_PORT: Field = field(44, 2);
pub(crate) const DST_PORT: Field = field(48, 2);
pub(crate) const DST_IP4: Field = field(52, 4);
pub(crate) const DST_IP6: Field = field(56, 16);
const STATE: Field = field(72, 1);
const RX_QUEUE: Field = field(76, 4);

const MEMBERS: [(Field, KernelField); 11] = [
    (FAMILY, kernel::SK_FAMILY),
    (TYPE, kernel::SK_TYPE),
    (PROTOCOL, kernel::SK_PROTOCOL),
    (SRC_IP4, kernel::SK_LOCAL_IP4),
    (SRC_IP6, kernel::SK_LOCAL_IP6),
    (SRC_PORT, kernel::SK_LOCAL_PORT),
    (DST_PORT, kernel::SK_REMOTE_PORT),
    (DST_IP4, kernel::SK_REMOTE_IP4),
    (DST_IP6, kernel::SK_REMOTE_IP6),
    (STATE, kernel::SK_STATE),
    (field(RX_QUEUE.offset, 2), member("sock_common", "skc_rx_queue_mapping", B2)),
];

const TCP_ESTABLISHED: u64 = 1;
const TCP_CLOSE: u64 = 7;
const TCP_LISTEN: u64 = 10;

impl Sock {
    fn new(family: i32, protocol: Option<Protocol>, state: u64) -> Self {
        let kind = match protocol {
            Some(Protocol::Tcp) => libc::SOCK_STREAM,
            Some(Protocol::Udp) => libc::SOCK_DGRAM,
            None => 0,
        };
        let mut sock = Self::default();
        sock.set(FAMILY, family as u64);
        sock.set(TYPE, kind as u64);
        sock.set(PROTOCOL, protocol.map_or(0, |protocol| protocol as u64));
        sock.set(STATE, state);
        // It has received on no queue.
        sock.set(RX_QUEUE, u64::MAX);
        sock
    }

    pub fn listening(Socket { protocol, port }: Socket) -> Self {
        let state = if protocol == Protocol::Tcp { TCP_LISTEN } else { TCP_CLOSE };
        let mut sock = Self::new(libc::AF_INET6, Some(protocol), state);
        sock.set(SRC_PORT, port.into());
        sock
    }

    /// That of a stream.
    pub fn connected() -> Self {
        Self::new(libc::AF_INET, Some(Protocol::Tcp), TCP_ESTABLISHED)
    }

    /// That which a test run gives a packet. Its own address is the packet's source.
    pub fn of_packet(protocol: u64, header: &[u8]) -> Self {
        let (family, fields, addresses) = match protocol {
            IPV4 => (libc::AF_INET, [SRC_IP4, DST_IP4], header.get(12..20)),
            IPV6 => (libc::AF_INET6, [SRC_IP6, DST_IP6], header.get(8..40)),
            _ => return Self::new(libc::AF_UNSPEC, None, TCP_CLOSE),
        };
        let mut sock = Self::new(family, None, TCP_CLOSE);
        for (field, address) in
            fields.into_iter().zip(addresses.unwrap_or(&[]).chunks(fields[0].len))
        {
            sock.bytes_mut(field).copy_from_slice(address);
        }
        sock
    }

    /// Writes the kernel's `struct sock`. No code uses a member that the layouts lack.
    pub fn export(&self, memory: &mut [u8], layouts: &Layouts) {
        for (field, member) in MEMBERS {
            if let Ok(offset) = layouts.offset(member) {
                memory[offset as usize..][..field.len].copy_from_slice(self.bytes(field));
            }
        }
    }
}
