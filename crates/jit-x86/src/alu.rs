//! Arithmetic, but for division.

use iced_x86::Code::{self, *};
use iced_x86::{Instruction, Register};
use kopsc_isa::{AluOp, Size, UnaryOp, Width};
use kopsc_lower::direct::Source;
use kopsc_platform::Feature;

use crate::asm::{Asm, Forms, Rm, address, form};
use crate::regs::{SCRATCH, machine_register as at, sized};

pub(crate) const NEG: Forms = [Neg_rm32, Neg_rm64];

/// The forms of an operation with a register or memory, a byte, and four bytes as its source.
#[rustfmt::skip]
fn plain_forms(op: AluOp) -> [Forms; 3] {
    match op {
        AluOp::Add => [[Add_r32_rm32, Add_r64_rm64], [Add_rm32_imm8, Add_rm64_imm8], [Add_rm32_imm32, Add_rm64_imm32]],
        AluOp::Sub => [[Sub_r32_rm32, Sub_r64_rm64], [Sub_rm32_imm8, Sub_rm64_imm8], [Sub_rm32_imm32, Sub_rm64_imm32]],
        AluOp::And => [[And_r32_rm32, And_r64_rm64], [And_rm32_imm8, And_rm64_imm8], [And_rm32_imm32, And_rm64_imm32]],
        AluOp::Or => [[Or_r32_rm32, Or_r64_rm64], [Or_rm32_imm8, Or_rm64_imm8], [Or_rm32_imm32, Or_rm64_imm32]],
        AluOp::Xor => [[Xor_r32_rm32, Xor_r64_rm64], [Xor_rm32_imm8, Xor_rm64_imm8], [Xor_rm32_imm32, Xor_rm64_imm32]],
        AluOp::Mul => [
            [Imul_r32_rm32, Imul_r64_rm64],
            [Imul_r32_rm32_imm8, Imul_r64_rm64_imm8],
            [Imul_r32_rm32_imm32, Imul_r64_rm64_imm32],
        ],
        _ => unreachable!("`{op:?}` has code of its own"),
    }
}

/// The forms of a shift by a number, by `cl`, and by any register.
#[rustfmt::skip]
fn shift_forms(op: AluOp) -> Option<[Forms; 3]> {
    Some(match op {
        AluOp::Lsh => [[Shl_rm32_imm8, Shl_rm64_imm8], [Shl_rm32_CL, Shl_rm64_CL], [VEX_Shlx_r32_rm32_r32, VEX_Shlx_r64_rm64_r64]],
        AluOp::Rsh => [[Shr_rm32_imm8, Shr_rm64_imm8], [Shr_rm32_CL, Shr_rm64_CL], [VEX_Shrx_r32_rm32_r32, VEX_Shrx_r64_rm64_r64]],
        AluOp::Arsh => [[Sar_rm32_imm8, Sar_rm64_imm8], [Sar_rm32_CL, Sar_rm64_CL], [VEX_Sarx_r32_rm32_r32, VEX_Sarx_r64_rm64_r64]],
        _ => return None,
    })
}

impl Asm {
    /// `dst` = `size` bytes of `src`, with zeros above them.
    pub fn zero_extend(&mut self, size: Size, dst: Register, src: Rm) {
        match size {
            Size::B1 => self.convert(Movzx_r32_rm8, sized(dst, Size::B4), size, src),
            Size::B2 => self.convert(Movzx_r32_rm16, sized(dst, Size::B4), size, src),
            Size::B4 => self.convert(Mov_r32_rm32, sized(dst, Size::B4), size, src),
            Size::B8 => self.mov(Width::W64, dst, src),
        }
    }

    pub fn sign_extend(&mut self, size: Size, width: Width, dst: Register, src: Rm) {
        let code = match size {
            _ if size >= width.size() => return self.zero_extend(width.size(), dst, src),
            Size::B1 => form([Movsx_r32_rm8, Movsx_r64_rm8], width),
            Size::B2 => form([Movsx_r32_rm16, Movsx_r64_rm16], width),
            _ => Movsxd_r64_rm32,
        };
        self.convert(code, sized(dst, width.size()), size, src);
    }

    /// `dst` = `size` bytes of `src`, reversed.
    pub fn swap(&mut self, size: Size, dst: Register, src: Rm) {
        let width = if size == Size::B8 { Width::W64 } else { Width::W32 };
        match size {
            Size::B1 => self.zero_extend(size, dst, src),
            Size::B2 => {
                self.zero_extend(size, dst, src);
                self.put(Instruction::with2(Rol_rm16_imm8, sized(dst, size), 8));
            }
            Size::B4 | Size::B8 => {
                self.mov(width, dst, src);
                self.one([Bswap_r32, Bswap_r64], width, dst);
            }
        }
    }

    pub fn unary(&mut self, op: UnaryOp, dst: Register, src: Register) {
        match op {
            UnaryOp::Neg(width) => {
                self.mov(width, dst, src);
                self.one(NEG, width, dst);
            }
            UnaryOp::ZeroExtend(size) => self.zero_extend(size, dst, src.into()),
            UnaryOp::SignExtend(size, width) => self.sign_extend(size, width, dst, src.into()),
            UnaryOp::Swap(size) => self.swap(size, dst, src.into()),
            UnaryOp::Rebase(upper) => {
                self.zero_extend(Size::B4, dst, src.into());
                self.set(SCRATCH, u64::from(upper) << 32);
                self.with_register(AluOp::Or, Width::W64, SCRATCH, SCRATCH, dst);
                self.compare_with(Width::W32, dst, 0);
                self.two([Cmovne_r32_rm32, Cmovne_r64_rm64], Width::W64, dst, SCRATCH);
            }
        }
    }

    pub fn binary(&mut self, op: AluOp, width: Width, dst: Register, lhs: Register, rhs: Source) {
        let rhs = match rhs {
            Source::Imm(imm) => match i32::try_from(imm) {
                Ok(imm) => return self.with_number(op, width, dst, lhs, imm),
                Err(_) => {
                    self.set(SCRATCH, imm as u64);
                    SCRATCH
                }
            },
            Source::Reg(rhs) => at(rhs),
            Source::Shifted(rhs, shift, count) => {
                self.with_number(shift, width, SCRATCH, at(rhs), count.into());
                SCRATCH
            }
            Source::Memory(place) => {
                let memory = self.place(place);
                if shift_forms(op).is_none()
                    && (dst == lhs || op == AluOp::Sub && dst != memory.base && dst != memory.index)
                {
                    self.mov(width, dst, lhs);
                    return self.two(plain_forms(op)[0], width, dst, memory);
                }
                let loaded = if dst == lhs { SCRATCH } else { dst };
                self.mov(width, loaded, memory);
                loaded
            }
        };
        self.with_register(op, width, dst, lhs, rhs);
    }

    pub fn with_register(
        &mut self,
        op: AluOp,
        width: Width,
        dst: Register,
        lhs: Register,
        rhs: Register,
    ) {
        match (op, shift_forms(op)) {
            (_, Some([.., by_any])) if self.cpu.has(Feature::Bmi2) => {
                self.three(by_any, width, [dst, lhs, rhs])
            }
            (_, Some([_, by_cl, _])) => self.by_cl(by_cl, width, dst, lhs, rhs),
            (AluOp::Add, _) if dst != lhs && dst != rhs => {
                self.lea(width, dst, address(lhs, rhs, 0, 0))
            }
            (AluOp::Sub, _) if dst == rhs && dst != lhs => {
                self.one(NEG, width, dst);
                self.two(plain_forms(AluOp::Add)[0], width, dst, lhs);
            }
            _ => {
                let (lhs, rhs) = if dst == rhs { (rhs, lhs) } else { (lhs, rhs) };
                self.mov(width, dst, lhs);
                self.two(plain_forms(op)[0], width, dst, rhs);
            }
        }
    }

    pub fn with_number(&mut self, op: AluOp, width: Width, dst: Register, lhs: Register, imm: i32) {
        let forms = || plain_forms(op)[if i8::try_from(imm).is_ok() { 1 } else { 2 }];
        match (op, imm, shift_forms(op)) {
            (AluOp::Lsh, 1, _) => self.with_register(AluOp::Add, width, dst, lhs, lhs),
            (_, _, Some([by_number, ..])) => {
                self.mov(width, dst, lhs);
                self.with_imm(by_number, width, dst, imm & (width.bits() as i32 - 1));
            }
            (AluOp::Add, ..) if dst != lhs => {
                self.lea(width, dst, address(lhs, Register::None, 0, imm))
            }
            (AluOp::Mul, 3 | 5 | 9, _) => self.lea(width, dst, address(lhs, lhs, imm.ilog2(), 0)),
            (AluOp::Mul, ..) => self.two_with_imm(form(forms(), width), width, dst, lhs, imm),
            _ => {
                self.mov(width, dst, lhs);
                self.with_imm(forms(), width, dst, imm);
            }
        }
    }

    pub fn two_with_imm(
        &mut self,
        code: Code,
        width: Width,
        dst: Register,
        src: Register,
        imm: i32,
    ) {
        self.put(Instruction::with3(code, sized(dst, width.size()), sized(src, width.size()), imm));
    }

    pub fn three(&mut self, forms: Forms, width: Width, operands: [Register; 3]) {
        let [dst, first, second] = operands.map(|register| sized(register, width.size()));
        self.put(Instruction::with3(form(forms, width), dst, first, second));
    }

    /// A shift or a rotate by a register. At 32 bits it clears the upper half even if the count is 0.
    pub fn by_cl(
        &mut self,
        forms: Forms,
        width: Width,
        dst: Register,
        src: Register,
        count: Register,
    ) {
        self.mov(Width::W32, SCRATCH, count);
        self.mov(width, dst, src);
        self.put(Instruction::with2(form(forms, width), sized(dst, width.size()), Register::CL));
    }
}
