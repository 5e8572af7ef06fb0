//! The cheaper operations that the verifier's facts allow. Each has the very result of its
//! instruction, for all operands that can occur.

use kopsc_isa::{AluOp, Cond, Operand, Reg, Size, UnaryOp, Width};
use kopsc_verifier::InsnFacts;

use super::{Op, Source};

fn fits(possible: u64, size: Size) -> bool {
    size.truncate(possible) == possible
}

fn may_be_negative(possible: u64, size: Size) -> bool {
    size.sign_extend(possible) < 0
}

/// The operation, on numbers that are not negative.
fn unsigned(op: AluOp) -> AluOp {
    match op {
        AluOp::SDiv => AluOp::Div,
        AluOp::SMod => AluOp::Mod,
        AluOp::Arsh => AluOp::Rsh,
        op => op,
    }
}

/// `dst = dst op src`, where `constant` is the value of `src` if that is known.
pub(super) fn alu(
    op: AluOp,
    width: Width,
    dst: Reg,
    src: Operand,
    constant: Option<u64>,
    facts: &InsnFacts,
) -> Op {
    let size = width.size();
    let [a, b] =
        [facts.possible[0], constant.unwrap_or(facts.possible[1])].map(|x| size.truncate(x));
    if op == AluOp::And && constant.is_some() && facts.possible[0] & !b == 0 {
        return Op::copy(dst, dst);
    }
    let has_sign = may_be_negative(a, size) || op != AluOp::Arsh && may_be_negative(b, size);
    let op = if has_sign { op } else { unsigned(op) };
    let is_narrow = match op {
        AluOp::And => fits(a & b, Size::B4),
        AluOp::Or | AluOp::Xor | AluOp::Div | AluOp::Mod => fits(a | b, Size::B4),
        AluOp::Rsh => fits(a, Size::B4) && b < 32,
        AluOp::Mul => a.checked_mul(b).is_some_and(|most| fits(most, Size::B4)),
        // A sum or a left shift may become part of an address, which has 64 bits.
        _ => false,
    };
    let width = if is_narrow { Width::W32 } else { width };
    match op {
        AluOp::Div | AluOp::Mod | AluOp::SDiv | AluOp::SMod => Op::Divide {
            op,
            width,
            dst,
            lhs: dst,
            rhs: src,
            by_zero: facts.may_divide_by_zero,
            by_minus_one: facts.may_divide_by_minus_one && op != unsigned(op),
        },
        _ => Op::Binary { op, width, dst, lhs: dst, rhs: src.into() },
    }
}

/// `dst = op src`.
pub(super) fn unary(op: UnaryOp, dst: Reg, src: Reg, possible: u64) -> Op {
    match op {
        UnaryOp::SignExtend(size, _) if !may_be_negative(possible, size) => {
            unary(UnaryOp::ZeroExtend(size), dst, src, possible)
        }
        UnaryOp::ZeroExtend(size) if fits(possible, size) => Op::copy(dst, src),
        _ => Op::Unary { op, dst, src },
    }
}

/// One operation for `reg <<= left` and then `reg >>= right`, which is how bytecode cuts a number
/// short. `possible` is of the value before both.
pub(super) fn shift_pair(
    back: AluOp,
    width: Width,
    reg: Reg,
    [left, right]: [u32; 2],
    possible: u64,
) -> Option<Op> {
    let (is_signed, kept) = (back == AluOp::Arsh, width.bits() - left);
    let shift = |op, width, count: u32| Op::Binary {
        op,
        width,
        dst: reg,
        lhs: reg,
        rhs: Source::Imm(count.into()),
    };
    let loses_nothing = possible.checked_shr(kept - u32::from(is_signed)) == Some(0);
    match Size::ALL.into_iter().find(|size| size.bits() == kept && left != 0) {
        _ if loses_nothing && left == right => Some(Op::copy(reg, reg)),
        _ if loses_nothing && left > right => Some(shift(AluOp::Lsh, width, left - right)),
        _ if loses_nothing => Some(shift(AluOp::Rsh, width, right - left)),
        Some(size) if left == right => {
            let op = if is_signed {
                UnaryOp::SignExtend(size, width)
            } else {
                UnaryOp::ZeroExtend(size)
            };
            Some(unary(op, reg, reg, possible))
        }
        Some(Size::B4) if left < right && !is_signed => Some(shift(back, Width::W32, right - left)),
        _ => None,
    }
}

/// A comparison of numbers that have no upper half needs neither that half nor a sign.
pub(super) fn comparison(
    cond: Cond,
    width: Width,
    rhs: Operand,
    facts: &InsnFacts,
) -> (Cond, Width) {
    let second =
        if let Operand::Imm(imm) = rhs { i64::from(imm) as u64 } else { facts.possible[1] };
    if width == Width::W32 || !fits(facts.possible[0] | second, Size::B4) {
        return (cond, width);
    }
    let cond = match cond {
        Cond::SGt => Cond::Gt,
        Cond::SGe => Cond::Ge,
        Cond::SLt => Cond::Lt,
        Cond::SLe => Cond::Le,
        cond => cond,
    };
    (cond, Width::W32)
}
