//! An eBPF object, read and linked.

use std::collections::BTreeMap;

use kopsc_btf::TypeId;
use kopsc_isa::{Code, IdVec, InsnId, Linking, Malformed, MapId, Slot};
use kopsc_platform::{Hook, MapDef};

use crate::SourceMap;

/// The programs of an object, and the maps that they share.
#[derive(Clone, Debug, Default)]
pub struct Object {
    /// The programs, in the order of the file.
    pub programs: Vec<Program>,
    /// The declared maps, and then one for each section of global data.
    pub maps: IdVec<MapId, Map>,
    /// The contents of the `license` section.
    pub license: String,
    /// The `.BTF` section as the compiler wrote it, or nothing.
    pub btf: Vec<u8>,
}

/// A map, or a section of global data, which the kernel holds as an array of one value.
#[derive(Clone, Debug)]
pub struct Map {
    /// The variable's or the section's name.
    pub name: String,
    /// Its shape.
    pub def: MapDef,
    /// The type of its keys in [`Object::btf`], if it was declared by type.
    pub key_type: Option<TypeId>,
    /// The type of its values there.
    pub value_type: Option<TypeId>,
    /// Its contents, if it is a section of global data.
    pub data: Option<MapData>,
}

/// A section of global data.
#[derive(Clone, Debug, Default)]
pub struct MapData {
    /// Its first contents, `value_size` bytes.
    pub bytes: Vec<u8>,
    /// Whether nothing can ever change it, so that its bytes are constants.
    pub frozen: bool,
    /// Its variables.
    pub globals: Vec<Global>,
}

/// A variable in a section of global data.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Global {
    pub name: String,
    pub offset: u32,
    pub size: u32,
}

impl Map {
    /// A map that has no types and no first contents.
    pub fn new(name: &str, def: MapDef) -> Self {
        Self { name: name.into(), def, key_type: None, value_type: None, data: None }
    }

    /// Its bytes, if they are constants. Native code carries its own copy of them.
    pub fn constants(&self) -> Option<&[u8]> {
        self.data.as_ref().filter(|data| data.frozen).map(|data| data.bytes.as_slice())
    }
}

/// A program, with a copy of every function that it calls.
#[derive(Clone, Debug)]
pub struct Program {
    /// The name of its entry function.
    pub name: String,
    /// The name of its section.
    pub section: String,
    /// What the section's name selects, if that is modelled.
    pub hook: Option<Hook>,
    /// Its instructions, laid out as libbpf would hand them to the kernel. Maps are given by index.
    pub slots: Vec<Slot>,
    /// The instructions that could not be linked, and why.
    pub unlinked: BTreeMap<InsnId, Unlinked>,
    /// Where each instruction came from.
    pub sources: SourceMap,
}

/// Why an instruction could not be linked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unlinked {
    /// It names something that the object neither defines nor declares to be the kernel's.
    Undefined(String),
    /// It is valid, but needs a kind of linking that has no model. The text says which.
    Unsupported(String),
}

impl Program {
    /// Decodes the instructions.
    pub fn code(&self) -> Result<Code, Malformed> {
        let unlinked = &|at| self.unlinked.contains_key(&at);
        Code::decode_linked(&self.slots, &Linking { unlinked, ..Linking::default() })
    }
}

/// A global variable cannot be set.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum GlobalError {
    #[error("the object has no global variable `{0}`")]
    Missing(String),
    #[error("`{name}` has {size} bytes, and only numbers of 1, 2, 4 or 8 bytes can be set")]
    NotANumber { name: String, size: u32 },
    #[error("{value} does not fit in the {size}-byte variable `{name}`")]
    OutOfRange { name: String, size: u32, value: i128 },
}

impl Object {
    /// Changes the first value of a global variable. A negative value is stored in two's complement.
    pub fn set_global(&mut self, name: &str, value: i128) -> Result<(), GlobalError> {
        let mut sections = self.maps.values_mut().iter_mut().filter_map(|map| map.data.as_mut());
        let found = sections.find_map(|data| {
            let global = data.globals.iter().find(|global| global.name == name)?;
            data.bytes.get_mut(global.offset as usize..)?.get_mut(..global.size as usize)
        });
        let bytes = found.ok_or_else(|| GlobalError::Missing(name.into()))?;
        let size = bytes.len() as u32;
        if ![1, 2, 4, 8].contains(&size) {
            return Err(GlobalError::NotANumber { name: name.into(), size });
        }
        if !(-(1 << (size * 8 - 1))..1 << (size * 8)).contains(&value) {
            return Err(GlobalError::OutOfRange { name: name.into(), size, value });
        }
        bytes.copy_from_slice(&value.to_le_bytes()[..size as usize]);
        Ok(())
    }
}
