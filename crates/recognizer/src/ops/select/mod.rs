//! `lhs cond rhs ? then : otherwise`.

mod ahead;
mod find;

use std::fmt;

use kopsc_isa::{Cond, Id, Insn, InsnId, Operand, Reg, RegSet, Width};
use kopsc_platform::{Arch, Cpu};

use super::proof::{Proof, REGS, WIDTHS, visit_operand};
use super::{Operation, Part};
use crate::cost::ALU;
use crate::scene::{Match, Scene};

/// A branch whose arms only move one of two values into `dst`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Select {
    pub cond: Cond,
    /// The width of the comparison.
    pub compared: Width,
    pub lhs: Reg,
    pub rhs: Operand,
    /// The width of both moves.
    pub width: Width,
    pub dst: Reg,
    pub then: Operand,
    pub otherwise: Operand,
}

impl Operation for Select {
    fn visit(&mut self, each: &mut impl FnMut(Part)) {
        each(Part::Input(&mut self.lhs));
        for operand in [&mut self.rhs, &mut self.then, &mut self.otherwise] {
            visit_operand(operand, each);
        }
        each(Part::Result(&mut self.dst));
    }

    fn proof(&self, _: RegSet) -> Option<Vec<Insn>> {
        let [then, otherwise] = [self.then, self.otherwise].map(|value| {
            let mut arm = Proof::default();
            arm.mov(self.width, self.dst, value);
            arm.0
        });
        let taken = 1 + otherwise.len() + then.len();
        let skip = then.first().map(|_| Insn::Jump { target: InsnId::new(taken + 1) });
        let Self { cond, compared: width, lhs, rhs, .. } = *self;
        let branch = Insn::Branch { cond, width, lhs, rhs, target: InsnId::new(taken) };
        Some([branch].into_iter().chain(otherwise).chain(skip).chain(then).collect())
    }

    fn has_emit(&self, _: Cpu) -> bool {
        true
    }

    /// A comparison and a conditional move, which takes its values from registers.
    fn cost(&self, cpu: Cpu) -> u32 {
        let is_arm = cpu.arch() == Arch::Aarch64;
        let setup = |value| match value {
            Operand::Imm(0) if is_arm => 0,
            Operand::Imm(_) => ALU,
            Operand::Reg(_) => 0,
        };
        match (self.then, self.otherwise) {
            (Operand::Imm(0), Operand::Imm(1)) | (Operand::Imm(1), Operand::Imm(0)) => {
                if is_arm { 2 * ALU } else { 3 * ALU }
            }
            (then, otherwise) => 2 * ALU + setup(then) + setup(otherwise),
        }
    }

    fn find(scene: &Scene) -> Option<Match> {
        find::find(scene)
    }

    fn samples() -> Vec<Self> {
        use Cond::{Eq, Ge, Gt, Le, Lt, Ne, SGe, SGt, SLe, SLt, Set};
        let [dst, lhs, ..] = REGS;
        let [_, _, rhs, then, otherwise] = REGS.map(Operand::Reg);
        let edges = [0, 1, -1, 127, 128, -129, 255, 256, 4095, 4096, 4097, -4096, i32::MAX, i32::MIN];
        let mut samples = Vec::new();
        for (compared, width) in WIDTHS.into_iter().flat_map(|a| WIDTHS.map(|b| (a, b))) {
            let plain = Self { cond: Gt, compared, lhs, rhs, width, dst, then, otherwise };
            for cond in [Eq, Ne, Gt, Ge, Lt, Le, SGt, SGe, SLt, SLe, Set] {
                samples.push(Self { cond, ..plain });
                if compared == width {
                    samples.extend(edges.map(|imm| Self { cond, rhs: Operand::Imm(imm), ..plain }));
                }
            }
            for value in [0, 1, -1, i32::MAX, i32::MIN].map(Operand::Imm) {
                samples.extend([Self { then: value, ..plain }, Self { otherwise: value, ..plain }]);
                let others = [0, 1, -1, 0x12345].map(Operand::Imm);
                samples.extend(others.map(|otherwise| Self { then: value, otherwise, ..plain }));
            }
        }
        samples
    }
}

impl fmt::Display for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cond, compared, lhs, rhs, width, dst, then, otherwise } = *self;
        let (cond, compared, width) = (&cond.mnemonic()[1..], compared.bits(), width.bits());
        write!(f, "select{width} %{dst}, {cond}{compared} %{lhs}, {rhs} ? {then} : {otherwise}")
    }
}
