//! The meaning of the A64 instructions that compiled code uses, after Arm's reference manual. All are in the
//! baseline.

mod atomic;
mod lift;
mod operand;
#[cfg(test)]
mod tests;

use kopsc_isa::{AluOp, Size, UnaryOp, Width};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand};

pub(super) use self::lift::lift;
use self::operand::width_of;
use super::Unmodelled;
use super::flags::Flags;
use super::state::{Number, State};
use crate::Term;

pub(super) const SP: Number = 31;

pub(super) fn register_name(reg: Number) -> String {
    if reg == SP { "sp".into() } else { format!("x{reg}") }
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
const CLASSES: [(u32, u32); 18] = [
    (0x1f80_0000, 0x1100_0000), // Sums with an immediate.
    (0x1e00_0000, 0x1200_0000), // Masks, wide moves, fields and `extr`.
    (0x1f20_0000, 0x0b00_0000), // Sums with a shifted register.
    (0x1f00_0000, 0x0a00_0000), // Logic with a shifted register.
    (0x3fe0_0800, 0x1a80_0000), // Selects.
    (0x3fe0_0410, 0x3a40_0000), // Conditional comparisons.
    (0x1fe0_0000, 0x0b20_0000), // Sums with an extended register.
    (0x7fe0_f000, 0x1ac0_2000), // Shifts by a register.
    (0x7fe0_f800, 0x1ac0_0800), // Quotients.
    (0x7fe0_0000, 0x1b00_0000), // Products with a sum.
    (0x7fff_f000, 0x5ac0_0000), // Reversals.
    (0x3f00_0000, 0x3900_0000), // Memory at a scaled offset.
    (0x3f20_0c00, 0x3800_0000), // At an unscaled one.
    (0x3f20_0400, 0x3800_0400), // With write-back.
    (0x3f20_4c00, 0x3820_4800), // At a register.
    (0x7f80_0000, 0x2900_0000), // Pairs.
    (0x7f80_0000, 0x2980_0000), // With write-back before,
    (0x7f80_0000, 0x2880_0000), // or after.
];

/// The decoder alone would give a meaning to some words that the manual reserves.
fn decode(word: u32) -> Option<Instruction> {
    let mut insn = InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())).ok()?;
    let has_class = CLASSES.iter().any(|&(mask, bits)| word & mask == bits);
    // An instruction of 32 bits has an immediate for 64, or a mask is all ones.
    let is_too_wide = word & 0x9e40_0000 == 0x1240_0000;
    let is_full =
        matches!(insn.operands[2], Operand::Immediate(u32::MAX) | Operand::Imm64(u64::MAX));
    if word & 0x1fe0_0000 == 0x0b20_0000 {
        insn.operands[2] = operand::extended(word)?;
    }
    let is_rotated_sum = word & 0x1fe0_0000 == 0x0bc0_0000;
    (has_class && !is_too_wide && !is_full && !is_rotated_sum).then_some(insn)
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
            LDRB | LDURB => self.load(Size::B1, false, &[first], second),
            LDRH | LDURH => self.load(Size::B2, false, &[first], second),
            LDR | LDUR => self.load(size()?, false, &[first], second),
            LDRSB | LDURSB => self.load(Size::B1, true, &[first], second),
            LDRSH | LDURSH => self.load(Size::B2, true, &[first], second),
            LDRSW | LDURSW => self.load(Size::B4, true, &[first], second),
            STRB | STURB => self.store(Size::B1, &[first], second),
            STRH | STURH => self.store(Size::B2, &[first], second),
            STR | STUR => self.store(size()?, &[first], second),
            LDP if first != second => self.load(size()?, false, &[first, second], third),
            STP => self.store(size()?, &[first, second], third),
            CCMP | CCMN => self.compare_if(insn, size()?),
            PRFM | PRFUM => self.locate(second, &[]).map(drop),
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
            (MADD | MSUB, _) => {
                let (b, c) = (self.read(rm)?, self.read(last)?);
                let product = self.state.terms.alu(AluOp::Mul, width, a, b);
                let op = if insn.opcode == MADD { AluOp::Add } else { AluOp::Sub };
                self.state.terms.alu(op, width, c, product)
            }
            (UDIV | SDIV | LSLV | LSRV | ASRV, _) => {
                let op = match insn.opcode {
                    UDIV => AluOp::Div,
                    SDIV => AluOp::SDiv,
                    LSLV => AluOp::Lsh,
                    LSRV => AluOp::Rsh,
                    _ => AluOp::Arsh,
                };
                let b = self.read(rm)?;
                self.state.terms.alu(op, width, a, b)
            }
            (BFM, _) => {
                let (Operand::Immediate(immr), Operand::Immediate(imms)) = (rm, last) else {
                    return None;
                };
                let field = self.bitfield(false, width, a, immr, imms)?;
                let mask = self.bitfield(false, width, Term::Const(u64::MAX), immr, imms)?;
                let (old, outside) = (self.read(rd)?, self.invert(mask));
                let kept = self.state.terms.wide(AluOp::And, old, outside);
                self.state.terms.wide(AluOp::Or, kept, field)
            }
            (CSEL | CSINC | CSINV | CSNEG, _) => {
                let b = self.read(rm)?;
                let b = match insn.opcode {
                    CSINC => self.state.terms.wide(AluOp::Add, b, Term::ONE),
                    CSINV => self.invert(b),
                    CSNEG => self.state.terms.wide(AluOp::Sub, Term::ZERO, b),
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
        let b = if matches!(opcode, BIC | ORN | EON) { self.invert(b) } else { b };
        let op = match opcode {
            ADD | ADDS => AluOp::Add,
            SUB | SUBS => AluOp::Sub,
            AND | ANDS | BIC => AluOp::And,
            ORR | ORN => AluOp::Or,
            EOR | EON => AluOp::Xor,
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

    /// Where the condition fails, the flags are those of the immediate.
    fn compare_if(&mut self, insn: Instruction, size: Size) -> Option<()> {
        let [rn, rm, Operand::Immediate(nzcv), condition] = insn.operands else { return None };
        let (holds, a, b) = (self.holds(condition)?, self.read(rn)?, self.read(rm)?);
        let opcode = if insn.opcode == Opcode::CCMP { Opcode::SUBS } else { Opcode::ADDS };
        let new = self.binary(opcode, size, a, b).and(self.flags)?;
        let parts = [
            (new.carry, !nzcv >> 1),
            (new.zero, nzcv >> 2),
            (new.sign, nzcv >> 3),
            (new.overflow, nzcv),
        ];
        let [carry, zero, sign, overflow] = parts.map(|(flag, bits)| {
            self.state.terms.select(holds, flag, Term::Const((bits & 1).into()))
        });
        self.flags = Some(Flags { carry, zero, sign, overflow });
        Some(())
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
}
