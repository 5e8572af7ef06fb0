//! Encodes instructions, one after another. Every [`Register`] here is a 64-bit one.

use iced_x86::{Code, ConditionCode, Encoder, IcedError, Instruction, MemoryOperand, Register};
use kopsc_elf::{Reloc, RelocKind, Target};
use kopsc_isa::{Cond, Operand, Reg, Size, Width};
use kopsc_lower::direct::Place;
use kopsc_platform::Cpu;

use crate::regs::{machine_register as at, sized};

/// The forms of one instruction, at 32 and at 64 bits.
pub(crate) type Forms = [Code; 2];

pub(crate) fn form(forms: Forms, width: Width) -> Code {
    forms[usize::from(width == Width::W64)]
}

/// A register or memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rm {
    Reg(Register),
    Memory(MemoryOperand),
}

impl From<Register> for Rm {
    fn from(register: Register) -> Self {
        Self::Reg(register)
    }
}

impl From<MemoryOperand> for Rm {
    fn from(memory: MemoryOperand) -> Self {
        Self::Memory(memory)
    }
}

pub(crate) fn address(base: Register, index: Register, shift: u32, offset: i32) -> MemoryOperand {
    let bytes = if base == Register::None { 8 } else { u32::from(offset != 0) };
    MemoryOperand::new(base, index, 1 << shift, offset.into(), bytes, false, Register::None)
}

pub(crate) struct Asm {
    pub cpu: Cpu,
    pub bytes: Vec<u8>,
    pub relocs: Vec<Reloc>,
    /// How far the stack pointer is below the frame, within one operation.
    pushed: i32,
    encoder: Encoder,
}

impl Asm {
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, bytes: Vec::new(), relocs: Vec::new(), pushed: 0, encoder: Encoder::new(64) }
    }

    pub fn put(&mut self, insn: Result<Instruction, IcedError>) {
        let at = self.bytes.len() as u64;
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        let encoded = insn.and_then(|insn| self.encoder.encode(&insn, at));
        encoded.expect("the emitter picks forms that take their operands");
        self.bytes = self.encoder.take_buffer();
    }

    pub fn plain(&mut self, code: Code) {
        self.put(Ok(Instruction::with(code)));
    }

    /// Lets the host fill the last four bytes, with the distance from their end to `offset` bytes
    /// into the target.
    pub fn relocate(&mut self, target: Target, offset: u32) {
        let field = self.bytes.len() - 4;
        self.bytes[field..].fill(0);
        let addend = i64::from(offset) - 4;
        self.relocs.push(Reloc {
            offset: field as u32,
            kind: RelocKind::Relative32,
            target,
            addend,
        });
    }

    /// A short jump over the instructions that come before [`land`](Self::land).
    pub fn skip(&mut self, code: Code) -> usize {
        self.put(Instruction::with_branch(code, self.bytes.len() as u64));
        self.bytes.len()
    }

    pub fn land(&mut self, jump: usize) {
        let distance = i8::try_from(self.bytes.len() - jump).expect("an operation is short");
        self.bytes[jump - 1] = distance as u8;
    }

    pub fn place(&self, place: Place) -> MemoryOperand {
        let (index, shift) =
            place.index.map_or((Register::None, 0), |(reg, shift)| (at(reg), shift));
        let below = if place.base == Reg::FP { self.pushed } else { 0 };
        address(at(place.base), index, shift.into(), place.offset + below)
    }

    pub fn push(&mut self, register: Register) {
        self.put(Instruction::with1(Code::Push_r64, register));
        self.pushed += 8;
    }

    pub fn pop(&mut self, register: Register) {
        self.put(Instruction::with1(Code::Pop_r64, register));
        self.pushed -= 8;
    }

    /// An instruction with one operand.
    pub fn one(&mut self, forms: Forms, width: Width, register: Register) {
        self.put(Instruction::with1(form(forms, width), sized(register, width.size())));
    }

    /// An instruction from `src`, of which it reads `size` bytes, to `dst`, which is sized already.
    pub fn convert(&mut self, code: Code, dst: Register, size: Size, src: Rm) {
        self.put(match src {
            Rm::Reg(src) => Instruction::with2(code, dst, sized(src, size)),
            Rm::Memory(src) => Instruction::with2(code, dst, src),
        });
    }

    /// An instruction with two operands of one width.
    pub fn two(&mut self, forms: Forms, width: Width, dst: Register, src: impl Into<Rm>) {
        self.convert(form(forms, width), sized(dst, width.size()), width.size(), src.into());
    }

    pub fn with_imm(&mut self, forms: Forms, width: Width, dst: Register, imm: i32) {
        self.put(Instruction::with2(form(forms, width), sized(dst, width.size()), imm));
    }

    /// Makes the low `width` bits of `dst` those of `src`.
    pub fn mov(&mut self, width: Width, dst: Register, src: impl Into<Rm>) {
        let src = src.into();
        if src != Rm::Reg(dst) {
            self.two([Code::Mov_r32_rm32, Code::Mov_r64_rm64], width, dst, src);
        }
    }

    pub fn lea(&mut self, width: Width, dst: Register, address: MemoryOperand) {
        self.two([Code::Lea_r32_m, Code::Lea_r64_m], width, dst, address);
    }

    /// `dst = value`, leaving the flags alone.
    pub fn set_quietly(&mut self, dst: Register, value: u64) {
        self.put(match (u32::try_from(value), i32::try_from(value as i64)) {
            (Ok(low), _) => Instruction::with2(Code::Mov_r32_imm32, sized(dst, Size::B4), low),
            (_, Ok(signed)) => Instruction::with2(Code::Mov_rm64_imm32, dst, signed),
            _ => Instruction::with2(Code::Mov_r64_imm64, dst, value),
        });
    }

    pub fn set(&mut self, dst: Register, value: u64) {
        match value {
            0 => self.two([Code::Xor_r32_rm32; 2], Width::W32, dst, dst),
            _ => self.set_quietly(dst, value),
        }
    }

    pub fn compare_with(&mut self, width: Width, lhs: Register, imm: i32) {
        match imm {
            // This leaves the same flags as a comparison with 0.
            0 => self.two([Code::Test_rm32_r32, Code::Test_rm64_r64], width, lhs, lhs),
            -128..128 => self.with_imm([Code::Cmp_rm32_imm8, Code::Cmp_rm64_imm8], width, lhs, imm),
            _ => self.with_imm([Code::Cmp_rm32_imm32, Code::Cmp_rm64_imm32], width, lhs, imm),
        }
    }

    /// Sets the flags, and gives the condition under which `lhs cond rhs` holds.
    pub fn compare(&mut self, cond: Cond, width: Width, lhs: Reg, rhs: Operand) -> ConditionCode {
        let lhs = at(lhs);
        match (cond, rhs) {
            (Cond::Set, Operand::Reg(rhs)) => {
                self.two([Code::Test_rm32_r32, Code::Test_rm64_r64], width, lhs, at(rhs))
            }
            (Cond::Set, Operand::Imm(imm @ 0..=255)) => {
                self.put(Instruction::with2(Code::Test_rm8_imm8, sized(lhs, Size::B1), imm))
            }
            (Cond::Set, Operand::Imm(imm)) => {
                self.with_imm([Code::Test_rm32_imm32, Code::Test_rm64_imm32], width, lhs, imm)
            }
            (_, Operand::Reg(rhs)) => {
                self.two([Code::Cmp_r32_rm32, Code::Cmp_r64_rm64], width, lhs, at(rhs))
            }
            (_, Operand::Imm(imm)) => self.compare_with(width, lhs, imm),
        }
        match cond {
            Cond::Eq => ConditionCode::e,
            Cond::Ne | Cond::Set => ConditionCode::ne,
            Cond::Gt => ConditionCode::a,
            Cond::Ge => ConditionCode::ae,
            Cond::Lt => ConditionCode::b,
            Cond::Le => ConditionCode::be,
            Cond::SGt => ConditionCode::g,
            Cond::SGe => ConditionCode::ge,
            Cond::SLt => ConditionCode::l,
            Cond::SLe => ConditionCode::le,
        }
    }
}

/// The short jump, the `set` and the moves that depend on a condition.
pub(crate) fn conditional(cond: ConditionCode) -> (Code, Code, Forms) {
    use Code::*;
    match cond {
        ConditionCode::e => (Je_rel8_64, Sete_rm8, [Cmove_r32_rm32, Cmove_r64_rm64]),
        ConditionCode::ne => (Jne_rel8_64, Setne_rm8, [Cmovne_r32_rm32, Cmovne_r64_rm64]),
        ConditionCode::a => (Ja_rel8_64, Seta_rm8, [Cmova_r32_rm32, Cmova_r64_rm64]),
        ConditionCode::ae => (Jae_rel8_64, Setae_rm8, [Cmovae_r32_rm32, Cmovae_r64_rm64]),
        ConditionCode::b => (Jb_rel8_64, Setb_rm8, [Cmovb_r32_rm32, Cmovb_r64_rm64]),
        ConditionCode::be => (Jbe_rel8_64, Setbe_rm8, [Cmovbe_r32_rm32, Cmovbe_r64_rm64]),
        ConditionCode::g => (Jg_rel8_64, Setg_rm8, [Cmovg_r32_rm32, Cmovg_r64_rm64]),
        ConditionCode::ge => (Jge_rel8_64, Setge_rm8, [Cmovge_r32_rm32, Cmovge_r64_rm64]),
        ConditionCode::l => (Jl_rel8_64, Setl_rm8, [Cmovl_r32_rm32, Cmovl_r64_rm64]),
        ConditionCode::le => (Jle_rel8_64, Setle_rm8, [Cmovle_r32_rm32, Cmovle_r64_rm64]),
        other => unreachable!("no comparison gives `{other:?}`"),
    }
}
