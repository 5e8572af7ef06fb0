//! Sections of global data, each of which becomes an array of one value or moves into the heap.

use std::collections::{HashMap, HashSet};

use kopsc_btf::Btf;
use kopsc_platform::{MapDef, Special};

use super::file::{File, Section, SectionIndex, damaged};
use super::maps::Maps;
use super::variables::Variables;
use super::{ReadError, Result, fields};
use crate::{Global, HeapError, HeapKind, Map, MapData};

/// The section of the variables in address space 1.
pub(super) const ARENA_SECTION: &str = ".addr_space.1";

/// Makes the maps. It returns the sections that belong in a heap of this kind instead.
pub(super) fn add_sections<'f>(
    maps: &mut Maps,
    file: &'f File,
    btf: &Btf,
    variables: &Variables,
    heap: Option<HeapKind>,
) -> Result<Vec<(&'f Section<'f>, Vec<Global>)>> {
    let mut by_section = globals_by_section(file, heap)?;
    let (mut for_heap, linked) = (Vec::new(), linked_constants(file));
    for section in file.sections.iter().filter(|section| !section.is_code && section.size > 0) {
        let globals = by_section.remove(&section.index).unwrap_or_default();
        if heap.is_some() && section.name == ARENA_SECTION {
            for_heap.push((section, globals));
            continue;
        }
        let frozen = section.belongs_to(".rodata");
        if !(frozen || section.belongs_to(".data") || section.belongs_to(".bss")) {
            continue;
        }
        let mut map = Map::of_data(section.name, MapData { frozen, ..MapData::default() });
        map.def.value_size = section.size.try_into().unwrap_or(u32::MAX);
        let variables = variables.of(section)?.unwrap_or_default();
        fields::find(&mut map, btf, variables.iter().map(|v| (v.offset, v.id)));
        let is_plain = map.def.special == Special::None;
        if is_plain && (!frozen || linked.contains(&section.index)) && heap == Some(HeapKind::Kflex)
        {
            for_heap.push((section, globals));
            continue;
        }
        let mut bytes = maps.allot(section.size)?;
        bytes[..section.bytes.len()].copy_from_slice(section.bytes);
        let addresses = section.relocations.keys().copied().collect();
        map.data = Some(MapData { bytes, frozen, globals, addresses });
        // User space maps globals into its memory, which the kernel allows only for plain data.
        if is_plain {
            map.def.flags |= MapDef::MAPPABLE;
        }
        maps.data.insert(section.index, maps.list.push(map));
    }
    Ok(for_heap)
}

/// The constants that data points to, and those that point. Only in the heap can data hold their
/// addresses, and Rust's tables of strings and slices need that. None if data points to code.
fn linked_constants(file: &File) -> HashSet<SectionIndex> {
    let is_data =
        |section: &Section| [".rodata", ".data", ".bss"].iter().any(|it| section.belongs_to(it));
    let holders = file.sections.iter().filter(|it| is_data(it) && !it.relocations.is_empty());
    let ends = holders.flat_map(|holder| {
        holder
            .relocations
            .values()
            .map(|&symbol| file.symbols[symbol].section)
            .chain([holder.index])
    });
    let linked = HashSet::from_iter(ends);
    let can_move = file.section_named(crate::cancel::SECTION).is_some()
        && linked
            .iter()
            .all(|&index| file.sections.get(index).is_some_and(|it| is_data(it) && it.size > 0));
    if can_move { linked } else { HashSet::new() }
}

fn globals_by_section(
    file: &File,
    heap: Option<HeapKind>,
) -> Result<HashMap<SectionIndex, Vec<Global>>> {
    let mut globals: HashMap<_, Vec<_>> = HashMap::new();
    for symbol in file.symbols.iter().filter(|symbol| symbol.is_variable) {
        let (Ok(offset), Ok(size)) = (symbol.offset.try_into(), symbol.size.try_into()) else {
            let end = symbol.offset.saturating_add(symbol.size);
            if file.sections.get(symbol.section).is_some_and(|section| end <= section.size) {
                return Err(match heap {
                    Some(HeapKind::Kflex) => HeapError::TooManyGlobals.into(),
                    _ => ReadError::TooMuchData,
                });
            }
            return Err(damaged(format!("`{}` lies outside its section", symbol.name)));
        };
        let global = Global { name: symbol.name.into(), offset, size };
        globals.entry(symbol.section).or_default().push(global);
    }
    Ok(globals)
}
