//! Registers, immediates and memory.

use kopsc_isa::{AluOp, Size, UnaryOp, Width};
use yaxpeax_arm::armv8::a64::{Operand, ShiftStyle, SizeCode};

use super::{Machine, SP};
use crate::Term;
use crate::prove::state::{Location, Number};

/// In a field that cannot name the stack pointer.
const ZERO_REGISTER: u16 = 31;

pub(super) fn width_of(operand: Operand) -> Option<Width> {
    let (Operand::Register(size, _) | Operand::RegisterOrSP(size, _)) = operand else {
        return None;
    };
    Some(if size == SizeCode::X { Width::W64 } else { Width::W32 })
}

/// The last operand of a sum with an extended register. The decoder takes some of these for shifts.
pub(super) fn extended(word: u32) -> Option<Operand> {
    use ShiftStyle::*;
    let style = [UXTB, UXTH, UXTW, UXTX, SXTB, SXTH, SXTW, SXTX][word as usize >> 13 & 7];
    let (count, reg) = ((word >> 10) as u8 & 7, (word >> 16) as u16 & 31);
    (count <= 4).then_some(Operand::RegShift(style, count, SizeCode::X, reg))
}

fn extension(style: ShiftStyle) -> Option<UnaryOp> {
    let signed = |size| UnaryOp::SignExtend(size, Width::W64);
    Some(match style {
        ShiftStyle::UXTB => UnaryOp::ZeroExtend(Size::B1),
        ShiftStyle::UXTH => UnaryOp::ZeroExtend(Size::B2),
        ShiftStyle::UXTW => UnaryOp::ZeroExtend(Size::B4),
        ShiftStyle::UXTX | ShiftStyle::SXTX => UnaryOp::ZeroExtend(Size::B8),
        ShiftStyle::SXTB => signed(Size::B1),
        ShiftStyle::SXTH => signed(Size::B2),
        ShiftStyle::SXTW => signed(Size::B4),
        _ => return None,
    })
}

impl Machine<'_> {
    /// Loads registers from places that follow each other.
    pub(super) fn load(
        &mut self,
        size: Size,
        signed: bool,
        targets: &[Operand],
        address: Operand,
    ) -> Option<()> {
        let at = self.locate(address, targets)?;
        for (index, &target) in (0..).zip(targets) {
            let mut value = self.state.load(at.plus(index * i64::from(size.bytes())), size);
            if signed {
                value = self.state.terms.unary(UnaryOp::SignExtend(size, Width::W64), value);
            }
            self.write(target, value)?;
        }
        Some(())
    }

    pub(super) fn store(
        &mut self,
        size: Size,
        sources: &[Operand],
        address: Operand,
    ) -> Option<()> {
        let at = self.locate(address, sources)?;
        for (index, &source) in (0..).zip(sources) {
            let value = self.read(source)?;
            self.state.store(at.plus(index * i64::from(size.bytes())), size, value);
        }
        Some(())
    }

    /// Also writes the base back, which is unpredictable if that is one of the `moved` registers.
    pub(super) fn locate(&mut self, address: Operand, moved: &[Operand]) -> Option<Location> {
        let (base, offset, step) = match address {
            Operand::RegPreIndex(base, offset, writes) => {
                (base, Term::signed(offset.into()), writes.then_some(offset))
            }
            Operand::RegPostIndex(base, step) => (base, Term::ZERO, Some(step)),
            Operand::RegRegOffset(base, index, size, style, count) => {
                (base, self.read(Operand::RegShift(style, count, size, index))?, None)
            }
            _ => return None,
        };
        let old = self.state.get(base as Number);
        if let Some(step) = step {
            let is_base = |&it: &Operand| matches!(it, Operand::Register(_, reg) if reg == base);
            (base == u16::from(SP) || !moved.iter().any(is_base)).then_some(())?;
            let new = self.state.terms.wide(AluOp::Add, old, Term::signed(step.into()));
            self.write(Operand::RegisterOrSP(SizeCode::X, base), new)?;
        }
        let address = self.state.terms.wide(AluOp::Add, old, offset);
        Some(self.state.locate(address))
    }

    /// Above an operand's width, the bits are arbitrary.
    pub(super) fn read(&mut self, operand: Operand) -> Option<Term> {
        Some(match operand {
            Operand::Register(_, ZERO_REGISTER) => Term::ZERO,
            Operand::Register(_, reg) | Operand::RegisterOrSP(_, reg) => {
                self.state.get(reg as Number)
            }
            Operand::Immediate(value) => Term::Const(value.into()),
            Operand::Imm64(value) => Term::Const(value),
            Operand::ImmShift(value, shift) => Term::Const(u64::from(value) << shift),
            Operand::RegShift(style, count, size, reg) => {
                let reg = Operand::Register(size, reg);
                let (width, value) = (width_of(reg)?, self.read(reg)?);
                (u32::from(count) < width.bits()).then_some(())?;
                let (terms, count) = (&mut self.state.terms, Term::Const(count.into()));
                match (style, extension(style)) {
                    (_, Some(op)) => {
                        let extended = terms.unary(op, value);
                        terms.wide(AluOp::Lsh, extended, count)
                    }
                    _ if count == Term::ZERO => value,
                    (ShiftStyle::LSL, _) => terms.alu(AluOp::Lsh, width, value, count),
                    (ShiftStyle::LSR, _) => terms.alu(AluOp::Rsh, width, value, count),
                    (ShiftStyle::ASR, _) => terms.alu(AluOp::Arsh, width, value, count),
                    _ => self.state.rotate_right(width.size(), value, count),
                }
            }
            _ => return None,
        })
    }

    /// An emit may not move the stack pointer, even for a while.
    pub(super) fn write(&mut self, operand: Operand, value: Term) -> Option<()> {
        match operand {
            Operand::Register(_, ZERO_REGISTER) => {}
            Operand::RegisterOrSP(_, 31) if !self.state.is_lifting() => return None,
            Operand::Register(_, reg) | Operand::RegisterOrSP(_, reg) => {
                let value = self.state.terms.truncate(width_of(operand)?.size(), value);
                self.state.set(reg as Number, value);
            }
            _ => return None,
        }
        Some(())
    }
}
