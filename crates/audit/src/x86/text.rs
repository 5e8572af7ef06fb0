//! What holds of all x86-64 text, reached or not, since a host patches it by its relocations.

use iced_x86::{
    Code, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, Register,
};
use kopsc_elf::{Native, NativeFunction, Reloc, RelocKind, Section, Target};
use kopsc_platform::cancel::Pad;
use kopsc_platform::{Export, Import};

use super::insn::is_write;
use crate::{Problem, Violation};

const UNSUITED: Problem = "has a relocation that does not suit it";
const FIELD_BYTES: u32 = 4;

/// Checks that the text is functions of whole instructions with traps or no-ops between them, and
/// that each relocation suits its instruction. Tells for each offset whether one starts there.
pub(crate) fn check_text(native: &Native) -> Result<Vec<bool>, Violation> {
    let (mut starts, mut relocs, mut end) = (vec![false; native.text.len()], &native.relocs[..], 0);
    for function in &native.functions {
        check_gap(native, end, function.offset as usize)?;
        end = function.offset as usize + function.size as usize;
        check_function(native, function, &mut relocs, &mut starts)?;
    }
    check_gap(native, end, native.text.len())?;
    match relocs.first() {
        Some(reloc) => Err(Violation::at(native, reloc.offset, UNSUITED)),
        None => Ok(starts),
    }
}

fn check_gap(native: &Native, start: usize, end: usize) -> Result<(), Violation> {
    let is_idle = |insn: Instruction| matches!(insn.mnemonic(), Mnemonic::Int3 | Mnemonic::Nop);
    match native.text.get(start..end) {
        Some(gap) if Decoder::new(64, gap, DecoderOptions::NONE).into_iter().all(is_idle) => Ok(()),
        _ => Err(Violation::outside(".text", start as u32, "is neither one function nor padding")),
    }
}

/// Takes its own from the start of `relocs`.
fn check_function(
    native: &Native,
    function: &NativeFunction,
    relocs: &mut &[Reloc],
    starts: &mut [bool],
) -> Result<(), Violation> {
    let bytes = native.text[function.offset as usize..].get(..function.size as usize);
    let bytes = bytes.ok_or_else(|| Violation::new(function, 0, "is outside the code"))?;
    let mut decoder = Decoder::with_ip(64, bytes, function.offset.into(), DecoderOptions::NONE);
    let mut info = InstructionInfoFactory::new();
    while decoder.can_decode() {
        let insn = decoder.decode();
        let (start, end) = (insn.ip() as u32, insn.next_ip() as u32);
        let reloc = relocs.first().filter(|reloc| reloc.offset < end);
        *relocs = &relocs[usize::from(reloc.is_some())..];
        let outcome = match reloc {
            _ if insn.is_invalid() => Err("is invalid or privileged"),
            Some(reloc) => {
                let field = match insn.is_ip_rel_memory_operand() {
                    true => {
                        start + decoder.get_constant_offsets(&insn).displacement_offset() as u32
                    }
                    false => start + 1,
                };
                let is_blank =
                    native.text[field as usize..].starts_with(&[0; FIELD_BYTES as usize]);
                let is_placed = (reloc.offset, reloc.kind) == (field, RelocKind::Relative32);
                (is_placed && is_blank && suits(&insn, reloc, &mut info))
                    .then_some(())
                    .ok_or(UNSUITED)
            }
            None => check_unrelocated(&insn),
        };
        outcome.map_err(|problem| Violation::new(function, start - function.offset, problem))?;
        starts[start as usize] = true;
    }
    Ok(())
}

fn has_segment(insn: &Instruction) -> bool {
    matches!(insn.segment_prefix(), Register::FS | Register::GS)
}

fn check_unrelocated(insn: &Instruction) -> Result<(), Problem> {
    match insn.mnemonic() {
        Mnemonic::Nop => Ok(()),
        _ if has_segment(insn) => Err("uses a segment for other than this CPU's offset"),
        // The walk checks that it is an entry or the gate of a callback.
        Mnemonic::Lea if insn.memory_base() != Register::EIP => Ok(()),
        _ if insn.is_ip_rel_memory_operand() => Err("reads the code as data"),
        _ => Ok(()),
    }
}

fn suits(insn: &Instruction, reloc: &Reloc, info: &mut InstructionInfoFactory) -> bool {
    // From the start of the target.
    let place = reloc.addend + (insn.next_ip() as i64 - i64::from(reloc.offset));
    if insn.memory_base() != Register::RIP {
        let Target::Import(import) = reloc.target else { return false };
        let is_kind = match insn.code() {
            Code::Call_rel32_64 => import.is_function(),
            Code::Jmp_rel32_64 => import == Import::Export(Export::ReturnThunk),
            _ => false,
        };
        return is_kind && insn.len() == 5 && place == 0;
    }
    let writes = info.info(insn).used_memory().iter().any(|memory| is_write(memory.access()));
    let is_in_word = place >= 0 && place + insn.memory_size().size() as i64 <= 8;
    match reloc.target {
        _ if writes => false,
        Target::Import(Import::Export(Export::ThisCpuOffset)) => {
            insn.segment_prefix() == Register::GS && is_in_word
        }
        _ if has_segment(insn) => false,
        Target::Import(Import::Pad(Pad::Callback(_) | Pad::Later(..))) => {
            insn.code() == Code::Lea_r64_m && place == 0
        }
        Target::Import(import) => import.is_cell() && is_in_word,
        Target::Section(section) => section == Section::Rodata,
    }
}
