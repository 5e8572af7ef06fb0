//! From a path to the programs that the user asked for.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use kopsc_elf::{GlobalError, HeapError, Kernel, MAX_FILE_BYTES, Object, ReadError};
use kopsc_platform::MapType;

use crate::Clang;

/// An input that cannot be used. The message does not name the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum InputError {
    #[error("this is a folder, not a file")]
    Folder,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Global(#[from] GlobalError),
    #[error(transparent)]
    Heap(#[from] HeapError),
    #[error("C input needs clang, and none of {} is on the PATH", Clang::NAMES.join(", "))]
    NoClang,
    #[error("clang could not compile it")]
    Clang,
    #[error(
        "clang could not compile it; `kflex.h` was not at hand, for lack of a temporary folder: {0}"
    )]
    NoHeaders(io::Error),
    #[error(
        "the object has no programs; a program is a function in a section such as `SEC(\"xdp\")`"
    )]
    NoPrograms,
    #[error("the object has no program `{wanted}`; it has {}", .present.join(", "))]
    NoSuchProgram { wanted: String, present: Vec<String> },
    #[error("the object declares no map `{0}`")]
    NoSuchMap(String),
    #[error("map `{0}` is the heap, whose size is that of its declaration")]
    HeapSize(String),
    #[error("map `{map}` starts with an entry at {key}, which {entries} entries do not reach")]
    TooFewEntries { map: String, key: u32, entries: u32 },
}

/// Reads a whole file of at most [`MAX_FILE_BYTES`].
pub fn read_file(path: &Path) -> Result<Vec<u8>, InputError> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(InputError::Folder);
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(ReadError::FileTooLarge.into());
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(ReadError::FileTooLarge.into());
    }
    Ok(bytes)
}

/// Reads an eBPF object, with no kernel at hand. A file whose name ends in `.c` goes through clang
/// first.
pub fn read_object(path: &Path) -> Result<Object, InputError> {
    read_object_with(path, None, &Clang::default())
}

/// As [`read_object`], for a kernel such as a [`LazyKernel`](crate::kernel::LazyKernel).
pub fn read_object_for(path: &Path, kernel: Arc<dyn Kernel>) -> Result<Object, InputError> {
    read_object_with(path, Some(kernel), &Clang::default())
}

/// As [`read_object_for`], with flags for C input.
pub fn read_object_with(
    path: &Path,
    kernel: Option<Arc<dyn Kernel>>,
    clang: &Clang,
) -> Result<Object, InputError> {
    let bytes = if Clang::takes(path) { clang.compile(path) } else { read_file(path) };
    Ok(Object::read_owned(bytes?, kernel)?)
}

/// Which programs of an object to take, and what to tell kopsc about them.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The only program to keep.
    pub program: Option<String>,
    /// Sections whose names do not say their type, each with a section name of libbpf that does.
    pub types: Vec<(String, String)>,
    /// First values for global variables.
    pub globals: Vec<(String, i128)>,
    /// Numbers of entries for maps, in the place of the declared ones.
    pub max_entries: Vec<(String, u32)>,
    /// Whether to accept loops that are not proven to end, and cancel them. A heap implies it.
    pub cancel: bool,
    /// Where processes map the heap, if the object has one.
    pub heap_address: Option<u64>,
    /// Whether pointers into a `kflex_heap` are offsets, and not the addresses that a process has.
    pub no_translate: bool,
}

impl Selection {
    /// Changes an object accordingly. At least one program remains.
    pub fn apply(&self, object: &mut Object) -> Result<(), InputError> {
        if object.programs.is_empty() {
            return Err(InputError::NoPrograms);
        }
        if let Some(wanted) = &self.program {
            let present: Vec<String> = object.programs.iter().map(|p| p.name.clone()).collect();
            if !present.contains(wanted) {
                return Err(InputError::NoSuchProgram { wanted: wanted.clone(), present });
            }
            object.programs.retain(|program| program.name == *wanted);
        }
        for (section, name) in &self.types {
            let section = section.strip_prefix('?').unwrap_or(section);
            let programs = object.programs.iter_mut().filter(|program| program.section == section);
            programs.for_each(|program| program.set_type(name));
        }
        if self.cancel {
            object.allow_cancellation();
        }
        if self.heap_address.is_some() || self.no_translate {
            object.place_heap(self.heap_address, !self.no_translate)?;
        }
        for (name, value) in &self.globals {
            object.set_global(name, *value)?;
        }
        self.max_entries.iter().try_for_each(|(name, entries)| resize(object, name, *entries))?;
        kopsc_verifier::prepare_safe_rust(object);
        Ok(())
    }
}

fn resize(object: &mut Object, name: &str, entries: u32) -> Result<(), InputError> {
    let map = object.maps.values_mut().iter_mut().find(|it| it.name == name && it.data.is_none());
    let map = map.ok_or_else(|| InputError::NoSuchMap(name.into()))?;
    match (map.def.map_type, map.entries.last()) {
        (MapType::ARENA, _) => Err(InputError::HeapSize(name.into())),
        (MapType::PROG_ARRAY | MapType::ARRAY_OF_MAPS, Some(&(key, _))) if key >= entries => {
            Err(InputError::TooFewEntries { map: name.into(), key, entries })
        }
        _ => {
            map.def.max_entries = entries;
            Ok(())
        }
    }
}
