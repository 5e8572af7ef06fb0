//! What changes a socket buffer's length, with Linux's checks in Linux's order.

use super::fields::*;
use super::{ETHERNET, IPV4, IPV6, Skb, protocol_at};
use crate::Errno;
use crate::packet::Packet;

type Result = std::result::Result<(), Errno>;

/// `SKB_MAX_ALLOC`.
const MAX_LEN: u64 = 16384 - 320;
const MAX_GROWTH: u32 = 0xfff;
const IPV4_HEADER: usize = 20;
const IPV6_HEADER: usize = 40;

/// The types of 802.1Q and 802.1ad, as a program loads them.
const VLANS: [u64; 2] = [0x0081, 0xa888];
const TAG: usize = 4;
/// The bytes of a frame's two addresses.
const ADDRESSES: usize = 12;

/// The modes and flags of `bpf_skb_adjust_room`.
const AFTER_NETWORK: u32 = 0;
const AFTER_LINK: u32 = 1;
const FIXED_GSO: u64 = 1;
const ENCAP_IPV4: u64 = 1 << 1;
const ENCAP_IPV6: u64 = 1 << 2;
const ENCAP_GRE: u64 = 1 << 3;
const ENCAP_UDP: u64 = 1 << 4;
const KEEP_CHECKED: u64 = 1 << 5;
const ENCAP_ETHERNET: u64 = 1 << 6;
const DECAP_IPV4: u64 = 1 << 7;
const DECAP_IPV6: u64 = 1 << 8;
const INNER_LINK_SHIFT: u32 = 56;
const ROOM_FLAGS: u64 = 0x1ff | 0xff << INNER_LINK_SHIFT;

fn ensure(condition: bool, errno: Errno) -> Result {
    if condition { Ok(()) } else { Err(errno) }
}

fn has_all(flags: u64, wanted: u64) -> bool {
    flags & wanted == wanted
}

impl Skb {
    pub fn change_tail(&mut self, packet: &mut Packet, len: u32, flags: u64) -> Result {
        let least = self.network.max(self.transport.unwrap_or(0)).max(0) as u64;
        ensure(flags == 0 && (least..=MAX_LEN).contains(&len.into()), Errno::EINVAL)?;
        ensure(!self.is_encapsulated, Errno::ENOTSUPP)?;
        packet.resize(len as usize)?;
        if self.is_segmented() {
            self.fields.set(GSO_SIZE, 0);
            self.fields.set(GSO_SEGS, 0);
        }
        Ok(())
    }

    pub fn change_head(&mut self, packet: &mut Packet, room: u32, flags: u64) -> Result {
        let len = packet.data().len() as u64 + u64::from(room);
        let most = if self.is_segmented() { u32::MAX.into() } else { MAX_LEN };
        ensure(flags == 0 && len <= most, Errno::EINVAL)?;
        packet.insert(0, room as usize)?;
        self.shift_headers(room as i32);
        Ok(())
    }

    pub fn change_proto(&mut self, packet: &mut Packet, protocol: u16, flags: u64) -> Result {
        ensure(flags == 0, Errno::EINVAL)?;
        let (at, difference) = (self.network as usize, IPV6_HEADER - IPV4_HEADER);
        match (self.fields.get(PROTOCOL), protocol.into()) {
            (IPV4, IPV6) => self.push(packet, at, difference)?,
            (IPV6, IPV4) => self.pop(packet, at, difference)?,
            _ => return Err(Errno::ENOTSUPP),
        }
        self.fields.set(PROTOCOL, protocol.into());
        self.clear_hash();
        Ok(())
    }

    /// `bpf_skb_adjust_room` on a stream.
    pub fn adjust_front(
        &mut self,
        packet: &mut Packet,
        growth: i32,
        mode: u32,
        flags: u64,
    ) -> Result {
        ensure(flags == 0 && mode == 0, Errno::EINVAL)?;
        ensure(growth.unsigned_abs() <= MAX_GROWTH, Errno::EFAULT)?;
        match usize::try_from(growth) {
            Ok(len) => packet.insert(0, len)?,
            Err(_) => packet.remove(0, growth.unsigned_abs() as usize)?,
        }
        self.shift_headers(growth);
        Ok(())
    }

    pub fn adjust_room(
        &mut self,
        packet: &mut Packet,
        growth: i32,
        mode: u32,
        flags: u64,
    ) -> Result {
        ensure(flags & !ROOM_FLAGS == 0, Errno::EINVAL)?;
        ensure(growth.unsigned_abs() <= MAX_GROWTH, Errno::EFAULT)?;
        let header = match self.fields.get(PROTOCOL) {
            IPV4 => IPV4_HEADER,
            IPV6 => IPV6_HEADER,
            _ => return Err(Errno::ENOTSUPP),
        };
        let (network, len) = (self.network as usize, growth.unsigned_abs() as usize);
        let at = match mode {
            AFTER_NETWORK => network + header,
            AFTER_LINK => network,
            _ => return Err(Errno::ENOTSUPP),
        };
        let (least, inner) = match flags & (DECAP_IPV4 | DECAP_IPV6) {
            0 => (header, self.fields.get(PROTOCOL)),
            DECAP_IPV4 if growth < 0 => (IPV4_HEADER, IPV4),
            DECAP_IPV6 if growth < 0 => (IPV6_HEADER, IPV6),
            _ => return Err(Errno::EINVAL),
        };
        if growth < 0 {
            ensure(network + least + len <= packet.data().len(), Errno::ENOTSUPP)?;
            let allowed = FIXED_GSO | KEEP_CHECKED | DECAP_IPV4 | DECAP_IPV6;
            ensure(flags & !allowed == 0, Errno::EINVAL)?;
            ensure(!self.is_segmented(), Errno::ENOTSUPP)?;
            self.pop(packet, at, len)?;
            self.fields.set(PROTOCOL, inner);
        } else {
            let fits = (packet.data().len() + len) as u64 <= MAX_LEN;
            ensure(fits && !self.is_segmented(), Errno::ENOTSUPP)?;
            self.grow(packet, at, len, flags)?;
        }
        if flags & KEEP_CHECKED == 0 {
            self.checked = None;
        }
        Ok(())
    }

    fn grow(&mut self, packet: &mut Packet, at: usize, len: usize, flags: u64) -> Result {
        if flags & (ENCAP_IPV4 | ENCAP_IPV6) == 0 {
            return self.push(packet, at, len);
        }
        let inner_link = (flags >> INNER_LINK_SHIFT) as usize;
        let is_clear =
            !has_all(flags, ENCAP_IPV4 | ENCAP_IPV6) && !has_all(flags, ENCAP_GRE | ENCAP_UDP);
        ensure(is_clear && (flags & ENCAP_ETHERNET == 0 || inner_link >= ETHERNET), Errno::EINVAL)?;
        ensure(!self.is_encapsulated, Errno::EALREADY)?;
        ensure(inner_link <= len, Errno::EINVAL)?;
        self.push(packet, at, len)?;
        let (outer, header) =
            if flags & ENCAP_IPV6 == 0 { (IPV4, IPV4_HEADER) } else { (IPV6, IPV6_HEADER) };
        if flags & (ENCAP_GRE | ENCAP_UDP) != 0 {
            self.transport = Some(self.network + header as i32);
        }
        self.is_encapsulated = true;
        self.fields.set(PROTOCOL, outer);
        Ok(())
    }

    /// Opens a gap of zeros at or after the network header.
    fn push(&mut self, packet: &mut Packet, at: usize, len: usize) -> Result {
        packet.insert(at, len)?;
        self.move_transport(at as i32, len as i32);
        Ok(())
    }

    fn pop(&mut self, packet: &mut Packet, at: usize, len: usize) -> Result {
        packet.remove(at, len)?;
        self.move_transport(at as i32, -(len as i32));
        Ok(())
    }

    fn move_transport(&mut self, at: i32, growth: i32) {
        let network = self.network;
        if let Some(transport) = self.transport.as_mut().filter(|it| **it >= at && **it != network)
        {
            *transport = at.max(*transport + growth);
        }
    }

    fn shift_headers(&mut self, growth: i32) {
        self.network += growth;
        self.transport = self.transport.map(|transport| transport + growth);
    }

    /// The outermost tag is kept beside the packet.
    fn set_tag(&mut self, protocol: u64, control: u64) {
        self.fields.set(VLAN_PRESENT, (protocol | control != 0).into());
        self.fields.set(VLAN_PROTO, protocol);
        self.fields.set(VLAN_TCI, control);
    }

    pub fn push_vlan(&mut self, packet: &mut Packet, protocol: u16, control: u16) -> Result {
        if self.fields.get(VLAN_PRESENT) != 0 {
            let [old, old_control] =
                [VLAN_PROTO, VLAN_TCI].map(|field| self.fields.get(field) as u16);
            packet.insert(ADDRESSES, TAG)?;
            let tag = [old.to_le_bytes(), old_control.to_be_bytes()];
            packet.page.write(packet.data().start + ADDRESSES, tag.as_flattened());
            self.fields.set(PROTOCOL, old.into());
            self.transport = self.transport.map(|transport| transport + TAG as i32);
        }
        let protocol = Some(protocol.into()).filter(|protocol| VLANS.contains(protocol));
        self.set_tag(protocol.unwrap_or(VLANS[0]), control.into());
        Ok(())
    }

    pub fn pop_vlan(&mut self, packet: &mut Packet) -> Result {
        if self.fields.get(VLAN_PRESENT) != 0 {
            self.set_tag(0, 0);
        } else {
            self.take_tag(packet)?;
        }
        let protocol = self.fields.get(PROTOCOL);
        if let Some(control) = self.take_tag(packet)? {
            self.set_tag(protocol, control.into());
        }
        Ok(())
    }

    /// Takes a tag out of the packet's bytes, if its protocol says that one is there.
    fn take_tag(&mut self, packet: &mut Packet) -> std::result::Result<Option<u16>, Errno> {
        if !VLANS.contains(&self.fields.get(PROTOCOL)) {
            return Ok(None);
        }
        let frame = packet.bytes();
        ensure(frame.len() >= ETHERNET + TAG, Errno::ENOMEM)?;
        let control = u16::from_be_bytes([frame[ETHERNET], frame[ETHERNET + 1]]);
        self.fields.set(PROTOCOL, protocol_at(frame, ADDRESSES + TAG));
        packet.remove(ADDRESSES, TAG)?;
        self.shift_headers(-(TAG as i32));
        self.network = self.network.max(ETHERNET as i32);
        Ok(Some(control))
    }
}
