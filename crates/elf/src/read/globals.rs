//! Sections of global data, each of which becomes an array of one value.

use std::collections::HashMap;

use kopsc_btf::Btf;
use kopsc_platform::{MapDef, Special};

use super::file::{File, SectionIndex, damaged};
use super::maps::Maps;
use super::variables::Variables;
use super::{Result, fields};
use crate::{Global, Map, MapData};

pub(super) fn add_sections(
    maps: &mut Maps,
    file: &File,
    btf: &Btf,
    variables: &Variables,
) -> Result<()> {
    let mut globals = globals_by_section(file)?;
    for section in file.sections.iter().filter(|section| !section.is_code && section.size > 0) {
        let frozen = section.belongs_to(".rodata");
        if !(frozen || section.belongs_to(".data") || section.belongs_to(".bss")) {
            continue;
        }
        let mut bytes = maps.allot(section.size)?;
        bytes[..section.bytes.len()].copy_from_slice(section.bytes);
        let globals = globals.remove(&section.index).unwrap_or_default();
        let mut map = Map::of_data(section.name, MapData { bytes, frozen, globals });
        let variables = variables.of(section)?.unwrap_or_default();
        fields::find(&mut map, btf, variables.iter().map(|v| (v.offset, v.id)));
        // User space maps globals into its memory, which the kernel allows only for plain data.
        if map.def.special == Special::None {
            map.def.flags |= MapDef::MAPPABLE;
        }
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
        let global = Global { name: symbol.name.into(), offset, size };
        globals.entry(symbol.section).or_default().push(global);
    }
    Ok(globals)
}
