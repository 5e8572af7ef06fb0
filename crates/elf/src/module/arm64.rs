//! The parts of a module that are for ARM64 alone.

use std::collections::BTreeMap;

use kopsc_platform::Import;
use object::elf::{R_AARCH64_JUMP26, R_AARCH64_PREL32};
use object::write::{SectionId, SymbolId};
use object::{SectionKind, SymbolScope};

use super::{HandOver, ModuleError, PATCH_CPU_OFFSET, Port, table, words};
use crate::write::Writer;
use crate::{Native, RelocKind, Target};

const BTI_C: u32 = 0xd503_245f;
const PACIASP: u32 = 0xd503_233f;

/// `adrp x16, CELL; ldr x16, [x16, :lo12:CELL]; br x16`
const VENEER: [u32; 3] = [0x9000_0010, 0xf940_0210, 0xd61f_0200];
/// What a module adds to ARM64 code for each helper or map operation that it calls.
pub const VENEER_BYTES: usize = size_of_val(&VENEER);

/// The kernel sizes and fills these, and refuses a module that lacks them.
const TRAMPOLINES: [&str; 4] =
    [".plt", ".init.plt", ".text.ftrace_trampoline", ".init.text.ftrace_trampoline"];

pub(super) const PORT: Port = Port {
    guard: &[],
    landing_pads: &[BTI_C.to_le_bytes(), PACIASP.to_le_bytes()],
    modinfo: &[],
    // `EX_TYPE_KACCESS_ERR_ZERO`, with `wzr` for both the registers that it sets.
    fault_handler: 3 | (31 | 31 << 5) << 16,
    distance: R_AARCH64_PREL32,
    link,
    hand_over,
};

/// Relocates the code, and lists the instructions that the kernel must patch.
fn link(
    writer: &mut Writer,
    native: &Native,
    imports: &[Import],
    section: SectionId,
) -> Result<(), ModuleError> {
    let veneers = veneers(writer, imports, section);
    for reloc in &native.relocs {
        let from = (writer.text, reloc.offset.into());
        let Target::Import(import) = reloc.target else {
            writer.native_reloc(reloc);
            continue;
        };
        if import.is_function() != (reloc.kind == RelocKind::Call26) || reloc.addend != 0 {
            return Err(ModuleError::BadImport(reloc.offset, import));
        }
        match (veneers.get(&import), imports.binary_search(&import)) {
            (Some(&veneer), _) => writer.relocate(from, reloc.kind.to_elf(), veneer, 0),
            (None, Ok(index)) => writer.refer(from, reloc.kind, (section, table::slot(index)), 0),
            (None, Err(_)) => writer.native_reloc(reloc),
        }
    }
    alternatives(writer, native);
    for name in TRAMPOLINES {
        writer.section(name, SectionKind::Text, &[0], 1);
    }
    Ok(())
}

/// Linux 6.12 has no static calls on ARM64, so the loader puts each function's address in a cell.
fn veneers(
    writer: &mut Writer,
    imports: &[Import],
    cells: SectionId,
) -> BTreeMap<Import, SymbolId> {
    let functions = imports.iter().enumerate().filter(|(_, import)| import.is_function());
    let code = words(&VENEER.repeat(functions.clone().count()));
    let section = writer.section(".kops.text", SectionKind::Text, &code, 4);
    let mut symbols = BTreeMap::new();
    for (start, (index, &import)) in (0..).step_by(VENEER_BYTES).zip(functions) {
        let cell = (cells, table::slot(index));
        writer.refer((section, start), RelocKind::Page21, cell, 0);
        writer.refer((section, start + 4), RelocKind::LoadLow12 { shift: 3 }, cell, 0);
        let (name, size) = (format!("{import}.veneer"), VENEER_BYTES as u64);
        symbols
            .insert(import, writer.define(&name, (section, start), size, SymbolScope::Compilation));
    }
    symbols
}

/// Adds a `struct alt_instr` for each read of this CPU's offset, by which the kernel has the loader
/// pick the register.
fn alternatives(writer: &mut Writer, native: &Native) {
    /// Two distances; `ARM64_CB_BIT | ARM64_ALWAYS_SYSTEM`; four bytes, and no replacement.
    const ENTRY: [u32; 3] = [0, 0, 0x0004_8001];
    let reads: Vec<u32> = native.cpu_offset_reads().collect();
    if reads.is_empty() {
        return;
    }
    let entries = words(&ENTRY.repeat(reads.len()));
    let section = writer.section(".altinstructions", SectionKind::ReadOnlyData, &entries, 4);
    let (text, callback) = (writer.section_symbol(writer.text), writer.import(PATCH_CPU_OFFSET.0));
    for (entry, read) in (0..).step_by(size_of_val(&ENTRY)).zip(reads) {
        writer.relocate((section, entry), R_AARCH64_PREL32, text, read.into());
        writer.relocate((section, entry + 4), R_AARCH64_PREL32, callback, 0);
    }
}

fn hand_over(writer: &mut Writer, call: HandOver) -> (SectionId, usize) {
    let code = words(&[
        BTI_C,
        0x9000_0000, // adrp x0
        0x9100_0000, // add x0, x0
        0x9000_0001, // adrp x1
        0x9100_0021, // add x1, x1
        0x1400_0000, // b
    ]);
    let section = writer.section(call.section, SectionKind::Text, &code, 4);
    for (offset, argument) in [4, 12].into_iter().zip(call.arguments) {
        writer.refer((section, offset), RelocKind::Page21, (argument, 0), 0);
        writer.refer((section, offset + 4), RelocKind::AddLow12, (argument, 0), 0);
    }
    writer.relocate((section, 20), R_AARCH64_JUMP26, call.callee, 0);
    (section, code.len())
}
