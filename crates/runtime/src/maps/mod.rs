//! Maps, with Linux's results and error codes, for one CPU.
//!
//! Every value lies in a numbered slot of memory that stays mapped as long as the map exists. So a
//! pointer to a value stays valid after a delete, and may then show another entry's bytes.

mod create;
mod links;
mod prefixes;
mod queue;
mod ring;
mod table;
mod walk;

use std::ptr;

use kopsc_isa::MapId;
use kopsc_platform::{MapDef, MapType, Special};

pub(crate) use self::create::footprint;
pub use self::links::holds_sockets;
use self::prefixes::Prefixes;
use self::queue::Queue;
pub(crate) use self::ring::Ring;
use self::table::Table;
pub(crate) use self::walk::Walk;
use crate::pages::Pages;
use crate::{Errno, Lacking};

/// The flags of an update.
const ANY: u64 = 0;
const NO_EXIST: u64 = 1;
const EXIST: u64 = 2;
const LOCK: u64 = 4;

/// A map, or a section of global data.
#[derive(Debug)]
pub struct Map {
    name: String,
    def: MapDef,
    frozen: bool,
    /// The shape of the maps in it.
    inner: Option<MapId>,
    stride: usize,
    /// The spare bytes before each value.
    lead: usize,
    /// How far into an [element](Self::element) of a hash table its value lies.
    value_offset: u64,
    /// The pointer of the last element that was found in a per-CPU table.
    found: u64,
    values: Pages,
    /// For a per-CPU array, the address of each value.
    pointers: Option<Pages>,
    store: Store,
}

/// What finds a value's slot.
#[derive(Debug)]
enum Store {
    Array,
    Hash(Table),
    Prefixes(Prefixes),
    Queue(Queue),
    Ring(Ring),
    Lacking(String),
}

#[inline]
fn index(key: &[u8], limit: u32) -> Option<u32> {
    Some(u32::from_le_bytes(*key.first_chunk()?)).filter(|&index| index < limit)
}

/// What user space can do to a map.
impl Map {
    /// Its name in the object.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its shape.
    pub fn def(&self) -> &MapDef {
        &self.def
    }

    /// The value that a program's lookup of `key` would find.
    pub fn get(&mut self, key: &[u8]) -> Option<&[u8]> {
        let fits = key.len() == self.def.key_size as usize;
        let slot = fits.then(|| self.slot(key))??;
        Some(self.value(slot))
    }

    /// Sets a value, with the flags of `bpf_map_update_elem`. A queue or a stack takes an empty
    /// key, and the value is pushed.
    pub fn update(&mut self, key: &[u8], value: &[u8], flags: u64) -> Result<(), Errno> {
        self.check_change(key)?;
        if value.len() != self.def.value_size as usize || self.holds_links() {
            return Err(Errno::EINVAL);
        }
        let slot = self.place(key, flags)?;
        // SAFETY: `value` has the size of a value.
        unsafe { self.fill(slot, value.as_ptr()) };
        Ok(())
    }

    /// Removes an entry.
    pub fn delete(&mut self, key: &[u8]) -> Result<(), Errno> {
        self.check_change(key)?;
        self.remove(key)
    }

    /// Every key with its value. Arrays come by index, queues and stacks oldest first, and other
    /// maps by the bytes of their keys. [`Machine::links`](crate::Machine::links) lists programs and maps.
    pub fn entries(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let slots = if self.holds_links() { Vec::new() } else { self.slots() };
        slots.into_iter().map(|(key, slot)| (key, self.value(slot).to_vec())).collect()
    }

    /// Why a change by user space has failed with this error.
    pub fn why(&self, errno: Errno) -> String {
        match errno {
            Errno::EPERM => "it holds constants; set them with `-G`".into(),
            Errno::E2BIG | Errno::ENOSPC => {
                format!("the entry is past its `max_entries`, {}", self.def.max_entries)
            }
            other => format!("Linux refuses the entry: {other}"),
        }
    }

    fn slots(&self) -> Vec<(Vec<u8>, u32)> {
        match &self.store {
            Store::Array => {
                (0..self.def.max_entries).map(|i| (i.to_le_bytes().into(), i)).collect()
            }
            Store::Hash(table) | Store::Prefixes(Prefixes { table, .. }) => table.entries(),
            Store::Queue(queue) => queue.slots().map(|slot| (Vec::new(), slot)).collect(),
            Store::Ring(_) | Store::Lacking(_) => Vec::new(),
        }
    }

    fn check_change(&self, key: &[u8]) -> Result<(), Errno> {
        if self.frozen {
            return Err(Errno::EPERM);
        }
        if key.len() == self.def.key_size as usize { Ok(()) } else { Err(Errno::EINVAL) }
    }

    fn value(&self, slot: u32) -> &[u8] {
        let start = self.offset(slot);
        self.values.bytes(start..start + self.def.value_size as usize)
    }
}

/// What helpers are made of. Every key has the map's key size.
impl Map {
    pub(crate) fn usable(&self) -> Result<(), Lacking> {
        let Store::Lacking(feature) = &self.store else { return Ok(()) };
        Err(Lacking::Map { name: self.name.clone(), feature: feature.clone() })
    }

    /// What [`Import::Storage`](kopsc_platform::Import::Storage) holds, if this is an array.
    pub(crate) fn storage(&self) -> Option<*mut u8> {
        let pages = self.pointers.as_ref().unwrap_or(&self.values);
        matches!(self.store, Store::Array).then(|| pages.at(0))
    }

    #[inline]
    pub(crate) fn address(&self, slot: u32) -> *mut u8 {
        self.values.at(self.offset(slot))
    }

    #[inline]
    fn offset(&self, slot: u32) -> usize {
        slot as usize * self.stride + self.lead
    }

    /// What [`Element::FINDER`](kopsc_platform::rewrite::Element::FINDER) gives. Only its value, and
    /// in an LRU table the bytes just before, are really there.
    #[inline]
    pub(crate) fn element(&mut self, key: &[u8]) -> Option<u64> {
        let slot = self.slot(key)?;
        let mut value = self.address(slot) as u64;
        if self.def.map_type == MapType::PERCPU_HASH {
            self.found = value;
            value = &raw mut self.found as u64;
        }
        Some(value - self.value_offset)
    }

    #[inline]
    pub(crate) fn slot(&mut self, key: &[u8]) -> Option<u32> {
        match &mut self.store {
            Store::Hash(table) => table.lookup(key),
            Store::Array => index(key, self.def.max_entries),
            Store::Prefixes(prefixes) => prefixes.lookup(key),
            Store::Queue(_) | Store::Ring(_) | Store::Lacking(_) => None,
        }
    }

    /// The slot that takes the new value of `key`.
    pub(crate) fn place(&mut self, key: &[u8], flags: u64) -> Result<u32, Errno> {
        let (mode, locked) = (flags & !LOCK, flags & LOCK != 0);
        let bad_lock = locked && !matches!(self.def.special, Special::Lock(_));
        let index = index(key, self.def.max_entries).ok_or(Errno::E2BIG);
        let is_indexed =
            matches!(self.def.map_type, MapType::DEVMAP | MapType::CPUMAP | MapType::XSKMAP);
        match &mut self.store {
            Store::Queue(queue) => queue.push(flags),
            _ if mode > EXIST => Err(Errno::EINVAL),
            // A plain array looks at the lock flag last; every other map looks at it first.
            Store::Array if self.def.map_type == MapType::ARRAY || !bad_lock => match index? {
                _ if mode == NO_EXIST => Err(Errno::EEXIST),
                _ if bad_lock => Err(Errno::EINVAL),
                index => Ok(index),
            },
            Store::Hash(_) if is_indexed && index.is_err() => index,
            Store::Hash(table) if !bad_lock => table.place(key, mode, locked),
            Store::Prefixes(prefixes) if !locked => prefixes.place(key, mode),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Copies a value into a slot, all but its spin lock.
    ///
    /// # Safety
    ///
    /// `value` points to as many bytes as a value has. They may lie in this map.
    pub(crate) unsafe fn fill(&mut self, slot: u32, value: *const u8) {
        let (target, size) = (self.address(slot), self.def.value_size as usize);
        let (before, after) = match self.def.special {
            Special::Lock(offset) => (offset as usize, (offset + Special::LOCK_SIZE) as usize),
            _ => (size, size),
        };
        // SAFETY: both have `size` bytes, and creation checked that the lock lies within them.
        unsafe {
            ptr::copy(value, target, before);
            if after < size {
                ptr::copy(value.add(after), target.add(after), size - after);
            }
        }
    }

    pub(crate) fn remove(&mut self, key: &[u8]) -> Result<(), Errno> {
        match &mut self.store {
            Store::Hash(table) => table.remove(key),
            Store::Prefixes(prefixes) => prefixes.remove(key),
            _ => Err(Errno::EINVAL),
        }
    }

    /// The slot of the next value of a queue or a stack.
    pub(crate) fn next(&mut self, remove: bool) -> Option<u32> {
        let Store::Queue(queue) = &mut self.store else { return None };
        if remove { queue.pop() } else { queue.peek() }
    }

    pub(crate) fn ring(&mut self) -> Option<&mut Ring> {
        if let Store::Ring(ring) = &mut self.store { Some(ring) } else { None }
    }

    pub(crate) fn drain(&mut self) -> Vec<Vec<u8>> {
        self.ring().map(Ring::drain).unwrap_or_default()
    }
}
