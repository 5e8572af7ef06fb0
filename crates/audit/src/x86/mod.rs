//! Follows the paths of one x86-64 function, with the depth of the stack at each instruction.

mod features;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register,
};
use kopsc_elf::{Native, NativeFunction, Target};
use kopsc_platform::{Export, Import};

use crate::summary::Summary;
use crate::{Problem, Violation};

const RETURN_ADDRESS: u32 = 8;
const RETURN_THUNK: Target = Target::Import(Import::Export(Export::ReturnThunk));

struct Walk<'a> {
    native: &'a Native,
    function: &'a NativeFunction,
    info: InstructionInfoFactory,
    summary: Summary,
    /// The offsets in the text that are still to be visited, with the depth there.
    pending: Vec<(u64, u32)>,
}

pub(crate) fn check(native: &Native, function: &NativeFunction) -> Result<Summary, Violation> {
    let start = u64::from(function.offset);
    let info = InstructionInfoFactory::new();
    let summary = Summary { return_address: RETURN_ADDRESS, ..Summary::default() };
    let mut walk = Walk { native, function, info, summary, pending: vec![(start, 0)] };
    let mut depths = vec![None; function.size as usize];
    while let Some((at, depth)) = walk.pending.pop() {
        let outcome =
            match depths.get_mut(at.wrapping_sub(start) as usize).map(|seen| seen.replace(depth)) {
                None => Err("is outside the function, yet can be reached"),
                Some(Some(seen)) if seen != depth => Err("is reached with two depths of stack"),
                Some(Some(_)) => Ok(()),
                Some(None) => walk.visit(at, depth),
            };
        let offset = at.wrapping_sub(start) as u32;
        outcome.map_err(|problem| Violation::new(function, offset, problem))?;
    }
    Ok(walk.summary)
}

impl Walk<'_> {
    fn visit(&mut self, at: u64, depth: u32) -> Result<(), Problem> {
        let end = self.function.offset as usize + self.function.size as usize;
        let bytes = self.native.text.get(at as usize..end).ok_or("is outside the code")?;
        let insn = Decoder::with_ip(64, bytes, at, DecoderOptions::NONE).decode();
        if insn.is_invalid() || insn.is_privileged() {
            return Err("is invalid or privileged");
        }
        let is_entry = self.function.entry_of.is_some() && at == u64::from(self.function.offset);
        if is_entry && insn.code() != Code::Endbr64 {
            return Err("is an entry without a landing pad");
        }
        // These came with SSE and SSE2, but touch no vector register.
        let is_plain = matches!(insn.code(), Code::Mfence | Code::Prefetcht0_m8);
        for &feature in insn.cpuid_features().iter().filter(|_| !is_plain) {
            self.summary.cpu_features.extend(features::flag(feature)?);
        }
        let depth = self.depth_after(&insn, depth)?;
        self.summary.frame = self.summary.frame.max(depth);
        self.follow(&insn, depth)
    }

    fn depth_after(&mut self, insn: &Instruction, depth: u32) -> Result<u32, Problem> {
        let is_on_stack =
            insn.memory_base() == Register::RSP && insn.memory_index() == Register::None;
        let is_below = is_on_stack && (insn.memory_displacement64() as i64) < 0;
        if is_below && insn.mnemonic() != Mnemonic::Lea {
            return Err("uses the red zone");
        }
        let mut used = self.info.info(insn).used_registers().iter();
        let moves_stack = used.any(|used| {
            used.register().full_register() == Register::RSP && used.access() != OpAccess::Read
        });
        let is_operand =
            insn.op0_kind() == OpKind::Register && insn.op0_register() == Register::RSP;
        let is_sum = matches!(insn.mnemonic(), Mnemonic::Add | Mnemonic::Sub) && is_operand;
        let growth = match (insn.mnemonic(), is_sum.then(|| insn.try_immediate(1))) {
            _ if !moves_stack => 0,
            (Mnemonic::Call | Mnemonic::Ret, _) => 0,
            (Mnemonic::Push | Mnemonic::Pop, _) if !is_operand => {
                -i64::from(insn.stack_pointer_increment())
            }
            (Mnemonic::Lea, _) if is_operand && is_on_stack => {
                -(insn.memory_displacement64() as i64)
            }
            (Mnemonic::Sub, Some(Ok(bytes))) => bytes as i64,
            (Mnemonic::Add, Some(Ok(bytes))) => -(bytes as i64),
            _ => return Err("moves the stack pointer by an unknown amount"),
        };
        u32::try_from(i64::from(depth) + growth).map_err(|_| "pops more than was pushed")
    }

    /// What the relocation in an instruction's last four bytes refers to.
    fn relocated(&self, insn: &Instruction) -> Option<Target> {
        let relocs = &self.native.relocs;
        let found =
            relocs.binary_search_by_key(&insn.next_ip(), |reloc| u64::from(reloc.offset) + 4);
        found.ok().map(|index| relocs[index].target)
    }

    fn follow(&mut self, insn: &Instruction, depth: u32) -> Result<(), Problem> {
        let (next, target) = ((insn.next_ip(), depth), (insn.near_branch_target(), depth));
        match (insn.flow_control(), self.relocated(insn)) {
            (FlowControl::Next, _) => self.pending.push(next),
            (FlowControl::ConditionalBranch, None) => self.pending.extend([next, target]),
            (FlowControl::UnconditionalBranch, None) => self.pending.push(target),
            (FlowControl::UnconditionalBranch, Some(RETURN_THUNK)) if depth == 0 => {}
            (FlowControl::UnconditionalBranch, Some(RETURN_THUNK)) => {
                return Err("returns with its stack unbalanced");
            }
            (FlowControl::Call, Some(Target::Import(import))) if import.is_function() => {
                self.pending.push(next)
            }
            (FlowControl::Call, None) if insn.is_call_near() => {
                let callee =
                    self.native.functions.binary_search_by_key(&target.0, |f| f.offset.into());
                self.summary
                    .calls
                    .push((callee.map_err(|_| "calls into the middle of a function")?, depth));
                self.pending.push(next);
            }
            _ => return Err("transfers control in a way that kernel code may not"),
        }
        Ok(())
    }
}
