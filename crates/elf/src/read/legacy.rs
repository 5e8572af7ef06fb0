//! Maps that are declared by value in `maps` or `maps/NAME`, as they were before BTF.
//!
//! Each loader had a struct of its own. All start with the type, the sizes of key and value, the
//! number of entries and the flags. The rest matters only to a map of maps:
//!
//! | Loader | Further words |
//! | --- | --- |
//! | libbpf | none |
//! | Linux's samples | `inner_map_idx`, `numa_node` |
//! | Aya | `id`, `pinning` |
//! | iproute2 | `id`, `pinning`, `inner_id`, `inner_idx` |

use std::collections::HashMap;

use kopsc_btf::Btf;
use kopsc_isa::MapId;
use kopsc_platform::{MapDef, MapType};

use super::file::{File, Section, Symbol};
use super::maps::Maps;
use super::{ReadError, Result, fields};
use crate::{Entry, Map};

/// iproute2's struct is the only one with this many words.
const IPROUTE2_WORDS: usize = 9;

pub(super) fn add_maps(maps: &mut Maps, file: &File, btf: &Btf) -> Result<()> {
    let is_legacy =
        |section: &&Section| section.name == "maps" || section.name.starts_with("maps/");
    let named = file.symbols.iter().filter(|symbol| !symbol.is_section && !symbol.name.is_empty());
    let mut symbols: Vec<_> = named
        .filter_map(|symbol| Some((file.sections.get(symbol.section).filter(is_legacy)?, symbol)))
        .collect();
    symbols.sort_by_key(|(_, symbol)| symbol.place());
    symbols.dedup_by_key(|(_, symbol)| symbol.place());
    let mut declared = Vec::new();
    for group in symbols.chunk_by(|a, b| a.0.index == b.0.index) {
        for (section, symbol) in group {
            let words = words(file, section, symbol, group.len());
            let id = maps.list.push(map(symbol.name, &words, btf)?);
            maps.declared.insert(symbol.place(), id);
            declared.push((id, words));
        }
    }
    nest(maps, &declared);
    Ok(())
}

/// A declaration whose symbol has no size takes an equal share of its section.
fn words(file: &File, section: &Section, symbol: &Symbol, shares: usize) -> Vec<u32> {
    let size = if symbol.size == 0 { section.bytes.len() / shares } else { symbol.size as usize };
    let bytes = section.bytes.get(symbol.offset as usize..).and_then(|rest| rest.get(..size));
    let words = bytes.unwrap_or_default().as_chunks().0.iter();
    words.take(IPROUTE2_WORDS + 1).map(|&word| file.word(word)).collect()
}

fn map(name: &str, words: &[u32], btf: &Btf) -> Result<Map> {
    let error = |problem: &str| ReadError::BadMap { name: name.into(), problem: problem.into() };
    let [map_type, key_size, value_size, max_entries, ref rest @ ..] = *words else {
        return Err(error("its declaration is shorter than a `struct bpf_map_def`"));
    };
    let mut map = Map::new(name, MapDef::new(MapType(map_type), key_size, value_size, max_entries));
    map.def.flags = rest.first().copied().unwrap_or(0);
    // `BPF_ANNOTATE_KV_PAIR` gives the types.
    if let Some(pair) = btf.find_struct(&format!("____btf_map_{name}"))
        && let [key, value] = btf.members(&btf.get(pair)?)?[..]
    {
        if (btf.size_of(key.ty)?, btf.size_of(value.ty)?) != (key_size, value_size) {
            return Err(error("the types of its `BPF_ANNOTATE_KV_PAIR` do not have its sizes"));
        }
        (map.key_type, map.value_type) = (Some(key.ty), Some(value.ty));
        fields::find(&mut map, btf, [(0, value.ty)]);
    }
    Ok(map)
}

fn holds_maps(map: &Map) -> bool {
    matches!(map.def.map_type, MapType::ARRAY_OF_MAPS | MapType::HASH_OF_MAPS)
}

/// Gives each map of maps the map that it names as the shape of its values.
fn nest(maps: &mut Maps, declared: &[(MapId, Vec<u32>)]) {
    const NO_KEY: u32 = u32::MAX;
    let mut by_id: HashMap<u32, Vec<_>> = HashMap::new();
    for (map, words) in declared {
        if let [_, _, _, _, _, id @ (1..), _, 0, key] = words[..] {
            by_id.entry(id).or_default().push((key, *map));
        }
    }
    for (outer, words) in declared {
        let inners = match words[..] {
            _ if !holds_maps(&maps.list[*outer]) => continue,
            [_, _, _, _, _, _, _, inner_id, _] => by_id.get(&inner_id).cloned(),
            [_, _, _, _, _, index] | [_, _, _, _, _, index, _] => {
                declared.get(index as usize).map(|(inner, _)| vec![(NO_KEY, *inner)])
            }
            _ => None,
        };
        if let Some(inners) = inners.filter(|inners| !holds_maps(&maps.list[inners[0].1])) {
            let outer = &mut maps.list[*outer];
            outer.inner = Some(inners[0].1);
            let entries = inners.into_iter().filter(|entry| entry.0 != NO_KEY);
            outer.entries = entries.map(|(key, inner)| (key, Entry::Map(inner))).collect();
            outer.entries.sort_by_key(|entry| entry.0);
        }
    }
}
