//! The memory that holds a packet. That of XDP is laid out as `BPF_PROG_TEST_RUN` does it with pages of 4 KiB.

use std::ops::Range;

use kopsc_platform::{FieldValue, Layouts};
use kopsc_scenario::Framing;

use crate::context::Context;
use crate::pages::Pages;
use crate::{Errno, Error};

/// `XDP_PACKET_HEADROOM`.
const HEADROOM: usize = 256;
/// The kernel keeps the start of the page for a `struct xdp_frame`.
const HARD_START: usize = 40;
/// It keeps the end for a `struct skb_shared_info`.
const HARD_END: usize = 4096 - 320;
const MAX_METADATA: usize = 255;

/// A socket buffer moves back to its origin when it reaches an end of the memory, as the kernel's is
/// allocated anew.
const MEMORY: usize = 256 << 10;
const SKB_ORIGIN: usize = 96 << 10;
/// It finds no memory to grow past this.
const MAX_SKB: usize = 0xffff;

/// The fewest bytes that a packet has: an Ethernet header.
pub const MIN_PACKET: usize = 14;
/// The most bytes that a packet has when a run starts.
pub const MAX_PACKET: usize = HARD_END - HEADROOM;

/// Bytes that cannot be a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum BadPacket {
    #[error("the packet is empty")]
    Empty,
    #[error("the packet has {0} bytes, fewer than the {MIN_PACKET} of an Ethernet header")]
    TooShort(usize),
    #[error("the packet has more than the {MAX_PACKET} bytes that one buffer holds")]
    TooLong,
}

/// Whether [`Machine::set_packet`](crate::Machine::set_packet) takes these bytes for programs that
/// see a packet in this way.
pub fn check_packet_for(framing: Option<Framing>, bytes: &[u8]) -> Result<(), BadPacket> {
    match check_packet(bytes) {
        Err(BadPacket::TooShort(_)) if framing == Some(Framing::Stream) => Ok(()),
        other => other,
    }
}

/// Whether it takes them for any program.
pub fn check_packet(bytes: &[u8]) -> Result<(), BadPacket> {
    match bytes.len() {
        0 => Err(BadPacket::Empty),
        len @ ..MIN_PACKET => Err(BadPacket::TooShort(len)),
        MIN_PACKET..=MAX_PACKET => Ok(()),
        _ => Err(BadPacket::TooLong),
    }
}

/// For XDP, `HARD_START <= meta <= start` and `start + MIN_PACKET <= end <= HARD_END`, and the
/// context agrees. A socket buffer has no metadata.
#[derive(Debug)]
pub(crate) struct Packet {
    pub page: Pages,
    pub context: Context,
    meta: usize,
    start: usize,
    end: usize,
}

impl Packet {
    pub fn new(layouts: &Layouts) -> Result<Self, Error> {
        let (page, context) = (Pages::new(MEMORY)?, Context::new(layouts)?);
        let mut packet = Self { page, context, meta: 0, start: 0, end: 0 };
        packet.place(HEADROOM, HEADROOM, HEADROOM + MIN_PACKET);
        Ok(packet)
    }

    /// [`check_packet`] has passed the bytes.
    pub fn set(&mut self, bytes: &[u8]) {
        self.page.bytes_mut(0..HARD_END).fill(0);
        self.overwrite(bytes);
    }

    /// As [`set`](Self::set), and leaves what lies around it, as a driver does.
    pub fn overwrite(&mut self, bytes: &[u8]) {
        self.page.write(HEADROOM, bytes);
        self.place(HEADROOM, HEADROOM, HEADROOM + bytes.len());
    }

    fn place(&mut self, meta: usize, start: usize, end: usize) {
        (self.meta, self.start, self.end) = (meta, start, end);
        let page = &self.page;
        self.context.point(|value| page.at(pick(value, meta, start, end)) as u64);
    }

    /// Where in the page a pointer of the context points.
    pub fn offset(&self, value: FieldValue) -> usize {
        pick(value, self.meta, self.start, self.end)
    }

    pub fn data(&self) -> Range<usize> {
        self.start..self.end
    }

    pub fn bytes(&self) -> &[u8] {
        self.page.bytes(self.data())
    }

    pub fn metadata(&self) -> Range<usize> {
        self.meta..self.start
    }

    pub fn adjust_head(&mut self, delta: i32) -> Result<(), Errno> {
        let metadata = self.metadata();
        let start = shift(self.start, delta, HARD_START + metadata.len(), self.end - MIN_PACKET)?;
        let meta = start - metadata.len();
        if !metadata.is_empty() {
            self.page.bytes_mut(0..HARD_END).copy_within(metadata, meta);
        }
        self.place(meta, start, self.end);
        Ok(())
    }

    pub fn adjust_tail(&mut self, delta: i32) -> Result<(), Errno> {
        let end = shift(self.end, delta, self.start + MIN_PACKET, HARD_END)?;
        self.page.bytes_mut(self.end.min(end)..end).fill(0);
        self.place(self.meta, self.start, end);
        Ok(())
    }

    pub fn adjust_meta(&mut self, delta: i32) -> Result<(), Errno> {
        let meta = shift(self.meta, delta, HARD_START, self.start)?;
        let len = self.start - meta;
        if !len.is_multiple_of(4) || len > MAX_METADATA {
            return Err(Errno::EACCES);
        }
        self.place(meta, self.start, self.end);
        Ok(())
    }

    /// The address of `len` bytes of the packet.
    pub fn span(&self, offset: u32, len: u32) -> Result<*mut u8, Errno> {
        if offset > 0xffff || len > 0xffff {
            return Err(Errno::EFAULT);
        }
        if (offset + len) as usize > self.data().len() {
            return Err(Errno::EINVAL);
        }
        Ok(self.page.at(self.start + offset as usize))
    }
}

/// The packet of a socket buffer.
impl Packet {
    /// Its data starts after `hidden` of the bytes.
    pub fn set_for_skb(&mut self, bytes: &[u8], hidden: usize) {
        self.page.write(SKB_ORIGIN, bytes);
        self.bound(SKB_ORIGIN + hidden, SKB_ORIGIN + bytes.len());
    }

    fn bound(&mut self, start: usize, end: usize) {
        (self.meta, self.start, self.end) = (start, start, end);
    }

    /// Leaves room for `more` bytes at each end. No program that has hidden bytes can ask for that.
    fn reserve(&mut self, more: usize) -> Result<(), Errno> {
        let data = self.data();
        if data.len() + more > MAX_SKB {
            return Err(Errno::ENOMEM);
        }
        if data.start < more || data.end + more > MEMORY {
            self.page.bytes_mut(0..MEMORY).copy_within(data.clone(), SKB_ORIGIN);
            self.bound(SKB_ORIGIN, SKB_ORIGIN + data.len());
        }
        Ok(())
    }

    /// Cuts its end, or adds zeros there.
    pub fn resize(&mut self, len: usize) -> Result<(), Errno> {
        self.reserve(len.saturating_sub(self.data().len()))?;
        let end = self.start + len;
        self.page.bytes_mut(self.end.min(end)..end).fill(0);
        self.bound(self.start, end);
        Ok(())
    }

    /// Puts `len` zeros before the byte at `at`.
    pub fn insert(&mut self, at: usize, len: usize) -> Result<(), Errno> {
        if at > self.data().len() {
            return Err(Errno::ENOMEM);
        }
        self.reserve(len)?;
        self.bound(self.start - len, self.end);
        let bytes = self.page.bytes_mut(self.data());
        bytes.copy_within(len..len + at, 0);
        bytes[at..at + len].fill(0);
        Ok(())
    }

    /// Takes out `len` bytes at `at`.
    pub fn remove(&mut self, at: usize, len: usize) -> Result<(), Errno> {
        if at + len > self.data().len() {
            return Err(Errno::ENOMEM);
        }
        self.page.bytes_mut(self.data()).copy_within(..at, len);
        self.bound(self.start + len, self.end);
        Ok(())
    }
}

fn pick(value: FieldValue, meta: usize, start: usize, end: usize) -> usize {
    match value {
        FieldValue::PacketMeta => meta,
        FieldValue::PacketEnd => end,
        _ => start,
    }
}

fn shift(offset: usize, delta: i32, min: usize, max: usize) -> Result<usize, Errno> {
    let moved = offset.checked_add_signed(delta as isize);
    moved.filter(|moved| (min..=max).contains(moved)).ok_or(Errno::EINVAL)
}
