//! The programs that a run can enter: the chosen one, and those that it can tail-call.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use kopsc::{InputError, Object};
use kopsc_elf::{Entry, Program};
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
    loads.filter(|slot| slot.src == Slot::SRC_MAP).map(|slot| MapId(slot.imm as u32))
}
