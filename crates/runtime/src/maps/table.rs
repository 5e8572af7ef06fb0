//! The keys of a hash map. Each has a slot, which says where its value lies.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::{EXIST, NO_EXIST};
use crate::Errno;

#[derive(Debug)]
pub(super) struct Table {
    slots: HashTable<u32>,
    /// The key of each slot that was ever used.
    keys: Vec<u8>,
    key_size: usize,
    capacity: usize,
    free: Vec<u32>,
    /// For each slot, whether it was looked up since the hand last passed it.
    referenced: Vec<bool>,
    /// Where the search for an entry to evict goes on.
    hand: usize,
    policy: Policy,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    /// Whether a full table makes room for a new key.
    pub evicts: bool,
    /// Whether a key keeps its slot when it gets a new value. If not, a pointer from an earlier
    /// lookup still shows the old value.
    pub in_place: bool,
}

#[inline]
fn hash(key: &[u8]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    hasher.write(key);
    hasher.finish()
}

/// Compares keys of one size. Most are too short to repay a call to `memcmp`.
#[inline]
fn same(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(key: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (key.first_chunk(), key.last_chunk())
    }
    match a.len() {
        4..8 => ends::<4>(a) == ends::<4>(b),
        8..=16 => ends::<8>(a) == ends::<8>(b),
        _ => a == b,
    }
}

#[inline]
fn key_of(keys: &[u8], key_size: usize, slot: u32) -> &[u8] {
    &keys[slot as usize * key_size..][..key_size]
}

impl Table {
    /// Slots go up to `capacity` itself: a full table needs a spare one to replace a value.
    pub fn new(key_size: u32, capacity: u32, policy: Policy) -> Self {
        Self {
            slots: HashTable::new(),
            keys: Vec::new(),
            key_size: key_size as usize,
            capacity: capacity as usize,
            free: Vec::new(),
            referenced: Vec::new(),
            hand: 0,
            policy,
        }
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.slots.find(hash(key), |&slot| same(key, self.key(slot))).copied()
    }

    /// As `find`, and counts as a use of the entry.
    #[inline]
    pub fn lookup(&mut self, key: &[u8]) -> Option<u32> {
        let slot = self.find(key)?;
        if self.policy.evicts {
            self.referenced[slot as usize] = true;
        }
        Some(slot)
    }

    #[inline]
    fn key(&self, slot: u32) -> &[u8] {
        key_of(&self.keys, self.key_size, slot)
    }

    /// The slot that takes the new value of `key`.
    pub fn place(&mut self, key: &[u8], mode: u64, keep_slot: bool) -> Result<u32, Errno> {
        match self.lookup(key) {
            Some(_) if mode == NO_EXIST => Err(Errno::EEXIST),
            Some(slot) if keep_slot || self.policy.in_place => Ok(slot),
            Some(old) => {
                let new = self.take_slot(key);
                self.referenced[new as usize] = true;
                if let Some(entry) = self.slots.find_mut(hash(key), |&slot| slot == old) {
                    *entry = new;
                }
                self.free.push(old);
                Ok(new)
            }
            None if mode == EXIST => Err(Errno::ENOENT),
            None => self.insert(key),
        }
    }

    fn insert(&mut self, key: &[u8]) -> Result<u32, Errno> {
        if self.slots.len() == self.capacity && !self.policy.evicts {
            return Err(Errno::E2BIG);
        }
        while self.slots.len() == self.capacity {
            self.advance_hand();
        }
        let slot = self.take_slot(key);
        let (keys, key_size) = (&self.keys, self.key_size);
        self.slots.insert_unique(hash(key), slot, |&slot| hash(key_of(keys, key_size, slot)));
        Ok(slot)
    }

    fn take_slot(&mut self, key: &[u8]) -> u32 {
        let Some(slot) = self.free.pop() else {
            self.keys.extend_from_slice(key);
            self.referenced.push(false);
            return self.referenced.len() as u32 - 1;
        };
        self.keys[slot as usize * self.key_size..][..self.key_size].copy_from_slice(key);
        self.referenced[slot as usize] = false;
        slot
    }

    /// Evicts the entry under the hand, or takes away its second chance.
    fn advance_hand(&mut self) {
        let slot = self.hand;
        self.hand = (slot + 1) % self.referenced.len();
        if !std::mem::take(&mut self.referenced[slot]) {
            self.release(slot as u32);
        }
    }

    fn release(&mut self, slot: u32) {
        if let Ok(entry) = self.slots.find_entry(hash(self.key(slot)), |&other| other == slot) {
            entry.remove();
            self.free.push(slot);
        }
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<(), Errno> {
        let slot = self.find(key).ok_or(Errno::ENOENT)?;
        self.release(slot);
        Ok(())
    }

    /// Every key, by its slot. That order is the same on every host.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut slots: Vec<u32> = self.slots.iter().copied().collect();
        slots.sort_unstable();
        slots.into_iter().map(|slot| self.key(slot))
    }

    pub fn entries(&self) -> Vec<(Vec<u8>, u32)> {
        let mut entries: Vec<_> =
            self.slots.iter().map(|&slot| (self.key(slot).to_vec(), slot)).collect();
        entries.sort();
        entries
    }
}
