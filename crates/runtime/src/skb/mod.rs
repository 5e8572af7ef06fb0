//! A socket buffer, as `BPF_PROG_TEST_RUN` makes one: linear, from the loopback device, and with a
//! socket of its own. Its bytes lie in the [`Packet`].

mod fields;
mod image;
mod room;

use std::io;

use kopsc_isa::Size;
use kopsc_platform::Layouts;
use kopsc_scenario::Framing;

pub(crate) use self::fields::*;
use self::image::Image;
use crate::context::IFINDEX as LOOPBACK;
use crate::packet::Packet;
use crate::sockets::Sock;
use crate::{Errno, MIN_PACKET};

const ETHERNET: usize = MIN_PACKET;
/// Ethernet's types, as a program loads them.
pub(crate) const IPV4: u64 = 0x0008;
pub(crate) const IPV6: u64 = 0xdd86;
/// How far before a stream's bytes their IP header lies.
const IP_AND_TCP: i32 = 40;

/// The values of `pkt_type`.
const HOST: u64 = 0;
const MULTICAST: u64 = 2;
pub(crate) const OTHER_HOST: u64 = 3;

/// The offsets of a legacy load at which the Ethernet header and the network header start.
const LINK_OFFSET: i32 = -0x20_0000;
const NETWORK_OFFSET: i32 = -0x10_0000;

/// Headers are given by their offsets from the first byte that the program sees.
#[derive(Debug, Default)]
pub(crate) struct Skb {
    pub fields: Fields,
    pub sock: Sock,
    /// That of the Ethernet header, which is never positive.
    pub link: i32,
    pub network: i32,
    transport: Option<i32>,
    is_encapsulated: bool,
    /// How many checksums beyond the first are known to be right, if that one is.
    pub checked: Option<u8>,
    /// Whether a program has set `hash`.
    pub has_hash: bool,
    /// What native code sees, once some has run.
    image: Option<Image>,
}

/// The protocol of a frame whose type, or else length, is at `at`.
fn protocol_at(frame: &[u8], at: usize) -> u64 {
    const LEAST_TYPE: u8 = 6;
    const RAW_802_3: u64 = 0x0100;
    const LLC: u64 = 0x0400;
    match frame[at..] {
        [high @ LEAST_TYPE..=u8::MAX, low, ..] => u16::from_le_bytes([high, low]).into(),
        [_, _, 0xff, 0xff, ..] => RAW_802_3,
        _ => LLC,
    }
}

impl Skb {
    /// Starts afresh with `bytes`, which [`check_packet_for`](crate::check_packet_for) has passed.
    pub fn receive(&mut self, packet: &mut Packet, framing: Framing, bytes: &[u8]) {
        *self = Self { image: self.image.take(), ..Self::default() };
        let (protocol, pkt_type);
        if framing == Framing::Stream {
            (protocol, pkt_type) = (IPV4, HOST);
            (self.sock, self.network) = (Sock::connected(), -IP_AND_TCP);
        } else {
            protocol = protocol_at(bytes, ETHERNET - 2);
            // The device's own address is all zeros, and so is its broadcast address.
            pkt_type = match bytes[..6] {
                [0, 0, 0, 0, 0, 0] => HOST,
                [first, ..] if first & 1 == 1 => MULTICAST,
                _ => OTHER_HOST,
            };
            self.sock = Sock::of_packet(protocol, &bytes[ETHERNET..]);
            self.link = if framing == Framing::Network { -(ETHERNET as i32) } else { 0 };
            self.network = self.link + ETHERNET as i32;
        }
        packet.set_for_skb(bytes, self.link.unsigned_abs() as usize);
        self.fields.set(PROTOCOL, protocol);
        self.fields.set(PKT_TYPE, pkt_type);
        self.fields.set(IFINDEX, LOOPBACK.into());
        self.fields.set(WIRE_LEN, packet.data().len() as u64);
        self.fields.show(&self.sock);
        self.publish(packet);
    }

    /// Brings `len`, and all that helpers change, up to date for both engines.
    pub fn publish(&mut self, packet: &Packet) {
        self.fields.set(LEN, packet.data().len() as u64);
        if let Some(image) = &mut self.image {
            image.publish(&self.fields, packet);
        }
    }

    /// Sets a field that native code may also have written.
    pub fn overwrite(&mut self, field: Field, value: u64) {
        self.fields.set(field, value);
        if let Some(image) = &mut self.image {
            image.overwrite(field, &self.fields);
        }
    }

    /// Makes the kernel's structs ready for native code, and returns the `struct sk_buff`.
    pub fn export(
        &mut self,
        packet: &Packet,
        framing: Framing,
        layouts: &Layouts,
    ) -> io::Result<*mut u8> {
        let image = match self.image.take().filter(|image| image.framing == framing) {
            Some(image) => image,
            None => Image::new(framing, layouts)?,
        };
        let image = self.image.insert(image);
        image.export(&self.fields, &self.sock, layouts);
        image.publish(&self.fields, packet);
        Ok(image.address())
    }

    /// Takes over what native code has written.
    pub fn import(&mut self) {
        if let Some(image) = &self.image {
            image.import(&mut self.fields);
        }
    }

    /// The address of `len` bytes at `offset`, which may lie in the Ethernet header before the data.
    pub fn span(&self, packet: &Packet, offset: i64, len: u32) -> Result<*mut u8, Errno> {
        let fits =
            offset >= self.link.into() && offset + i64::from(len) <= packet.data().len() as i64;
        let start = packet.page.at(packet.data().start);
        fits.then(|| start.wrapping_offset(offset as isize)).ok_or(Errno::EFAULT)
    }

    /// What a legacy load gives.
    pub fn load(&self, packet: &Packet, offset: i32, size: Size) -> Option<u64> {
        let offset = match offset {
            0.. => offset,
            NETWORK_OFFSET.. => offset - NETWORK_OFFSET + self.network,
            LINK_OFFSET.. => offset - LINK_OFFSET + self.link,
            _ => return None,
        };
        let start = self.span(packet, offset.into(), size.bytes()).ok()?;
        // SAFETY: `span` has checked them.
        let bytes = unsafe { std::slice::from_raw_parts(start, size.bytes() as usize) };
        Some(bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Only a scenario makes a buffer that stands for several segments.
    pub fn is_segmented(&self) -> bool {
        self.fields.get(GSO_SIZE) != 0
    }

    pub fn clear_hash(&mut self) {
        self.fields.set(HASH, 0);
        self.has_hash = false;
    }
}
