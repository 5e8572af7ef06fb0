//! The only decisions that look at more than one step. Both stay inside a block.

use kopsc_isa::{AluOp, Operand, Reg, RegSet, Size, UnaryOp, Width};
use kopsc_lower::direct::{Callee, Op, Place, Source, Step};

use crate::inst::{Indexing, Inst, PairOffset};
use crate::{X, machine_register as x};

const R1: Reg = Reg::ARGS[0];

/// The steps, changed so that each import finds its first argument in `r0`, which is `x0`.
pub(crate) fn with_arguments_in_r0(steps: &[Step]) -> Vec<Step> {
    let mut changed = Vec::with_capacity(steps.len());
    for &step in steps {
        if matches!(step.op, Op::Call { callee: Callee::Import(_), arguments: 1.. })
            && redirect_argument(&mut changed).is_none()
        {
            let op = Op::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst: Reg::R0, src: R1 };
            changed.push(Step { op, live: RegSet::ALL.union(step.live), ..step });
        }
        changed.push(step);
    }
    changed
}

/// Makes the last step that writes `r1` write `r0`, if no later one names either. The call that
/// follows destroys both.
fn redirect_argument(steps: &mut [Step]) -> Option<()> {
    for step in steps.iter_mut().rev() {
        let of_place = |place: Place| [Some(place.base), place.index.map(|index| index.0)];
        let (dst, read) = match &mut step.op {
            Op::Const { dst, .. }
            | Op::FrameAddress { dst, .. }
            | Op::ConstantAddress { dst, .. }
            | Op::Cell { dst, .. } => (dst, [None; 2]),
            Op::Unary { dst, src, .. } => (dst, [Some(*src), None]),
            Op::Binary { dst, lhs, rhs: Source::Imm(_), .. } => (dst, [Some(*lhs), None]),
            Op::Binary { dst, lhs, rhs: Source::Reg(rhs) | Source::Shifted(rhs, ..), .. } => {
                (dst, [Some(*lhs), Some(*rhs)])
            }
            Op::Load { dst, from, .. } => (dst, of_place(*from)),
            _ => return None,
        };
        if *dst == R1 {
            *dst = Reg::R0;
            step.live = step.live.with(Reg::R0);
            return Some(());
        }
        if read.into_iter().flatten().chain([*dst]).any(|reg| reg == Reg::R0 || reg == R1) {
            return None;
        }
    }
    None
}

/// One instruction that does two steps in a row.
pub(crate) fn fuse(first: &Step, second: &Step) -> Option<Inst> {
    match (first.op, second.op) {
        (
            Op::Load { size, signed: false, dst: a, from },
            Op::Load { size: other, signed: false, dst: b, from: next },
        ) if size == other && a != b && a != next.base => {
            pair(true, size, (from, x(a)), (next, x(b)))
        }
        (Op::Store { size, to, src: a }, Op::Store { size: other, to: next, src: b })
            if size == other =>
        {
            let held = |src| match src {
                Operand::Reg(reg) => Some(x(reg)),
                Operand::Imm(imm) => (imm == 0).then_some(X::ZR),
            };
            pair(false, size, (to, held(a)?), (next, held(b)?))
        }
        (
            Op::Binary { op: AluOp::Mul, width, dst: product, lhs: rn, rhs: Source::Reg(rm) },
            Op::Binary { op, width: other, dst, lhs, rhs: Source::Reg(rhs) },
        ) if width == other && lhs != rhs && (product == dst || !second.live.contains(product)) => {
            let (subtracts, ra) = match op {
                AluOp::Add if lhs == product => (false, rhs),
                AluOp::Add | AluOp::Sub if rhs == product => (op == AluOp::Sub, lhs),
                _ => return None,
            };
            Some(Inst::MulAdd { subtracts, width, rd: x(dst), rn: x(rn), rm: x(rm), ra: x(ra) })
        }
        _ => None,
    }
}

/// Each register of a pair is an access of its own, as indivisible as a single one.
fn pair(loads: bool, size: Size, a: (Place, X), b: (Place, X)) -> Option<Inst> {
    let width = [Width::W32, Width::W64].into_iter().find(|width| width.size() == size)?;
    let (low, high) = if a.0.offset < b.0.offset { (a, b) } else { (b, a) };
    let above =
        Place { index: None, offset: low.0.offset.checked_add(size.bytes() as i32)?, ..low.0 };
    (low.0.index.is_none() && high.0 == above).then_some(())?;
    let (rn, offset) = (x(low.0.base), PairOffset::new(width, low.0.offset.into())?);
    Some(Inst::Pair { loads, width, rt: [low.1, high.1], rn, offset, indexing: Indexing::Never })
}
