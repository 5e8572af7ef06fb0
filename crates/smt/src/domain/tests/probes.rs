//! Calls of the domain, which both rustc and the prover read.

use kopsc_isa::{AluOp, Cond, Size, UnaryOp, Width, eval};

use super::{Range, Scalar, Test, View};

fn set(members: [u64; 2]) -> Scalar {
    Scalar::of_values(members.into_iter()).unwrap_or(Scalar::ANY)
}

pub fn arithmetic(xs: [u64; 2], ys: [u64; 2]) -> impl std::fmt::Debug {
    let (a, b) = (set(xs), set(ys));
    let wide =
        [AluOp::Add, AluOp::Mul, AluOp::Div, AluOp::SMod, AluOp::And, AluOp::Xor, AluOp::Rsh];
    let narrow = [AluOp::Sub, AluOp::SDiv, AluOp::Mod, AluOp::Or, AluOp::Lsh, AluOp::Arsh];
    let both = |op, width| (Scalar::alu(op, width, &a, &b), eval::alu(op, width, xs[0], ys[0]));
    (wide.map(|op| both(op, Width::W64)), narrow.map(|op| both(op, Width::W32)))
}

pub fn conversions(xs: [u64; 2], ys: [u64; 2]) -> impl std::fmt::Debug {
    let a = set(xs);
    let ops = [
        UnaryOp::Neg(Width::W64),
        UnaryOp::ZeroExtend(Size::B2),
        UnaryOp::SignExtend(Size::B1, Width::W32),
        UnaryOp::Swap(Size::B4),
        UnaryOp::Rebase(ys[0] as u32),
    ];
    ops.map(|op| (Scalar::unary(op, &a), eval::unary(op, xs[0])))
}

pub fn branches(xs: [u64; 2], ys: [u64; 2]) -> impl std::fmt::Debug {
    let (a, b) = (set(xs), set(ys));
    let tests = [(Cond::Eq, Width::W32), (Cond::SLt, Width::W64), (Cond::Set, Width::W64)];
    tests.map(|(cond, width)| {
        let outcomes = [false, true].map(|holds| Test::new(cond, width, holds).refine(&a, &b));
        (outcomes, eval::compare(cond, width, xs[0], ys[0]))
    })
}

pub fn lattice(xs: [u64; 2], ys: [u64; 2]) -> impl std::fmt::Debug {
    let (a, b) = (set(xs), set(ys));
    let range = Range::around([View::S64.read(ys[0]), View::U32.read(ys[1])]);
    let merged = (a.join(&b), a.widen(&b, &[-1, 255]), a.meet(&b), a.contains(ys[0]));
    let narrowed = (a.congruent(range), a.congruent_modulo(range, (ys[1] % 65) as u32));
    (merged, narrowed, Scalar::of_bytes((xs[0] % 8) as u32 + 1))
}
