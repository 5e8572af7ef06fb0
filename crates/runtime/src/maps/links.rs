//! Maps that hold programs, sockets or other maps.
//!
//! A value is a word: 0 for none, or else the [`handle`] of a map, one more than the number of a
//! socket, or the address of a program's [stub](crate::stubs).

use kopsc_elf::{Entry, Object};
use kopsc_isa::MapId;
use kopsc_platform::stub::MAX_TAIL_CALLS;
use kopsc_platform::{MapDef, MapOp, MapType};

use super::{ANY, Map};
use crate::helpers::handle;
use crate::{Errno, Error, Lacking, Machine};

/// `BPF_F_INNER_MAP`, which lets arrays of any length stand for each other.
const ANY_LENGTH: u32 = 1 << 12;

/// Whether it is a map of sockets. The runtime only redirects through one.
pub fn holds_sockets(map_type: MapType) -> bool {
    matches!(map_type, MapType::SOCKMAP | MapType::SOCKHASH)
}

impl Map {
    /// Whether it holds programs, sockets or maps. See [`Machine::link`].
    #[inline]
    pub fn holds_links(&self) -> bool {
        let map_type = self.def.map_type;
        matches!(map_type, MapType::PROG_ARRAY | MapType::ARRAY_OF_MAPS | MapType::HASH_OF_MAPS)
            || holds_sockets(map_type)
    }

    /// Whether a helper can be given it, for this operation if the helper is one.
    pub(crate) fn serves(&self, op: Option<MapOp>) -> Result<(), Lacking> {
        self.usable()?;
        if op.is_some() && holds_sockets(self.def.map_type) {
            return Err(Lacking::Sockets(self.name.clone()));
        }
        Ok(())
    }

    /// What it holds at a key.
    pub(crate) fn link_at(&mut self, key: &[u8]) -> Option<u64> {
        self.slot(key).map(|slot| self.link_in(slot)).filter(|&link| link != 0)
    }

    #[inline]
    pub(crate) fn link_in(&self, slot: u32) -> u64 {
        u64::from_ne_bytes(self.values.read(self.offset(slot)))
    }

    fn set_link(&mut self, key: &[u8], link: u64) -> Result<(), Errno> {
        self.check_change(key)?;
        let slot = self.place(key, ANY)?;
        self.values.write(self.offset(slot), &link.to_ne_bytes());
        Ok(())
    }
}

/// Whether code that was verified for one map is safe with the other.
fn is_alike(shape: &MapDef, other: &MapDef) -> bool {
    let is_bounded = shape.map_type.storage().is_some() && shape.flags & ANY_LENGTH == 0;
    let max_entries = if is_bounded { other.max_entries } else { shape.max_entries };
    *shape == MapDef { max_entries, ..other.clone() }
}

impl Machine {
    /// Puts the program with this name into a program array, or the map into a map of maps. A map
    /// of sockets gets an established TCP socket, which redirects then call by that name.
    pub fn link(&mut self, map: &str, key: &[u8], name: &str) -> Result<(), Error> {
        let bad = |why: String| Error::BadEntry { map: map.into(), why };
        let outer = self.map_named(map).filter(|&id| self.maps[id].holds_links());
        let outer = outer.ok_or_else(|| bad("it holds no programs, sockets or maps".into()))?;
        let link = if self.maps[outer].def.map_type == MapType::PROG_ARRAY {
            let place = self.watch.place_of(name);
            self.stubs
                .address(place.ok_or_else(|| bad(format!("the object has no program `{name}`")))?)
        } else if holds_sockets(self.maps[outer].def.map_type) {
            self.connections.push(name.into());
            self.connections.len() as u64
        } else {
            let inner = self.map_named(name);
            let inner = inner.ok_or_else(|| bad(format!("the object has no map `{name}`")))?;
            self.maps[inner].usable()?;
            let shape = self.maps[outer].inner.map(|shape| &self.maps[shape].def);
            if !shape.is_some_and(|shape| is_alike(shape, &self.maps[inner].def)) {
                return Err(bad(format!(
                    "`{name}` differs from the maps that it is declared to hold"
                )));
            }
            handle(inner)
        };
        self.put_link(outer, key, link)
    }

    fn put_link(&mut self, id: MapId, key: &[u8], link: u64) -> Result<(), Error> {
        let map = &mut self.maps[id];
        map.usable()?;
        let refused =
            |map: &Map, errno| Error::BadEntry { map: map.name.clone(), why: map.why(errno) };
        map.set_link(key, link).map_err(|errno| refused(map, errno))
    }

    /// The keys of a map of programs, sockets or maps, each with the name of what it holds.
    pub fn links(&self, map: &str) -> Vec<(Vec<u8>, &str)> {
        let map = self.map_named(map).map(|id| &self.maps[id]).filter(|map| map.holds_links());
        let Some(map) = map else { return Vec::new() };
        let links = map.slots().into_iter().map(|(key, slot)| (key, map.link_in(slot)));
        let name = |link: u64| match map.def.map_type {
            MapType::PROG_ARRAY => self.program_name(self.stubs.number(link)),
            other if holds_sockets(other) => &self.connections[link as usize - 1],
            _ => self.maps[MapId(link as u32)].name(),
        };
        links.filter(|entry| entry.1 != 0).map(|(key, link)| (key, name(link))).collect()
    }

    /// Makes the links that the object declares. A program that was taken out of the object keeps
    /// its slot, so that a call of it is an error and not a miss.
    pub(crate) fn link_first_entries(&mut self, object: &Object) -> Result<(), Error> {
        for (id, map) in object.maps.iter() {
            if self.maps[id].usable().is_err() {
                continue;
            }
            for (index, entry) in &map.entries {
                let key = index.to_le_bytes();
                match entry {
                    Entry::Map(inner) if self.maps[*inner].usable().is_err() => {
                        let feature = format!("the map `{}` in it", self.maps[*inner].name);
                        self.maps[id].store = super::Store::Lacking(feature);
                        break;
                    }
                    Entry::Map(inner) => self.link(&map.name, &key, &object.maps[*inner].name)?,
                    Entry::Program(name) if self.watch.place_of(name).is_some() => {
                        self.link(&map.name, &key, name)?;
                    }
                    Entry::Program(name) => {
                        self.put_link(
                            id,
                            &key,
                            self.stubs.address(self.hooks.len() + self.absent.len()),
                        )?;
                        self.absent.push(name.clone());
                    }
                }
            }
        }
        Ok(())
    }

    /// The number of the program that a tail call enters, if the call succeeds. It is then counted.
    #[inline]
    pub(crate) fn take_tail_call(&mut self, map: MapId, index: u32) -> Option<usize> {
        let map = self.maps.get(map).filter(|map| index < map.def.max_entries)?;
        let program = self.stubs.number(Some(map.link_in(index)).filter(|&link| link != 0)?);
        (self.chain.len() < MAX_TAIL_CALLS).then(|| self.chain.push(program))?;
        self.running = Some(program);
        Some(program)
    }

    pub(crate) fn program_name(&self, program: usize) -> &str {
        match program.checked_sub(self.hooks.len()) {
            Some(absent) => &self.absent[absent],
            None => self.watch.name(program),
        }
    }

    /// The programs that the last run entered by tail calls, in order.
    pub fn tail_calls(&self) -> impl Iterator<Item = &str> {
        self.chain.iter().map(|&program| self.program_name(program))
    }

    /// The one of them in which it ended, or was cancelled or stopped.
    pub fn last_callee(&self) -> Option<&str> {
        self.running.map(|program| self.program_name(program))
    }
}
