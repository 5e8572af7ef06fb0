//! From the sections of a module to its code, as the kernel and the loader would link it.

use std::collections::HashSet;

use goblin::elf::reloc::{
    R_AARCH64_ADR_PREL_PG_HI21, R_AARCH64_LDST64_ABS_LO12_NC, R_AARCH64_PREL32, R_X86_64_PC32,
};
use kopsc_elf::{
    Claims, ClaimsSection, Description, FaultSite, Native, NativeFunction, Reloc, RelocKind,
    Section, Target,
};
use kopsc_platform::{Arch, Export, Import};

use super::file::{BAD_RELOCATION, File, IMPORTS, Link, Place, TEXT, bytes_of};
use crate::Violation;

/// The size of a row of [`IMPORTS`], and where its cell or its key lies in it.
pub(super) const IMPORT_BYTES: i64 = 32;
const CELL: i64 = 16;
const VENEERS: &str = ".kops.text";
/// `adrp x16, CELL; ldr x16, [x16, :lo12:CELL]; br x16`
const VENEER: [u32; 3] = [0x9000_0010, 0xf940_0210, 0xd61f_0200];
const VENEER_BYTES: u32 = 12;

pub(super) fn read(
    file: &File,
    module: &Description,
    ClaimsSection { later, claims, .. }: ClaimsSection,
) -> Result<Native, Violation> {
    let [text, rodata] = [TEXT, ".rodata"].map(|name| file.section(name).bytes.to_vec());
    let mut native = Native { arch: file.arch, text, rodata, claims, ..Native::default() };
    native.functions = functions(file, module)?;
    mark_entries(&mut native.functions, file, module, later)?;
    native.faults = faults(file)?;
    let veneers = if file.arch == Arch::Aarch64 { veneers(file, module)? } else { Vec::new() };
    for &link in &file.section(TEXT).links {
        let reloc = reloc(file.arch, module, &veneers, link);
        native
            .relocs
            .push(reloc.ok_or_else(|| Violation::at(&native, link.offset, BAD_RELOCATION))?);
    }
    restore_returns(&mut native)?;
    add_static_calls(&mut native, file, module)?;
    native.relocs.sort_by_key(|reloc| reloc.offset);
    Ok(native)
}

fn functions(file: &File, module: &Description) -> Result<Vec<NativeFunction>, Violation> {
    let (prefix, mut functions) = (format!("{}.", module.name), Vec::new());
    for symbol in file.symbols.iter().filter(|it| it.is_function && it.section == TEXT) {
        let Some(name) = symbol.name.strip_prefix(&prefix) else { continue };
        let end = symbol.offset.saturating_add(symbol.size);
        if symbol.size == 0 || end > file.section(TEXT).bytes.len() as u64 {
            return Err(Violation::outside(name, 0, "is outside the code"));
        }
        let (offset, size) = (symbol.offset as u32, symbol.size as u32);
        functions.push(NativeFunction { name: name.into(), offset, size, entry_of: None });
    }
    functions.sort_by_key(|function| function.offset);
    match functions.windows(2).find(|pair| pair[0].offset + pair[0].size > pair[1].offset) {
        Some(pair) => Err(Violation::new(&pair[1], 0, "overlaps another function")),
        None => Ok(functions),
    }
}

/// The kernel finds the entry of a program by the name of its kfunc.
fn mark_entries(
    functions: &mut [NativeFunction],
    file: &File,
    module: &Description,
    later: Vec<(u32, String)>,
) -> Result<(), Violation> {
    let mut names = HashSet::new();
    let mut mark = |offset: u64, name: String, program: Option<usize>| {
        let index = functions.binary_search_by_key(&offset, |it| it.offset.into()).ok()?;
        let function = &mut functions[index];
        let is_own = program.is_none_or(|program| function.program() == Some(program));
        let is_new = names.insert(name.clone()) && function.entry_of.replace(name).is_none();
        (is_own && is_new).then_some(())
    };
    let (prefix, mut found) = (format!("kops__{}__", module.name), 0);
    for symbol in file.symbols.iter().filter(|symbol| symbol.name.starts_with("kops__")) {
        let mut entry = || {
            let number = symbol.name.strip_prefix(&prefix).filter(|_| symbol.section == TEXT)?;
            let index = number.parse().ok().filter(|it: &usize| it.to_string() == number)?;
            mark(symbol.offset, module.programs.get(index)?.name.clone(), Some(index))
        };
        entry().ok_or_else(|| Violation::outside(symbol.name, 0, "is not its program's entry"))?;
        found += 1;
    }
    if found != module.programs.len() {
        return Err(Violation::outside(TEXT, 0, "lacks the entry of a program"));
    }
    later.into_iter().try_for_each(|(offset, name)| {
        let problem = "is claimed as an entry, but starts no function of its own";
        mark(offset.into(), name, None).ok_or_else(|| Violation::outside(TEXT, offset, problem))
    })
}

/// The kernel sorts the entries itself.
fn faults(file: &File) -> Result<Vec<FaultSite>, Violation> {
    const NAME: &str = "__ex_table";
    const PROBLEM: &str = "is not an exception entry that only moves the program counter";
    // `EX_TYPE_DEFAULT`, and `EX_TYPE_KACCESS_ERR_ZERO` with `wzr` twice.
    let (r_type, handler) = match file.arch {
        Arch::X86_64 => (R_X86_64_PC32, 1),
        Arch::Aarch64 => (R_AARCH64_PREL32, 0x03ff_0003),
    };
    let (mut faults, mut links) = (Vec::new(), Vec::new());
    for (row, pair) in (0..).step_by(12).zip(file.section(NAME).links.as_chunks::<2>().0) {
        let [Some(offset), Some(fixup)] = pair.map(|link| in_text(link.to)) else {
            return Err(Violation::outside(NAME, row, PROBLEM));
        };
        links.extend([0, 1].map(|word| Link {
            offset: row + 4 * word,
            r_type,
            ..pair[word as usize]
        }));
        faults.push(FaultSite { offset, fixup });
    }
    file.expect(NAME, (&bytes_of(&[0, 0, handler].repeat(faults.len())), &links), PROBLEM)?;
    faults.sort_by_key(|fault| fault.offset);
    Ok(faults)
}

pub(super) fn in_text(place: Place) -> Option<u32> {
    let Place::In(TEXT, offset) = place else { return None };
    u32::try_from(i32::try_from(offset).ok()?).ok()
}

/// The import that each veneer jumps to.
fn veneers(file: &File, module: &Description) -> Result<Vec<Import>, Violation> {
    let functions = (0..).zip(&module.imports).filter(|(_, import)| import.is_function());
    let mut links = Vec::new();
    for (offset, (row, _)) in (0..).step_by(VENEER_BYTES as usize).zip(functions.clone()) {
        let to = Place::In(IMPORTS, row * IMPORT_BYTES + CELL);
        links.push(Link { offset, r_type: R_AARCH64_ADR_PREL_PG_HI21, to });
        links.push(Link { offset: offset + 4, r_type: R_AARCH64_LDST64_ABS_LO12_NC, to });
    }
    let code = bytes_of(&VENEER.repeat(links.len() / 2));
    file.expect(VENEERS, (&code, &links), "is not the veneer of its import")?;
    Ok(functions.map(|(_, &import)| import).collect())
}

/// The import whose row has this offset, and how far that is from its cell.
fn import_at(module: &Description, offset: i64) -> Option<(Import, i64)> {
    let row = usize::try_from(offset).ok()? / IMPORT_BYTES as usize;
    Some((*module.imports.get(row)?, offset % IMPORT_BYTES - CELL))
}

/// Whether it suits its instruction is for the audit of the code.
fn reloc(arch: Arch, module: &Description, veneers: &[Import], link: Link) -> Option<Reloc> {
    let (target, addend) = match link.to {
        Place::In(TEXT, addend) => (Target::Section(Section::Text), addend),
        Place::In(".rodata", addend) => (Target::Section(Section::Rodata), addend),
        Place::In(IMPORTS, offset) => {
            let (import, addend) = import_at(module, offset).filter(|it| it.0.is_cell())?;
            (Target::Import(import), addend)
        }
        Place::In(VENEERS, offset) => {
            let offset = u32::try_from(offset).ok().filter(|it| it % VENEER_BYTES == 0)?;
            (Target::Import(*veneers.get((offset / VENEER_BYTES) as usize)?), 0)
        }
        Place::Export(name, addend) => {
            let export = Export::of(arch).iter().find(|export| export.symbol() == name)?;
            (Target::Import(Import::Export(*export)), addend)
        }
        Place::In(..) => return None,
    };
    Some(Reloc {
        offset: link.offset,
        kind: RelocKind::from_elf(arch, link.r_type)?,
        target,
        addend,
    })
}

/// The relocation of the x86-64 call or jump at this offset.
fn branch(offset: u32, import: Import) -> Reloc {
    let target = Target::Import(import);
    Reloc { offset: offset + 1, kind: RelocKind::Relative32, target, addend: -4 }
}

/// Puts a jump to the thunk, which means the same, in the place of each `ret` and its four traps.
fn restore_returns(native: &mut Native) -> Result<(), Violation> {
    let (Claims { plain_returns, .. }, thunk) =
        (&native.claims, Import::Export(Export::ReturnThunk));
    let has_thunk = native.relocs.iter().any(|reloc| reloc.target == Target::Import(thunk));
    for &offset in plain_returns {
        let code = native.text.get_mut(offset as usize..).and_then(<[u8]>::first_chunk_mut);
        match code.filter(|_| native.arch == Arch::X86_64 && !has_thunk) {
            Some(code @ [0xc3, 0xcc, 0xcc, 0xcc, 0xcc]) => *code = [0xe9, 0, 0, 0, 0],
            _ => {
                return Err(Violation::outside(TEXT, offset, "is no plain return, or may be none"));
            }
        }
        native.relocs.push(branch(offset, thunk));
    }
    Ok(())
}

/// The kernel writes a call of the key's function over each site.
fn add_static_calls(
    native: &mut Native,
    file: &File,
    module: &Description,
) -> Result<(), Violation> {
    const NAME: &str = ".static_call_sites";
    let places = super::kernel::places(file, NAME)?;
    for (row, pair) in (0..).step_by(8).zip(places.chunks(2)) {
        let call = || {
            let &[site, Place::In(IMPORTS, key)] = pair else { return None };
            let (import, 0) = import_at(module, key)? else { return None };
            let site = in_text(site).filter(|&at| native.text.get(at as usize) == Some(&0xe8))?;
            import.is_function().then(|| branch(site, import))
        };
        let call =
            call().ok_or_else(|| Violation::outside(NAME, row, "is no call of an import"))?;
        native.relocs.push(call);
    }
    Ok(())
}
