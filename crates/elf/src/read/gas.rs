//! A fault of the GNU assembler up to binutils 2.40: it adds the value of a global symbol, in
//! bytes, to the addend of each relocation that names it.

use kopsc_isa::Slot;

use super::file::{File, Section, Symbol};

/// The first gcc that needs a mended assembler.
const MENDED_GCC: u32 = 14;
/// `R_BPF_DATA_64`, which only such an assembler writes.
pub(super) const OLD_POINTER_TYPE: u32 = 12;

/// Whether a file has the fault. It names no assembler, so every addend must bear that out.
pub(super) fn counts_symbols_twice(file: &File) -> bool {
    // LLVM and libbpf keep the names of sections in `.strtab`.
    if file.section_named(".shstrtab").is_none() || gcc_version(file) >= Some(MENDED_GCC) {
        return false;
    }
    file.sections.iter().filter(|section| section.is_code).all(|section| {
        section.relocations.iter().all(|(&at, &symbol)| {
            let symbol = file.symbols[symbol];
            let bytes = section.bytes.get(at as usize..).and_then(<[u8]>::first_chunk);
            symbol.offset == 0 || bytes.is_some_and(|&bytes| holds_value(file.slot(bytes), symbol))
        })
    })
}

fn holds_value(slot: Slot, symbol: Symbol) -> bool {
    let rest = i128::from(slot.imm) - i128::from(symbol.offset);
    if slot.opcode == Slot::CALL { rest == -1 } else { (0..=symbol.size.into()).contains(&rest) }
}

/// The major version in a `.comment` such as `GCC: (Debian 12.2.0-14) 12.2.0`.
fn gcc_version(file: &File) -> Option<u32> {
    let comment = str::from_utf8(file.section_named(".comment")?.bytes).ok()?;
    comment.split_once("GCC: ")?.1.split_once(") ")?.1.split('.').next()?.parse().ok()
}

/// Whether the pointers in a section of data have the fault.
pub(super) fn counts_pointers_twice(section: &Section) -> bool {
    section.relocation_types.contains(&OLD_POINTER_TYPE)
}
