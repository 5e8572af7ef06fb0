//! The meaning of the A64 instructions that emits use, after Arm's reference manual. All are in the
//! baseline.

#[cfg(test)]
mod tests;

use kopsc_isa::{AluOp, Size, UnaryOp, Width};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand, ShiftStyle, SizeCode};

use super::Unmodelled;
use super::flags::Flags;
use super::state::{Location, Number, State};
use crate::Term;

/// In a field that cannot name the stack pointer.
const ZERO_REGISTER: u16 = 31;

pub(super) fn register_name(reg: Number) -> String {
    if reg == 31 { "sp".into() } else { format!("x{reg}") }
}

pub(super) fn run(state: &mut State, code: &[u8]) -> Result<(), Unmodelled> {
    let mut machine = Machine { state, flags: None };
    for (index, word) in code.chunks(4).enumerate() {
        let insn = word.try_into().ok().map(u32::from_le_bytes).and_then(decode);
        insn.and_then(|insn| machine.step(insn)).ok_or(Unmodelled { offset: 4 * index })?;
    }
    Ok(())
}

/// The classes of encoding that have a model, each as a mask and the bits under it.
const CLASSES: [(u32, u32); 11] = [
    (0x1f80_0000, 0x1100_0000), // Sums with an immediate.
    (0x1e00_0000, 0x1200_0000), // Masks, wide moves, fields and `extr`.
    (0x1f20_0000, 0x0b00_0000), // Sums with a shifted register.
    (0x1f00_0000, 0x0a00_0000), // Logic with a shifted register.
    (0x3fe0_0800, 0x1a80_0000), // Selects.
    (0x7fe0_fc00, 0x1ac0_2c00), // `rorv`.
    (0x7fff_f000, 0x5ac0_0000), // Reversals.
    (0x3f00_0000, 0x3900_0000), // Memory at a scaled offset.
    (0x3f20_0c00, 0x3800_0000), // At an unscaled one.
    (0x3f20_fc00, 0x3820_6800), // At a register.
    (0x7f80_0000, 0x2900_0000), // Pairs.
];

/// The decoder alone would give a meaning to some words that the manual reserves.
fn decode(word: u32) -> Option<Instruction> {
    let insn = InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())).ok()?;
    let has_class = CLASSES.iter().any(|&(mask, bits)| word & mask == bits);
    // An instruction of 32 bits has an immediate for 64, or a mask is all ones.
    let is_too_wide = word & 0x9e40_0000 == 0x1240_0000;
    let is_full =
        matches!(insn.operands[2], Operand::Immediate(u32::MAX) | Operand::Imm64(u64::MAX));
    (has_class && !is_too_wide && !is_full).then_some(insn)
}

struct Machine<'a> {
    state: &'a mut State,
    /// Absent until they are set or read. The carry is the inverse of `C`.
    flags: Option<Flags>,
}

impl Machine<'_> {
    fn step(&mut self, insn: Instruction) -> Option<()> {
        use Opcode::*;
        let [first, second, third, _] = insn.operands;
        let size = || width_of(first).map(Width::size);
        match insn.opcode {
            LDRB | LDURB => self.load(Size::B1, first, second),
            LDRH | LDURH => self.load(Size::B2, first, second),
            LDR | LDUR => self.load(size()?, first, second),
            STRB | STURB => self.store(Size::B1, first, second),
            STRH | STURH => self.store(Size::B2, first, second),
            STR | STUR => self.store(size()?, first, second),
            LDP if first != second => {
                let (size, at) = (size()?, self.locate(third)?);
                let values = [at, at.plus(size.bytes().into())].map(|at| self.state.load(at, size));
                self.write(first, values[0]).and(self.write(second, values[1]))
            }
            STP => {
                let (size, at) = (size()?, self.locate(third)?);
                let (low, high) = (self.read(first)?, self.read(second)?);
                self.state.store(at, size, low);
                self.state.store(at.plus(size.bytes().into()), size, high);
                Some(())
            }
            PRFM | PRFUM => self.locate(second).map(drop),
            _ => self.compute(insn, width_of(first)?).and_then(|value| self.write(first, value)),
        }
    }

    /// The result, of which only the bits inside the width count.
    fn compute(&mut self, insn: Instruction, width: Width) -> Option<Term> {
        use Opcode::*;
        let ([rd, rn, rm, last], size) = (insn.operands, width.size());
        let a = self.read(rn)?;
        Some(match (insn.opcode, rn) {
            (MOVZ, _) => a,
            (MOVN, _) => self.invert(a),
            (MOVK, Operand::ImmShift(_, shift)) => {
                let old = self.read(rd)?;
                let kept = self.state.terms.wide(AluOp::And, old, Term::Const(!(0xffff << shift)));
                self.state.terms.wide(AluOp::Or, kept, a)
            }
            (REV, _) => self.state.terms.unary(UnaryOp::Swap(size), a),
            (REV16, _) => {
                let terms = &mut self.state.terms;
                let bytes =
                    (0..size.bytes().into()).map(|at: u64| terms.byte_of(a, Term::Const(at ^ 1)));
                let bytes: Vec<_> = bytes.collect();
                terms.join(&bytes)
            }
            (UBFM | SBFM, _) => {
                let (Operand::Immediate(immr), Operand::Immediate(imms)) = (rm, last) else {
                    return None;
                };
                self.bitfield(insn.opcode == SBFM, width, a, immr, imms)?
            }
            (EXTR, _) if rn == rm => {
                let count = self.read(last)?;
                self.state.rotate_right(size, a, count)
            }
            (CSEL | CSINC | CSINV, _) => {
                let b = self.read(rm)?;
                let b = match insn.opcode {
                    CSINC => self.state.terms.wide(AluOp::Add, b, Term::ONE),
                    CSINV => self.invert(b),
                    _ => b,
                };
                let holds = self.holds(last)?;
                self.state.terms.select(holds, a, b)
            }
            (opcode, _) => {
                let b = self.read(rm)?;
                self.binary(opcode, size, a, b)?
            }
        })
    }

    fn binary(&mut self, opcode: Opcode, size: Size, a: Term, b: Term) -> Option<Term> {
        use Opcode::*;
        let op = match opcode {
            ADD | ADDS => AluOp::Add,
            SUB | SUBS => AluOp::Sub,
            AND | ANDS => AluOp::And,
            ORR => AluOp::Or,
            EOR => AluOp::Xor,
            RORV => return Some(self.state.rotate_right(size, a, b)),
            _ => return None,
        };
        let result = self.state.terms.wide(op, a, b);
        let flags = match opcode {
            SUBS => Flags::difference(self.state, size, a, b),
            ADDS => Flags::sum(self.state, size, a, b),
            ANDS => Flags::logical(self.state, size, result),
            _ => return Some(result),
        };
        // After a subtraction, `C` says that nothing was borrowed.
        let carry = if opcode == SUBS { flags.carry } else { self.state.terms.not(flags.carry) };
        self.flags = Some(Flags { carry, ..flags });
        Some(result)
    }

    /// Bits `immr` to `imms` go to the bottom. Or if `imms` is the lesser, those up to it go to
    /// `width - immr`. Zeros fill in below, and above them zeros or the highest of them.
    fn bitfield(
        &mut self,
        signed: bool,
        width: Width,
        a: Term,
        immr: u32,
        imms: u32,
    ) -> Option<Term> {
        (immr.max(imms) < width.bits()).then_some(())?;
        let top = if imms >= immr { imms - immr } else { width.bits() - immr + imms };
        let high = self.state.terms.wide(AluOp::Lsh, a, Term::Const((63 - imms).into()));
        let down = if signed { AluOp::Arsh } else { AluOp::Rsh };
        Some(self.state.terms.wide(down, high, Term::Const((63 - top).into())))
    }

    fn holds(&mut self, condition: Operand) -> Option<Term> {
        let Operand::ConditionCode(code @ 0..14) = condition else { return None };
        let flags = *self.flags.get_or_insert_with(|| Flags::any(self.state));
        let holds = match code >> 1 {
            0 => flags.zero,
            1 => self.state.terms.not(flags.carry),
            2 => flags.sign,
            3 => flags.overflow,
            4 => flags.is_above(self.state),
            5 => flags.is_not_less(self.state),
            _ => flags.is_greater(self.state),
        };
        self.state.conditions.push(holds);
        Some(if code & 1 == 1 { self.state.terms.not(holds) } else { holds })
    }

    fn invert(&mut self, a: Term) -> Term {
        self.state.terms.wide(AluOp::Xor, a, Term::Const(u64::MAX))
    }

    fn load(&mut self, size: Size, rt: Operand, address: Operand) -> Option<()> {
        let at = self.locate(address)?;
        let value = self.state.load(at, size);
        self.write(rt, value)
    }

    fn store(&mut self, size: Size, rt: Operand, address: Operand) -> Option<()> {
        let (at, value) = (self.locate(address)?, self.read(rt)?);
        self.state.store(at, size, value);
        Some(())
    }

    fn locate(&mut self, address: Operand) -> Option<Location> {
        let (base, offset) = match address {
            Operand::RegPreIndex(base, offset, false) => (base, Term::signed(offset.into())),
            Operand::RegRegOffset(base, index, SizeCode::X, ShiftStyle::LSL, 0) => {
                (base, self.read(Operand::Register(SizeCode::X, index))?)
            }
            _ => return None,
        };
        let base = self.state.get(base as Number);
        let address = self.state.terms.wide(AluOp::Add, base, offset);
        Some(self.state.locate(address))
    }

    /// Above an operand's width, the bits are arbitrary.
    fn read(&mut self, operand: Operand) -> Option<Term> {
        Some(match operand {
            Operand::Register(_, ZERO_REGISTER) => Term::ZERO,
            Operand::Register(_, reg) | Operand::RegisterOrSP(_, reg) => {
                self.state.get(reg as Number)
            }
            Operand::Immediate(value) => Term::Const(value.into()),
            Operand::Imm64(value) => Term::Const(value),
            Operand::ImmShift(value, shift) => Term::Const(u64::from(value) << shift),
            Operand::RegShift(style, count, size, reg) => {
                let op = match style {
                    ShiftStyle::LSL => AluOp::Lsh,
                    ShiftStyle::LSR => AluOp::Rsh,
                    ShiftStyle::ASR => AluOp::Arsh,
                    _ => return None,
                };
                let reg = Operand::Register(size, reg);
                let (width, value) = (width_of(reg)?, self.read(reg)?);
                match u32::from(count) {
                    0 => value,
                    count if count >= width.bits() => return None,
                    count => self.state.terms.alu(op, width, value, Term::Const(count.into())),
                }
            }
            _ => return None,
        })
    }

    /// Nothing may move the stack pointer, even for a while.
    fn write(&mut self, operand: Operand, value: Term) -> Option<()> {
        match operand {
            Operand::Register(_, ZERO_REGISTER) => {}
            Operand::Register(_, reg) | Operand::RegisterOrSP(_, reg @ 0..31) => {
                let value = self.state.terms.truncate(width_of(operand)?.size(), value);
                self.state.set(reg as Number, value);
            }
            _ => return None,
        }
        Some(())
    }
}

fn width_of(operand: Operand) -> Option<Width> {
    let (Operand::Register(size, _) | Operand::RegisterOrSP(size, _)) = operand else {
        return None;
    };
    Some(if size == SizeCode::X { Width::W64 } else { Width::W32 })
}
