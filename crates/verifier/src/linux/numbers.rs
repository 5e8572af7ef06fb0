//! What Linux knows of a result or of the operands of a branch, where that is less than the shared
//! domain does.

use kopsc_isa::{AluOp, Width};
use kopsc_platform::Linux;

use crate::domain::{Bits, Order, Range, Scalar, Test, View};

const HIGH_HALF: u64 = u64::MAX << 32;

/// The numbers with these bits that lie in each range that does not wrap in its view.
fn assemble(bits: Bits, width: Width, range: impl Fn(View) -> Option<Range>) -> Scalar {
    let bits = bits.permute(|bits| width.size().truncate(bits));
    let views = View::ALL.into_iter().filter(|view| view.bits() <= width.bits());
    views.fold(Scalar::of_bits(bits), |scalar, view| {
        let range = range(view).filter(|&range| view.full().includes(range));
        range.and_then(|range| scalar.within(view, range)).unwrap_or(scalar)
    })
}

fn constant(scalar: &Scalar, width: Width) -> Option<i128> {
    scalar.range(View::new(width, false)).single()
}

fn is_unsigned(view: View) -> bool {
    view.full().lo == 0
}

pub(super) fn alu(linux: Linux, op: AluOp, width: Width, a: &Scalar, b: &Scalar) -> Scalar {
    let (x, y, operand) = (a.bits(), b.bits(), constant(b, width));
    let count = operand.filter(|&count| count < width.bits().into());
    let is_old = linux < Linux::V6_12;
    match op {
        AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod if is_old && operand.is_some() => {
            Scalar::of_bytes(width.size().bytes())
        }
        AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod => Scalar::ANY,
        AluOp::Mul | AluOp::Or | AluOp::Xor if is_old && operand.is_none() => Scalar::ANY,
        AluOp::Lsh | AluOp::Rsh | AluOp::Arsh if count.is_none() => Scalar::ANY,
        _ if a.as_constant().is_some() && operand.is_some() => Scalar::alu(op, width, a, b),
        AluOp::Rsh | AluOp::Arsh => Scalar::alu(op, width, a, b),
        AluOp::Add => assemble(x.add(y), width, |view| Some(a.range(view).add(b.range(view)))),
        AluOp::Sub => assemble(x.sub(y), width, |view| Some(a.range(view).sub(b.range(view)))),
        AluOp::Mul => assemble(x.mul(y), width, |view| {
            let half = Range::of_bits(view.bits() / 2, false);
            let (a, b) = (a.range(view), b.range(view));
            a.mul(b).filter(|_| is_unsigned(view) && half.includes(a.join(b)))
        }),
        AluOp::And => assemble(x.and(y), width, |view| {
            is_unsigned(view).then(|| Range::new(0, a.range(view).hi.min(b.range(view).hi)))
        }),
        AluOp::Or => assemble(x.or(y), width, |view| {
            let least = a.range(view).lo.max(b.range(view).lo);
            is_unsigned(view).then(|| Range::new(least, view.full().hi))
        }),
        AluOp::Xor => assemble(x.xor(y), width, |_| None),
        AluOp::Lsh => shift_left(width, a, count.unwrap_or(0) as u32),
    }
}

/// Signed bounds survive only the shift that starts an extension of the low half.
fn shift_left(width: Width, a: &Scalar, count: u32) -> Scalar {
    assemble(a.bits().permute(|bits| bits << count), width, |view| match view {
        View::S64 if count == 32 => {
            let (low, full) = (a.range(View::S32), view.full());
            let end = |own: i128, most| if own >= 0 { own << 32 } else { most };
            Some(Range::new(end(low.lo, full.lo), end(low.hi, full.hi)))
        }
        _ => a.range(view).mul(Range::point(1 << count)).filter(|_| is_unsigned(view)),
    })
}

/// Whether Linux sees that a test cannot hold.
pub(super) fn rules_out(linux: Linux, test: Test, width: Width, a: &Scalar, b: &Scalar) -> bool {
    let (x, y) = (constant(a, width), constant(b, width));
    let low = |scalar: &Scalar| scalar.bits().permute(|bits| width.size().truncate(bits));
    let is_apart = |view: View| a.range(view).meet(b.range(view)).is_none();
    match test.order {
        _ if linux < Linux::V6_12 && y.is_none() => false,
        Order::Equal if linux < Linux::V6_12 => x.is_some() && x != y,
        Order::Equal if low(a).meet(low(b)).is_none() => true,
        Order::Equal => View::ALL.into_iter().any(|v| v.bits() <= width.bits() && is_apart(v)),
        Order::Unequal => x.is_some() && x == y,
        Order::Below { gap } => a.range(test.view).lo + i128::from(gap) > b.range(test.view).hi,
        Order::Above { gap } => b.range(test.view).lo + i128::from(gap) > a.range(test.view).hi,
        Order::ShareABit | Order::ShareNoBit => x.or(y).is_some() && test.refine(a, b).is_none(),
    }
}

/// The operands on the path where a test holds. Linux also follows paths that no values take.
pub(super) fn refine(linux: Linux, test: Test, width: Width, [a, b]: [Scalar; 2]) -> [Scalar; 2] {
    let mask = constant(&b, width).or(constant(&a, width)).map(|mask| mask as u64);
    if let (Order::ShareNoBit, Some(mask), true) = (test.order, mask, linux >= Linux::V6_12) {
        // It clears the bits, and forgets the ranges.
        let cleared = |number: Scalar| Scalar::of_bits(number.bits().permute(|bits| bits & !mask));
        return if constant(&b, width).is_some() { [cleared(a), b] } else { [a, cleared(b)] };
    }
    let has_constant = mask.is_some();
    let learns = match test.order {
        Order::ShareABit => mask.is_some_and(u64::is_power_of_two),
        Order::ShareNoBit => has_constant,
        _ if linux >= Linux::V6_12 => true,
        Order::Equal => has_constant || width == Width::W64,
        Order::Unequal => false,
        Order::Below { .. } | Order::Above { .. } => has_constant,
    };
    let refined = match test.refine(&a, &b) {
        _ if !learns => return [a, b],
        Some(refined) => refined.into(),
        None if test.order == Order::Equal && b.as_constant().is_some() => [b, b],
        None => [a, b],
    };
    if linux >= Linux::V6_12 || width == Width::W64 {
        return refined;
    }
    // A comparison of low halves costs Linux 6.1 the bounds of a number that has a high half.
    [(a, refined[0]), (b, refined[1])].map(|(old, new)| match old.bits().unknown & HIGH_HALF {
        0 => new,
        _ => {
            let bits = Bits { ones: old.bits().ones & HIGH_HALF, unknown: u64::MAX };
            let high = Bits { unknown: old.bits().unknown & HIGH_HALF, ..bits };
            let bits = high.or(new.bits().permute(|bits| bits & !HIGH_HALF));
            assemble(bits, Width::W64, |view| (view.bits() == 32).then(|| new.range(view)))
        }
    })
}
