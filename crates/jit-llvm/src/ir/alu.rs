//! Arithmetic, with the results that [`kopsc_isa::eval`] gives where LLVM's own are undefined.

use kopsc_isa::{AluOp, InsnId, Operand, Reg, Size, UnaryOp, Width};

use super::builder::{Val, def, int};
use super::function::Function;
use super::regs::Kind;

impl Function<'_, '_> {
    pub fn alu(&mut self, at: InsnId, op: AluOp, width: Width, dst: Reg, src: Operand) {
        let moved = match (op, width, self.kinds(at), src) {
            (AluOp::Add | AluOp::Sub, Width::W64, [Kind::Ptr, Kind::Int], _) => Some((dst, src)),
            (AluOp::Add, Width::W64, [Kind::Int, Kind::Ptr], Operand::Reg(src)) => {
                Some((src, Operand::Reg(dst)))
            }
            _ => None,
        };
        if let Some((pointer, by)) = moved {
            let (pointer, by) = (self.get(pointer, Kind::Ptr), self.read(by, Size::B8));
            let by = if op == AluOp::Sub { def!(self.out, "sub i64 0, {by}") } else { by };
            let sum = self.out.offset(pointer, by);
            return self.regs.set(dst, Kind::Ptr, sum);
        }
        let size = width.size();
        let (a, b) = (self.read(Operand::Reg(dst), size), self.read(src, size));
        let result = self.arithmetic(op, size, a, b);
        self.write(dst, size, result);
    }

    pub fn arithmetic(&mut self, op: AluOp, size: Size, a: Val, mut b: Val) -> Val {
        let ty = int(size);
        let name = match op {
            AluOp::Add | AluOp::Sub | AluOp::Mul | AluOp::And | AluOp::Or | AluOp::Xor => {
                op.mnemonic()
            }
            AluOp::Div => return self.divide("udiv", ty, a, b, Val::Int(0), None),
            AluOp::Mod => return self.divide("urem", ty, a, b, a, None),
            AluOp::SDiv => {
                let negated = def!(self.out, "sub {ty} 0, {a}");
                return self.divide("sdiv", ty, a, b, Val::Int(0), Some(negated));
            }
            AluOp::SMod => return self.divide("srem", ty, a, b, a, Some(Val::Int(0))),
            AluOp::Lsh => "shl",
            AluOp::Rsh => "lshr",
            AluOp::Arsh => "ashr",
        };
        if matches!(op, AluOp::Lsh | AluOp::Rsh | AluOp::Arsh) {
            b = def!(self.out, "and {ty} {b}, {}", size.bits() - 1);
        }
        def!(self.out, "{name} {ty} {a}, {b}")
    }

    /// The divisors that would trap are replaced by 1, and their results chosen afterwards.
    fn divide(
        &mut self,
        name: &str,
        ty: &str,
        a: Val,
        b: Val,
        by_zero: Val,
        by_minus_one: Option<Val>,
    ) -> Val {
        let special = [(0, Some(by_zero)), (-1, by_minus_one)];
        let special = special.map(|(divisor, result)| {
            Some((result?, def!(self.out, "icmp eq {ty} {b}, {divisor}")))
        });
        let cases = special.into_iter().flatten();
        let divisor =
            cases.clone().fold(b, |b, (_, is)| def!(self.out, "select i1 {is}, {ty} 1, {ty} {b}"));
        let plain = def!(self.out, "{name} {ty} {a}, {divisor}");
        cases.fold(plain, |other, (result, is)| {
            def!(self.out, "select i1 {is}, {ty} {result}, {ty} {other}")
        })
    }

    pub fn unary(&mut self, op: UnaryOp, dst: Reg, src: Reg) {
        if op == UnaryOp::ZeroExtend(Size::B8) {
            return self.regs.copy(&mut self.out, dst, src);
        }
        let value = self.get(src, Kind::Int);
        let result = self.converted(op, value);
        self.regs.set(dst, Kind::Int, result);
    }

    /// Both have 64 bits.
    pub fn converted(&mut self, op: UnaryOp, operand: Val) -> Val {
        let (size, value) = match op {
            UnaryOp::ZeroExtend(size) => (size, self.out.narrow(operand, size)),
            UnaryOp::Neg(width) => {
                let value = self.out.narrow(operand, width.size());
                (width.size(), def!(self.out, "sub {} 0, {value}", int(width.size())))
            }
            UnaryOp::SignExtend(from, to) if from >= to.size() => {
                (to.size(), self.out.narrow(operand, to.size()))
            }
            UnaryOp::SignExtend(from, to) => {
                let value = self.out.narrow(operand, from);
                (to.size(), def!(self.out, "sext {} {value} to {}", int(from), int(to.size())))
            }
            UnaryOp::Swap(size) => {
                let value = self.out.narrow(operand, size);
                (size, self.swap(size, value))
            }
            UnaryOp::Rebase(upper) => {
                let low = self.out.narrow(operand, Size::B4);
                let low = def!(self.out, "zext i32 {low} to i64");
                let whole = def!(self.out, "or i64 {low}, {}", i64::from(upper as i32) << 32);
                let is_null = def!(self.out, "icmp eq i64 {low}, 0");
                (Size::B8, def!(self.out, "select i1 {is_null}, i64 0, i64 {whole}"))
            }
        };
        self.out.widen(value, size, false)
    }

    pub fn swap(&mut self, size: Size, value: Val) -> Val {
        let ty = int(size);
        self.uses.declarations.insert(format!("declare {ty} @llvm.bswap.{ty}({ty})"));
        def!(self.out, "call {ty} @llvm.bswap.{ty}({ty} {value})")
    }
}
