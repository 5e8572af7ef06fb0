//! Follows the paths of one x86-64 function, with the depth of the stack at each instruction.

mod descent;
mod features;
mod frames;
mod insn;
mod lift;
mod operations;
mod text;

use iced_x86::{
    Code, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, UsedMemory,
};
use kopsc_elf::{NativeFunction, Target};
use kopsc_platform::Import;
use kopsc_platform::cancel::Pad;

pub(crate) use self::descent::descend;
pub(crate) use self::frames::{Descended, frames};
use self::insn::Transfer;
pub(crate) use self::lift::{CONVENTION, lift};
pub(crate) use self::operations::operations;
pub(crate) use self::text::check_text;
use crate::auditor::Auditor;
use crate::summary::{Site, SiteKind, Summary};
use crate::{Failure, NO_LANDING_PAD, OUTSIDE, Problem, Violation, holder};

pub(crate) const RETURN_ADDRESS: u32 = 8;
const RECORD: Register = Register::R13;

struct Walk<'a, 'b> {
    auditor: &'a mut Auditor<'b>,
    function: &'a NativeFunction,
    info: InstructionInfoFactory,
    summary: Summary,
    /// The offsets in the text that are still to be visited, with the depth there.
    pending: Vec<(i64, u32)>,
}

pub(crate) fn check(
    auditor: &mut Auditor,
    function: &NativeFunction,
) -> Result<Summary, Violation> {
    let (start, info) = (i64::from(function.offset), InstructionInfoFactory::new());
    let pending = vec![(start, 0)];
    let mut walk = Walk { auditor, function, info, summary: Summary::default(), pending };
    let mut depths = vec![None; function.size as usize];
    while let Some((at, depth)) = walk.pending.pop() {
        let outcome = match depths.get_mut((at - start) as usize).map(|seen| seen.replace(depth)) {
            None => Err(OUTSIDE.into()),
            Some(Some(seen)) if seen != depth => Err("is reached with two depths of stack".into()),
            Some(Some(_)) => Ok(()),
            Some(None) => walk.visit(at as u32, depth),
        };
        outcome.map_err(|failure| failure.at(function, (at - start) as u32))?;
    }
    Ok(walk.summary)
}

impl Walk<'_, '_> {
    fn visit(&mut self, at: u32, depth: u32) -> Result<(), Failure> {
        let insn = insn::decode(self.auditor, self.function, at)?;
        let is_entry = self.function.entry_of.is_some() && at == self.function.offset;
        if is_entry && insn.code() != Code::Endbr64 {
            return Err(NO_LANDING_PAD.into());
        }
        let info = self.info.info(&insn);
        let written = insn::written(info).fold(0, |all, one| all | 1 << one.number());
        self.summary.written |= written;
        self.summary.reads_record |= info.used_registers().iter().any(|used| {
            used.register().full_register() == RECORD && used.access() != OpAccess::Write
        });
        if !insn.is_ip_rel_memory_operand() && info.used_memory().iter().any(may_fault) {
            self.note(&insn, depth, SiteKind::Access);
        }
        let depth = depth_after(&insn, written >> Register::RSP.number() & 1 == 1, depth)?;
        self.summary.frame = self.summary.frame.max(depth);
        self.follow(&insn, depth)
    }

    fn note(&mut self, insn: &Instruction, depth: u32, kind: SiteKind) {
        let (offset, end) = (insn.ip() as u32, insn.next_ip() as u32);
        self.summary.sites.push(Site { offset, end, depth, kind });
    }

    fn follow(&mut self, insn: &Instruction, depth: u32) -> Result<(), Failure> {
        let native = self.auditor.native;
        let goes_on = match insn::transfer(native, insn)? {
            Transfer::Next => self.note_address(insn, depth).map(|()| true)?,
            Transfer::Branch(to) => {
                self.pending.push((to, depth));
                true
            }
            Transfer::Jump(to) => {
                match holder(native, to).map(|index| native.functions[index].offset) {
                    Some(start) if start != self.function.offset => {
                        self.note(insn, depth, SiteKind::Exit(to as u32));
                    }
                    _ => self.pending.push((to, depth)),
                }
                false
            }
            Transfer::Return if depth != 0 => {
                return Err("returns with its stack unbalanced".into());
            }
            Transfer::Return => {
                self.summary.returns = true;
                false
            }
            Transfer::Import(Import::Pad(pad)) => {
                self.note(insn, depth, SiteKind::Pad(pad));
                !matches!(pad, Pad::Cancel(_))
            }
            Transfer::Import(_) => true,
            Transfer::Call(to) => {
                let callee = self.auditor.callee(to)?;
                self.note(insn, depth, SiteKind::Call(callee));
                self.auditor.summary(callee).returns
            }
        };
        self.pending.extend(goes_on.then_some((insn.next_ip() as i64, depth)));
        Ok(())
    }

    fn note_address(&mut self, insn: &Instruction, depth: u32) -> Result<(), Failure> {
        let native = self.auditor.native;
        let kind = match (insn::code_address(native, insn), insn::relocated(native, insn)) {
            (Some(place), _) => match self.auditor.callback(place)? {
                Some(gate) => SiteKind::Callback(gate),
                None => return Ok(()),
            },
            (_, Some(Target::Import(Import::Pad(pad)))) => SiteKind::Pad(pad),
            _ => return Ok(()),
        };
        self.note(insn, depth, kind);
        Ok(())
    }
}

fn may_fault(memory: &UsedMemory) -> bool {
    memory.access() != OpAccess::NoMemAccess && memory.base() != Register::RSP
}

fn depth_after(insn: &Instruction, moves_stack: bool, depth: u32) -> Result<u32, Problem> {
    let is_on_stack = insn.memory_base() == Register::RSP && insn.memory_index() == Register::None;
    let is_below = is_on_stack && (insn.memory_displacement64() as i64) < 0;
    if is_below && insn.mnemonic() != Mnemonic::Lea {
        return Err("uses the red zone");
    }
    let is_operand = insn.op0_kind() == OpKind::Register && insn.op0_register() == Register::RSP;
    let is_sum = matches!(insn.mnemonic(), Mnemonic::Add | Mnemonic::Sub) && is_operand;
    let growth = match (insn.mnemonic(), is_sum.then(|| insn.try_immediate(1))) {
        _ if !moves_stack => 0,
        (Mnemonic::Call | Mnemonic::Ret, _) => 0,
        (Mnemonic::Push | Mnemonic::Pop, _) if !is_operand => {
            -i64::from(insn.stack_pointer_increment())
        }
        (Mnemonic::Lea, _) if is_operand && is_on_stack => -(insn.memory_displacement64() as i64),
        (Mnemonic::Sub, Some(Ok(bytes))) => bytes as i64,
        (Mnemonic::Add, Some(Ok(bytes))) => -(bytes as i64),
        _ => return Err("moves the stack pointer by an unknown amount"),
    };
    u32::try_from(i64::from(depth) + growth).map_err(|_| "pops more than was pushed")
}
