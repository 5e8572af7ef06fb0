//! The kernel's `struct sk_buff` and the structs that it points to, for native code.
//!
//! A member that the layouts lack is left out, since no code can have been compiled to use it.

use std::io;

use kopsc_isa::Size::{B1, B2, B4, B8};
use kopsc_platform::members::*;
use kopsc_platform::{KernelBits, KernelField, Layouts};
use kopsc_scenario::Framing;

use super::fields::*;
use crate::packet::Packet;
use crate::pages::Pages;
use crate::sockets::Sock;

/// The fields that only helpers change.
const GIVEN: [(Field, KernelField); 5] = [
    (LEN, SKB_LEN),
    (PROTOCOL, SKB_PROTOCOL),
    (VLAN_TCI, skb("vlan_tci", B2)),
    (VLAN_PROTO, skb("vlan_proto", B2)),
    (HASH, skb("hash", B4)),
];
const GIVEN_BITS: [(Field, KernelBits); 2] =
    [(PKT_TYPE, SKB_PKT_TYPE), (TSTAMP_TYPE, SKB_TSTAMP_TYPE)];
/// The fields that programs change.
const WRITTEN: [(Field, KernelField); 5] = [
    (MARK, skb("mark", B4)),
    (QUEUE_MAPPING, skb("queue_mapping", B2)),
    (PRIORITY, skb("priority", B4)),
    (TC_INDEX, skb("tc_index", B2)),
    (TSTAMP, skb("tstamp", B8)),
];
/// What lies in `cb` differs between hooks.
const WRITTEN_IN_QUEUES: [(Field, KernelField); 2] = [
    (CB, skb("cb.(qdisc_skb_cb).data", B1)),
    (TC_CLASSID, skb("cb.(qdisc_skb_cb).tc_classid", B2)),
];
const WRITTEN_IN_STREAMS: [(Field, KernelField); 1] = [(CB, skb("cb.(sk_skb_cb).data", B1))];
const PACKET_LEN: KernelField = skb("cb.(qdisc_skb_cb).pkt_len", B4);
const DATA_END: KernelField = skb("cb.(bpf_skb_data_end).data_end", B8);
const DATA_META: KernelField = skb("cb.(bpf_skb_data_end).data_meta", B8);

/// The structs, in the order in which they lie.
#[derive(Clone, Copy)]
enum Part {
    Device = 1,
    Socket,
    Shared,
}

/// Each place is an offset in the `struct sk_buff`, which comes first.
#[derive(Debug)]
pub(super) struct Image {
    pub framing: Framing,
    memory: Pages,
    /// The bytes that each struct has.
    room: usize,
    given: Vec<(Field, usize)>,
    /// Each with its offset in bits, and its width.
    bits: Vec<(Field, usize, u8)>,
    written: Vec<(Field, usize)>,
    starts: Vec<usize>,
    end: Option<usize>,
}

impl Image {
    pub fn new(framing: Framing, layouts: &Layouts) -> io::Result<Self> {
        let place = |member: KernelField| layouts.offset(member).ok().map(|at| at as usize);
        let places = |rows: &[(Field, KernelField)]| -> Vec<_> {
            rows.iter().filter_map(|&(field, member)| Some((field, place(member)?))).collect()
        };
        let bits = GIVEN_BITS.into_iter().filter_map(|(field, bits)| {
            Some((field, layouts.get(bits).ok()? as usize, bits.width))
        });
        let is_stream = framing == Framing::Stream;
        let in_cb = if is_stream { &WRITTEN_IN_STREAMS[..] } else { &WRITTEN_IN_QUEUES };
        let room = crate::context::room_for_any_struct(layouts);
        Ok(Self {
            framing,
            memory: Pages::new(room * (Part::Shared as usize + 1))?,
            room,
            given: places(&GIVEN),
            bits: bits.collect(),
            written: [places(&WRITTEN), places(in_cb)].concat(),
            starts: [place(SKB_DATA), place(DATA_META).filter(|_| !is_stream)]
                .into_iter()
                .flatten()
                .collect(),
            end: place(DATA_END).filter(|_| !is_stream),
        })
    }

    pub fn address(&self) -> *mut u8 {
        self.memory.at(0)
    }

    /// Writes all but what [`publish`](Self::publish) does.
    pub fn export(&mut self, fields: &Fields, sock: &Sock, layouts: &Layouts) {
        let [device, socket, shared] =
            [Part::Device, Part::Socket, Part::Shared].map(|part| part as usize * self.room);
        let address = |offset| self.memory.at(offset) as u64;
        let members = [
            (0, skb("dev", B8), address(device)),
            (0, SKB_SK, address(socket)),
            (0, SKB_HEAD, address(0)),
            (0, SKB_END, shared as u64),
            (device, DEVICE_IFINDEX, fields.get(IFINDEX)),
        ];
        let queued =
            (self.framing != Framing::Stream).then(|| (0, PACKET_LEN, fields.get(WIRE_LEN)));
        for (start, member, value) in members.into_iter().chain(queued) {
            if let Ok(offset) = layouts.offset(member) {
                let bytes = &value.to_le_bytes()[..member.size.bytes() as usize];
                self.memory.write(start + offset as usize, bytes);
            }
        }
        sock.export(self.memory.bytes_mut(socket..shared), layouts);
        for &(field, place) in &self.written {
            self.memory.write(place, fields.bytes(field));
        }
    }

    /// Writes what helpers change.
    pub fn publish(&mut self, fields: &Fields, packet: &Packet) {
        for &(field, place) in &self.given {
            self.memory.write(place, fields.bytes(field));
        }
        for &(field, place, width) in &self.bits {
            let ([byte], shift) = (self.memory.read(place / 8), place % 8);
            let mask = ((1 << width) - 1) << shift;
            self.memory
                .write(place / 8, &[byte & !mask | (fields.get(field) as u8) << shift & mask]);
        }
        let address = |offset| (packet.page.at(offset) as u64).to_le_bytes();
        for &place in &self.starts {
            self.memory.write(place, &address(packet.data().start));
        }
        if let Some(place) = self.end {
            self.memory.write(place, &address(packet.data().end));
        }
    }

    pub fn overwrite(&mut self, field: Field, fields: &Fields) {
        if let Some(&(_, place)) = self.written.iter().find(|row| row.0 == field) {
            self.memory.write(place, fields.bytes(field));
        }
    }

    /// Reads what programs change.
    pub fn import(&self, fields: &mut Fields) {
        for &(field, place) in &self.written {
            fields.bytes_mut(field).copy_from_slice(self.memory.bytes(place..place + field.len));
        }
    }
}
