//! Gets a module's code into the kernel, and its imports filled.

use std::borrow::Cow;
use std::os::fd::OwnedFd;
use std::path::Path;

use kopsc_elf::{Description, Module};
use kopsc_platform::{Import, helpers};

use super::error::Doing;
use super::globals::Change;
use super::imports::Bindings;
use super::loader::{self, Loader, Refusal};
use super::maps::{Maps, Origin};
use super::record::Record;
use super::{LoadError, Settings};
use crate::kernel;

/// A module's name in the kernel, and its file with that name.
pub fn named<'a>(
    bytes: &'a [u8],
    name: &str,
    others: &[Record],
    predecessor: Option<&Record>,
) -> Result<(String, Cow<'a, [u8]>), LoadError> {
    if predecessor.is_some_and(|old| old.module == name) {
        return match kopsc_elf::is_signed(bytes) {
            true => Err(LoadError::SignedTwin(name.into())),
            false => Ok((kopsc_elf::twin_name(name), kopsc_elf::twin(bytes, name)?.into())),
        };
    }
    let is_taken = others.iter().any(|other| other.loaded.name == name);
    if is_taken || Path::new("/sys/module").join(name).exists() {
        return Err(LoadError::NameTaken(name.into()));
    }
    Ok((name.into(), bytes.into()))
}

pub fn insert(bytes: &[u8], description: &Description) -> Result<(), LoadError> {
    loader::insert_module(bytes).map_err(|error| match error.raw_os_error() {
        Some(libc::EEXIST) => LoadError::NameTaken(description.name.clone()),
        Some(libc::ENOEXEC | libc::EINVAL | libc::ENOENT) => LoadError::OtherKernel {
            built_for: description.kernel.clone(),
            running: kernel::running_release().unwrap_or_default(),
        },
        Some(libc::EKEYREJECTED | libc::ENOKEY) => LoadError::Unsigned,
        Some(libc::EPROTONOSUPPORT) => LoadError::TableVersion,
        // The loader has seen CAP_SYS_MODULE, so this is a policy's doing.
        Some(libc::EPERM) => LoadError::System {
            action: "insert the module (is the kernel locked down?)".into(),
            error,
        },
        _ => LoadError::system("insert the module", error),
    })
}

/// A module that is in the kernel as `name`, and that nothing can call yet.
pub struct Inserted<'a> {
    pub name: &'a str,
    pub module: &'a Module<'a>,
    pub maps: &'a Maps<'a>,
    pub loader: &'a Loader,
}

impl Inserted<'_> {
    pub fn bind(
        &self,
        bindings: &Bindings,
        supplier: Option<&OwnedFd>,
        settings: &Settings,
    ) -> Result<(), LoadError> {
        let description = &self.module.description;
        let maps = Vec::from_iter(self.maps.by_id().map(|map| map.map(|map| &map.fd)));
        let bound = self.loader.bind(self.name, &maps, bindings, supplier, settings);
        bound.map_err(|Refusal { error, culprit }| match error.raw_os_error() {
            Some(libc::EMEDIUMTYPE) => LoadError::MapMismatch(
                description.maps.get(culprit).map(|map| map.name.clone()).unwrap_or_default(),
            ),
            Some(libc::ENOLINK) => LoadError::Unbound(describe(description, culprit)),
            Some(libc::ETIME) => LoadError::NoClock,
            Some(libc::EOPNOTSUPP) => LoadError::NoHeaps,
            Some(libc::EPROTO) => LoadError::OtherArenas,
            Some(libc::ENOMEM) if supplier.is_some() => LoadError::NoMemory,
            _ => LoadError::system("bind the module", error),
        })
    }

    /// Gives a new heap its first contents.
    pub fn fill_heap(&self, changes: &[Change]) -> Result<(), LoadError> {
        let heap = self.module.description.heap.as_ref().and_then(|heap| self.maps.of(heap.map));
        let Some(heap) = heap.filter(|heap| heap.origin == Origin::Created) else { return Ok(()) };
        let changes = changes.iter().filter(|change| change.map == heap.id);
        let mut runs =
            self.module.heap_contents().chain(changes.map(|it| (it.offset as u64, &*it.bytes)));
        let filled =
            runs.try_for_each(|(offset, bytes)| self.loader.write_heap(self.name, offset, bytes));
        filled.doing("give the heap its first contents")
    }
}

/// An import, for a message.
fn describe(description: &Description, import: usize) -> String {
    match description.imports.get(import) {
        Some(&Import::Helper(program, id)) => format!(
            "the helper `{}` for programs like `{}` under the licence `{}`",
            helpers::c_name(id).unwrap_or_default(),
            description.programs[program as usize].name,
            description.license,
        ),
        Some(&Import::MapOp(map, op)) => {
            format!("the operation {op:?} of the map `{}`", description.maps[map.0 as usize].name)
        }
        other => format!("`{}`", other.map(Import::to_string).unwrap_or_default()),
    }
}
