//! Creates a module's maps.

use std::os::fd::OwnedFd;
use std::{fs, io};

use kopsc_btf::TypeId;
use kopsc_elf::{Module, ModuleMap};
use kopsc_platform::{MapType, Special};

use super::LoadError;
use super::bpf::{self, Map};
use super::error::Doing;

/// One entry for each map. Maps of maps are left out: no accepted program uses one.
pub fn create(module: &Module) -> Result<Vec<Option<Map>>, LoadError> {
    // Only spin locks need types, so types that the kernel refuses are no error in themselves.
    let btf =
        Some(&module.btf).filter(|btf| !btf.is_empty()).and_then(|btf| bpf::load_btf(btf).ok());
    let maps = module.description.maps.iter().map(|map| match map.def.map_type {
        MapType::ARRAY_OF_MAPS | MapType::HASH_OF_MAPS => Ok(None),
        _ => filled(module, map, btf.as_ref())
            .map(Some)
            .doing(format_args!("create the map `{}`", map.name)),
    });
    maps.collect()
}

fn filled(module: &Module, map: &ModuleMap, btf: Option<&OwnedFd>) -> io::Result<Map> {
    let created = empty(map, btf)?;
    if let Some(contents) = module.contents(map) {
        created.set_first(contents)?;
    }
    if map.frozen {
        created.freeze()?;
    }
    Ok(created)
}

fn empty(map: &ModuleMap, btf: Option<&OwnedFd>) -> io::Result<Map> {
    let mut def = map.def.clone();
    if def.map_type == MapType::PERF_EVENT_ARRAY && def.max_entries == 0 {
        def.max_entries = possible_cpus()?;
    }
    let key = map.key_type.unwrap_or(TypeId(0));
    let types = btf.zip(map.value_type).map(|(btf, value)| (btf, key, value));
    let create = |types| Map::create(&map.name, &def, types);
    match (&def.special, types) {
        (Special::Lock(_), None) => {
            Err(io::Error::other("its spin lock needs BTF that the kernel takes"))
        }
        (Special::Lock(_), _) => create(types),
        // Several types of map take no BTF.
        (Special::None, Some(_)) => create(types).or_else(|_| create(None)),
        // Without BTF the kernel manages no field, which is what the loader expects.
        (Special::None | Special::Unmodelled(_), _) => create(None),
    }
}

/// One more than the highest number that a CPU can have.
fn possible_cpus() -> io::Result<u32> {
    let ranges = fs::read_to_string("/sys/devices/system/cpu/possible")?;
    let last = ranges.trim().rsplit(['-', ',']).next().unwrap_or_default();
    last.parse::<u32>().map(|last| last + 1).map_err(io::Error::other)
}
