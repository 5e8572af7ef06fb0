//! Arithmetic on [`Scalar`]s. Each result holds what [`eval`] gives for any members of the operands.

use kopsc_isa::{AluOp, Size, UnaryOp, Width, eval};

use super::scalar::Parts;
use super::{Bits, Range, Scalar, View};

impl Scalar {
    pub fn alu(op: AluOp, width: Width, a: &Self, b: &Self) -> Self {
        if let (Some(a), Some(b)) = (a.as_constant(), b.as_constant()) {
            return Self::constant(eval::alu(op, width, a, b));
        }
        let counts = || shift_counts(width, b);
        let size = width.size();
        // A 32-bit operation is the 64-bit one on extended operands, cut back to 32 bits.
        let wide = match op {
            AluOp::Add | AluOp::Sub | AluOp::Mul => ring(op, a, b),
            AluOp::And | AluOp::Or | AluOp::Xor => {
                bitwise(op, &a.truncate(size), &b.truncate(size))
            }
            AluOp::Div | AluOp::Mod => divide(op, &a.truncate(size), &b.truncate(size)),
            AluOp::SDiv | AluOp::SMod => {
                divide_signed(op, &a.sign_extend(size), &b.sign_extend(size))
            }
            AluOp::Lsh => counts().and_then(|by| shift_left(a, by)),
            AluOp::Rsh => counts().and_then(|by| shift_right(View::U64, &a.truncate(size), by)),
            AluOp::Arsh => counts().and_then(|by| shift_right(View::S64, &a.sign_extend(size), by)),
        };
        wide.unwrap_or(Self::ANY).truncate(size)
    }

    pub fn unary(op: UnaryOp, a: &Self) -> Self {
        match op {
            UnaryOp::Neg(width) => Self::alu(AluOp::Sub, width, &Self::constant(0), a),
            UnaryOp::ZeroExtend(size) => a.truncate(size),
            UnaryOp::SignExtend(size, width) => a.sign_extend(size).truncate(width.size()),
            UnaryOp::Swap(_) => Self::of_bits(a.bits().permute(|bits| eval::unary(op, bits))),
            UnaryOp::Rebase(upper) => {
                let (low, upper) = (a.truncate(Size::B4), Self::constant(u64::from(upper) << 32));
                let whole = Self::alu(AluOp::Or, Width::W64, &low, &upper);
                match low.as_constant() {
                    Some(0) => low,
                    _ if low.contains(0) => whole.join(&Self::constant(0)),
                    _ => whole,
                }
            }
        }
    }

    pub fn truncate(&self, size: Size) -> Self {
        if self.range(View::U64).hi >> size.bits() == 0 {
            return *self;
        }
        self.extend(size, false, self.bits().permute(|bits| size.truncate(bits)))
    }

    pub fn sign_extend(&self, size: Size) -> Self {
        self.extend(size, true, self.bits().permute(|bits| size.sign_extend(bits) as u64))
    }

    fn extend(&self, size: Size, signed: bool, bits: Bits) -> Self {
        let (view, room) = (View::new(Width::W64, signed), Range::of_bits(size.bits(), signed));
        if room.includes(self.range(view)) {
            return *self;
        }
        let mut parts = Parts::new(bits);
        parts.ranges[view as usize] = room;
        let kept = [View::U32, View::S32].map(|low| parts.congruent(self.range(low), size.bits()));
        parts.finish().filter(|_| !kept.contains(&None)).unwrap_or(Self::ANY)
    }
}

/// Addition, subtraction and multiplication commute with wrapping, so each view goes its own way.
fn ring(op: AluOp, a: &Scalar, b: &Scalar) -> Option<Scalar> {
    let bits = match op {
        AluOp::Add => a.bits().add(b.bits()),
        AluOp::Sub => a.bits().sub(b.bits()),
        _ => a.bits().mul(b.bits()),
    };
    let exact = |view| match (op, a.range(view), b.range(view)) {
        (AluOp::Add, a, b) => Some(a.add(b)),
        (AluOp::Sub, a, b) => Some(a.sub(b)),
        (_, a, b) => a.mul(b),
    };
    if a.is_small() && b.is_small() {
        return Scalar::of_bits_in(bits, exact(View::S64)?);
    }
    let mut parts = Parts::new(bits);
    for view in View::ALL {
        if let Some(exact) = exact(view) {
            parts.congruent(exact, view.bits())?;
        }
    }
    parts.finish()
}

fn bitwise(op: AluOp, a: &Scalar, b: &Scalar) -> Option<Scalar> {
    let is_identity = |kept: &Scalar, other: &Scalar| match op {
        AluOp::And => kept.bits().possible() & !other.bits().ones == 0,
        _ => other.bits().possible() == 0,
    };
    if let Some((kept, _)) = [(a, b), (b, a)].into_iter().find(|(x, y)| is_identity(x, y)) {
        return Some(*kept);
    }
    let mut parts = Parts::new(match op {
        AluOp::And => a.bits().and(b.bits()),
        AluOp::Or => a.bits().or(b.bits()),
        _ => a.bits().xor(b.bits()),
    });
    for view in [View::U64, View::U32] {
        let (a, b) = (a.range(view), b.range(view));
        let bounds = match op {
            AluOp::And => Range::new(0, a.hi.min(b.hi)),
            AluOp::Or => Range::new(a.lo.max(b.lo), a.hi + b.hi),
            _ => Range::new(0, a.hi + b.hi),
        };
        parts.ranges[view as usize] = bounds.meet(view.full())?;
    }
    // Numbers that sign-extend from some bit still do after any bitwise operation.
    for view in [View::S64, View::S32] {
        let both = a.range(view).join(b.range(view));
        let bits = 129 - both.hi.max(!both.lo).leading_zeros();
        parts.ranges[view as usize] = Range::of_bits(bits, true);
    }
    parts.finish()
}

fn divide(op: AluOp, a: &Scalar, b: &Scalar) -> Option<Scalar> {
    let (x, y) = (a.range(View::U64), b.range(View::U64));
    Some(Scalar::of_range(match op {
        AluOp::Div if y.lo == 0 => Range::new(0, x.hi),
        AluOp::Div => Range::new(x.lo / y.hi, x.hi / y.lo),
        _ if x.hi < y.lo => return Some(*a),
        _ if y.lo == 0 => Range::new(0, x.hi),
        _ => Range::new(0, x.hi.min(y.hi - 1)),
    }))
}

fn divide_signed(op: AluOp, a: &Scalar, b: &Scalar) -> Option<Scalar> {
    let (x, y) = (a.signed(), b.signed());
    let magnitude = |range: Range| range.lo.abs().max(range.hi.abs());
    let has_zero = y.includes(Range::point(0));
    Some(Scalar::of_range(match op {
        AluOp::SDiv if has_zero => Range::new(-magnitude(x), magnitude(x)),
        AluOp::SDiv => Range::around([x.lo / y.lo, x.lo / y.hi, x.hi / y.lo, x.hi / y.hi]),
        _ if has_zero => x.join(Range::point(0)),
        _ => x.join(Range::point(0)).meet(Range::new(1 - magnitude(y), magnitude(y) - 1))?,
    }))
}

/// The counts by which `b` may shift. Its range can be looser than its bits, so both are cut.
fn shift_counts(width: Width, b: &Scalar) -> Option<Range> {
    let most = u64::from(width.bits() - 1);
    let masked = Scalar::alu(AluOp::And, Width::W64, b, &Scalar::constant(most));
    masked.range(View::U64).meet(Range::new(0, most.into()))
}

/// The bits after a shift by any count in `counts`.
fn shifted(bits: Bits, counts: Range, shift: impl Fn(u64, u32) -> u64) -> Option<Bits> {
    let each = (counts.lo..=counts.hi).map(|count| bits.permute(|bits| shift(bits, count as u32)));
    each.reduce(Bits::join)
}

fn shift_left(a: &Scalar, counts: Range) -> Option<Scalar> {
    let factors = Range::new(1 << counts.lo, 1 << counts.hi);
    let mut parts = Parts::new(shifted(a.bits(), counts, |bits, count| bits << count)?);
    for view in View::ALL {
        // The bits that a view does not see leave a shift that is long enough.
        let seen = (view.bits() + counts.lo as u32).min(64);
        if let Some(exact) = a.range(view).mul(factors) {
            parts.congruent(exact, seen)?;
        }
    }
    parts.finish()
}

fn shift_right(view: View, a: &Scalar, counts: Range) -> Option<Scalar> {
    let x = a.range(view);
    let bits = shifted(a.bits(), counts, |bits, count| (view.read(bits) >> count) as u64)?;
    let mut parts = Parts::new(bits);
    let corners = [x.lo >> counts.lo, x.lo >> counts.hi, x.hi >> counts.lo, x.hi >> counts.hi];
    parts.congruent(Range::around(corners), 64)?;
    parts.finish()
}
