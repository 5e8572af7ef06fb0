//! What holds of every word of ARM64 text, reached or not, since a host patches words by their bits.

use kopsc_elf::{Native, NativeFunction, Reloc, RelocKind, Section, Target};
use kopsc_platform::Import;
use kopsc_platform::cancel::Pad;

use super::insn::{self, Action, FP, SP};
use super::reloc_at;
use crate::{Problem, Violation};

/// Checks that the text is functions of whole instructions with zeros between them, and that each
/// relocation suits its instruction.
pub(crate) fn check_text(native: &Native) -> Result<(), Violation> {
    let outside = |offset, problem| Violation::outside(".text", offset, problem);
    let check_gap = |start: usize, end: usize| match native.text.get(start..end) {
        Some(gap) if gap.iter().all(|&byte| byte == 0) => Ok(()),
        _ => Err(outside(start as u32, "is neither one function nor padding")),
    };
    let (mut end, mut relocs) = (0, 0);
    for function in &native.functions {
        check_gap(end, function.offset as usize)?;
        end = function.offset as usize + function.size as usize;
        relocs += check_words(native, function)?;
    }
    check_gap(end, native.text.len())?;
    if relocs != native.relocs.len() || !native.relocs.is_sorted_by_key(|reloc| reloc.offset) {
        return Err(outside(0, "has relocations that are not, in order, one to an instruction"));
    }
    Ok(())
}

/// The offset of each `mrs xN, tpidr_el1`.
pub(crate) fn cpu_offset_reads(native: &Native) -> impl Iterator<Item = u32> {
    let words = (0..).step_by(4).zip(native.text.as_chunks().0);
    words.filter(|it| u32::from_le_bytes(*it.1) & !31 == insn::READ_CPU_OFFSET).map(|it| it.0)
}

/// Returns how many of them have a relocation.
fn check_words(native: &Native, function: &NativeFunction) -> Result<usize, Violation> {
    let bytes = native.text[function.offset as usize..].get(..function.size as usize);
    let bytes = bytes.filter(|_| (function.offset | function.size).is_multiple_of(4));
    let bytes = bytes.ok_or_else(|| Violation::new(function, 0, "is not whole instructions"))?;
    let mut relocs = 0;
    for (offset, &word) in (0..).step_by(4).zip(bytes.as_chunks().0) {
        let reloc = reloc_at(native, function.offset + offset);
        relocs += usize::from(reloc.is_some());
        check_word(u32::from_le_bytes(word), reloc)
            .map_err(|problem| Violation::new(function, offset, problem))?;
    }
    Ok(relocs)
}

fn check_word(word: u32, reloc: Option<&Reloc>) -> Result<(), Problem> {
    let action = insn::decode(word)?.action;
    match reloc {
        None if action == Action::Page => Err("is an `adrp` without a relocation"),
        Some(reloc) if !suits_word(reloc.kind, word) || !suits_target(reloc) => {
            Err("has a relocation that does not suit it")
        }
        _ => Ok(()),
    }
}

/// Whether it is the instruction that the kind is for, with zero in the field.
fn suits_word(kind: RelocKind, word: u32) -> bool {
    const ONE_REGISTER: u32 = 0x1f;
    const TWO_REGISTERS: u32 = 0x3ff;
    /// A store, a load, or one of the two loads that extend a sign.
    const DIRECTION: u32 = 3 << 22;
    let first = (word & ONE_REGISTER) as u16;
    match kind {
        RelocKind::Call26 => word == 0x9400_0000,
        RelocKind::Page21 => word & !ONE_REGISTER == 0x9000_0000,
        RelocKind::AddLow12 => word & !TWO_REGISTERS == 0x9100_0000 && !matches!(first, FP | SP),
        RelocKind::LoadLow12 { shift } => {
            let is_sized =
                word & !(TWO_REGISTERS | DIRECTION) == u32::from(shift) << 30 | 0x3900_0000;
            is_sized && shift <= 3 && word & DIRECTION != 0
        }
        RelocKind::Relative32 => false,
    }
}

fn suits_target(reloc: &Reloc) -> bool {
    let is_whole = |is_kind: fn(Import) -> bool, import| is_kind(import) && reloc.addend == 0;
    match (reloc.kind, reloc.target) {
        (RelocKind::Call26, Target::Import(import)) => is_whole(Import::is_function, import),
        (RelocKind::Call26, Target::Section(section)) => section == Section::Text,
        // The walk checks that it is an entry or the gate of a callback.
        (RelocKind::Page21 | RelocKind::AddLow12, Target::Section(Section::Text)) => true,
        (RelocKind::Page21 | RelocKind::AddLow12, Target::Import(Import::Pad(pad))) => {
            matches!(pad, Pad::Callback(_) | Pad::Later(..)) && reloc.addend == 0
        }
        (
            RelocKind::Page21 | RelocKind::AddLow12 | RelocKind::LoadLow12 { shift: 3 },
            Target::Import(import),
        ) => is_whole(Import::is_cell, import),
        (_, target) => target == Target::Section(Section::Rodata),
    }
}
