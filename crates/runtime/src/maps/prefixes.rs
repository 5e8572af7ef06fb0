//! The keys of a longest-prefix-match map: a length in bits, and then the prefix.

use std::collections::BTreeMap;

use super::table::{Policy, Table};
use crate::Errno;

#[derive(Debug)]
pub(super) struct Prefixes {
    /// The keys, with zeros after each prefix.
    pub table: Table,
    /// How many keys have each length.
    lengths: BTreeMap<u32, u32>,
    masked: Vec<u8>,
}

fn length(key: &[u8]) -> Result<u32, Errno> {
    let (length, prefix) = key.split_first_chunk().ok_or(Errno::EINVAL)?;
    let length = u32::from_le_bytes(*length);
    if length as usize > prefix.len() * 8 { Err(Errno::EINVAL) } else { Ok(length) }
}

fn mask<'a>(out: &'a mut Vec<u8>, key: &[u8], length: u32) -> &'a [u8] {
    let kept = |index: u32| (0xff00_u16 >> length.saturating_sub(index * 8).min(8)) as u8;
    out.clear();
    out.extend(length.to_le_bytes());
    out.extend(key[4..].iter().zip(0..).map(|(byte, index)| byte & kept(index)));
    out
}

impl Prefixes {
    pub fn new(key_size: u32, capacity: u32) -> Self {
        let table = Table::new(key_size, capacity, Policy { evicts: false, in_place: false });
        Self { table, lengths: BTreeMap::new(), masked: Vec::new() }
    }

    pub fn lookup(&mut self, key: &[u8]) -> Option<u32> {
        let mut lengths = self.lengths.range(..=length(key).ok()?).rev();
        lengths.find_map(|(&length, _)| self.table.find(mask(&mut self.masked, key, length)))
    }

    pub fn place(&mut self, key: &[u8], mode: u64) -> Result<u32, Errno> {
        let length = length(key)?;
        let key = mask(&mut self.masked, key, length);
        let is_new = self.table.find(key).is_none();
        let full = |errno| if errno == Errno::E2BIG { Errno::ENOSPC } else { errno };
        let slot = self.table.place(key, mode, false).map_err(full)?;
        *self.lengths.entry(length).or_default() += u32::from(is_new);
        Ok(slot)
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<(), Errno> {
        let length = length(key)?;
        self.table.remove(mask(&mut self.masked, key, length))?;
        if let Some(count @ 2..) = self.lengths.remove(&length) {
            self.lengths.insert(length, count - 1);
        }
        Ok(())
    }
}
