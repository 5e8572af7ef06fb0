//! What code costs, in halves of a simple instruction.

use kopsc_isa::{AluOp, Cond, Insn, Operand, Size, UnaryOp, Wide};
use kopsc_platform::{Arch, Cpu};

use crate::draft::Piece;

pub(crate) const NO_GAIN: &str = "it would save nothing";

/// A copy of a register, which the emitter or the processor often drops.
pub(crate) const MOVE: u32 = 1;
pub(crate) const ALU: u32 = 2;
pub(crate) const ACCESS: u32 = 3;

pub(crate) fn of_insn(insn: &Insn, cpu: Cpu) -> u32 {
    let is_arm = cpu.arch() == Arch::Aarch64;
    match *insn {
        Insn::Filler => 0,
        Insn::Unary { op: UnaryOp::ZeroExtend(Size::B8), .. } => MOVE,
        Insn::Unary { op: UnaryOp::Rebase(_), .. } => 4 * ALU,
        Insn::Load { .. } | Insn::Store { .. } => ACCESS,
        Insn::Set { value: Wide::Const(number), .. } if is_arm && number >> 16 != 0 => 2 * ALU,
        Insn::Branch { cond: Cond::Eq | Cond::Ne, rhs: Operand::Imm(0), .. } if is_arm => ALU,
        Insn::Alu { op: AluOp::Mul, .. } | Insn::Branch { .. } => 2 * ALU,
        _ => ALU,
    }
}

pub(crate) fn of_piece(piece: &Piece, cpu: Cpu) -> u32 {
    match piece {
        Piece::Operation { einsn, .. } if einsn.has_emit(cpu) => einsn.cost(cpu),
        _ => piece.insns().iter().map(|insn| of_insn(insn, cpu)).sum(),
    }
}
