//! Division, which needs `rax` and `rdx`, and traps where eBPF has a result.

use iced_x86::Code::*;
use iced_x86::Register::{self, RAX, RDX};
use kopsc_isa::{AluOp, Operand, RegSet, UnaryOp, Width};

use crate::asm::{Asm, form};
use crate::regs::{self, SCRATCH, machine_register as at};

/// The operands of an [`Op::Divide`](kopsc_lower::direct::Op::Divide).
pub(crate) struct Division {
    pub op: AluOp,
    pub width: Width,
    pub dst: Register,
    pub lhs: Register,
    pub rhs: Operand,
    pub by_zero: bool,
    pub by_minus_one: bool,
}

impl Asm {
    /// `live` is what must be kept.
    pub fn divide(&mut self, division: &Division, live: RegSet) {
        let &Division { op, width, dst, lhs, rhs, .. } = division;
        let is_remainder = matches!(op, AluOp::Mod | AluOp::SMod);
        let divisor = match rhs {
            Operand::Reg(rhs) if ![RAX, RDX].contains(&at(rhs)) => at(rhs),
            Operand::Reg(rhs) => {
                self.mov(width, SCRATCH, at(rhs));
                SCRATCH
            }
            Operand::Imm(imm) => {
                self.set(SCRATCH, width.size().truncate(i64::from(imm) as u64));
                SCRATCH
            }
        };
        let mut done = Vec::new();
        for (special, _) in
            [(0, division.by_zero), (-1, division.by_minus_one)].into_iter().filter(|case| case.1)
        {
            self.compare_with(width, divisor, special);
            let ordinary = self.skip(Jne_rel8_64);
            match (special, is_remainder) {
                (0, true) => self.zero_extend(width.size(), dst, lhs.into()),
                (-1, false) => self.unary(UnaryOp::Neg(width), dst, lhs),
                _ => self.set(dst, 0),
            }
            done.push(self.skip(Jmp_rel8_64));
            self.land(ordinary);
        }
        let kept = live
            .iter()
            .map(at)
            .filter(|&register| [RAX, RDX].contains(&register) && register != dst);
        let idle = regs::volatile().without(live).iter().map(at);
        let mut idle = idle.filter(|register| ![RAX, RDX, dst, lhs, divisor].contains(register));
        let saved: Vec<_> = kept.map(|register| (register, idle.next())).collect();
        for &(register, keeper) in &saved {
            match keeper {
                Some(keeper) => self.mov(Width::W64, keeper, register),
                None => self.push(register),
            }
        }
        self.mov(width, RAX, lhs);
        if matches!(op, AluOp::SDiv | AluOp::SMod) {
            self.plain(form([Cdq, Cqo], width));
            self.one([Idiv_rm32, Idiv_rm64], width, divisor);
        } else {
            self.set(RDX, 0);
            self.one([Div_rm32, Div_rm64], width, divisor);
        }
        self.mov(width, dst, if is_remainder { RDX } else { RAX });
        for &(register, keeper) in saved.iter().rev() {
            match keeper {
                Some(keeper) => self.mov(Width::W64, register, keeper),
                None => self.pop(register),
            }
        }
        done.into_iter().for_each(|jump| self.land(jump));
    }
}
