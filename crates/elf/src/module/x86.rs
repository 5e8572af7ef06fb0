//! The parts of a module that are for x86-64 alone.

use kopsc_platform::Import;
use object::SectionKind;
use object::elf::{R_X86_64_PC32, R_X86_64_PLT32};
use object::write::SectionId;

use super::{HandOver, ModuleError, Port, table};
use crate::write::{Place, RETURN_THUNK, Writer};
use crate::{Native, Reloc, RelocKind, Target};

pub(super) const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
pub(super) const CALL: u8 = 0xe8;
pub(super) const JUMP: u8 = 0xe9;
const TRAP: u8 = 0xcc;

pub(super) const PORT: Port = Port {
    // With call-depth tracking, the JIT reads the bytes before each function that a stub calls. The
    // page before the first one is not mapped.
    guard: &[TRAP; Native::ALIGN],
    landing_pads: &[ENDBR64],
    // Native code has no indirect branch at all.
    modinfo: &[("retpoline", "Y")],
    // `EX_TYPE_DEFAULT`.
    fault_handler: 1,
    distance: R_X86_64_PC32,
    link,
    hand_over,
};

/// The start of the five-byte call or jump that holds a relocation.
fn branch(native: &Native, reloc: &Reloc, opcode: u8) -> Option<u64> {
    let start = reloc.offset.checked_sub(1)?;
    (native.text.get(start as usize) == Some(&opcode) && reloc.addend == -4).then_some(start.into())
}

/// Relocates the code, and lists the returns and calls that the kernel must patch.
fn link(
    writer: &mut Writer,
    native: &Native,
    imports: &[Import],
    section: SectionId,
) -> Result<(), ModuleError> {
    let (mut returns, mut calls, mut exports) = (Vec::new(), Vec::new(), Vec::new());
    for reloc in &native.relocs {
        let Target::Import(import) = reloc.target else {
            writer.native_reloc(reloc);
            continue;
        };
        let bad = ModuleError::BadImport(reloc.offset, import);
        let text = writer.text;
        match imports.binary_search(&import).map(|index| (section, table::slot(index))) {
            Ok(cell) if import.is_cell() => {
                writer.refer((text, reloc.offset.into()), reloc.kind, cell, reloc.addend);
            }
            Ok(key) => calls.extend([(text, branch(native, reloc, CALL).ok_or(bad)?), key]),
            Err(_) => {
                if import == RETURN_THUNK {
                    returns.push((text, branch(native, reloc, JUMP).ok_or(bad)?));
                } else if import.is_function() {
                    exports.push((text, branch(native, reloc, CALL).ok_or(bad)?));
                }
                writer.native_reloc(reloc);
            }
        }
    }
    distances(writer, ".return_sites", SectionKind::ReadOnlyData, &returns);
    // Call-depth tracking needs padding before the callee, which only the kernel's functions have.
    distances(writer, ".call_sites", SectionKind::ReadOnlyData, &exports);
    let idle = idle_landing_pads(writer.text, native);
    distances(writer, ".ibt_endbr_seal", SectionKind::ReadOnlyData, &idle);
    // The kernel sorts these in place.
    distances(writer, ".static_call_sites", SectionKind::Data, &calls);
    Ok(())
}

/// The landing pads that the kernel may take away. Stubs, like native code, call directly.
fn idle_landing_pads(text: SectionId, native: &Native) -> Vec<Place> {
    let has_pad = |offset: &&u32| native.text[**offset as usize..].starts_with(&ENDBR64);
    native.only_called.iter().filter(has_pad).map(|&offset| (text, offset.into())).collect()
}

impl Native {
    /// Turns each jump to the return thunk into `ret`, for a kernel that has no such thunk.
    /// The traps after it stop speculation.
    pub fn use_plain_returns(&mut self) {
        const PLAIN: [u8; 5] = [0xc3, TRAP, TRAP, TRAP, TRAP];
        for reloc in std::mem::take(&mut self.relocs) {
            let is_return = reloc.target == Target::Import(RETURN_THUNK);
            match branch(self, &reloc, JUMP).filter(|_| is_return) {
                Some(start) => {
                    self.text[start as usize..][..PLAIN.len()].copy_from_slice(&PLAIN);
                    self.claims.plain_returns.push(start as u32);
                }
                None => self.relocs.push(reloc),
            }
        }
    }
}

/// Adds a section of 32-bit words, each the distance from itself to a place.
pub(super) fn distances(writer: &mut Writer, name: &str, kind: SectionKind, places: &[Place]) {
    let section = writer.section(name, kind, &vec![0; 4 * places.len()], 4);
    for (index, &place) in (0..).zip(places) {
        writer.refer((section, 4 * index), RelocKind::Relative32, place, 0);
    }
}

fn hand_over(writer: &mut Writer, call: HandOver) -> (SectionId, usize) {
    const LEA_RDI: [u8; 7] = [0x48, 0x8d, 0x3d, 0, 0, 0, 0];
    const LEA_RSI: [u8; 7] = [0x48, 0x8d, 0x35, 0, 0, 0, 0];
    const JUMP_AND_TRAP: [u8; 6] = [JUMP, 0, 0, 0, 0, TRAP];
    let code = [&ENDBR64[..], &LEA_RDI, &LEA_RSI, &JUMP_AND_TRAP].concat();
    let section = writer.section(call.section, SectionKind::Text, &code, 16);
    for (offset, argument) in [7, 14].into_iter().zip(call.arguments) {
        writer.refer((section, offset), RelocKind::Relative32, (argument, 0), -4);
    }
    writer.relocate((section, 19), R_X86_64_PLT32, call.callee, -4);
    (section, code.len())
}
