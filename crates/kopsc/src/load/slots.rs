//! The slots of program arrays that hold a module's stubs.

use std::io;
use std::os::fd::OwnedFd;

use kopsc_elf::Entry;

use super::LoadError;
use super::bpf::{Kind, Map};
use super::error::Doing;
use super::maps::{Maps, Origin};
use super::record::Record;

/// Slots that have been filled, and what each held before. Dropping this keeps them filled.
#[derive(Default)]
pub struct Filled<'a>(Vec<(&'a Map, u32, Option<OwnedFd>)>);

impl<'a> Filled<'a> {
    /// Gives the arrays of one origin the programs that the object starts them with, of those that
    /// have a stub.
    pub fn add(
        &mut self,
        maps: &'a Maps,
        origin: Origin,
        stubs: &[(&str, &OwnedFd)],
    ) -> Result<(), LoadError> {
        for array in maps.iter().filter(|held| held.origin == origin) {
            for (key, entry) in &array.wanted.entries {
                let Entry::Program(name) = entry else { continue };
                let Some(&(_, stub)) = stubs.iter().find(|stub| stub.0 == name) else { continue };
                let action =
                    format_args!("put `{name}` into entry {key} of `{}`", array.wanted.name);
                self.set(&array.map, *key, stub).doing(action)?;
            }
        }
        Ok(())
    }

    fn set(&mut self, array: &'a Map, key: u32, stub: &OwnedFd) -> io::Result<()> {
        let before = array.slot(key)?.map(|id| Kind::Program.by_id(id)).transpose()?.flatten();
        array.set_slot(key, Some(stub))?;
        self.0.push((array, key, before));
        Ok(())
    }

    pub fn undo(self) -> Result<(), LoadError> {
        let mut slots = self.0.iter().rev();
        let undone =
            slots.try_for_each(|(array, key, before)| array.set_slot(*key, before.as_ref()));
        undone.doing("restore a program array")
    }
}

/// Takes a module's stubs out of its own arrays. Each of these is held by a stub, so nothing else
/// would free them while a process has one open.
pub fn empty(record: &Record) -> Result<(), LoadError> {
    let is_own = |id| record.loaded.programs.iter().any(|program| program.id == id);
    let empty = |id| -> io::Result<()> {
        let Some(array) = Map::by_id(id)? else { return Ok(()) };
        for key in 0..array.def.max_entries {
            if array.slot(key)?.is_some_and(is_own) {
                array.set_slot(key, None)?;
            }
        }
        Ok(())
    };
    record.own_arrays().try_for_each(empty).doing("empty a program array")
}
