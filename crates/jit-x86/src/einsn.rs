//! The emits of the EInsn operations. `kopsc prove` holds each to its proof sequence.

use iced_x86::Code::*;
use iced_x86::Register::{self, RAX, RDI, RSI};
use iced_x86::{Instruction, MemoryOperand};
use kopsc_isa::{Address, Operand, Size, Width};
use kopsc_lower::direct::Place;
use kopsc_platform::Feature;
use kopsc_recognizer::{
    Bulk, Contents, Direction, EInsn, Extract, Lea, Rotate, Select, Swap, Transfer,
};

use crate::asm::{Asm, address, conditional, form};
use crate::regs::{SCRATCH, machine_register as at, sized};

/// From this many bytes on, a string instruction makes up for the time that it takes to start.
const STRING_BYTES: u32 = 512;

impl Asm {
    pub fn einsn(&mut self, einsn: EInsn) {
        match einsn {
            EInsn::Rotate(rotate) => self.rotate(rotate),
            EInsn::Select(select) => self.select(select),
            EInsn::Extract(extract) => self.extract(extract),
            EInsn::Swap(swap) => self.swapped(swap),
            EInsn::Wide(wide) => match (wide.as_swap(), wide.transfer, self.named(wide.address, 0))
            {
                (Some(swap), ..) => self.swapped(swap),
                (None, Transfer::Load, from) => {
                    self.zero_extend(wide.size, at(wide.reg), from.into())
                }
                (None, Transfer::Store, to) => self.store(wide.size, to, at(wide.reg)),
            },
            EInsn::Bulk(bulk) => self.bulk(bulk),
            EInsn::Lea(lea) => self.sum(lea),
            EInsn::Prefetch(prefetch) => {
                self.put(Instruction::with1(Prefetcht0_m8, self.named(prefetch.address, 0)))
            }
        }
    }

    fn named(&self, address: Address, further: u32) -> MemoryOperand {
        self.place(Place::at(address.base, i32::from(address.offset) + further as i32))
    }

    fn rotate(&mut self, Rotate { width, direction, dst, src, count }: Rotate) {
        let (dst, src) = (at(dst), at(src));
        let [by_number, by_cl] = match direction {
            Direction::Left => [[Rol_rm32_imm8, Rol_rm64_imm8], [Rol_rm32_CL, Rol_rm64_CL]],
            Direction::Right => [[Ror_rm32_imm8, Ror_rm64_imm8], [Ror_rm32_CL, Ror_rm64_CL]],
        };
        match count {
            Operand::Reg(count) => self.by_cl(by_cl, width, dst, src, at(count)),
            Operand::Imm(count) if dst != src && self.cpu.has(Feature::Bmi2) => {
                let right =
                    if direction == Direction::Right { count } else { width.bits() as i32 - count };
                let code = form([VEX_Rorx_r32_rm32_imm8, VEX_Rorx_r64_rm64_imm8], width);
                self.two_with_imm(code, width, dst, src, right);
            }
            Operand::Imm(count) => {
                self.mov(width, dst, src);
                self.with_imm(by_number, width, dst, count);
            }
        }
    }

    fn select(&mut self, select: Select) {
        let Select { cond, compared, lhs, rhs, width, dst, then, otherwise } = select;
        let (_, set, mov) = conditional(self.compare(cond, compared, lhs, rhs));
        // `dst` gets `first`, and then perhaps `second`, which had better be a register.
        let is_reversed = match (then, otherwise) {
            (Operand::Imm(0), Operand::Imm(1)) => true,
            _ if otherwise == Operand::Reg(dst) => false,
            _ => then == Operand::Reg(dst) || then.reg().is_none() && otherwise.reg().is_some(),
        };
        let (first, second, set, mov) = match is_reversed {
            true => (
                then,
                otherwise,
                set.negate_condition_code(),
                mov.map(|code| code.negate_condition_code()),
            ),
            false => (otherwise, then, set, mov),
        };
        let number = |imm: i32| width.size().truncate(i64::from(imm) as u64);
        let second = match (first, second) {
            (Operand::Imm(0), Operand::Imm(1)) => {
                self.put(Instruction::with1(set, sized(SCRATCH, Size::B1)));
                return self.zero_extend(Size::B1, at(dst), SCRATCH.into());
            }
            (_, Operand::Reg(second)) => at(second),
            (_, Operand::Imm(imm)) => {
                self.set_quietly(SCRATCH, number(imm));
                SCRATCH
            }
        };
        match first {
            Operand::Reg(first) => self.mov(width, at(dst), at(first)),
            Operand::Imm(imm) => self.set_quietly(at(dst), number(imm)),
        }
        self.two(mov, width, at(dst), second);
    }

    fn extract(&mut self, Extract { width, dst, src, start, bits, .. }: Extract) {
        self.set_quietly(SCRATCH, (bits << 8 | start).into());
        self.three(
            [VEX_Bextr_r32_rm32_r32, VEX_Bextr_r64_rm64_r64],
            width,
            [at(dst), at(src), SCRATCH],
        );
    }

    fn swapped(&mut self, Swap { transfer, size, reg, address }: Swap) {
        let (memory, reg) = (self.named(address, 0), at(reg));
        match (transfer, size) {
            // A 16-bit `movbe` would keep the rest of its register, and wait for it.
            (Transfer::Load, Size::B1 | Size::B2) => self.swap(size, reg, memory.into()),
            (Transfer::Load, Size::B4) => {
                self.put(Instruction::with2(Movbe_r32_m32, sized(reg, size), memory))
            }
            (Transfer::Load, Size::B8) => self.put(Instruction::with2(Movbe_r64_m64, reg, memory)),
            (Transfer::Store, Size::B1) => self.store(size, memory, reg),
            (Transfer::Store, Size::B2) => {
                self.put(Instruction::with2(Movbe_m16_r16, memory, sized(reg, size)))
            }
            (Transfer::Store, Size::B4) => {
                self.put(Instruction::with2(Movbe_m32_r32, memory, sized(reg, size)))
            }
            (Transfer::Store, Size::B8) => self.put(Instruction::with2(Movbe_m64_r64, memory, reg)),
        }
    }

    fn bulk(&mut self, bulk: Bulk) {
        let words = if bulk.bytes >= STRING_BYTES { bulk.bytes / 8 } else { 0 };
        if words != 0 {
            self.string(bulk, words);
        }
        if let (Contents::Fill(byte), true) = (bulk.contents, words * 8 < bulk.bytes) {
            self.set(SCRATCH, u64::from_le_bytes([byte; 8]));
        }
        for (offset, size) in bulk.pieces().skip(words as usize) {
            if let Contents::Copy(from) = bulk.contents {
                self.zero_extend(size, SCRATCH, self.named(from, offset).into());
            }
            self.store(size, self.named(bulk.to, offset), SCRATCH);
        }
    }

    /// Writes the first words of a bulk.
    fn string(&mut self, bulk: Bulk, words: u32) {
        let source = if matches!(bulk.contents, Contents::Copy(_)) { RSI } else { RAX };
        self.push(RDI);
        self.push(source);
        self.lea(Width::W64, SCRATCH, self.named(bulk.to, 0));
        let insn = match bulk.contents {
            Contents::Copy(from) => {
                self.lea(Width::W64, source, self.named(from, 0));
                Instruction::with_rep_movsq(64)
            }
            Contents::Fill(byte) => {
                self.set(source, u64::from_le_bytes([byte; 8]));
                Instruction::with_rep_stosq(64)
            }
        };
        self.mov(Width::W64, RDI, SCRATCH);
        self.set(SCRATCH, words.into());
        self.put(insn);
        self.pop(source);
        self.pop(RDI);
    }

    fn sum(&mut self, Lea { width, dst, base, index, shift, offset }: Lea) {
        let address = match (base, shift) {
            (None, 1) => address(at(index), at(index), 0, offset),
            _ => address(base.map_or(Register::None, at), at(index), shift, offset),
        };
        self.lea(width, at(dst), address);
    }
}
