//! An object names its source file in a symbol, whatever bytes that name has. The parser takes only UTF-8.

use goblin::container::Ctx;
use goblin::elf::section_header::SHT_SYMTAB;
use goblin::elf::sym::STT_FILE;
use goblin::elf::{Elf, SectionHeader, Symtab};

use super::MAX_SYMBOL_LEN;

/// More files than any linker has joined into one object.
const MAX_NAMES: usize = 4096;

/// Overwrites each such name that is no text. Nothing reads them. A damaged file is left to the parser.
pub(super) fn blank_file_names(file: &mut [u8]) {
    for start in starts(file).unwrap_or_default() {
        let name = file.get_mut(start..).unwrap_or_default();
        let length = name.iter().take(MAX_SYMBOL_LEN).take_while(|&&byte| byte != 0).count();
        if str::from_utf8(&name[..length]).is_err() {
            name[..length].iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
        }
    }
}

fn starts(file: &[u8]) -> Option<Vec<usize>> {
    let header = Elf::parse_header(file).ok()?;
    let form = Ctx::new(header.container().ok()?, header.endianness().ok()?);
    let sections =
        SectionHeader::parse(file, header.e_shoff as usize, header.e_shnum.into(), form).ok()?;
    let table = sections.iter().find(|section| section.sh_type == SHT_SYMTAB)?;
    let strings = sections.get(table.sh_link as usize)?;
    let count = table.sh_size.checked_div(table.sh_entsize)? as usize;
    let symbols = Symtab::parse(file, table.sh_offset as usize, count, form).ok()?;
    let names = symbols
        .iter()
        .filter(|it| it.st_type() == STT_FILE && (it.st_name as u64) < strings.sh_size);
    names.take(MAX_NAMES).map(|it| it.st_name.checked_add(strings.sh_offset as usize)).collect()
}
