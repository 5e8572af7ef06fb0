//! An ARM64 instruction of an ordinary function, as [operations](Op) on values.

use kopsc_elf::{Native, Reloc, RelocKind};
use yaxpeax_arm::armv8::a64::{Instruction, Opcode as O, Operand, ShiftStyle, SizeCode};

use super::insn::{self, Access, Action, Insn, SP};
use super::{lift, reloc_at};
use crate::Problem;
use crate::flow::op::{Binary, Condition, Lifted, Op, Ops, SPOIL_FLAGS, Source, Symbols, number};
use crate::sealed::step::Reg;

struct Lifter<'a> {
    word: u32,
    insn: Instruction,
    ops: &'a mut Ops,
}

/// `at` has passed its walk.
pub(crate) fn operations(
    native: &Native,
    at: u32,
    symbols: Symbols,
    ops: &mut Ops,
) -> Result<Lifted, Problem> {
    let word = lift::word_at(native, at)?;
    let (effect, reloc) = (insn::decode(word)?, reloc_at(native, at));
    let mut lifter = Lifter { word, insn: insn::parse(word)?, ops };
    match (effect.action, reloc) {
        (_, Some(reloc)) => lifter.relocated(reloc, symbols),
        (Action::Access(access), None) => lifter.access(access, &effect),
        (Action::Compute | Action::Add { .. }, None) => lifter.compute(&effect),
        _ => {}
    }
    Ok(Lifted {
        size: 4,
        flow: lift::flow(at, word, &effect, reloc),
        condition: lifter.condition(),
    })
}

fn bits(size: SizeCode) -> u32 {
    if size == SizeCode::X { 64 } else { 32 }
}

impl Lifter<'_> {
    fn field(&self, shift: u32, width: u32) -> u32 {
        self.word >> shift & ((1 << width) - 1)
    }

    fn condition(&self) -> Option<Condition> {
        let (register, is_inclusive, is_taken_if_low) = match self.insn.opcode {
            // `mi` and `lt`, `pl` and `ge`, `le`, and `gt`.
            O::Bcc(4 | 11) => (None, false, true),
            O::Bcc(5 | 10) => (None, false, false),
            O::Bcc(13) => (None, true, true),
            O::Bcc(12) => (None, true, false),
            O::TBZ | O::TBNZ if self.field(31, 1) << 5 | self.field(19, 5) == 63 => {
                (Some(self.field(0, 5) as Reg), false, self.insn.opcode == O::TBNZ)
            }
            _ => return None,
        };
        Some(Condition { register, is_inclusive, is_taken_if_low })
    }

    /// Zero-extended. The last number is the zero register's.
    fn register(&mut self, number_of: u16, bits: u32) -> Source {
        if number_of == SP {
            number(0)
        } else {
            self.ops.zero_extend(Source::Reg(number_of.into()), bits)
        }
    }

    fn read(&mut self, operand: usize) -> Source {
        match self.insn.operands[operand] {
            Operand::Register(size, register) => self.register(register, bits(size)),
            Operand::RegisterOrSP(size, register) => {
                self.ops.zero_extend(Source::Reg(register.into()), bits(size))
            }
            Operand::RegShift(style, amount, size, register) => {
                let value = self.register(register, bits(size));
                self.shifted(value, style, amount, bits(size))
            }
            Operand::Immediate(value) => number(value.into()),
            Operand::Imm64(value) => number(value as i64),
            Operand::ImmShift(value, shift) => number(i64::from(value) << shift),
            _ => Source::Unknown,
        }
    }

    fn shifted(&mut self, value: Source, style: ShiftStyle, amount: u8, width: u32) -> Source {
        let (op, value) = match style {
            ShiftStyle::LSL | ShiftStyle::UXTX | ShiftStyle::SXTX => (Binary::ShiftLeft, value),
            ShiftStyle::LSR => (Binary::ShiftRight, value),
            ShiftStyle::ASR => (Binary::ShiftRightSigned, self.ops.sign_extend(value, width)),
            ShiftStyle::ROR => return Source::Unknown,
            ShiftStyle::UXTB => (Binary::ShiftLeft, self.ops.zero_extend(value, 8)),
            ShiftStyle::UXTH => (Binary::ShiftLeft, self.ops.zero_extend(value, 16)),
            ShiftStyle::UXTW => (Binary::ShiftLeft, self.ops.zero_extend(value, 32)),
            ShiftStyle::SXTB => (Binary::ShiftLeft, self.ops.sign_extend(value, 8)),
            ShiftStyle::SXTH => (Binary::ShiftLeft, self.ops.sign_extend(value, 16)),
            ShiftStyle::SXTW => (Binary::ShiftLeft, self.ops.sign_extend(value, 32)),
        };
        self.ops.binary(op, value, number(amount.into()))
    }

    fn write(&mut self, operand: usize, value: Source) {
        match self.insn.operands[operand] {
            Operand::Register(_, SP) => {}
            Operand::Register(size, to) | Operand::RegisterOrSP(size, to) => {
                let value = self.ops.zero_extend(value, bits(size));
                self.ops.set(to.into(), value);
            }
            _ => {}
        }
    }

    fn relocated(&mut self, reloc: &Reloc, symbols: Symbols) {
        let symbol = symbols.key(reloc);
        let value = match reloc.kind {
            RelocKind::Page21 => self.ops.compute(|to| Op::Page { to, symbol }),
            RelocKind::LoadLow12 { shift } => {
                // With the other direction, it would be a prefetch.
                let is_whole = shift == 3 && self.insn.opcode == O::LDR;
                let is_heap = is_whole && symbols.is_heap(reloc);
                let page = Some((self.field(5, 5) as Reg, symbol));
                self.ops.compute(|to| Op::Constant { to, is_heap, page })
            }
            _ => Source::Unknown,
        };
        self.write(0, value);
    }

    fn binary(&mut self, op: Binary) -> Source {
        let [a, b] = [1, 2].map(|operand| self.read(operand));
        self.ops.binary(op, a, b)
    }

    fn compute(&mut self, effect: &Insn) {
        let opcode = self.insn.opcode;
        let value = self.result();
        if effect.results[0].is_some() {
            self.write(0, value);
        }
        match opcode {
            O::ADDS | O::SUBS if self.field(31, 1) == 1 => {
                // With no result, it is a `cmp` or a `cmn`.
                let compare = match (effect.results[0], self.read(2)) {
                    (None, Source::Within(with, _)) => {
                        let with = if opcode == O::SUBS { with } else { -with };
                        Op::Compare { value: self.read(1), with }
                    }
                    _ => Op::Compare { value, with: 0 },
                };
                self.ops.list.push(compare);
            }
            O::ADDS | O::SUBS | O::ADCS | O::SBCS | O::ANDS | O::BICS | O::CCMP | O::CCMN => {
                self.ops.list.push(SPOIL_FLAGS);
            }
            _ => {}
        }
    }

    fn result(&mut self) -> Source {
        let opcode = self.insn.opcode;
        match opcode {
            O::ADD | O::ADDS => self.binary(Binary::Add),
            O::SUB | O::SUBS => self.binary(Binary::Sub),
            O::AND | O::ANDS => self.binary(Binary::And),
            O::ORR if matches!(self.insn.operands[1], Operand::Register(_, SP)) => self.read(2),
            O::ORR => self.binary(Binary::Or),
            O::EOR => self.binary(Binary::Xor),
            O::BIC | O::BICS => {
                let kept = self.read(1);
                self.ops.binary(Binary::And, kept, Source::Unknown)
            }
            O::MOVZ | O::MOVN | O::MOVK => self.wide_move(),
            O::UBFM | O::SBFM => self.bit_field(),
            // It keeps some bits of the old value, and takes the others from the field.
            O::BFM => {
                let (old, field) = (self.read(0), self.bit_field());
                let kept = self.ops.binary(Binary::And, old, Source::Unknown);
                self.ops.binary(Binary::Or, kept, field)
            }
            O::CLZ => Source::Within(0, 64),
            O::CSEL | O::CSINC | O::CSINV | O::CSNEG => {
                let [then, other] = [1, 2].map(|operand| self.read(operand));
                let other = match opcode {
                    O::CSEL => other,
                    O::CSINC => self.ops.binary(Binary::Add, other, number(1)),
                    _ => {
                        self.ops.binary(Binary::Sub, number(-i64::from(opcode == O::CSINV)), other)
                    }
                };
                self.ops.binary(Binary::Either, then, other)
            }
            O::MADD | O::MSUB | O::UMADDL | O::UMSUBL => {
                let (product, base) = (self.binary(Binary::Mul), self.read(3));
                let op =
                    if matches!(opcode, O::MADD | O::UMADDL) { Binary::Add } else { Binary::Sub };
                self.ops.binary(op, base, product)
            }
            O::SMADDL => {
                let (base, factors) = (self.read(3), [1, 2].map(|operand| self.read(operand)));
                let [a, b] = factors.map(|factor| self.ops.sign_extend(factor, 32));
                let product = self.ops.binary(Binary::Mul, a, b);
                self.ops.binary(Binary::Add, base, product)
            }
            _ => Source::Unknown,
        }
    }

    fn wide_move(&mut self) -> Source {
        let shift = 16 * self.field(21, 2);
        let value = i64::from(self.field(5, 16)) << shift;
        match self.insn.opcode {
            O::MOVZ => number(value),
            O::MOVN => number(!value),
            _ => {
                let old = self.read(0);
                let rest = self.ops.binary(Binary::And, old, number(!(0xffff << shift)));
                self.ops.binary(Binary::Or, rest, number(value))
            }
        }
    }

    /// The low bits up to `top` are extended, and then rotated to the right.
    fn bit_field(&mut self) -> Source {
        let (width, right, top) = (32 << self.field(31, 1), self.field(16, 6), self.field(10, 6));
        let whole = self.read(1);
        let (field, shift) = match self.insn.opcode {
            O::SBFM => (self.ops.sign_extend(whole, top + 1), Binary::ShiftRightSigned),
            _ => (self.ops.zero_extend(whole, top + 1), Binary::ShiftRight),
        };
        match top >= right {
            true => self.ops.binary(shift, field, number(right.into())),
            false => self.ops.binary(Binary::ShiftLeft, field, number(width - i64::from(right))),
        }
    }

    fn address(&mut self, access: Access) -> Source {
        let offset = access.offset.map_or_else(
            || {
                let index = self.register(self.field(16, 5) as u16, 64);
                let style = match self.field(13, 3) {
                    2 => ShiftStyle::UXTW,
                    6 => ShiftStyle::SXTW,
                    _ => ShiftStyle::LSL,
                };
                self.shifted(index, style, (self.field(12, 1) * self.field(30, 2)) as u8, 64)
            },
            number,
        );
        let from = self.ops.binary(Binary::Add, Source::Reg(access.base.into()), offset);
        self.ops.compute(|to| Op::Copy { to, from })
    }

    /// The base is lowered before the access and raised after it, so that the stack is in order.
    fn access(&mut self, access: Access, effect: &Insn) {
        if access.is_prefetch {
            return;
        }
        let at = self.address(access);
        self.step(access, |step| step < 0);
        let is_pair = matches!(self.insn.opcode, O::LDP | O::LDPSW | O::STP);
        let bytes = if is_pair { 4 << self.field(31, 1) } else { 1 << self.field(30, 2) };
        let is_atomic = effect.is_lse || matches!(self.insn.opcode, O::STXR | O::STLXR);
        for operand in 0..=usize::from(is_pair) {
            let at = self.ops.binary(Binary::Add, at, number(operand as i64 * i64::from(bytes)));
            match access.stored {
                0 => self.load(operand, at, bytes),
                _ if is_atomic => self.ops.store(at, bytes, Source::Unknown),
                _ => {
                    let value = self.read(operand);
                    self.ops.store(at, bytes, value);
                }
            }
        }
        if let Some(result) = effect.results[0].filter(|_| is_atomic) {
            let value = self.ops.zero_extend(Source::Unknown, 8 * bytes.max(4));
            self.ops.set(result.into(), value);
        }
        self.step(access, |step| step > 0);
    }

    fn load(&mut self, operand: usize, at: Source, bytes: u32) {
        let value = self.ops.load(at, bytes);
        let is_signed = matches!(
            self.insn.opcode,
            O::LDRSB | O::LDRSH | O::LDRSW | O::LDURSB | O::LDURSH | O::LDURSW | O::LDPSW
        );
        let value = self.ops.sign_extend(value, if is_signed { 8 * bytes } else { 64 });
        self.write(operand, value);
    }

    fn step(&mut self, access: Access, is_due: fn(i64) -> bool) {
        if let Some(step) = access.step.filter(|&step| is_due(step)) {
            let moved = self.ops.binary(Binary::Add, Source::Reg(access.base.into()), number(step));
            self.ops.set(access.base.into(), moved);
        }
    }
}
