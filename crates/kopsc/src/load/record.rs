//! The record of a load. The loader keeps it as the module's note, and gets it before anything is
//! made that outlives the process, so that `unload` can clear a load that was killed half way.

use std::path::{Path, PathBuf};
use std::{fs, io};

use kopsc_elf::{Description, Global, ModuleHeap, ProbePoints, SourceLines};
use kopsc_platform::{Import, MapType};
use serde::{Deserialize, Serialize};

use super::bpf::Kind;
use super::error::Doing;
use super::loader::Loader;
use super::maps::{Held, Maps, Origin};
use super::stubs::Chosen;
use super::{HeapStatus, LoadError, Loaded, Pinned};

/// The kernel lists here the modules that use the loader's exports.
const HOLDERS: &str = "/sys/module/kops/holders";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// The module's name in the kernel, which may be that of a twin.
    #[serde(skip)]
    pub module: String,
    pub loaded: Loaded,
    /// These go with the programs and the maps of `loaded`.
    pub programs: Vec<ProgramRecord>,
    pub maps: Vec<MapRecord>,
    pub heap: Option<ModuleHeap>,
    pub probes: Option<ProbePoints>,
    /// The pins by name that the load makes. Once it is complete they are the user's.
    pub shared: Vec<Pinned>,
    /// The folders that the load made, outermost first.
    pub folders: Vec<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProgramRecord {
    /// Its place in the module.
    pub index: usize,
    /// If it can be cancelled.
    pub lines: Option<SourceLines>,
    pub arms_timers: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MapRecord {
    pub variables: Vec<Global>,
    pub has_timers: bool,
    /// Whether it is a program array that the module made, or puts programs into.
    pub is_own_array: bool,
}

/// bpffs forbids dots, and a name must not lead out of its folder.
pub fn file_name(name: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-$".contains(c);
    name.chars().map(|c| if is_plain(c) { c } else { '_' }).collect()
}

impl Pinned {
    pub(super) fn new(name: &str, id: u32, folder: &Path) -> Self {
        Self { name: name.into(), id, pin: folder.join(file_name(name)), ..Self::default() }
    }
}

impl Record {
    /// What a load into `folder` will make. The ids of programs and links are still to be filled.
    pub fn plan(
        description: &Description,
        (chosen, maps): (&[Chosen], &Maps),
        folder: &Path,
        predecessor: Option<&Self>,
    ) -> Self {
        let pinned =
            |held: &Held| Pinned::new(&held.wanted.name, held.map.id, &folder.join("maps"));
        let heap = description.heap.as_ref().and_then(|heap| {
            let (pin, address, size) = (pinned(maps.of(heap.map)?).pin, heap.address, heap.size);
            Some(HeapStatus { pin, address, size, ..HeapStatus::default() })
        });
        let loaded = Loaded {
            name: description.name.clone(),
            pin: Some(folder.into()),
            incomplete: true,
            programs: chosen.iter().map(|it| Pinned::new(&it.program.name, 0, folder)).collect(),
            maps: maps.iter().map(pinned).collect(),
            heap,
            moved: Vec::new(),
        };
        let program = |&Chosen { index, program, .. }: &Chosen| ProgramRecord {
            index,
            lines: program.lines.clone(),
            arms_timers: description.imports.contains(&Import::Aux(index as u32)),
        };
        let shared = |held: &Held| Some(Pinned { pin: held.shared_pin.clone()?, ..pinned(held) });
        Self {
            module: String::new(),
            programs: chosen.iter().map(program).collect(),
            maps: maps.iter().map(|held| MapRecord::new(held, predecessor)).collect(),
            heap: description.heap.clone(),
            probes: description.probes.clone(),
            shared: maps.iter().filter_map(shared).collect(),
            folders: predecessor.map(|old| old.folders.clone()).unwrap_or_default(),
            loaded,
        }
    }

    /// Those of all modules in the kernel, by name.
    pub fn all(loader: &Loader) -> Result<Vec<Self>, LoadError> {
        let mut records = Vec::new();
        for entry in fs::read_dir(HOLDERS).doing(format_args!("list {HOLDERS}"))? {
            let name = entry.doing(format_args!("list {HOLDERS}"))?.file_name();
            let name = name.to_string_lossy();
            match Self::read(loader, &name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                record => {
                    records.push(record.doing(format_args!("ask the loader about `{name}`"))?)
                }
            }
        }
        records.sort_by(|a, b| a.module.cmp(&b.module));
        Ok(records)
    }

    fn read(loader: &Loader, module: &str) -> io::Result<Self> {
        let mut record = match loader.note(module)?.as_slice() {
            [] => {
                Self { loaded: Loaded { incomplete: true, ..Loaded::default() }, ..Self::default() }
            }
            json => serde_json::from_slice(json)?,
        };
        record.loaded.name =
            module.strip_suffix(&kopsc_elf::twin_name("")).unwrap_or(module).into();
        Ok(Self { module: module.into(), ..record })
    }

    pub fn save(&self, loader: &Loader) -> Result<(), LoadError> {
        let note = serde_json::to_vec(self).map_err(io::Error::from);
        note.and_then(|note| loader.set_note(&self.module, &note)).doing("record the pins")
    }

    /// In the order of their making, so that whoever sees a program finds its maps.
    pub fn pins(&self) -> impl DoubleEndedIterator<Item = (&Pinned, Kind)> {
        let Loaded { maps, programs, incomplete, .. } = &self.loaded;
        let maps = self.shared.iter().filter(|_| *incomplete).chain(maps).map(|it| (it, Kind::Map));
        let links = programs.iter().filter_map(|it| Some((it.link.as_deref()?, Kind::Link)));
        maps.chain(programs.iter().map(|it| (it, Kind::Program))).chain(links)
    }

    pub fn all_maps(&self) -> impl Iterator<Item = (&Pinned, &MapRecord)> {
        self.loaded.maps.iter().zip(&self.maps)
    }

    pub fn map(&self, name: &str) -> Option<(&Pinned, &MapRecord)> {
        self.all_maps().find(|(map, _)| map.name == name)
    }

    /// Their ids.
    pub fn own_arrays(&self) -> impl Iterator<Item = u32> {
        self.all_maps().filter(|(_, map)| map.is_own_array).map(|(map, _)| map.id)
    }

    /// As of its last [refresh](super::state::refresh).
    pub fn is_stopped(&self) -> bool {
        self.loaded.programs.iter().any(|it| it.cancel.as_ref().is_some_and(|it| it.stopped))
    }
}

impl MapRecord {
    fn new(&Held { wanted, origin, .. }: &Held, predecessor: Option<&Record>) -> Self {
        let before = predecessor.and_then(|old| old.map(&wanted.name));
        let is_own = match origin {
            Origin::Created => !wanted.is_pinned,
            Origin::Reused => false,
            Origin::Kept => before.is_some_and(|(_, before)| before.is_own_array),
        };
        let is_array = wanted.def.map_type == MapType::PROG_ARRAY;
        Self {
            variables: wanted.variables.clone(),
            has_timers: wanted.has_timers(),
            is_own_array: is_array && (is_own || !wanted.entries.is_empty()),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_in_its_folder_and_has_no_dot() {
        let names = [".rodata.str1.1", "../../x", "/x", "a\n\x1b"].map(super::file_name);
        assert_eq!(names, ["_rodata_str1_1", "______x", "_x", "a__"]);
    }
}
