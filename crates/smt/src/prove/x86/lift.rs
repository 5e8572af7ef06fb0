//! What only a whole function has: branches, calls, relocations and padding.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};
use kopsc_elf::{Reloc, RelocKind, Section, Target};
use kopsc_isa::Cond;
use kopsc_platform::{Export, Import};

use super::{Machine, RCX};
use crate::Term;
use crate::prove::flags::Flags;
use crate::prove::lift::{Flow, relocation};
use crate::prove::state::State;

const MOV_ECX: u8 = 0xb9;
const CPU_OFFSET: Target = Target::Import(Import::Export(Export::ThisCpuOffset));

/// Gives the next offset, where control goes, and the flags.
pub(in crate::prove) fn lift(
    state: &mut State,
    flags: Flags,
    text: &[u8],
    relocs: &[Reloc],
    at: u32,
) -> Option<(u32, Flow, Option<Flags>)> {
    let (before, code) = text.split_at_checked(at as usize)?;
    let mut decoder = Decoder::with_ip(64, code, at.into(), DecoderOptions::NONE);
    let mut insn = decoder.decode();
    let next = u32::try_from(insn.next_ip()).ok().filter(|_| !insn.is_invalid())?;
    let reloc = relocation(relocs, at, next)?;
    let mut machine = Machine { state, flags: Some(flags), pushed: Vec::new() };
    if insn.flow_control() != FlowControl::Next {
        // AMD and Intel disagree on a branch with a size prefix.
        let amd = Decoder::with_ip(64, code, at.into(), DecoderOptions::AMD).decode();
        (amd.code() == insn.code()).then_some(())?;
        return Some((next, machine.flow(&insn, reloc)?, machine.flags));
    }
    if let Some((atomic, end)) = machine.atomic(&insn, code) {
        return relocation(relocs, at, end)?.is_none().then_some((end, Flow::Atomic(atomic), None));
    }
    if let Some(reloc) = reloc {
        let field = at + decoder.get_constant_offsets(&insn).displacement_offset() as u32;
        machine.relocate(&mut insn, reloc, field)?;
    }
    if let (true, [.., MOV_ECX, a, b, c, d]) = (insn.has_rep_prefix(), before) {
        machine.guess_count(u32::from_le_bytes([*a, *b, *c, *d]))?;
    }
    if !matches!(insn.mnemonic(), Mnemonic::Nop | Mnemonic::Pause | Mnemonic::Endbr64) {
        machine.step(&insn)?;
    }
    Some((next, Flow::Next, machine.flags))
}

impl Machine<'_> {
    fn flow(&mut self, insn: &Instruction, reloc: Option<Reloc>) -> Option<Flow> {
        if (insn.code(), reloc) == (Code::Retnq, None) {
            return Some(Flow::Return);
        }
        (insn.op0_kind() == OpKind::NearBranch64).then_some(())?;
        let is_last_field = |reloc: Reloc| {
            reloc.kind == RelocKind::Relative32
                && u64::from(reloc.offset) + 4 == insn.next_ip()
                && insn.near_branch64() == insn.next_ip()
                && matches!(insn.code(), Code::Call_rel32_64 | Code::Jmp_rel32_64)
        };
        let target = match reloc {
            None => u32::try_from(insn.near_branch64()).ok()?,
            Some(reloc) if !is_last_field(reloc) => return None,
            Some(Reloc { target: Target::Section(Section::Text), addend, .. }) => {
                u32::try_from(addend.checked_add(4)?).ok()?
            }
            Some(Reloc { target: Target::Import(import), addend: -4, .. }) => {
                let is_thunk = import == Import::Export(Export::ReturnThunk);
                return match insn.code() {
                    Code::Jmp_rel32_64 => is_thunk.then_some(Flow::Return),
                    _ => Some(Flow::Import(import)),
                };
            }
            Some(_) => return None,
        };
        match insn.code() {
            Code::Call_rel32_64 => Some(Flow::Call(target)),
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Some(Flow::Jump(target)),
            code if code.is_jcc_short_or_near() => {
                Some(Flow::Branch(self.holds(insn.condition_code())?, target))
            }
            _ => None,
        }
    }

    /// The relocation must fill the displacement from `rip`, which starts at `field`. This CPU's
    /// offset counts as a cell, if it is read through `gs`.
    fn relocate(&mut self, insn: &mut Instruction, reloc: Reloc, field: u32) -> Option<()> {
        let is_sound = reloc.kind == RelocKind::Relative32
            && reloc.offset == field
            && insn.memory_base() == Register::RIP
            && insn.memory_displacement64() == insn.next_ip();
        is_sound.then_some(())?;
        if reloc.target == CPU_OFFSET {
            let is_read = matches!(insn.code(), Code::Add_r64_rm64 | Code::Mov_r64_rm64);
            (is_read && insn.segment_prefix() == Register::GS).then_some(())?;
            insn.set_segment_prefix(Register::None);
        }
        let rest = (insn.next_ip() - u64::from(field)) as i64;
        self.state.name_symbol(reloc.target, reloc.addend.checked_add(rest)?).map(drop)
    }

    /// Takes `rcx` to hold what the bytes before suggest, and demands that it does.
    fn guess_count(&mut self, count: u32) -> Option<()> {
        let (held, count) = (self.state.get(RCX), Term::Const(count.into()));
        let is_right = self.state.terms.is(held, Cond::Eq, count);
        self.state.set(RCX, count);
        self.state.demand(is_right)
    }
}
