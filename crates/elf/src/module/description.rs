//! What a module tells `kopsc load`. The kernel keeps none of it.

use std::borrow::Cow;
use std::ops::Range;

use goblin::elf::Elf;
use kopsc_btf::TypeId;
use kopsc_platform::{Arch, Hook, Import, Layouts, MapDef, MapType, Profile, ProgramType};
use object::SectionKind;
use serde::{Deserialize, Serialize};

use super::map_types::MapTypes;
use super::{ModuleError, ModuleHeap, SourceLines};
use crate::write::Writer;
use crate::{Map, Native, Object};

const VERSION: u32 = 1;
const DESCRIPTION: &str = ".kops.description";
const TYPES: &str = ".kops.types";
const DATA: &str = ".kops.data";

/// The parts of a module that are for user space.
#[derive(Clone, Debug)]
pub struct Module<'a> {
    /// Its programs and maps.
    pub description: Description,
    /// The BTF that describes its maps, or nothing.
    pub btf: Cow<'a, [u8]>,
    data: Cow<'a, [u8]>,
}

/// A module's programs and maps, and what its code assumes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    version: u32,
    /// The module's name in the kernel.
    pub name: String,
    /// The object's licence.
    pub license: String,
    /// The release of the kernel that it was written for.
    pub kernel: String,
    /// That kernel's architecture.
    #[serde(default)]
    pub arch: Arch,
    /// The flags of `/proc/cpuinfo` that the code needs.
    pub cpu_features: Vec<String>,
    /// The offsets that the code assumes.
    pub layouts: Layouts,
    /// In the order of the loader's table, as are the maps and the imports.
    pub programs: Vec<ModuleProgram>,
    /// All the object's maps.
    pub maps: Vec<ModuleMap>,
    /// The heap that its programs share.
    pub heap: Option<ModuleHeap>,
    /// What the loader must bind, in ascending order.
    pub imports: Vec<Import>,
}

/// A program of a module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ModuleProgram {
    pub name: String,
    pub hook: Hook,
    /// If it can be cancelled.
    pub lines: Option<SourceLines>,
}

/// A map of a module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleMap {
    /// The variable's or the section's name.
    pub name: String,
    /// The map to create.
    pub def: MapDef,
    /// The type of its keys in [`Module::btf`].
    pub key_type: Option<TypeId>,
    /// The type of its values there.
    pub value_type: Option<TypeId>,
    /// Where its first value lies in the module's data, unless that is all zero.
    contents: Option<Range<usize>>,
    /// Whether its contents must never change.
    pub frozen: bool,
}

/// A file is not a module that this version of kopsc can load.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum NotAModule {
    #[error("this is an eBPF object; compile it first, with `kopsc prog.o -o prog.ko`")]
    Bytecode,
    #[error("this is not a module that kopsc wrote")]
    Foreign,
    #[error("the module is damaged: {0}")]
    Damaged(String),
    #[error("the module's description has version {0}, and only version {VERSION} is known")]
    Version(u32),
}

impl ModuleProgram {
    /// The `prog_flags` of `bpf(2)` that its stub has.
    pub fn flags(&self) -> u32 {
        const XDP_HAS_FRAGS: u32 = 1 << 5;
        if self.hook.fragments { XDP_HAS_FRAGS } else { 0 }
    }
}

impl Description {
    /// The type of program whose helpers the imports are. A second type will need imports of its own.
    pub fn program_type(&self) -> ProgramType {
        ProgramType::NATIVE
    }
}

impl ModuleMap {
    fn describe(map: &Map, types: &MapTypes, data: &mut Vec<u8>) -> Self {
        const PAGE: u32 = 4096;
        let mut def = map.def.clone();
        // As libbpf does, since the kernel takes no other sizes.
        if matches!(def.map_type, MapType::RINGBUF | MapType::USER_RINGBUF) && def.max_entries > 0 {
            let size = def.max_entries.max(PAGE).checked_next_power_of_two();
            def.max_entries = size.unwrap_or(def.max_entries);
        }
        let bytes = map.data.as_ref().map(|data| &data.bytes);
        let contents = bytes.filter(|bytes| bytes.iter().any(|&byte| byte != 0)).map(|bytes| {
            data.extend(bytes);
            data.len() - bytes.len()..data.len()
        });
        let section_type = bytes.and(types.sections.get(&map.name).copied());
        let (name, frozen) = (map.name.clone(), map.constants().is_some());
        let (key_type, value_type) = (map.key_type, section_type.or(map.value_type));
        Self { name, def, key_type, value_type, contents, frozen }
    }
}

impl<'a> Module<'a> {
    pub(super) fn describe(
        name: String,
        object: &Object,
        native: &Native,
        cpu_features: &[String],
        profile: &Profile,
    ) -> Result<Self, ModuleError> {
        let mut imports = native.imports();
        imports.retain(|import| !matches!(import, Import::Export(_) | Import::Pad(_)));
        let programs = (0..).zip(&object.programs).map(|(index, program)| {
            let name = program.name.clone();
            let Some(hook) = program.hook else { return Err(ModuleError::NoEntry(name)) };
            let lines = imports.contains(&Import::Control(index)).then(|| SourceLines::of(program));
            Ok(ModuleProgram { name, hook, lines })
        });
        let types = MapTypes::of(object).filter(|_| !object.maps.is_empty()).unwrap_or_default();
        let mut data = Vec::new();
        let maps = object.maps.values().iter();
        let maps = maps.map(|map| ModuleMap::describe(map, &types, &mut data)).collect();
        let heap = object.heap.as_ref().map(|heap| ModuleHeap::describe(heap, &mut data));
        let description = Description {
            version: VERSION,
            name,
            license: object.license.clone(),
            kernel: profile.release.clone(),
            arch: native.arch,
            cpu_features: cpu_features.into(),
            layouts: profile.layouts.clone(),
            programs: programs.collect::<Result<_, _>>()?,
            maps,
            heap: heap.transpose()?,
            imports,
        };
        Ok(Self { description, btf: types.btf.into(), data: data.into() })
    }

    pub(super) fn write(&self, writer: &mut Writer) {
        let json = serde_json::to_vec(&self.description).expect("all its keys are strings");
        for (name, bytes) in [(DESCRIPTION, &*json), (TYPES, &self.btf), (DATA, &self.data)] {
            writer.section(name, SectionKind::Other, bytes, 1);
        }
    }

    /// Reads a module's file.
    pub fn read(bytes: &'a [u8]) -> Result<Self, NotAModule> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error: &dyn ToString| NotAModule::Damaged(error.to_string());
        let header = Elf::parse_header(bytes).map_err(|_| NotAModule::Foreign)?;
        if header.e_machine == goblin::elf::header::EM_BPF {
            return Err(NotAModule::Bytecode);
        }
        let elf = Elf::parse(bytes).map_err(|error| damaged(&error))?;
        let section = |name| {
            let mut headers = elf.section_headers.iter();
            let header = headers.find(|h| elf.shdr_strtab.get_at(h.sh_name) == Some(name));
            let range = header.ok_or(NotAModule::Foreign)?.file_range().unwrap_or_default();
            bytes.get(range).ok_or_else(|| damaged(&"it is cut short"))
        };
        let json = section(DESCRIPTION)?;
        match serde_json::from_slice(json).map_err(|error| damaged(&error))? {
            Versioned { version: VERSION } => {}
            Versioned { version } => return Err(NotAModule::Version(version)),
        }
        let description = serde_json::from_slice(json).map_err(|error| damaged(&error))?;
        let module = Self { description, btf: section(TYPES)?.into(), data: section(DATA)?.into() };
        let is_whole = |map: &ModuleMap| {
            let size = module.contents(map).map(<[u8]>::len);
            map.contents.is_none() || size == Some(map.def.value_size as usize)
        };
        if !module.description.maps.iter().all(is_whole) {
            return Err(damaged(&"a map's contents do not fit it"));
        }
        let Description { heap, maps, .. } = &module.description;
        if heap.iter().any(|it| it.map.0 as usize >= maps.len() || !it.is_whole(&module.data)) {
            return Err(damaged(&"its heap has no map, or its contents do not fit it"));
        }
        if super::module_name(&module.description.name) != module.description.name {
            return Err(damaged(&"its name is not one that a module can have"));
        }
        Ok(module)
    }

    /// The first value of one of its maps, unless that is all zero.
    pub fn contents(&self, map: &ModuleMap) -> Option<&[u8]> {
        self.data.get(map.contents.clone()?)
    }

    /// The offset and the bytes of each run that its heap starts with.
    pub fn heap_contents(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let runs = self.description.heap.iter().flat_map(|heap| &heap.contents);
        runs.filter_map(|(offset, place)| Some((*offset, self.data.get(place.clone())?)))
    }
}
