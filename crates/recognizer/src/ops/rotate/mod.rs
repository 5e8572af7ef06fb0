//! `x << n | x >> -n`.

mod find;

use std::fmt;

use kopsc_isa::{AluOp, Insn, Operand, Reg, RegSet, UnaryOp, Width};
use kopsc_platform::Cpu;

use super::proof::{Proof, REGS, WIDTHS, pick, visit_operand};
use super::{Operation, Part};
use crate::cost::{ALU, MOVE};
use crate::scene::{Match, Scene};

/// `dst = src`, rotated. A register counts modulo the width, and an immediate lies inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Rotate {
    pub width: Width,
    pub direction: Direction,
    pub dst: Reg,
    pub src: Reg,
    pub count: Operand,
}

/// Which way bits move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Direction {
    Left,
    Right,
}

impl Operation for Rotate {
    const HELPS_LLVM: bool = true;

    fn visit(&mut self, each: &mut impl FnMut(Part)) {
        each(Part::Input(&mut self.src));
        visit_operand(&mut self.count, each);
        each(Part::Result(&mut self.dst));
    }

    fn proof(&self, free: RegSet) -> Option<Vec<Insn>> {
        let Self { width, direction, dst, src, count } = *self;
        let (forth, back) = match direction {
            Direction::Left => (AluOp::Lsh, AluOp::Rsh),
            Direction::Right => (AluOp::Rsh, AluOp::Lsh),
        };
        let mut proof = Proof::default();
        let half = match count {
            Operand::Imm(count) => {
                let count = u32::try_from(count).ok().filter(|n| (1..width.bits()).contains(n))?;
                let half = pick(free, &[])?;
                proof.copy(half, src);
                proof.copy(dst, src);
                proof.shift(forth, width, half, count);
                proof.shift(back, width, dst, width.bits() - count);
                half
            }
            Operand::Reg(count) => {
                let half = pick(free, &[src, count])?;
                let spare = pick(free, &[half, src]);
                let negated = spare.or((count != dst && count != src).then_some(count))?;
                proof.copy(half, src);
                proof.alu(forth, width, half, Operand::Reg(count));
                proof.copy(negated, count);
                proof.unary(UnaryOp::Neg(Width::W64), negated);
                proof.copy(dst, src);
                proof.alu(back, width, dst, Operand::Reg(negated));
                if spare.is_none() {
                    proof.unary(UnaryOp::Neg(Width::W64), negated);
                }
                half
            }
        };
        proof.alu(AluOp::Or, width, dst, Operand::Reg(half));
        Some(proof.0)
    }

    fn has_emit(&self, _: Cpu) -> bool {
        true
    }

    /// On x86-64 a count must go through `cl`. ARM64 only rotates to the right.
    fn cost(&self, _: Cpu) -> u32 {
        let copy = if self.dst == self.src { 0 } else { MOVE };
        copy + if self.count.reg().is_some() { 2 * ALU } else { ALU }
    }

    fn find(scene: &Scene) -> Option<Match> {
        find::find(scene)
    }

    fn samples() -> Vec<Self> {
        let [dst, src, count, ..] = REGS;
        let mut samples = Vec::new();
        for width in WIDTHS {
            let bits = width.bits() as i32;
            let counts = [1, 13, bits / 2, bits - 1].map(Operand::Imm);
            for count in counts.into_iter().chain([Operand::Reg(count)]) {
                let both = [Direction::Left, Direction::Right];
                samples.extend(both.map(|direction| Self { width, direction, dst, src, count }));
            }
        }
        samples
    }
}

impl fmt::Display for Rotate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { width, direction, dst, src, count } = *self;
        let name = if direction == Direction::Left { "rol" } else { "ror" };
        write!(f, "{name}{} %{dst}, %{src}, {count}", width.bits())
    }
}
