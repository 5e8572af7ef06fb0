//! Makes do with symbols and relocations, for a file that has no listing.

use std::collections::{HashMap, HashSet};

use goblin::elf::{Reloc, Sym};
use kopsc_elf::Description;

use super::listing::{Listing, ProgramListing, Routine};
use super::module::File;
use super::record::import_name;

/// The size of a row of `.kops.imports`, and where its cell lies in it.
const IMPORT_BYTES: i64 = 32;
const CELL: i64 = 16;

type Relocation = (u32, u32, String, i64);

/// Each function of machine code stands for a function of bytecode with one blank slot.
pub(super) fn listing(file: &File, description: Option<&Description>, text_bytes: u32) -> Listing {
    let mut listing = Listing::default();
    let mut programs = HashMap::new();
    let functions = functions(file, text_bytes);
    let symbols: HashSet<_> = functions.iter().map(|function| function.2).collect();
    for (offset, size, symbol) in functions {
        // The symbols of a body, a poll and pads extend their gate's. A module's have `_` for a dot.
        let extended = symbol.rsplit_once(['.', '_']).filter(|parts| symbols.contains(parts.0));
        let part = extended.and_then(|(_, suffix)| Routine::part(suffix));
        let symbol = extended.filter(|parts| parts.1 == "body").map_or(symbol, |parts| parts.0);
        let (number, name) = split_symbol(symbol).unwrap_or(("", symbol));
        let program = *programs.entry(number).or_insert_with(|| {
            let known = || description?.programs.get(number.parse::<usize>().ok()?);
            let name = known().map_or(name, |program| &program.name).into();
            listing.programs.push(ProgramListing { name, ..ProgramListing::default() });
            listing.programs.len() - 1
        });
        let listed = &mut listing.programs[program];
        // A gate is shown with its body, which comes earlier.
        if listed.functions.first().is_some_and(|first| part.is_some() || first.1 == name) {
            listing.routines.push(Routine { offset, size, program, insn: 0, part });
            continue;
        }
        let insn = listed.bytecode.len() as u32;
        let unnumbered = name.rsplit_once(['.', '_']).filter(|_| insn > 0);
        listed.functions.push((insn, unnumbered.map_or(name, |parts| parts.0).into()));
        listed.bytecode.push(String::new());
        listing.routines.push(Routine { offset, size, program, insn, part: None });
    }
    listing.relocations = relocations(file, ".text");
    if let Some(description) = description {
        listing.relocations.extend(static_calls(file));
        name_imports(&mut listing.relocations, description);
    }
    listing.relocations.sort();
    listing
}

/// The program's number and the rest of `MODULE.kops_PROGRAM_NAME`. A plain object's symbols lack the
/// first part. After the name of any function but an entry comes a number of its own.
fn split_symbol(symbol: &str) -> Option<(&str, &str)> {
    let own = symbol.split_once(".kops_").map(|parts| parts.1).or(symbol.strip_prefix("kops_"));
    own?.split_once('_')
}

/// Their offsets, sizes and symbols, ascending and apart. With no symbols, all is one.
fn functions<'a>(file: &File<'a>, text_bytes: u32) -> Vec<(u32, u32, &'a str)> {
    let text = file.index(".text");
    let function = |symbol: Sym| {
        let (offset, size) = (symbol.st_value.try_into().ok()?, symbol.st_size.try_into().ok()?);
        let is_code = Some(symbol.st_shndx) == text && symbol.is_function() && size > 0;
        let fits = u32::checked_add(offset, size)? <= text_bytes;
        (is_code && fits).then(|| (offset, size, file.symbol_name(&symbol)))
    };
    let mut functions: Vec<_> = file.elf.syms.iter().filter_map(function).collect();
    // Of an entry's two symbols, the one with a dot has its name.
    functions.sort_by_key(|&(offset, _, name)| (offset, !name.contains('.')));
    functions.dedup_by(|next, last| next.0 < last.0 + last.1);
    if functions.is_empty() { vec![(0, text_bytes, ".text")] } else { functions }
}

fn relocations(file: &File, section: &str) -> Vec<Relocation> {
    let (elf, section) = (&file.elf, file.index(section));
    let target = |index: usize| elf.section_headers.get(index).map(|it| it.sh_info as usize);
    let table = elf.shdr_relocs.iter().find(|(index, _)| target(*index) == section);
    let row = |reloc: Reloc| {
        let symbol = file.symbol_name(&elf.syms.get(reloc.r_sym)?).into();
        Some((reloc.r_offset.try_into().ok()?, reloc.r_type, symbol, reloc.r_addend?))
    };
    table.iter().flat_map(|table| table.1.iter()).filter_map(row).collect()
}

/// Each site on x86-64 is the place of a `call`, and then its import's cell.
fn static_calls(file: &File) -> Vec<Relocation> {
    let mut words = relocations(file, ".static_call_sites");
    words.sort();
    let site = |[(_, r_type, _, call), (.., section, cell)]: &[Relocation; 2]| {
        let field = u32::try_from(*call).ok()?.checked_add(1)?;
        Some((field, *r_type, section.clone(), cell.checked_sub(4)?))
    };
    words.as_chunks().0.iter().filter_map(site).collect()
}

/// Code refers to a cell by its place, and on ARM64 to a function by its veneer.
fn name_imports(relocations: &mut [Relocation], description: &Description) {
    let imports = &description.imports;
    let veneers: HashMap<_, _> = imports.iter().map(|it| (format!("{it}.veneer"), it)).collect();
    for (.., symbol, addend) in relocations {
        let row =
            usize::try_from(*addend / IMPORT_BYTES).ok().filter(|_| symbol == ".kops.imports");
        let cell = row.and_then(|row| imports.get(row));
        if let Some(&import) = cell.or(veneers.get(symbol).copied()) {
            *symbol = import_name(import, |map| Some(&description.maps.get(map.0 as usize)?.name));
            *addend = if cell.is_some() { *addend % IMPORT_BYTES - CELL } else { *addend };
        }
    }
}
