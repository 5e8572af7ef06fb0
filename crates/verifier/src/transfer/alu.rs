//! Arithmetic on numbers and pointers, and the forms that survive it.

use kopsc_isa::{AluOp, Operand, Reg, Size, UnaryOp, Width};

use super::derive::can_derive;
use super::{Result, Step};
use crate::domain::{Linear, Range, Scalar, View};
use crate::state::{LowBits, Number, Pointer, Region, Value, Voided};

/// Sums of larger numbers are hashes rather than sizes, and their forms would prove nothing.
const MODEST: Range = Range::new(-(1 << 40), 1 << 40);

fn is_modest(value: &Value) -> bool {
    value.part().is_some_and(|number| MODEST.includes(number.scalar.signed()))
}

impl Step<'_> {
    pub(super) fn alu(&mut self, op: AluOp, width: Width, dst: Reg, src: Operand) -> Result<()> {
        let (mut a, mut b) = (self.read(dst)?, self.operand(src)?);
        self.see_pointers([&a, &b]);
        self.see_bits(&[&a, &b]);
        if matches!(op, AluOp::Div | AluOp::Mod | AluOp::SDiv | AluOp::SMod) {
            let (divisor, facts) =
                (b.bits().scalar.truncate(width.size()), &mut self.facts.insns[self.at]);
            facts.may_divide_by_zero |= divisor.contains(0);
            facts.may_divide_by_minus_one |= divisor.contains(width.size().truncate(u64::MAX));
        }
        let is_tracked = |value: &Value| value.pointer().is_some() || value.bits().form.is_some();
        let is_sum = matches!(op, AluOp::Add | AluOp::Sub);
        if is_sum && (is_tracked(&a) || is_tracked(&b)) && is_modest(&a) && is_modest(&b) {
            (a, b) = (self.read_shared(Operand::Reg(dst))?, self.read_shared(src)?);
        }
        let is_thorough = self.state.relations.is_thorough && can_derive(op);
        if is_thorough && (is_modest(&a) || is_modest(&b)) {
            (a, b) = (self.read_shared(Operand::Reg(dst))?, self.read_shared(src)?);
        }
        let is_scaled = matches!(op, AluOp::Mul | AluOp::Lsh) && src.reg().is_none();
        if self.state.relations.is_thorough && is_scaled && is_modest(&a) {
            a = self.read_shared(Operand::Reg(dst))?;
        }
        let is_half = |value: &Value| value.pointer().is_some() && !value.is_address();
        let result = match (op, width, &a, &b) {
            (AluOp::Sub, _, Value::Pointer(x), Value::Pointer(y))
                if x.same_low_base(y) && (width == Width::W32 || !is_half(&a) && !is_half(&b)) =>
            {
                Value::Number(self.arithmetic(op, width, &x.offset, &y.offset))
            }
            (AluOp::Add | AluOp::Sub, Width::W32, Value::Pointer(pointer), Value::Number(by))
                if matches!(pointer.region, Region::Packet | Region::PacketLowHalf) =>
            {
                let by = self.convert(UnaryOp::SignExtend(Size::B4, Width::W64), by);
                let offset = self.arithmetic(op, Width::W64, &pointer.offset, &by);
                Value::Pointer(Pointer { region: Region::PacketLowHalf, offset, ..*pointer })
            }
            _ if is_half(&a) || is_half(&b) => {
                Value::Number(self.arithmetic(op, width, a.bits(), b.bits()))
            }
            (AluOp::Add | AluOp::Sub, Width::W64, Value::Pointer(pointer), Value::Number(by))
            | (AluOp::Add, Width::W64, Value::Number(by), Value::Pointer(pointer)) => {
                let mut offset = self.arithmetic(op, width, &pointer.offset, by);
                if pointer.region == Region::Packet && offset.linear().is_none() {
                    offset = self.state.named(offset, self.names);
                    self.note_progress(op, &pointer.offset, by, &offset);
                }
                Value::Pointer(Pointer { offset, ..*pointer })
            }
            (AluOp::Add | AluOp::Sub, Width::W64, Value::Void(why), Value::Number(_))
            | (AluOp::Add, Width::W64, Value::Number(_), Value::Void(why)) => Value::Void(*why),
            (_, Width::W64, Value::Pointer(_), Value::Number(_)) if !is_narrowing(op) => {
                Value::Void(Voided::Mangled(self.at))
            }
            _ => {
                // The number may still be an address, such as an aligned one, for a helper to read at.
                if width == Width::W64 {
                    self.expose(&a);
                    self.expose(&b);
                }
                let result = self.arithmetic(op, width, a.bits(), b.bits());
                let is_opaque = is_thorough
                    && result.linear().is_none()
                    && MODEST.includes(result.scalar.signed());
                let derived =
                    is_opaque.then(|| self.derive(op, width, [a.bits(), b.bits()], result));
                Value::Number(derived.flatten().unwrap_or(result))
            }
        };
        self.state[dst] = self.computed(op, [&a, &b], result);
        Ok(())
    }

    /// A sum of too many terms gets a symbol of its own, which still has a least distance from
    /// where it started. Modest numbers do not wrap.
    fn note_progress(&mut self, op: AluOp, from: &Number, by: &Number, sum: &Number) -> Option<()> {
        let (start, step) = (from.scalar.signed(), by.scalar.signed());
        (op == AluOp::Add && MODEST.includes(start.join(step))).then_some(())?;
        let least = self.state.exact(from, View::S64)?.plus(step.lo)?;
        self.state.relations.state(&least.sub(&self.state.exact(sum, View::S64)?)?);
        Some(())
    }

    pub(super) fn unary(&mut self, op: UnaryOp, dst: Reg, src: Reg) -> Result<()> {
        let is_copy = dst != src && matches!(op, UnaryOp::ZeroExtend(_) | UnaryOp::SignExtend(..));
        let value = if is_copy { self.read_shared(Operand::Reg(src))? } else { self.read(src)? };
        self.see_bits(&[&value]);
        self.state[dst] = match (op, value) {
            (UnaryOp::ZeroExtend(Size::B8), _) => value,
            (UnaryOp::ZeroExtend(Size::B4), Value::Pointer(pointer))
                if matches!(pointer.region, Region::Packet | Region::PacketLowHalf) =>
            {
                Value::Pointer(Pointer { region: Region::PacketLowHalf, ..pointer })
            }
            _ => self.converted(&value, Value::Number(self.convert(op, value.bits()))),
        };
        Ok(())
    }

    pub(super) fn convert(&self, op: UnaryOp, a: &Number) -> Number {
        let extend = |a: &Number, size: Size, signed: bool| {
            let scalar = if signed { a.scalar.sign_extend(size) } else { a.scalar.truncate(size) };
            self.low_bits_of(a.form, a.low, size.bits(), scalar)
        };
        match op {
            UnaryOp::Neg(width) => self.arithmetic(AluOp::Sub, width, &Number::constant(0), a),
            UnaryOp::ZeroExtend(size) => extend(a, size, false),
            UnaryOp::SignExtend(size, width) => extend(&extend(a, size, true), width.size(), false),
            UnaryOp::Swap(_) | UnaryOp::Rebase(_) => Scalar::unary(op, &a.scalar).into(),
        }
    }

    pub(super) fn arithmetic(&self, op: AluOp, width: Width, a: &Number, b: &Number) -> Number {
        let scalar = Scalar::alu(op, width, &a.scalar, &b.scalar);
        if a.form.is_none() && b.form.is_none() && a.low.is_none() {
            return scalar.into();
        }
        let constant = b.scalar.as_constant().map(|value| width.size().truncate(value));
        let form = match (op, constant) {
            (AluOp::And, Some(mask)) if mask.wrapping_add(1).is_power_of_two() => {
                return self.low_bits_of(a.form, a.low, mask.count_ones(), scalar);
            }
            (AluOp::Add | AluOp::Sub, _) => sum(op, a, b),
            (_, Some(constant)) => self.scaled(op, width, a, constant),
            (AluOp::Mul, None) => {
                a.scalar.as_constant().and_then(|by| self.scaled(op, width, b, by))
            }
            (_, None) => None,
        };
        let low = match (op, constant) {
            (AluOp::Add, Some(step)) => a.low.and_then(|low| low.moved(step, 32)),
            (AluOp::Sub, Some(step)) => a.low.and_then(|low| low.moved(step.wrapping_neg(), 32)),
            // Before `mov32`, a pair of shifts is how the upper half is cleared.
            (AluOp::Rsh | AluOp::Arsh, Some(32)) if width == Width::W64 => {
                a.form.and_then(|form| LowBits::of(&form.divide(1 << 32)?, 32))
            }
            _ => None,
        };
        let mut result = self.low_bits_of(form, low, width.bits(), scalar);
        // Terms may have cancelled, as in `(p + n) - p`, which the operands' ranges cannot show.
        if op == AluOp::Sub && a.form.is_some() && b.form.is_some() {
            result.scalar = result.scalar.congruent(self.state.bounds(&result)).unwrap_or(scalar);
        }
        result
    }

    /// The form of `a op constant`, modulo the width.
    fn scaled(&self, op: AluOp, width: Width, a: &Number, constant: u64) -> Option<Linear> {
        let form = a.form?;
        let unit =
            || 1i64.checked_shl(constant as u32 & (width.bits() - 1)).filter(|&unit| unit > 0);
        let possible = width.size().truncate(a.scalar.bits().possible());
        match op {
            AluOp::Mul => form.scale(width.size().sign_extend(constant)),
            AluOp::Lsh => form.scale(unit()?),
            AluOp::Rsh => self.state.exact(a, View::new(width, false))?.divide(unit()?),
            AluOp::Arsh => self.state.exact(a, View::new(width, true))?.divide(unit()?),
            AluOp::And if possible & !constant == 0 => Some(form),
            AluOp::Xor if constant == width.size().truncate(u64::MAX) => form.scale(-1)?.plus(-1),
            AluOp::Or | AluOp::Xor if possible & constant == 0 => {
                form.plus((constant as i64).into())
            }
            _ => None,
        }
    }

    /// A member of `scalar` whose low `bits` are those of `form`, and as `low` says. It keeps a
    /// form if no wrap-around can have come between them.
    fn low_bits_of(
        &self,
        form: Option<Linear>,
        low: Option<LowBits>,
        bits: u32,
        scalar: Scalar,
    ) -> Number {
        let exact = match bits {
            64 => form,
            _ => form.and_then(|form| self.state.relations.exact(&form, scalar.signed(), bits)),
        };
        let low = low.and_then(|low| low.moved(0, bits));
        match exact {
            Some(form) if form.len() == 0 => Number::constant(form.constant as u64),
            Some(form) if form.len() <= Number::MAX_TERMS => {
                Number { scalar, form: Some(form), low, taint: None }
            }
            _ => Number { low: low.or_else(|| LowBits::of(&form?, bits)), ..scalar.into() },
        }
    }
}

/// Whether the result is useful as a bounded number, whatever the left operand was.
fn is_narrowing(op: AluOp) -> bool {
    matches!(op, AluOp::And | AluOp::Mod | AluOp::Rsh)
}

fn sum(op: AluOp, a: &Number, b: &Number) -> Option<Linear> {
    let (x, y) = (a.linear()?, b.linear()?);
    let sum = if op == AluOp::Add { x.add(&y) } else { x.sub(&y) }?;
    (sum.len() <= 1 || MODEST.includes(a.scalar.signed().join(b.scalar.signed()))).then_some(sum)
}
