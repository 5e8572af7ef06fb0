//! Creates a module's maps, or takes those that exist.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use kopsc_btf::{Btf, TypeId};
use kopsc_elf::{Entry, Module, ModuleMap};
use kopsc_isa::MapId;
use kopsc_platform::MapType;

use super::bpf::{self, Map};
use super::error::Doing;
use super::globals::{self, Change};
use super::record::{Record, file_name};
use super::{LoadError, Settings, reuse};

/// Where a map came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Created,
    /// From a pin of the user's, or one by its name.
    Reused,
    /// From the module that is replaced.
    Kept,
}

/// One of a module's maps, in the kernel.
pub struct Held<'a> {
    pub id: MapId,
    pub wanted: &'a ModuleMap,
    pub map: Map,
    pub origin: Origin,
    /// The pin by its name that is still to be made.
    pub shared_pin: Option<PathBuf>,
}

/// A module's maps by their ids. A template has none.
pub struct Maps<'a>(Vec<Option<Held<'a>>>);

/// All that decides what a module's maps are.
pub struct Sources<'a> {
    pub module: &'a Module<'a>,
    pub settings: &'a Settings,
    pub changes: &'a [Change],
    /// The module's BTF in the kernel. Only some maps need it, so its absence is no error in itself.
    pub types: &'a io::Result<OwnedFd>,
    pub kernel: &'a Btf,
    pub predecessor: Option<&'a Record>,
}

impl<'a> Maps<'a> {
    pub fn get(sources: &Sources<'a>) -> Result<Self, LoadError> {
        let (wanted, settings) = (&sources.module.description.maps, sources.settings);
        let mut names =
            settings.reused_maps.iter().map(|(name, _)| name).chain(&settings.renewed_maps);
        if let Some(name) = names.find(|&name| !wanted.iter().any(|map| is_called(map, name))) {
            return Err(LoadError::NoMap(name.clone()));
        }
        let held = (0..)
            .zip(wanted)
            .map(|(id, map)| (!map.is_template).then(|| sources.get(MapId(id), map)).transpose());
        let maps = Self(held.collect::<Result<_, _>>()?);
        for outer in maps.iter().filter(|held| held.origin == Origin::Created) {
            for (key, entry) in &outer.wanted.entries {
                let Entry::Map(inner) = entry else { continue };
                let stored = outer.map.set_slot(*key, maps.of(*inner).map(|inner| &inner.map.fd));
                stored
                    .doing(format_args!("fill entry {key} of the map `{}`", outer.wanted.name))?;
            }
        }
        Ok(maps)
    }

    pub fn of(&self, id: MapId) -> Option<&Held<'a>> {
        self.0[id.0 as usize].as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Held<'a>> {
        self.0.iter().flatten()
    }

    pub fn by_id(&self) -> impl Iterator<Item = Option<&Map>> {
        self.0.iter().map(|held| held.as_ref().map(|held| &held.map))
    }
}

/// A map also goes by the name of its pin.
fn is_called(map: &ModuleMap, name: &str) -> bool {
    !map.is_template && (map.name == name || file_name(&map.name) == name)
}

fn open(pin: &Path) -> Result<Option<Map>, LoadError> {
    Map::pinned(pin).doing(format_args!("open {}", pin.display()))
}

impl<'a> Sources<'a> {
    fn get(&self, id: MapId, wanted: &'a ModuleMap) -> Result<Held<'a>, LoadError> {
        let Settings { reused_maps, pin_root, .. } = self.settings;
        let given = reused_maps.iter().rev().find(|(name, _)| is_called(wanted, name));
        let by_name = wanted.is_pinned.then(|| pin_root.join(file_name(&wanted.name)));
        let pin = given.map(|(_, pin)| pin.clone()).or(by_name);
        let pinned = pin.as_deref().map(open).transpose()?.flatten();
        if let (Some((_, pin)), None) = (given, &pinned) {
            return Err(LoadError::NoPin(pin.clone()));
        }
        let (shared_pin, pin) = if pinned.is_some() { (None, pin) } else { (pin, None) };
        let (map, origin) = match (pinned, self.predecessors(wanted)?) {
            (Some(pinned), Some(old)) if pinned.id == old.id => (old, Origin::Kept),
            (Some(pinned), _) => (pinned, Origin::Reused),
            (None, Some(old)) => (old, Origin::Kept),
            (None, None) => {
                let map = self.create(id, wanted);
                (map.doing(format_args!("create the map `{}`", wanted.name))?, Origin::Created)
            }
        };
        let held = Held { id, wanted, map, origin, shared_pin };
        match (self.misfit(&held).doing(format_args!("examine the map `{}`", wanted.name))?, pin) {
            (None, _) => Ok(held),
            (Some(why), Some(pin)) => Err(LoadError::Unfit { map: wanted.name.clone(), pin, why }),
            (Some(why), None) => Err(LoadError::NotKept { map: wanted.name.clone(), why }),
        }
    }

    /// The map of this name in the module that is replaced. Constants belong to their code.
    fn predecessors(&self, wanted: &ModuleMap) -> Result<Option<Map>, LoadError> {
        let is_renewed = self.settings.renewed_maps.iter().any(|name| is_called(wanted, name));
        let old = self.predecessor.filter(|_| !is_renewed && !wanted.frozen);
        let Some((old, _)) = old.and_then(|old| old.map(&wanted.name)) else { return Ok(None) };
        Map::by_id(old.id).doing(format_args!("open the map `{}`", wanted.name))
    }

    fn misfit(&self, held: &Held) -> io::Result<Option<String>> {
        let heap = self.module.description.heap.as_ref().filter(|heap| heap.map == held.id);
        let moved = match (held.origin, heap, self.predecessor) {
            (Origin::Created, ..) => return Ok(None),
            (Origin::Kept, Some(_), Some(old)) if old.is_stopped() => Some(
                "a cancelled run has stopped its programs, and may have left it half changed"
                    .into(),
            ),
            (Origin::Kept, Some(new), Some(Record { heap: Some(old), .. })) => {
                reuse::heap_misfit(old, new)
            }
            (_, Some(_), _) => Some("only --replace can take over a heap".into()),
            (Origin::Kept, None, Some(old)) => old
                .map(&held.wanted.name)
                .and_then(|(_, old)| reuse::moved_variable(&old.variables, &held.wanted.variables)),
            _ => None,
        };
        let change = self.changes.iter().find(|change| change.map == held.id);
        let unset = change.map(|change| format!("-G would not change its `{}`", change.name));
        match moved.or(unset) {
            None => reuse::misfit(self.module, held.id, &held.map, self.kernel),
            why => Ok(why),
        }
    }

    fn create(&self, id: MapId, wanted: &ModuleMap) -> io::Result<Map> {
        let template = wanted.inner.map(|inner| &self.module.description.maps[inner.0 as usize]);
        let template = template.map(|template| self.empty(template, None)).transpose()?;
        let map = self.empty(wanted, template.as_ref())?;
        let is_changed = !wanted.variables.is_empty() && self.changes.iter().any(|it| it.map == id);
        if is_changed || self.module.contents(wanted).is_some() {
            map.set_first(globals::first_value(self.module, id, self.changes))?;
        }
        if wanted.frozen {
            map.freeze()?;
        }
        Ok(map)
    }

    fn empty(&self, map: &ModuleMap, template: Option<&Map>) -> io::Result<Map> {
        use MapType as M;
        let mut def = map.def.clone();
        if def.map_type == M::PERF_EVENT_ARRAY && def.max_entries == 0 {
            def.max_entries = possible_cpus()?;
        }
        if matches!(def.map_type, M::ARRAY_OF_MAPS | M::HASH_OF_MAPS) && template.is_none() {
            return Err(io::Error::other(
                "it does not declare the maps in it; give one with --map",
            ));
        }
        let is_storage = matches!(
            def.map_type,
            M::SK_STORAGE | M::INODE_STORAGE | M::TASK_STORAGE | M::CGRP_STORAGE
        );
        let is_unsized =
            is_storage || matches!(def.map_type, M::CGROUP_STORAGE | M::PERCPU_CGROUP_STORAGE);
        if def.max_entries == 0 && !is_unsized {
            let advice = format!("compile with `--max-entries {}=N`", map.name);
            return Err(io::Error::other(format!("it has no number of entries; {advice}")));
        }
        let key = map.key_type.unwrap_or(TypeId(0));
        let create = |types| Map::create(&map.name, &def, types, template);
        match (self.types, map.value_type, is_storage || !map.fields.is_empty()) {
            (Ok(btf), Some(value), true) => create(Some((btf, key, value))),
            (Err(why), _, true) => {
                Err(io::Error::other(format!("it needs the object's BTF: {why}")))
            }
            (_, None, true) => Err(io::Error::other("it needs the type of its values")),
            // Several types of map take no BTF.
            (Ok(btf), Some(value), false) => {
                create(Some((btf, key, value))).or_else(|_| create(None))
            }
            (.., false) => create(None),
        }
    }
}

/// The object's BTF, in the kernel.
pub fn load_types(module: &Module) -> io::Result<OwnedFd> {
    if module.btf.is_empty() {
        Err(io::Error::other("there is none"))
    } else {
        bpf::load_btf(&module.btf)
    }
}

/// One more than the highest number that a CPU can have.
fn possible_cpus() -> io::Result<u32> {
    let ranges = fs::read_to_string("/sys/devices/system/cpu/possible")?;
    let last = ranges.trim().rsplit(['-', ',']).next().unwrap_or_default();
    last.parse::<u32>().map(|last| last + 1).map_err(io::Error::other)
}
