//! A walk over the entries of a map that may change meanwhile.

use std::ops::Range;

use super::{Map, Store};

/// It meets each key that the map had at its start, unless that is gone by its turn.
#[derive(Debug)]
pub(crate) struct Walk {
    turns: Range<u32>,
    /// Those of a hash map, one after another. An array's follow from the turn.
    keys: Vec<u8>,
    /// The key in turn, which is aligned as an allocation is.
    key: Vec<u8>,
}

impl Map {
    pub(crate) fn walk(&self) -> Walk {
        let (count, keys) = match &self.store {
            Store::Array => (self.def.max_entries, Vec::new()),
            Store::Hash(table) => {
                let keys = table.keys();
                (keys.len() as u32, keys.flatten().copied().collect())
            }
            _ => (0, Vec::new()),
        };
        Walk { turns: 0..count, keys, key: vec![0; self.def.key_size as usize] }
    }
}

impl Walk {
    /// The next key, and the address of its value.
    pub fn next(&mut self, map: &Map) -> Option<(&[u8], *mut u8)> {
        let size = self.key.len();
        let slot = self.turns.find_map(|turn| {
            let Store::Hash(table) = &map.store else {
                self.key.copy_from_slice(&turn.to_le_bytes());
                return Some(turn);
            };
            self.key.copy_from_slice(&self.keys[turn as usize * size..][..size]);
            table.find(&self.key)
        })?;
        Some((&self.key, map.address(slot)))
    }
}
