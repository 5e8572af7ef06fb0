//! Instructions as words. A value that does not fit its field is a bug, and stops the compiler.

use kopsc_isa::{Size, Width};

use super::{Arith, Inst, JUMP_BITS, Logic, Mode, Shifted, Test, fits};
use crate::X;

impl Inst {
    pub fn encode(self) -> u32 {
        match self {
            Self::ArithImm { op, width, rd, rn, imm } => {
                let rd = if matches!(op, Arith::Adds | Arith::Subs) { zr(rd) } else { sp(rd) };
                0x1100_0000 | sf(width) | (op as u32) << 29 | imm.field() << 10 | sp(rn) << 5 | rd
            }
            Self::ArithReg { op, width, rd, rn, rm } => {
                0x0b00_0000 | (op as u32) << 29 | shifted(width, rd, rn, rm)
            }
            Self::AddExtended { rd, rn, rm } => 0x8b20_6000 | zr(rm) << 16 | sp(rn) << 5 | sp(rd),
            Self::LogicImm { op, width, rd, rn, imm } => {
                let rd = if op == Logic::Ands { zr(rd) } else { sp(rd) };
                0x1200_0000 | sf(width) | (op as u32) << 29 | imm.field() << 10 | zr(rn) << 5 | rd
            }
            Self::LogicReg { op, width, rd, rn, rm } => {
                0x0a00_0000 | (op as u32) << 29 | shifted(width, rd, rn, rm)
            }
            Self::Mvn { width, rd, rm } => 0x2a20_0000 | three(width, rd, X::ZR, rm),
            Self::MoveWide { op, width, rd, imm, half } => {
                let operand = below(half, width.bits() / 16) << 21 | u32::from(imm) << 5;
                0x1280_0000 | sf(width) | (op as u32) << 29 | operand | zr(rd)
            }
            Self::Bitfield { signed, width, rd, rn, immr, imms } => {
                let bits = below(immr, width.bits()) << 16 | below(imms, width.bits()) << 10;
                0x1300_0000 | u32::from(!signed) << 30 | sf(width) >> 9 | bits | two(width, rd, rn)
            }
            Self::Ror { width, rd, rn, count } => {
                let count = below(count, width.bits());
                0x1380_0000 | sf(width) >> 9 | count << 10 | three(width, rd, rn, rn)
            }
            Self::Variable { op, width, rd, rn, rm } => {
                0x1ac0_0000 | (op as u32) << 10 | three(width, rd, rn, rm)
            }
            Self::Rev { size, rd, rn } => {
                assert_ne!(size, Size::B1);
                let width = if size == Size::B8 { Width::W64 } else { Width::W32 };
                0x5ac0_0000 | size.bytes().ilog2() << 10 | two(width, rd, rn)
            }
            Self::MulAdd { subtracts, width, rd, rn, rm, ra } => {
                0x1b00_0000 | u32::from(subtracts) << 15 | zr(ra) << 10 | three(width, rd, rn, rm)
            }
            Self::Select { op, width, rd, rn, rm, cond } => {
                0x1a80_0000 | op as u32 | cond.0 << 12 | three(width, rd, rn, rm)
            }
            Self::Single { access, size, rt, rn, mode } => {
                let mode = match mode {
                    Mode::Offset(offset) => offset.field(),
                    Mode::Index { rm, is_scaled } => {
                        0x0020_6800 | zr(rm) << 16 | u32::from(is_scaled) << 12
                    }
                };
                0x3800_0000 | (access as u32) << 22 | mode | memory(size, rt, rn)
            }
            Self::Stacked { loads, rt, bytes } => {
                let bytes = below(bytes, 256);
                let (form, offset) =
                    if loads { (0x3840_0400, bytes) } else { (0x3800_0c00, bytes.wrapping_neg()) };
                form | (offset & 0x1ff) << 12 | memory(Size::B8, rt, X::SP)
            }
            Self::Pair { loads, width, rt: [rt, rt2], rn, offset, indexing } => {
                assert!(!loads || rt != rt2, "the result is unpredictable");
                let form = sf(width) | (indexing as u32) << 23 | u32::from(loads) << 22;
                0x2800_0000 | form | offset.field() << 15 | zr(rt2) << 10 | sp(rn) << 5 | zr(rt)
            }
            Self::Ldxr { width, rt, rn } => 0x085f_7c00 | memory(width.size(), rt, rn),
            Self::Stxr { releases, width, rs, rt, rn } => {
                assert!(rs != rt && rs != rn, "the result is unpredictable");
                0x0800_7c00 | u32::from(releases) << 15 | atomic(width, rs, rt, rn)
            }
            Self::Lse { op, is_ordered, width, rs, rt, rn } => {
                let order = if is_ordered { 3 << 22 } else { 0 };
                0x3820_0000 | order | (op as u32) << 12 | atomic(width, rs, rt, rn)
            }
            Self::Casal { width, rs, rt, rn } => 0x08e0_fc00 | atomic(width, rs, rt, rn),
            Self::Adrp { rd } => 0x9000_0000 | zr(rd),
            Self::CpuOffset { rt } => 0xd538_d080 | zr(rt),
            Self::Jump { links, distance } => {
                0x1400_0000 | u32::from(links) << 31 | signed(distance, JUMP_BITS)
            }
            Self::Branch { test, distance } => {
                branch(test) | signed(distance, test.distance_bits()) << 5
            }
            Self::Ret => 0xd65f_03c0,
            Self::Yield => 0xd503_203f,
            Self::Paciasp => 0xd503_233f,
            Self::Autiasp => 0xd503_23bf,
            Self::BtiC => 0xd503_245f,
            Self::DmbIsh => 0xd503_3bbf,
        }
    }
}

fn branch(test: Test) -> u32 {
    match test {
        Test::Flags(cond) => 0x5400_0000 | cond.0,
        Test::Register { width, rt, is_set } => {
            0x3400_0000 | sf(width) | u32::from(is_set) << 24 | zr(rt)
        }
        Test::Bit { rt, bit, is_set } => {
            let bit = below(bit, 64) >> 5 << 31 | (bit & 31) << 19;
            0x3600_0000 | bit | u32::from(is_set) << 24 | zr(rt)
        }
    }
}

/// A field in which 31 is the zero register.
fn zr(reg: X) -> u32 {
    assert_ne!(reg, X::SP);
    reg.0.min(31).into()
}

/// A field in which 31 is the stack pointer.
fn sp(reg: X) -> u32 {
    below(reg.0.into(), 32)
}

fn sf(width: Width) -> u32 {
    u32::from(width == Width::W64) << 31
}

fn below(number: u32, limit: u32) -> u32 {
    assert!(number < limit, "{number} does not fit its field");
    number
}

fn signed(number: i32, bits: u32) -> u32 {
    assert!(fits(number.into(), bits), "{number} does not fit its field");
    number as u32 & u32::MAX >> (32 - bits)
}

fn two(width: Width, rd: X, rn: X) -> u32 {
    sf(width) | zr(rn) << 5 | zr(rd)
}

fn three(width: Width, rd: X, rn: X, rm: X) -> u32 {
    zr(rm) << 16 | two(width, rd, rn)
}

fn shifted(width: Width, rd: X, rn: X, Shifted(rm, shift, count): Shifted) -> u32 {
    (shift as u32) << 22 | below(count, width.bits()) << 10 | three(width, rd, rn, rm)
}

fn memory(size: Size, rt: X, rn: X) -> u32 {
    size.bytes().ilog2() << 30 | sp(rn) << 5 | zr(rt)
}

fn atomic(width: Width, rs: X, rt: X, rn: X) -> u32 {
    zr(rs) << 16 | memory(width.size(), rt, rn)
}
