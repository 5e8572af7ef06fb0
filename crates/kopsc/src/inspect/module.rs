//! Dumps a module.

use goblin::elf::header::{EM_AARCH64, EM_BPF, EM_X86_64};
use goblin::elf::{Elf, Sym};
use kopsc_elf::{LISTING_SECTION, Module, NotAModule, Origin};
use kopsc_isa::InsnId;
use kopsc_platform::Arch;

use super::dump::Fidelity;
use super::listing::Listing;
use super::{Dump, InspectError, SourceLine, stripped};

impl Dump {
    /// Reads a module's file, or that of `--emit obj`. The machine code is what the file holds now.
    pub fn of_module(bytes: &[u8]) -> Result<Self, InspectError> {
        let damaged = |what: &dyn ToString| InspectError::Damaged(what.to_string());
        let arch = match Elf::parse_header(bytes).map(|header| header.e_machine) {
            Ok(EM_X86_64) => Arch::X86_64,
            Ok(EM_AARCH64) => Arch::Aarch64,
            Ok(EM_BPF) => return Err(InspectError::Bytecode),
            _ => return Err(InspectError::Foreign),
        };
        let file = File { elf: Elf::parse(bytes).map_err(|error| damaged(&error))?, bytes };
        let json = file.contents(LISTING_SECTION)?;
        let description = match Module::read(bytes) {
            Err(NotAModule::Foreign) if json.is_none() && !file.is_plain_object() => {
                return Err(InspectError::Foreign);
            }
            // Whatever keeps it from being loaded, its code can be shown.
            module => module.ok().map(|module| module.description),
        };
        let text = file.contents(".text")?.filter(|text| u32::try_from(text.len()).is_ok());
        let text = text.ok_or_else(|| damaged(&"it has no code"))?;
        let listing = match json {
            Some(json) => Listing::parse(json, text.len())?,
            None => stripped::listing(&file, description.as_ref(), text.len() as u32),
        };
        let mut dump = listing.annotate(arch, text, file.contents(".rodata")?.unwrap_or_default());
        if json.is_none() {
            dump.notes.push("the file has no listing, so there is only machine code".into());
        }
        if json.is_none() && description.is_none() {
            dump.notes.push("maps have only their numbers, and all calls count as alike".into());
            dump.fidelity = Fidelity::Nameless;
        }
        Ok(dump)
    }
}

/// The level and the origins that a module's listing gives, if it has one. Nothing checks them.
#[cfg_attr(not(feature = "z3"), allow(dead_code))]
pub(crate) fn hints(
    bytes: &[u8],
    text_bytes: usize,
) -> Result<(Option<u8>, Vec<Origin>), InspectError> {
    let elf = Elf::parse(bytes).map_err(|error| InspectError::Damaged(error.to_string()))?;
    let json = File { elf, bytes }.contents(LISTING_SECTION)?;
    let listing =
        json.map(|json| Listing::parse(json, text_bytes)).transpose()?.unwrap_or_default();
    let origin = |(offset, insn): (u32, Option<u32>)| Origin { offset, insn: insn.map(InsnId) };
    Ok((listing.level, listing.origins.into_iter().map(origin).collect()))
}

pub(super) struct File<'a> {
    pub elf: Elf<'a>,
    bytes: &'a [u8],
}

impl<'a> File<'a> {
    fn section_name(&self, index: usize) -> Option<&'a str> {
        self.elf.shdr_strtab.get_at(self.elf.section_headers.get(index)?.sh_name)
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        (0..self.elf.section_headers.len()).find(|&index| self.section_name(index) == Some(name))
    }

    fn contents(&self, name: &str) -> Result<Option<&'a [u8]>, InspectError> {
        let Some(index) = self.index(name) else { return Ok(None) };
        let range = self.elf.section_headers[index].file_range().unwrap_or_default();
        let cut = || InspectError::Damaged(format!("`{name}` is cut short"));
        self.bytes.get(range).map(Some).ok_or_else(cut)
    }

    /// That of its section, if it has none.
    pub fn symbol_name(&self, symbol: &Sym) -> &'a str {
        let own = self.elf.strtab.get_at(symbol.st_name).filter(|name| !name.is_empty());
        SourceLine::clip(own.or(self.section_name(symbol.st_shndx)).unwrap_or_default())
    }

    fn is_plain_object(&self) -> bool {
        let is_entry = |symbol: Sym| self.symbol_name(&symbol).starts_with("kops_0_");
        self.elf.is_object_file() && self.elf.syms.iter().any(is_entry)
    }
}
