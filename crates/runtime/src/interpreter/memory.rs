//! The addresses that interpreted programs see, and the check of every access.
//!
//! An address is a kind of region (4 bits), the region's number (24 bits) and an offset (36 bits,
//! with the region's start in the middle). Each call, each move of the packet and each record gets
//! a new number, so a pointer that outlives its region names one that is gone.

use std::collections::{BTreeMap, HashMap};

use kopsc_isa::{FRAME_SIZE, InsnId, MAX_CANCELLABLE_FRAMES, MAX_FRAMES, MapId};
use kopsc_platform::{Access, FieldValue, MapDef, Special};

use super::loan::Loans;
use super::resident::Residents;
use crate::{FaultKind, Machine, Region};

const OFFSET_BITS: u32 = 36;
const NUMBER_BITS: u32 = 24;
const MIDDLE: i64 = 1 << (OFFSET_BITS - 1);
/// By their kinds, from 1 on. Small numbers of either sign are no addresses.
#[rustfmt::skip]
const REGIONS: [Region; 10] = [
    Region::Context, Region::Packet, Region::Stack, Region::Map, Region::Value, Region::Record,
    Region::Socket, Region::Kernel, Region::Buffer, Region::Function,
];

/// An address, taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pointer {
    pub region: Region,
    pub number: u32,
    pub offset: i64,
}

impl Pointer {
    pub fn of(address: u64) -> Option<Self> {
        let kind = (address >> (OFFSET_BITS + NUMBER_BITS)) as usize;
        Some(Self {
            region: *REGIONS.get(kind.wrapping_sub(1))?,
            number: wrap((address >> OFFSET_BITS) as u32),
            offset: (address % (1 << OFFSET_BITS)) as i64 - MIDDLE,
        })
    }
}

fn wrap(number: u32) -> u32 {
    number % (1 << NUMBER_BITS)
}

pub(super) fn address(region: Region, number: u32, offset: usize) -> u64 {
    let start = ((region as u64 + 1) << NUMBER_BITS | u64::from(wrap(number))) << OFFSET_BITS;
    start + MIDDLE as u64 + offset as u64
}

#[repr(align(8))]
struct Bytes([u8; FRAME_SIZE]);

struct Frame {
    number: u32,
    bytes: Bytes,
    /// A bit for each word that holds a pointer, from the lowest address up.
    spills: u64,
}

/// The bits of the words that some bytes of a frame touch.
fn words(offset: i64, size: u64) -> u64 {
    let start = offset + FRAME_SIZE as i64;
    (start / 8..(start + size as i64 + 7) / 8).fold(0, |bits, word| bits | 1 << word)
}

/// Host memory that a program was handed.
#[derive(Clone, Copy)]
struct Grant {
    host: *mut u8,
    len: u32,
}

/// The regions of one run.
#[derive(Default)]
pub(super) struct Memory {
    /// Whether the program can be cancelled, and so may have more frames.
    pub is_deep: bool,
    /// The live frames, the entry's first.
    frames: Vec<Frame>,
    calls: u32,
    moves: u32,
    values: Vec<(Grant, MapId)>,
    value_numbers: HashMap<*mut u8, u32>,
    records: HashMap<u32, Grant>,
    reservations: u32,
    pub is_packet_read_only: bool,
    pub loans: Loans,
    pub residents: Residents,
    /// What must be given back, by its address: where it was taken, and what it is.
    pub held: BTreeMap<u64, (InsnId, &'static str)>,
}

impl Memory {
    /// Opens a zeroed frame and returns its frame pointer.
    pub fn enter(&mut self) -> Result<u64, FaultKind> {
        if self.frames.len() == if self.is_deep { MAX_CANCELLABLE_FRAMES } else { MAX_FRAMES } {
            return Err(FaultKind::TooDeep);
        }
        self.calls = wrap(self.calls + 1);
        while self.frames.iter().any(|frame| frame.number == self.calls) {
            self.calls = wrap(self.calls + 1);
        }
        self.frames.push(Frame { number: self.calls, bytes: Bytes([0; FRAME_SIZE]), spills: 0 });
        Ok(address(Region::Stack, self.calls, 0))
    }

    pub fn leave(&mut self) {
        if let Some(Frame { number, .. }) = self.frames.pop() {
            self.residents.leave(address(Region::Stack, number, 0));
        }
    }

    fn frame(&mut self, number: u32) -> Option<&mut Frame> {
        self.frames.iter_mut().rfind(|frame| frame.number == number)
    }

    /// Notes that the word which was just stored at `address` is a pointer, if it is in a frame.
    pub fn mark_spill(&mut self, address: u64) {
        if let Some((frame, bit)) = self.word_at(address) {
            self.frames[frame].spills |= bit;
        }
    }

    /// Whether the word which was just loaded from `address` is a pointer in a frame.
    pub fn is_spill(&self, address: u64) -> bool {
        self.word_at(address).is_some_and(|(frame, bit)| self.frames[frame].spills & bit != 0)
    }

    fn word_at(&self, address: u64) -> Option<(usize, u64)> {
        let at = Pointer::of(address).filter(|p| p.region == Region::Stack && p.offset % 8 == 0)?;
        Some((
            self.frames.iter().rposition(|frame| frame.number == at.number)?,
            words(at.offset, 8),
        ))
    }

    /// Makes each NULL in the frames a number.
    pub fn unmark_nulls(&mut self) {
        for frame in &mut self.frames {
            let words = frame.bytes.0.as_chunks::<8>().0.iter();
            frame.spills &= words.rfold(0, |bits, word| bits << 1 | u64::from(*word != [0; 8]));
        }
    }

    /// The value of one of the context's pointers into the packet.
    pub fn packet_pointer(&self, machine: &Machine, value: FieldValue) -> u64 {
        let start = address(Region::Packet, self.moves, machine.packet.offset(value));
        start - machine.packet.data().start as u64
    }

    pub fn void_packet_pointers(&mut self) {
        self.moves = wrap(self.moves + 1);
    }

    /// The address of the value of `map` that lies at `host`. It is the same each time.
    pub fn grant_value(&mut self, host: *mut u8, map: MapId, def: &MapDef) -> u64 {
        let number = self.value_numbers.entry(host).or_insert_with(|| {
            self.values.push((Grant { host, len: def.value_size }, map));
            self.values.len() as u32 - 1
        });
        address(Region::Value, *number, 0)
    }

    pub fn grant_record(&mut self, host: *mut u8, len: u32) -> u64 {
        self.reservations = wrap(self.reservations + 1);
        self.records.insert(self.reservations, Grant { host, len });
        address(Region::Record, self.reservations, 0)
    }

    /// Ends the record that starts at `address`, if there is one, and returns its host address.
    pub fn release_record(&mut self, address: u64) -> Option<*mut u8> {
        let pointer =
            Pointer::of(address).filter(|p| p.region == Region::Record && p.offset == 0)?;
        self.held.remove(&address);
        self.records.remove(&pointer.number).map(|grant| grant.host)
    }

    /// Whether `address` is that of the spin lock in a map value.
    pub fn is_lock(&self, machine: &Machine, address: u64) -> bool {
        let pointer = Pointer::of(address).filter(|pointer| pointer.region == Region::Value);
        let found = pointer.and_then(|p| Some((self.values.get(p.number as usize)?.1, p.offset)));
        found.is_some_and(|(map, offset)| lock_of(machine.maps[map].def()) == Some(offset))
    }

    /// The host address of `size` bytes. It holds until the next call of a function or a helper.
    pub fn resolve(
        &mut self,
        machine: &Machine,
        address: u64,
        size: u64,
        access: Access,
    ) -> Result<*mut u8, FaultKind> {
        let pointer = Pointer::of(address).ok_or(FaultKind::WildPointer(address))?;
        let Pointer { region, number, offset } = pointer;
        let stale = FaultKind::Stale(region);
        // The host address of offset 0, and the offsets that exist.
        let (origin, start, end) = match region {
            Region::Context | Region::Map | Region::Function => {
                return Err(FaultKind::Forbidden(region));
            }
            Region::Socket | Region::Kernel | Region::Buffer => {
                let bytes = self.loans.find(address, &self.held)?.memory(access);
                let bytes = bytes.ok_or(FaultKind::Forbidden(region))?;
                (bytes.as_mut_ptr(), 0, bytes.len() as i64)
            }
            Region::Stack => {
                let frame = self.frame(number).ok_or(stale)?;
                (frame.bytes.0.as_mut_ptr_range().end, -(FRAME_SIZE as i64), 0)
            }
            Region::Packet if number != self.moves => return Err(stale),
            Region::Packet if self.is_packet_read_only && access.writes() => {
                return Err(FaultKind::Forbidden(region));
            }
            Region::Packet => {
                let (packet, data) = (&machine.packet, machine.packet.data());
                (packet.page.at(data.start), -(packet.metadata().len() as i64), data.len() as i64)
            }
            Region::Value => {
                let value = self.values.get(number as usize);
                let &(grant, map) = value.ok_or(FaultKind::WildPointer(address))?;
                if !allows(machine.maps[map].def(), offset, size, access) {
                    return Err(FaultKind::Forbidden(region));
                }
                (grant.host, 0, grant.len.into())
            }
            Region::Record => {
                let grant = self.records.get(&number).ok_or(stale)?;
                (grant.host, 0, grant.len.into())
            }
        };
        if offset < start || offset.saturating_add_unsigned(size) > end {
            return Err(FaultKind::OutOfBounds { region, offset, size });
        }
        if region == Region::Stack {
            self.residents.touch(address, size, access)?;
            let frame = self.frame(number).filter(|frame| frame.spills != 0 && access.writes());
            frame.into_iter().for_each(|frame| frame.spills &= !words(offset, size));
        }
        Ok(origin.wrapping_offset(offset as isize))
    }
}

fn lock_of(def: &MapDef) -> Option<i64> {
    if let Special::Lock(offset) = def.special { Some(offset.into()) } else { None }
}

fn allows(def: &MapDef, offset: i64, size: u64, access: Access) -> bool {
    let touches = |lock: i64| {
        offset < lock + i64::from(Special::LOCK_SIZE) && lock < offset.saturating_add_unsigned(size)
    };
    (def.is_readable() || !access.reads())
        && (def.is_writable() || !access.writes())
        && !lock_of(def).is_some_and(touches)
}
