//! Going on past a fault that has been reported, to find the next. No proof comes of such a try.
//!
//! A path goes on as if the fault had been mended. Where that is in doubt it ends, since a missed
//! second fault costs the user less than an invented one.

use kopsc_isa::{Insn, Reg, Size};
use kopsc_platform::{Arg, Effect, Ret};

use super::{Next, Result, Step};
use crate::domain::Scalar;
use crate::state::{Region, Value, Voided};
use crate::{ErrorCode, Finding};

const FAULTED: Value = Value::Void(Voided::Faulted);

impl Step<'_> {
    /// Passes a fault on, unless it has been reported.
    pub(super) fn tolerate(&mut self, outcome: Result<()>) -> Result<()> {
        outcome.or_else(|finding| if self.is_excused(&finding) { Ok(()) } else { Err(finding) })
    }

    fn is_excused(&self, finding: &Finding) -> bool {
        self.subject.reported.excuses(self.subject.program, finding, !self.state.merged)
    }

    /// Whether the instruction reads what an earlier fault left unknown.
    pub fn is_moot(&self) -> bool {
        let insn = &self.subject.code[self.at];
        let count = self.subject.row(insn, self.scope.sleepable).map_or(0, |row| row.args.len());
        let reads = insn.reads().union(Reg::ARGS.into_iter().take(count).collect());
        Reg::all().any(|reg| {
            reads.contains(reg) && matches!(self.state[reg], Value::Void(Voided::Faulted))
        })
    }

    /// As [`execute`](Self::execute), but for the faults that have been reported.
    pub fn execute_leniently(&mut self) -> Result<Next> {
        if self.is_moot() {
            return Ok(self.skip(None));
        }
        loop {
            let finding = match self.execute() {
                Err(finding) if self.is_excused(&finding) => finding,
                outcome => return outcome,
            };
            match finding.subject.and_then(|reg| self.state[reg].pointer().copied()) {
                Some(pointer) if finding.code == ErrorCode::MaybeNull && pointer.nullable => {
                    self.state.change(|p| p.same_base(&pointer), |p| p.nullable = false);
                }
                _ => return Ok(self.skip(Some(finding.code))),
            }
        }
    }

    fn skip(&mut self, fault: Option<ErrorCode>) -> Next {
        let insn = self.subject.code[self.at];
        let is_misplaced = matches!(
            fault,
            Some(ErrorCode::PacketBounds | ErrorCode::ValueBounds | ErrorCode::Stale)
        );
        let result = match insn {
            Insn::Load { size, signed: false, .. } if is_misplaced && size != Size::B8 => {
                Scalar::of_bytes(size.bytes()).into()
            }
            Insn::Store { address, .. } => {
                self.spoil_stack(address.base);
                FAULTED
            }
            Insn::CallHelper(_) | Insn::CallKernel(_) => {
                match self.subject.row(&insn, self.scope.sleepable) {
                    Some(row) if row.effect == Effect::None && row.args.iter().all(is_plain) => {
                        Reg::ARGS.into_iter().for_each(|reg| self.spoil_stack(reg));
                        if matches!(row.ret, Ret::Number) { Scalar::ANY.into() } else { FAULTED }
                    }
                    _ => return Next::Nothing,
                }
            }
            Insn::Unmodelled(_) | Insn::LoadPacket { .. } => return Next::Nothing,
            _ => FAULTED,
        };
        Reg::all()
            .filter(|&reg| insn.writes().contains(reg))
            .for_each(|reg| self.state[reg] = result);
        Next::Instruction
    }

    /// The numbers on the stack from where a register points on may have been written.
    fn spoil_stack(&mut self, reg: Reg) {
        let Some(&pointer) = self.state[reg].pointer() else { return };
        if let (Region::Stack(depth), true) = (pointer.region, reg != Reg::FP) {
            let from = pointer.offset.scalar.signed().lo;
            let stack = &mut self.state.frames[usize::from(depth)].stack;
            stack.retain(|cell| i128::from(cell.offset) < from || cell.value.pointer().is_some());
        }
    }
}

/// Whether a call with this argument can be left out with no effect on what is held.
fn is_plain(arg: &Arg) -> bool {
    matches!(
        arg,
        Arg::Number
            | Arg::Optional
            | Arg::Context
            | Arg::Map(..)
            | Arg::Key
            | Arg::Value(_)
            | Arg::Buffer(_)
            | Arg::BufferOrNull(_)
            | Arg::Size(_)
            | Arg::Fixed { .. }
            | Arg::Word(_)
    )
}
