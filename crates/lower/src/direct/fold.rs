//! Operations with a constant operand, in their simplest forms.

use kopsc_isa::{AluOp, Operand, Reg, Size, UnaryOp, Width};

use super::operands::shifts;
use super::{Machine, Op, Source};

/// `dst = lhs op value`, if one operation does it. Where the constant `is_held` by a register, an
/// immediate takes its place only if that costs nothing.
pub(super) fn with_constant(
    (op, width): (AluOp, Width),
    (dst, lhs): (Reg, Reg),
    value: u64,
    is_held: bool,
    machine: &dyn Machine,
) -> Option<Op> {
    let size = width.size();
    let value = if shifts(op) { value & u64::from(width.bits() - 1) } else { size.truncate(value) };
    let again = |op, width, value| with_constant((op, width), (dst, lhs), value, is_held, machine);
    let unary = |op| Some(Op::Unary { op, dst, src: lhs });
    let mask = Size::ALL.into_iter().find(|mask| mask.truncate(u64::MAX) == value);
    let imm = size.sign_extend(value);
    match (op, value) {
        (AluOp::And | AluOp::Mul | AluOp::Div | AluOp::SDiv, 0) => {
            Some(Op::Const { dst, value: 0 })
        }
        (_, 0) | (AluOp::SDiv, 1) => unary(UnaryOp::ZeroExtend(size)),
        (AluOp::And, _) if mask.is_some() => unary(UnaryOp::ZeroExtend(mask?)),
        (AluOp::And, ..=0xffff_ffff) if width == Width::W64 => again(op, Width::W32, value),
        (AluOp::Mul | AluOp::SDiv, _) if imm == -1 => unary(UnaryOp::Neg(width)),
        (AluOp::SMod, _) if imm == -1 => Some(Op::Const { dst, value: 0 }),
        (AluOp::Mul, _) if value.is_power_of_two() => {
            again(AluOp::Lsh, width, value.ilog2().into())
        }
        (AluOp::Div, _) if value.is_power_of_two() => {
            again(AluOp::Rsh, width, value.ilog2().into())
        }
        (AluOp::Mod, _) if value.is_power_of_two() && value <= 1 << 31 => {
            again(AluOp::And, width, value - 1)
        }
        (AluOp::Div | AluOp::Mod | AluOp::SDiv | AluOp::SMod, _) => {
            let rhs = Operand::Imm(imm.try_into().ok().filter(|_| !is_held)?);
            Some(Op::Divide { op, width, dst, lhs, rhs, by_zero: false, by_minus_one: false })
        }
        _ => {
            let rhs = Source::Imm(imm);
            let is_taken =
                machine.has_source(op, width, rhs) || !is_held && i32::try_from(imm).is_ok();
            is_taken.then_some(Op::Binary { op, width, dst, lhs, rhs })
        }
    }
}
