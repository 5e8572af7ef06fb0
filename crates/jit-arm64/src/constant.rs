//! Moves, and putting any number into a register.

use kopsc_isa::{Size, Width};

use crate::X;
use crate::asm::Asm;
use crate::inst::{Bitmask, Inst, Logic, MoveWide, Shift, Shifted};

impl Asm {
    /// A move between general registers, unless it would do nothing.
    pub fn mov(&mut self, width: Width, rd: X, rm: X) {
        if rd != rm || width == Width::W32 {
            self.push(Inst::LogicReg { op: Logic::Orr, width, rd, rn: X::ZR, rm: rm.into() });
        }
    }

    /// A register with the low bytes of `value`: the zero register, or else `scratch`.
    pub fn hold(&mut self, size: Size, value: i64, scratch: X) -> X {
        match size.truncate(value as u64) {
            0 => X::ZR,
            value => {
                self.constant(scratch, value);
                scratch
            }
        }
    }

    /// Leaves the flags alone.
    pub fn constant(&mut self, rd: X, value: u64) {
        let width = if value >> 32 == 0 { Width::W32 } else { Width::W64 };
        let halves = (0..width.bits() / 16).map(|half| (half, (value >> (16 * half)) as u16));
        let unlike = |filler: u16| halves.clone().filter(move |half| half.1 != filler);
        let (op, filler) = if unlike(u16::MAX).count() < unlike(0).count() {
            (MoveWide::Movn, u16::MAX)
        } else {
            (MoveWide::Movz, 0)
        };
        match (unlike(filler).count(), Bitmask::new(width, value)) {
            (2.., Some(imm)) => {
                self.push(Inst::LogicImm { op: Logic::Orr, width, rd, rn: X::ZR, imm });
            }
            (4, _) if value == value.rotate_left(32) => {
                self.constant(rd, value >> 32);
                let rm = Shifted(rd, Shift::Lsl, 32);
                self.push(Inst::LogicReg { op: Logic::Orr, width, rd, rn: rd, rm });
            }
            _ => {
                let mut rest = unlike(filler);
                let (half, first) = rest.next().unwrap_or((0, filler));
                self.push(Inst::MoveWide { op, width, rd, imm: first ^ filler, half });
                for (half, imm) in rest {
                    self.push(Inst::MoveWide { op: MoveWide::Movk, width, rd, imm, half });
                }
            }
        }
    }
}
