//! Comparisons, for branches and selects.

use kopsc_isa::{Cond, Operand, Width};

use crate::asm::Asm;
use crate::inst::{Addend, Arith, Bitmask, Condition, Inst, Logic, Test};
use crate::registers::VALUE;
use crate::{X, machine_register};

impl Asm {
    /// A test for whether `rt cond rhs`. It sets the flags only if the branch cannot do without.
    pub fn test(&mut self, cond: Cond, width: Width, rt: X, rhs: Operand) -> Test {
        let any = |is_set| Test::Register { width, rt, is_set };
        let sign = |is_set| Test::Bit { rt, bit: width.bits() - 1, is_set };
        let bits = |imm: i32| width.size().truncate(i64::from(imm) as u64);
        match (cond, rhs) {
            (Cond::Eq | Cond::Le, Operand::Imm(0)) | (Cond::Lt, Operand::Imm(1)) => any(false),
            (Cond::Ne | Cond::Gt, Operand::Imm(0)) | (Cond::Ge, Operand::Imm(1)) => any(true),
            (Cond::SGe, Operand::Imm(0)) | (Cond::SGt, Operand::Imm(-1)) => sign(false),
            (Cond::SLt, Operand::Imm(0)) | (Cond::SLe, Operand::Imm(-1)) => sign(true),
            (Cond::Set, Operand::Imm(imm)) if bits(imm).is_power_of_two() => {
                Test::Bit { rt, bit: bits(imm).ilog2(), is_set: true }
            }
            _ => Test::Flags(self.compare(cond, width, rt, rhs)),
        }
    }

    /// Sets the flags, and returns the condition that says that `rn cond rhs`.
    pub fn compare(&mut self, cond: Cond, width: Width, rn: X, rhs: Operand) -> Condition {
        let rd = X::ZR;
        let with_register = |rm: X| match cond {
            Cond::Set => Inst::LogicReg { op: Logic::Ands, width, rd, rn, rm: rm.into() },
            _ => Inst::ArithReg { op: Arith::Subs, width, rd, rn, rm: rm.into() },
        };
        let with_immediate = |imm: i32| match cond {
            Cond::Set => Bitmask::new(width, i64::from(imm) as u64).map(|imm| Inst::LogicImm {
                op: Logic::Ands,
                width,
                rd,
                rn,
                imm,
            }),
            // Adding a number other than 0 sets the flags as subtracting its negation does.
            _ => Addend::new(imm.unsigned_abs().into()).map(|size| {
                let op = if imm < 0 { Arith::Adds } else { Arith::Subs };
                Inst::ArithImm { op, width, rd, rn, imm: size }
            }),
        };
        let inst = match rhs {
            Operand::Reg(reg) => with_register(machine_register(reg)),
            Operand::Imm(imm) => with_immediate(imm)
                .unwrap_or_else(|| with_register(self.hold(width.size(), imm.into(), VALUE))),
        };
        self.push(inst);
        match cond {
            Cond::Eq => Condition::EQ,
            Cond::Ge => Condition::HS,
            Cond::Gt => Condition::HI,
            Cond::SGe => Condition::GE,
            Cond::SGt => Condition::GT,
            Cond::Ne | Cond::Set => Condition::EQ.inverse(),
            Cond::Lt => Condition::HS.inverse(),
            Cond::Le => Condition::HI.inverse(),
            Cond::SLt => Condition::GE.inverse(),
            Cond::SLe => Condition::GT.inverse(),
        }
    }
}
