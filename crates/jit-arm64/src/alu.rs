//! Arithmetic.

use kopsc_isa::{AluOp, Cond, Operand, Size, UnaryOp, Width};
use kopsc_lower::direct::Source;

use crate::asm::Asm;
use crate::inst::{Addend, Arith, Bitmask, Inst, Logic, Select, Shift, Shifted, Variable};
use crate::registers::{OTHER, VALUE};
use crate::{X, machine_register};

/// Whether one instruction does an operation with this source.
pub(crate) fn has_source(op: AluOp, width: Width, source: Source) -> bool {
    use AluOp::{Add, And, Arsh, Lsh, Mul, Or, Rsh, Sub, Xor};
    match (op, source) {
        (_, Source::Reg(_))
        | (Lsh | Rsh | Arsh, Source::Imm(_))
        | (Add | Sub | And | Or | Xor, Source::Shifted(..)) => true,
        (Add | Sub, Source::Imm(imm)) => Addend::new(imm.unsigned_abs()).is_some(),
        (And | Or | Xor, Source::Imm(imm)) => Bitmask::new(width, imm as u64).is_some(),
        (Mul, Source::Imm(imm)) => Product::new(width, imm).is_some(),
        _ => false,
    }
}

/// A multiplication by a constant that needs no multiplier.
enum Product {
    /// `x << count`.
    Shift(u32),
    /// `x ± (x << count)`.
    Sum(AluOp, u32),
}

impl Product {
    fn new(width: Width, factor: i64) -> Option<Self> {
        let log = |number: i64| {
            let number = width.size().truncate(number as u64);
            number.is_power_of_two().then(|| number.ilog2())
        };
        (log(factor).map(Self::Shift))
            .or_else(|| log(factor.wrapping_sub(1)).map(|count| Self::Sum(AluOp::Add, count)))
            .or_else(|| log(1i64.wrapping_sub(factor)).map(|count| Self::Sum(AluOp::Sub, count)))
    }
}

fn shift_of(op: AluOp) -> Option<Shift> {
    match op {
        AluOp::Lsh => Some(Shift::Lsl),
        AluOp::Rsh => Some(Shift::Lsr),
        AluOp::Arsh => Some(Shift::Asr),
        _ => None,
    }
}

fn logic_of(op: AluOp) -> Option<Logic> {
    match op {
        AluOp::And => Some(Logic::And),
        AluOp::Or => Some(Logic::Orr),
        AluOp::Xor => Some(Logic::Eor),
        _ => None,
    }
}

impl Asm {
    pub fn unary(&mut self, op: UnaryOp, rd: X, rn: X) {
        match op {
            UnaryOp::Neg(width) => self.with_register(AluOp::Sub, width, rd, X::ZR, rn.into()),
            UnaryOp::ZeroExtend(Size::B8) => self.mov(Width::W64, rd, rn),
            UnaryOp::ZeroExtend(Size::B4) => self.mov(Width::W32, rd, rn),
            UnaryOp::ZeroExtend(size) | UnaryOp::Swap(size @ Size::B1) => {
                self.extract(false, Width::W32, rd, rn, 0, size.bits());
            }
            UnaryOp::SignExtend(size, width) if size >= width.size() => self.mov(width, rd, rn),
            UnaryOp::SignExtend(size, width) => self.extract(true, width, rd, rn, 0, size.bits()),
            UnaryOp::Swap(Size::B2) => {
                self.push(Inst::Rev { size: Size::B4, rd, rn });
                self.shift(Width::W32, rd, Shifted(rd, Shift::Lsr, 16));
            }
            UnaryOp::Swap(size) => self.push(Inst::Rev { size, rd, rn }),
            UnaryOp::Rebase(upper) => {
                let (op, width) = (Select::Csel, Width::W64);
                self.mov(Width::W32, rd, rn);
                self.constant(VALUE, u64::from(upper) << 32);
                self.with_register(AluOp::Or, width, VALUE, VALUE, rd.into());
                let cond = self.compare(Cond::Ne, Width::W32, rd, Operand::Imm(0));
                self.push(Inst::Select { op, width, rd, rn: VALUE, rm: X::ZR, cond });
            }
        }
    }

    pub fn binary(&mut self, op: AluOp, width: Width, rd: X, rn: X, rhs: Source) {
        let rm = match rhs {
            Source::Imm(imm) => return self.with_immediate(op, width, rd, rn, imm),
            Source::Reg(reg) => machine_register(reg).into(),
            Source::Shifted(reg, shift, count) if has_source(op, width, rhs) => {
                let shift = shift_of(shift).expect("a source is only ever shifted");
                Shifted(machine_register(reg), shift, count.into())
            }
            Source::Shifted(..) | Source::Memory(_) => unreachable!("{rhs:?} was not offered"),
        };
        self.with_register(op, width, rd, rn, rm);
    }

    /// Any operation but a remainder. Only sums and logical operations shift `rm`.
    ///
    /// A64 agrees with eBPF on long shifts, on a quotient by zero and on `INT_MIN / -1`.
    pub fn with_register(&mut self, op: AluOp, width: Width, rd: X, rn: X, rm: Shifted) {
        let logic = |op| Inst::LogicReg { op, width, rd, rn, rm };
        let variable = |op| Inst::Variable { op, width, rd, rn, rm: rm.0 };
        self.push(match op {
            AluOp::Add => Inst::ArithReg { op: Arith::Add, width, rd, rn, rm },
            AluOp::Sub => Inst::ArithReg { op: Arith::Sub, width, rd, rn, rm },
            AluOp::And => logic(Logic::And),
            AluOp::Or => logic(Logic::Orr),
            AluOp::Xor => logic(Logic::Eor),
            AluOp::Mul => Inst::MulAdd { subtracts: false, width, rd, rn, rm: rm.0, ra: X::ZR },
            AluOp::Div => variable(Variable::Udiv),
            AluOp::SDiv => variable(Variable::Sdiv),
            AluOp::Lsh => variable(Variable::Lslv),
            AluOp::Rsh => variable(Variable::Lsrv),
            AluOp::Arsh => variable(Variable::Asrv),
            AluOp::Mod | AluOp::SMod => unreachable!("no instruction gives a remainder"),
        });
    }

    fn with_immediate(&mut self, op: AluOp, width: Width, rd: X, rn: X, imm: i64) {
        if let Some(shift) = shift_of(op) {
            return self.shift(width, rd, Shifted(rn, shift, imm as u32 % width.bits()));
        }
        if let (Some(op), Some(imm)) = (logic_of(op), Bitmask::new(width, imm as u64)) {
            return self.push(Inst::LogicImm { op, width, rd, rn, imm });
        }
        let scaled = |count| Shifted(rn, Shift::Lsl, count);
        match (op, Product::new(width, imm)) {
            (AluOp::Add, _) => self.add(width, rd, rn, imm),
            (AluOp::Sub, _) => self.add(width, rd, rn, imm.wrapping_neg()),
            (AluOp::Mul, Some(Product::Shift(count))) => self.shift(width, rd, scaled(count)),
            (AluOp::Mul, Some(Product::Sum(op, count))) => {
                self.with_register(op, width, rd, rn, scaled(count));
            }
            (AluOp::Xor, _) if width.size().sign_extend(imm as u64) == -1 => {
                self.push(Inst::Mvn { width, rd, rm: rn });
            }
            _ => {
                let rm = self.hold(width.size(), imm, VALUE);
                self.with_register(op, width, rd, rn, rm.into());
            }
        }
    }

    /// `rd = rn + imm`, where both may be `sp` in 64 bits. Beyond 24 bits, it spoils [`OTHER`].
    pub fn add(&mut self, width: Width, rd: X, mut rn: X, imm: i64) {
        let imm = width.size().sign_extend(imm as u64);
        let op = if imm < 0 { Arith::Sub } else { Arith::Add };
        let size = imm.unsigned_abs();
        match [size & !0xfff, size & 0xfff].map(Addend::new) {
            _ if imm == 0 && rd == rn && width == Width::W64 => {}
            _ if imm == 0 => self.push(Inst::ArithImm { op, width, rd, rn, imm: Addend::ZERO }),
            [Some(high), Some(low)] => {
                for imm in [high, low].into_iter().filter(|&part| part != Addend::ZERO) {
                    self.push(Inst::ArithImm { op, width, rd, rn, imm });
                    rn = rd;
                }
            }
            _ => {
                let rm = self.hold(width.size(), imm, OTHER);
                match rn {
                    X::SP => self.push(Inst::AddExtended { rd, rn, rm }),
                    _ => self.with_register(AluOp::Add, width, rd, rn, rm.into()),
                }
            }
        }
    }

    pub fn shift(&mut self, width: Width, rd: X, Shifted(rn, shift, count): Shifted) {
        let kept = width.bits() - count;
        match shift {
            _ if count == 0 => self.mov(width, rd, rn),
            Shift::Lsl => {
                self.push(Inst::Bitfield {
                    signed: false,
                    width,
                    rd,
                    rn,
                    immr: kept,
                    imms: kept - 1,
                });
            }
            _ => self.extract(shift == Shift::Asr, width, rd, rn, count, kept),
        }
    }

    pub fn extract(&mut self, signed: bool, width: Width, rd: X, rn: X, start: u32, bits: u32) {
        self.push(Inst::Bitfield { signed, width, rd, rn, immr: start, imms: start + bits - 1 });
    }

    /// No divisor needs a check: a quotient of 0 leaves the dividend as the remainder.
    pub fn divide(&mut self, op: AluOp, width: Width, rd: X, rn: X, rhs: Operand) {
        let rm = match rhs {
            Operand::Reg(reg) => machine_register(reg),
            Operand::Imm(imm) => match (op, Product::new(width, imm.into())) {
                (AluOp::Div, Some(Product::Shift(count))) => {
                    return self.shift(width, rd, Shifted(rn, Shift::Lsr, count));
                }
                (AluOp::Mod, Some(Product::Shift(count @ 1..))) => {
                    return self.extract(false, width, rd, rn, 0, count);
                }
                _ => self.hold(width.size(), imm.into(), VALUE),
            },
        };
        let quotient = match op {
            AluOp::Mod => AluOp::Div,
            AluOp::SMod => AluOp::SDiv,
            _ => return self.with_register(op, width, rd, rn, rm.into()),
        };
        self.with_register(quotient, width, OTHER, rn, rm.into());
        self.push(Inst::MulAdd { subtracts: true, width, rd, rn: OTHER, rm, ra: rn });
    }
}
