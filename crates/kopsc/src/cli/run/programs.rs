//! The programs that a run can enter: the chosen one, and those that it can tail-call.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use kopsc::{InputError, Object};
use kopsc_elf::{Entry, Map, Program};
use kopsc_isa::{MapId, Slot};

/// Takes every other program out of the object, and puts the chosen one first.
pub fn keep_reachable(object: &mut Object, wanted: Option<&str>) -> Result<()> {
    let mut kept = vec![choose(object, wanted)?];
    let (mut pending, mut seen) = (Vec::from_iter(maps_of(kept[0])), BTreeSet::new());
    while let Some(id) = pending.pop() {
        let Some(map) = object.maps.get(id).filter(|_| seen.insert(id)) else { continue };
        for (_, entry) in &map.entries {
            match entry {
                Entry::Map(inner) => pending.push(*inner),
                Entry::Program(name) if kept.iter().any(|program| program.name == *name) => {}
                Entry::Program(name) => {
                    let Some(callee) = named(object, name) else { continue };
                    ensure!(
                        callee.hook == kept[0].hook,
                        "map `{}` cannot hold `{name}`: Linux lets `{}` tail-call only programs of its own type, and their sections are `{}` and `{}`",
                        map.name,
                        kept[0].name,
                        callee.section,
                        kept[0].section,
                    );
                    pending.extend(maps_of(callee));
                    kept.push(callee);
                }
            }
        }
    }
    object.programs = kept.into_iter().cloned().collect();
    Ok(())
}

/// The maps that the object's programs can reach, those with these names, and its global data.
pub fn maps_in_use(object: &Object, names: &[&str]) -> BTreeSet<MapId> {
    let is_named = |map: &Map| map.data.is_some() || names.contains(&map.name.as_str());
    let named = object.maps.iter().filter(|(_, map)| is_named(map)).map(|(id, _)| id);
    let mut pending: Vec<_> = object.programs.iter().flat_map(maps_of).chain(named).collect();
    let mut all = BTreeSet::new();
    while let Some(id) = pending.pop() {
        let Some(map) = object.maps.get(id).filter(|_| all.insert(id)) else { continue };
        let held = map.entries.iter().filter_map(|(_, entry)| match *entry {
            Entry::Map(inner) => Some(inner),
            Entry::Program(_) => None,
        });
        pending.extend(held.chain(map.inner));
    }
    all
}

fn named<'a>(object: &'a Object, name: &str) -> Option<&'a Program> {
    object.programs.iter().find(|program| program.name == name)
}

/// Unless one is `wanted`, it is the only program, or the only one that no map holds.
fn choose<'a>(object: &'a Object, wanted: Option<&str>) -> Result<&'a Program> {
    let present = || object.programs.iter().map(|program| program.name.clone()).collect::<Vec<_>>();
    if let Some(wanted) = wanted {
        let unknown = || InputError::NoSuchProgram { wanted: wanted.into(), present: present() };
        return Ok(named(object, wanted).ok_or_else(unknown)?);
    }
    let entries = || object.maps.values().iter().flat_map(|map| &map.entries);
    let is_root = |program: &&Program| {
        let itself = Entry::Program(program.name.clone());
        object.programs.len() == 1 || entries().all(|(_, entry)| *entry != itself)
    };
    match object.programs.iter().filter(is_root).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => bail!(
            "the object has several programs; pick one with `--program`: {}",
            present().join(", ")
        ),
    }
}

fn maps_of(program: &Program) -> impl Iterator<Item = MapId> {
    let loads = program.slots.iter().filter(|slot| slot.opcode == Slot::LOAD_WIDE);
    loads
        .filter(|slot| matches!(slot.src, Slot::SRC_MAP | Slot::SRC_MAP_VALUE))
        .map(|slot| MapId(slot.imm as u32))
}
