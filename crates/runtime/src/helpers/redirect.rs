//! Helpers that send a socket buffer elsewhere. Nothing is sent: the machine notes where it would go.

use super::{bytes, map_of, status};
use crate::context::IFINDEX;
use crate::{Errno, Machine};

const TC_ACT_SHOT: u64 = 2;
pub(crate) const TC_ACT_REDIRECT: u64 = 7;
const SK_DROP: u64 = 0;
pub(crate) const SK_PASS: u64 = 1;
/// `BPF_F_INGRESS`.
const INGRESS: u64 = 1;
/// The size of a `struct bpf_redir_neigh`.
const NEXT_HOP_BYTES: i32 = 20;
/// The most copies that are kept of one run, or of some in a row.
pub const MAX_COPIES: usize = 256;

/// Where a program sends a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirect {
    /// What gets it.
    pub to: Destination,
    /// How it gets there.
    pub way: Way,
    /// The bytes, if they are a copy that `bpf_clone_redirect` made.
    pub copy: Option<Vec<u8>>,
}

/// What a packet is sent to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The device with this index.
    Device(u32),
    /// The socket that was [put into a map](Machine::link) under this name.
    Socket(String),
}

/// How a packet reaches its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// That sends it.
    Egress,
    /// That receives it.
    Ingress,
    /// The device's peer receives it.
    Peer,
    /// The device sends it, with the addresses of the next hop.
    Neighbour,
}

impl Way {
    /// One word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Egress => "egress",
            Self::Ingress => "ingress",
            Self::Peer => "peer",
            Self::Neighbour => "neighbour",
        }
    }

    fn of(flags: u64) -> Option<Self> {
        match flags {
            0 => Some(Self::Egress),
            INGRESS => Some(Self::Ingress),
            _ => None,
        }
    }
}

fn aim(machine: &mut Machine, ifindex: u64, way: Option<Way>) -> u64 {
    let Some(way) = way else { return TC_ACT_SHOT };
    machine.target = Some(Redirect { to: Destination::Device(ifindex as u32), way, copy: None });
    TC_ACT_REDIRECT
}

fn aim_at_socket(machine: &mut Machine, map: u64, key: &[u8], flags: u64) -> u64 {
    let Some((way, link)) = Way::of(flags).zip(map_of(machine, map).link_at(key)) else {
        return SK_DROP;
    };
    let to = Destination::Socket(machine.connections[link as usize - 1].clone());
    machine.target = Some(Redirect { to, way, copy: None });
    SK_PASS
}

helpers! {
    fn to_indexed_socket(machine, _context, map, index, flags) {
        aim_at_socket(machine, map, &(index as u32).to_le_bytes(), flags)
    }

    fn to_keyed_socket(machine, _context, map, key, flags) {
        // SAFETY: the helpers' contract.
        let key = unsafe { bytes(key, map_of(machine, map).def().key_size) };
        aim_at_socket(machine, map, key, flags)
    }

    fn to_device(machine, ifindex, flags) {
        aim(machine, ifindex, Way::of(flags))
    }

    fn to_peer(machine, ifindex, flags) {
        aim(machine, ifindex, (flags == 0).then_some(Way::Peer))
    }

    fn to_neighbour(machine, ifindex, _next_hop, size, flags) {
        let is_whole = !(1..NEXT_HOP_BYTES).contains(&(size as i32));
        aim(machine, ifindex, (flags == 0 && is_whole).then_some(Way::Neighbour))
    }

    fn copy(machine, _context, ifindex, flags) {
        status(match Way::of(flags) {
            Some(_) if machine.skb.is_segmented() => Err(Errno::EBADMSG),
            Some(way) if ifindex as u32 == IFINDEX => {
                if machine.copies.len() < MAX_COPIES {
                    let copy = Some(machine.packet.bytes().into());
                    machine.copies.push(Redirect { to: Destination::Device(IFINDEX), way, copy });
                }
                Ok(())
            }
            _ => Err(Errno::EINVAL),
        })
    }
}
