//! Arithmetic, with the results that [`kopsc_isa::eval`] gives where LLVM's own are undefined.

use kopsc_isa::{AluOp, InsnId, Operand, Reg, Size, UnaryOp, Width};
use kopsc_recognizer::{Direction, Rotate};
use kopsc_verifier::InsnFacts;

use super::builder::{Val, def, int, put};
use super::function::Function;
use super::regs::Kind;
use super::run::RARE;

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
        let facts = self.facts(at);
        let result = match op {
            AluOp::Div | AluOp::Mod | AluOp::SDiv | AluOp::SMod => {
                self.division(op, size, [a, b], facts)
            }
            _ => self.promising(op, size, a, b, wrapping(op, size, src, facts)),
        };
        self.write(dst, size, result);
    }

    /// Any operation but a division or a remainder.
    pub fn arithmetic(&mut self, op: AluOp, size: Size, a: Val, b: Val) -> Val {
        self.promising(op, size, a, b, "")
    }

    fn promising(&mut self, op: AluOp, size: Size, a: Val, mut b: Val, flags: &str) -> Val {
        let ty = int(size);
        let name = match op {
            AluOp::Lsh => "shl",
            AluOp::Rsh => "lshr",
            AluOp::Arsh => "ashr",
            _ => op.mnemonic(),
        };
        if matches!(op, AluOp::Lsh | AluOp::Rsh | AluOp::Arsh) {
            b = def!(self.out, "and {ty} {b}, {}", size.bits() - 1);
        }
        def!(self.out, "{name}{flags} {ty} {a}, {b}")
    }

    /// Numbers that have no upper half are divided in 32 bits, which is faster.
    fn division(&mut self, op: AluOp, size: Size, operands: [Val; 2], facts: &InsnFacts) -> Val {
        if size == Size::B8 && (facts.possible[0] | facts.possible[1]) >> 32 == 0 {
            let op = if matches!(op, AluOp::Div | AluOp::SDiv) { AluOp::Div } else { AluOp::Mod };
            let operands = operands.map(|operand| self.out.narrow(operand, Size::B4));
            let result = self.division(op, Size::B4, operands, facts);
            return self.out.widen(result, Size::B4, false);
        }
        let (ty, [a, b]) = (int(size), operands);
        let (name, by_zero, by_minus_one) = match op {
            AluOp::Div => ("udiv", Val::Int(0), None),
            AluOp::SDiv => ("sdiv", Val::Int(0), Some(def!(self.out, "sub {ty} 0, {a}"))),
            AluOp::SMod => ("srem", a, Some(Val::Int(0))),
            _ => ("urem", a, None),
        };
        let is_constant = matches!(b, Val::Int(_));
        let special = [
            (0, Some(by_zero).filter(|_| facts.may_divide_by_zero || is_constant)),
            (-1, by_minus_one.filter(|_| facts.may_divide_by_minus_one || is_constant)),
        ];
        // Each divisor that would trap takes a way around.
        let (end, mut results) = (self.out.fresh(), Vec::new());
        for (divisor, result) in special.into_iter().filter_map(|it| Some((it.0, it.1?))) {
            let (is_it, label) = (def!(self.out, "icmp eq {ty} {b}, {divisor}"), self.out.fresh());
            results.push(format!("[{result}, %{}]", self.out.next_block()));
            put!(self.out, "br i1 {is_it}, label %divided{end}, label %divisible{label}, {RARE}");
            put!(self.out, "divisible{label}:");
        }
        let plain = def!(self.out, "{name} {ty} {a}, {b}");
        results.push(format!("[{plain}, %{}]", self.out.next_block()));
        put!(self.out, "br label %divided{end}");
        put!(self.out, "divided{end}:");
        def!(self.out, "phi {ty} {}", results.join(", "))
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

    /// Given the shifts, LLVM may simplify one of them first, and then see no rotate.
    pub fn rotate(&mut self, Rotate { width, direction, dst, src, count }: Rotate) {
        let (size, ty) = (width.size(), int(width.size()));
        let name = if direction == Direction::Left { "fshl" } else { "fshr" };
        let (value, count) = (self.read(Operand::Reg(src), size), self.read(count, size));
        self.uses.declarations.insert(format!("declare {ty} @llvm.{name}.{ty}({ty}, {ty}, {ty})"));
        let result =
            def!(self.out, "call {ty} @llvm.{name}.{ty}({ty} {value}, {ty} {value}, {ty} {count})");
        self.write(dst, size, result);
    }

    pub fn swap(&mut self, size: Size, value: Val) -> Val {
        let ty = int(size);
        self.uses.declarations.insert(format!("declare {ty} @llvm.bswap.{ty}({ty})"));
        def!(self.out, "call {ty} @llvm.bswap.{ty}({ty} {value})")
    }
}

/// The flags that say that an operation cannot wrap around. They let LLVM drop the masks and shifts with
/// which bytecode cuts a number to 32 bits, and count a loop in 64.
fn wrapping(op: AluOp, size: Size, src: Operand, facts: &InsnFacts) -> &'static str {
    match kopsc_lower::greatest_result(op, size, src, facts) {
        Some(most) if size.sign_extend(most) >= 0 => " nuw nsw",
        Some(_) => " nuw",
        None => "",
    }
}
