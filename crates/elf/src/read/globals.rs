//! Sections of global data, each of which becomes an array of one value.

use std::collections::HashMap;

use kopsc_btf::{Btf, Kind, Type};
use kopsc_platform::{MapDef, Special};

use super::file::{File, Section, SectionIndex, damaged};
use super::maps::Maps;
use super::{MAX_DATA_BYTES, ReadError, Result, special};
use crate::{Global, Map, MapData};

/// Whether a section is `family` or `family.SOMETHING`.
fn belongs_to(section: &Section, family: &str) -> bool {
    section.name.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(super) fn add_sections(maps: &mut Maps, file: &File, btf: Option<&Btf>) -> Result<()> {
    let mut globals = globals_by_section(file)?;
    let types = btf.into_iter().flat_map(|btf| btf.ids().filter_map(|id| btf.get(id).ok()));
    let described: HashMap<&str, Type> = types
        .filter(|ty| matches!(ty.kind, Kind::Section { .. }))
        .map(|ty| (ty.name, ty))
        .collect();
    let mut room = MAX_DATA_BYTES;
    for section in file.sections.iter().filter(|section| !section.is_code && section.size > 0) {
        let frozen = belongs_to(section, ".rodata");
        if !(frozen || belongs_to(section, ".data") || belongs_to(section, ".bss")) {
            continue;
        }
        room = room.checked_sub(section.size).ok_or(ReadError::TooMuchData)?;
        let mut bytes = vec![0; section.size as usize];
        bytes[..section.bytes.len()].copy_from_slice(section.bytes);
        let globals = globals.remove(&section.index).unwrap_or_default();
        let special = match (btf, described.get(section.name)) {
            (Some(btf), Some(ty)) => special_fields(btf, ty, &globals)?,
            _ => Special::None,
        };
        let mut map = Map::of_data(section.name, MapData { bytes, frozen, globals });
        // User space maps globals into its memory, which the kernel allows only for plain data.
        if special == Special::None {
            map.def.flags |= MapDef::MAPPABLE;
        }
        map.def.special = special;
        map.fields = Map::new("", map.def.clone()).fields;
        maps.data.insert(section.index, maps.list.push(map));
    }
    Ok(())
}

fn globals_by_section(file: &File) -> Result<HashMap<SectionIndex, Vec<Global>>> {
    let mut globals: HashMap<_, Vec<_>> = HashMap::new();
    for symbol in file.symbols.iter().filter(|symbol| symbol.is_variable) {
        let (Ok(offset), Ok(size)) = (symbol.offset.try_into(), symbol.size.try_into()) else {
            return Err(damaged(format!("`{}` lies outside its section", symbol.name)));
        };
        globals.entry(symbol.section).or_default().push(Global {
            name: symbol.name.into(),
            offset,
            size,
        });
    }
    Ok(globals)
}

/// Offsets come from the symbols, since clang leaves those in BTF to the loader.
fn special_fields<'a>(btf: &Btf, section: &Type<'a>, globals: &[Global]) -> Result<Special> {
    let offsets: HashMap<&str, u32> = globals.iter().map(|g| (g.name.as_str(), g.offset)).collect();
    let variables = btf.variables(section)?;
    let parts = variables.iter().filter_map(|v| Some((*offsets.get(v.name)?, v.ty)));
    Ok(special::find(btf, parts)?)
}
