//! What holds of an x86-64 instruction wherever it is.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess,
    Register,
};
use kopsc_elf::{Native, NativeFunction, Target};
use kopsc_platform::{Export, Import};

use super::features;
use crate::auditor::Auditor;
use crate::sealed::step::Flow;
use crate::{BAD_TRANSFER, Problem};

const RETURN_THUNK: Target = Target::Import(Import::Export(Export::ReturnThunk));

/// Where an instruction goes on. Places are offsets in the text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transfer {
    Next,
    Jump(i64),
    Branch(i64),
    Call(i64),
    Import(Import),
    Return,
}

impl Transfer {
    pub fn flow(self) -> Flow {
        match self {
            Self::Next => Flow::Next,
            Self::Jump(to) => Flow::Jump(to),
            Self::Branch(to) => Flow::Branch { to, on_zero: None },
            Self::Call(to) => Flow::Call(to),
            Self::Import(import) => Flow::Import(import),
            Self::Return => Flow::Return,
        }
    }
}

/// The instruction at an offset in the text, which is inside `function`.
pub(super) fn decode(
    auditor: &mut Auditor,
    function: &NativeFunction,
    at: u32,
) -> Result<Instruction, Problem> {
    let end = function.offset as usize + function.size as usize;
    let bytes = auditor.native.text.get(at as usize..end).ok_or("is outside the code")?;
    if auditor.boundaries.get(at as usize) != Some(&true) {
        return Err("is in the middle of an instruction");
    }
    let decode = |options| Decoder::with_ip(64, bytes, at.into(), options).decode();
    let insn = decode(DecoderOptions::NONE);
    // With a prefix for 16 bits, a branch is another instruction on AMD's processors.
    let differs = insn.flow_control() != FlowControl::Next && decode(DecoderOptions::AMD) != insn;
    if insn.is_invalid() || insn.is_privileged() || differs {
        return Err("is invalid or privileged");
    }
    if is_for_systems(&insn) {
        return Err("is a system instruction");
    }
    // These came with SSE and SSE2, but touch no vector register.
    let is_plain = matches!(insn.code(), Code::Mfence | Code::Prefetcht0_m8);
    for &feature in insn.cpuid_features().iter().filter(|_| !is_plain) {
        auditor.cpu_features.extend(features::flag(feature)?);
    }
    Ok(insn)
}

/// Whether it needs no privilege, and yet touches segments, descriptors, the FPU or the flags that
/// control the processor.
fn is_for_systems(insn: &Instruction) -> bool {
    use Mnemonic::*;
    let is_segment = |operand| insn.op_register(operand).is_segment_register();
    matches!(insn.mnemonic(), Popf | Popfq | Std | Wait | Lar | Lsl | Verr | Verw)
        || matches!(insn.mnemonic(), Sgdt | Sidt | Sldt | Smsw | Str | Lfs | Lgs | Lss)
        || (0..insn.op_count()).any(is_segment)
}

/// What the relocation in an instruction's last four bytes refers to.
pub(super) fn relocated(native: &Native, insn: &Instruction) -> Option<Target> {
    let relocs = &native.relocs;
    let found = relocs.binary_search_by_key(&insn.next_ip(), |reloc| u64::from(reloc.offset) + 4);
    found.ok().map(|index| relocs[index].target)
}

pub(super) fn transfer(native: &Native, insn: &Instruction) -> Result<Transfer, Problem> {
    let target = insn.near_branch_target() as i64;
    Ok(match (insn.flow_control(), relocated(native, insn)) {
        (FlowControl::Next, _) => Transfer::Next,
        (FlowControl::ConditionalBranch, None) => Transfer::Branch(target),
        (FlowControl::UnconditionalBranch, None) => Transfer::Jump(target),
        (FlowControl::UnconditionalBranch, Some(RETURN_THUNK)) => Transfer::Return,
        (FlowControl::Call, Some(Target::Import(import))) if import.is_function() => {
            Transfer::Import(import)
        }
        (FlowControl::Call, None) if insn.is_call_near() => Transfer::Call(target),
        _ => return Err(BAD_TRANSFER),
    })
}

/// The place in the text whose address an instruction takes.
pub(super) fn code_address(native: &Native, insn: &Instruction) -> Option<i64> {
    let is_near = insn.mnemonic() == Mnemonic::Lea && insn.memory_base() == Register::RIP;
    (is_near && relocated(native, insn).is_none()).then(|| insn.ip_rel_memory_address() as i64)
}

pub(super) fn is_write(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess | OpAccess::None)
}

/// The general registers that it may write, whole.
pub(super) fn written(info: &InstructionInfo) -> impl Iterator<Item = Register> {
    let used = info.used_registers().iter().filter(|used| is_write(used.access()));
    used.map(|used| used.register().full_register()).filter(|register| register.is_gpr64())
}
