//! What a module tells `kopsc load`. The kernel keeps none of it.

use std::borrow::Cow;
use std::ops::Range;

use goblin::elf::Elf;
use kopsc_btf::TypeId;
use kopsc_platform::{Arch, Import, Layouts, Profile};
use object::SectionKind;
use serde::{Deserialize, Serialize};

use super::map_types::MapTypes;
use super::{Assumptions, ModuleError, ModuleHeap, ModuleMap, ModuleProgram, ProbePoints};
use crate::write::Writer;
use crate::{Entry, Extern, Native, Object};

const VERSION: u32 = 1;
const DESCRIPTION: &str = ".kops.description";
const TYPES: &str = ".kops.types";
const DATA: &str = ".kops.data";

/// The parts of a module that are for user space.
#[derive(Clone, Debug)]
pub struct Module<'a> {
    /// Its programs and maps.
    pub description: Description,
    /// The BTF that describes its maps and what it allocates, or nothing.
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
    /// What else it assumes of the kernel.
    pub assumptions: Assumptions,
    /// In the order of the loader's table, as are the maps and the imports.
    pub programs: Vec<ModuleProgram>,
    /// All the object's maps.
    pub maps: Vec<ModuleMap>,
    /// The heap that its programs share.
    pub heap: Option<ModuleHeap>,
    /// What the loader must bind, in ascending order.
    pub imports: Vec<Import>,
    /// What each [`Import::Symbol`] stands for.
    pub symbols: Vec<KernelSymbol>,
    /// A function in [`Module::btf`], by which a BPF program can have those types.
    pub function_type: Option<TypeId>,
    /// Where its lines can be probed, if it was compiled for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probes: Option<ProbePoints>,
}

/// A symbol of the kernel that an object names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum KernelSymbol {
    Function(String),
    Variable(String),
    /// One that no BTF need describe.
    Address {
        name: String,
        is_weak: bool,
    },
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

impl KernelSymbol {
    fn of(symbol: &Extern) -> Self {
        match symbol.clone() {
            Extern::Function(name) => Self::Function(name),
            Extern::Variable { name, .. } => Self::Variable(name),
            Extern::Address { name, is_weak } => Self::Address { name, is_weak },
        }
    }
}

impl Description {
    /// Whether each of its indices names something.
    fn is_closed(&self) -> bool {
        let is_map = |id: kopsc_isa::MapId| (id.0 as usize) < self.maps.len();
        let is_program = |index: u32| (index as usize) < self.programs.len();
        let imports = self.imports.iter().all(|&import| match import {
            Import::Map(map) | Import::Storage(map) | Import::MapOp(map, _) => is_map(map),
            Import::Helper(index, _)
            | Import::Aux(index)
            | Import::Control(index)
            | Import::StubId(index) => is_program(index),
            Import::Symbol(id) => (id.0 as usize) < self.symbols.len(),
            _ => true,
        });
        let maps = self.maps.iter().all(|map| {
            let held = map.entries.iter().filter_map(|(_, entry)| match *entry {
                Entry::Map(inner) => Some(inner),
                Entry::Program(_) => None,
            });
            held.chain(map.inner).all(is_map)
        });
        let programs = self.programs.iter().all(|program| {
            program.imports.iter().all(|&import| import < self.imports.len())
                && program.needs.tail_calls.iter().all(|call| is_map(call.map))
                && program.needs.state_bytes <= kopsc_platform::stub::MAX_STATE_BYTES
        });
        imports && maps && programs && self.probes.iter().all(ProbePoints::is_closed)
    }
}

/// Where a section lies in a module's file.
pub(super) fn section_range(
    elf: &Elf,
    bytes: &[u8],
    name: &str,
) -> Result<Range<usize>, NotAModule> {
    let mut headers = elf.section_headers.iter();
    let header = headers.find(|header| elf.shdr_strtab.get_at(header.sh_name) == Some(name));
    let range = header.ok_or(NotAModule::Foreign)?.file_range().unwrap_or_default();
    bytes.get(range.clone()).map(|_| range).ok_or(NotAModule::Damaged("it is cut short".into()))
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
        let programs = ModuleProgram::describe_all(object, native, &imports)?;
        let allocates = imports.iter().any(|import| matches!(import, Import::Meta(_)));
        let types = (allocates || !object.maps.is_empty()).then(|| MapTypes::of(object));
        let types = types.flatten().unwrap_or_default();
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
            assumptions: Assumptions::of(object),
            programs,
            maps,
            heap: heap.transpose()?,
            imports,
            symbols: object.externs.values().iter().map(KernelSymbol::of).collect(),
            function_type: types.function,
            probes: native.probes.clone(),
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
        let section = |name| section_range(&elf, bytes, name).map(|range| &bytes[range]);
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
        if !module.description.is_closed() {
            return Err(damaged(&"its description refers to something that it lacks"));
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
