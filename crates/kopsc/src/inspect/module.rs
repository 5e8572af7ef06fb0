//! Dumps a module, by its listing, or else by its symbols.

use std::collections::BTreeMap;

use goblin::elf::header::{EM_AARCH64, EM_BPF, EM_X86_64};
use goblin::elf::{Elf, Reloc, Sym};
use kopsc_elf::{LISTING_SECTION, Module, NotAModule};
use kopsc_platform::Arch;

use super::listing::{Listing, ProgramListing, Routine};
use super::{Dump, InspectError, SourceLine};

const STRIPPED: &str =
    "the file has no listing, so there is only machine code, and imports may lack their names";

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
        let programs = match Module::read(bytes) {
            Ok(module) => module.description.programs.into_iter().map(|it| it.name).collect(),
            Err(NotAModule::Foreign) if json.is_none() && !file.is_plain_object() => {
                return Err(InspectError::Foreign);
            }
            // Whatever keeps it from being loaded, its code can be shown.
            Err(_) => Vec::new(),
        };
        let text = file.contents(".text")?.filter(|text| u32::try_from(text.len()).is_ok());
        let text = text.ok_or_else(|| damaged(&"it has no code"))?;
        let listing = match json {
            Some(json) => Listing::parse(json, text.len())?,
            None => file.plain_listing(&programs, text.len() as u32),
        };
        let mut dump = listing.annotate(arch, text, file.contents(".rodata")?.unwrap_or_default());
        if json.is_none() {
            dump.notes.push(STRIPPED.into());
            dump.fidelity = super::dump::Fidelity::Nameless;
        }
        Ok(dump)
    }
}

/// The program's number and the rest of `MODULE.kops_PROGRAM_NAME`. A plain object's symbols lack the
/// first part. After the name of any function but an entry comes a number of its own.
fn split_symbol(symbol: &str) -> Option<(&str, &str)> {
    let own = symbol.split_once(".kops_").map(|parts| parts.1).or(symbol.strip_prefix("kops_"));
    own?.split_once('_')
}

struct File<'a> {
    elf: Elf<'a>,
    bytes: &'a [u8],
}

impl<'a> File<'a> {
    fn section_name(&self, index: usize) -> Option<&'a str> {
        self.elf.shdr_strtab.get_at(self.elf.section_headers.get(index)?.sh_name)
    }

    fn index(&self, name: &str) -> Option<usize> {
        (0..self.elf.section_headers.len()).find(|&index| self.section_name(index) == Some(name))
    }

    fn contents(&self, name: &str) -> Result<Option<&'a [u8]>, InspectError> {
        let Some(index) = self.index(name) else { return Ok(None) };
        let range = self.elf.section_headers[index].file_range().unwrap_or_default();
        let cut = || InspectError::Damaged(format!("`{name}` is cut short"));
        self.bytes.get(range).map(Some).ok_or_else(cut)
    }

    fn symbol_name(&self, symbol: &Sym) -> &'a str {
        let own = self.elf.strtab.get_at(symbol.st_name).filter(|name| !name.is_empty());
        SourceLine::clip(own.or(self.section_name(symbol.st_shndx)).unwrap_or_default())
    }

    fn is_plain_object(&self) -> bool {
        let is_entry = |symbol: Sym| self.symbol_name(&symbol).starts_with("kops_0_");
        self.elf.is_object_file() && self.elf.syms.iter().any(is_entry)
    }

    /// Each function of machine code stands for a function of bytecode with one blank slot.
    fn plain_listing(&self, names: &[String], text_bytes: u32) -> Listing {
        let mut listing = Listing::default();
        let mut programs = BTreeMap::new();
        for (offset, size, symbol) in self.functions(text_bytes) {
            let (number, name) = split_symbol(symbol).unwrap_or(("", symbol));
            let program = *programs.entry(number).or_insert_with(|| {
                let known = number.parse().ok().and_then(|number: usize| names.get(number));
                let name = known.map_or(name, String::as_str).into();
                listing.programs.push(ProgramListing { name, ..ProgramListing::default() });
                listing.programs.len() - 1
            });
            let listed = &mut listing.programs[program];
            let insn = listed.bytecode.len() as u32;
            listed.bytecode.push(String::new());
            let unnumbered = name.rsplit_once(['.', '_']).filter(|_| insn > 0);
            listed.functions.push((insn, unnumbered.map_or(name, |parts| parts.0).into()));
            listing.routines.push(Routine { offset, size, program, insn });
        }
        listing.relocations = self.relocations();
        listing
    }

    /// Their offsets, sizes and symbols, ascending and apart. With no symbols, all is one.
    fn functions(&self, text_bytes: u32) -> Vec<(u32, u32, &'a str)> {
        let text = self.index(".text");
        let function = |symbol: Sym| {
            let (offset, size) =
                (symbol.st_value.try_into().ok()?, symbol.st_size.try_into().ok()?);
            let is_code = Some(symbol.st_shndx) == text && symbol.is_function() && size > 0;
            let fits = u32::checked_add(offset, size)? <= text_bytes;
            (is_code && fits).then(|| (offset, size, self.symbol_name(&symbol)))
        };
        let mut functions: Vec<_> = self.elf.syms.iter().filter_map(function).collect();
        // Of an entry's two symbols, the one with a dot has its name.
        functions.sort_by_key(|&(offset, _, name)| (offset, !name.contains('.')));
        functions.dedup_by(|next, last| next.0 < last.0 + last.1);
        if functions.is_empty() { vec![(0, text_bytes, ".text")] } else { functions }
    }

    fn relocations(&self) -> Vec<(u32, u32, String, i64)> {
        let target =
            |index: usize| self.elf.section_headers.get(index).map(|it| it.sh_info as usize);
        let text = self.index(".text");
        let table = self.elf.shdr_relocs.iter().find(|(index, _)| target(*index) == text);
        let row = |reloc: Reloc| {
            let symbol = self.symbol_name(&self.elf.syms.get(reloc.r_sym)?).into();
            Some((reloc.r_offset.try_into().ok()?, reloc.r_type, symbol, reloc.r_addend?))
        };
        let mut rows: Vec<_> = table.iter().flat_map(|it| it.1.iter()).filter_map(row).collect();
        rows.sort();
        rows
    }
}
