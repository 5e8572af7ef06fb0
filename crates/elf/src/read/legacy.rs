//! Maps that are declared by value in a `maps` section, as they were before BTF.

use kopsc_platform::{MapDef, MapType};

use super::file::File;
use super::maps::Maps;
use super::{ReadError, Result};
use crate::Map;

/// Loaders had structs of their own, which agree on the first four words, and on the fifth where
/// they have one. All declarations of a section have one size.
pub(super) fn add_maps(maps: &mut Maps, file: &File) -> Result<()> {
    let is_legacy = |name: &str| name == "maps" || name.starts_with("maps/");
    let section_of =
        |index: usize| file.sections.get(index).filter(|section| is_legacy(section.name));
    let named = file.symbols.iter().filter(|symbol| !symbol.name.is_empty());
    let mut symbols: Vec<_> =
        named.filter_map(|symbol| Some((section_of(symbol.section)?, symbol))).collect();
    symbols.sort_by_key(|(section, symbol)| (section.index, symbol.offset));
    for group in symbols.chunk_by(|a, b| a.0.index == b.0.index) {
        for (section, symbol) in group {
            let bytes = section.bytes.get(symbol.offset as usize..);
            let bytes = bytes
                .and_then(|rest| rest.get(..section.bytes.len() / group.len()))
                .unwrap_or_default();
            let words: Vec<u32> =
                bytes.as_chunks().0.iter().take(5).map(|word| u32::from_le_bytes(*word)).collect();
            let [map_type, key_size, value_size, max_entries, ref flags @ ..] = words[..] else {
                let problem = "its declaration is shorter than a `struct bpf_map_def`".into();
                return Err(ReadError::BadMap { name: symbol.name.into(), problem });
            };
            let mut def = MapDef::new(MapType(map_type), key_size, value_size, max_entries);
            def.flags = flags.first().copied().unwrap_or(0);
            maps.declared
                .insert((section.index, symbol.offset), maps.list.push(Map::new(symbol.name, def)));
        }
    }
    Ok(())
}
