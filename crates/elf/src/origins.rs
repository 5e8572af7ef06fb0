//! Reads where a native object's code came from.
//!
//! An optimiser keeps only line numbers, so a back end gives each instruction the line that is its
//! index plus one. Line 0 is code that belongs to no single instruction.

use gimli::{DebugLine, DebugLineOffset, LittleEndian};
use goblin::elf::Elf;
use kopsc_isa::InsnId;

use crate::Origin;

/// The object has one section of code, so an address is an offset in it, and the relocation that
/// starts the table adds nothing.
pub(crate) fn read(elf: &Elf, bytes: &[u8]) -> gimli::Result<Vec<Origin>> {
    let mut headers = elf.section_headers.iter();
    let header = headers.find(|h| elf.shdr_strtab.get_at(h.sh_name) == Some(".debug_line"));
    let Some(table) = header.and_then(|header| bytes.get(header.file_range()?)) else {
        return Ok(Vec::new());
    };
    let table = DebugLine::new(table, LittleEndian).program(DebugLineOffset(0), 8, None, None)?;
    let (mut rows, mut origins) = (table.rows(), Vec::<Origin>::new());
    while let Some((_, row)) = rows.next_row()? {
        let offset = row.address() as u32;
        let insn = row.line().map(|line| InsnId(line.get() as u32 - 1));
        origins.pop_if(|last| last.offset == offset);
        if !row.end_sequence() {
            origins.push(Origin { offset, insn });
        }
    }
    Ok(origins)
}
