//! `x >> start & mask`.

use std::fmt;

use kopsc_isa::{AluOp, Insn, Operand, Reg, RegSet, Width};
use kopsc_platform::{Arch, Cpu, Feature};

use super::proof::{Proof, REGS, WIDTHS};
use super::{Operation, Part};

/// `dst` = a field of `src`, which is narrower than the width and lies inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Extract {
    pub width: Width,
    pub dst: Reg,
    pub src: Reg,
    /// The field's lowest bit.
    pub start: u32,
    /// How many bits it has.
    pub bits: u32,
    /// Whether its highest bit fills the rest of the width.
    pub signed: bool,
}

impl Operation for Extract {
    fn visit(&mut self, each: &mut impl FnMut(Part)) {
        each(Part::Input(&mut self.src));
        each(Part::Result(&mut self.dst));
    }

    fn proof(&self, _: RegSet) -> Option<Vec<Insn>> {
        let Self { width, dst, src, start, bits, signed } = *self;
        let above = width.bits().checked_sub(start.checked_add(bits)?)?;
        (1..width.bits()).contains(&bits).then_some(())?;
        let mut proof = Proof::default();
        proof.copy(dst, src);
        if !signed && bits < 32 {
            proof.shift(AluOp::Rsh, width, dst, start);
            proof.alu(AluOp::And, width, dst, Operand::Imm(i32::MAX >> (31 - bits)));
        } else {
            proof.shift(AluOp::Lsh, width, dst, above);
            proof.shift(if signed { AluOp::Arsh } else { AluOp::Rsh }, width, dst, above + start);
        }
        Some(proof.0)
    }

    fn has_emit(&self, cpu: Cpu) -> bool {
        cpu.arch() == Arch::Aarch64 || !self.signed && cpu.has(Feature::Bmi1)
    }

    fn samples() -> Vec<Self> {
        let [dst, src, ..] = REGS;
        let mut samples = Vec::new();
        for width in WIDTHS {
            for start in [0, 1, 8, 17, 31, 32, 63] {
                let sizes = [1, 8, 16, 31, 32, 33, width.bits().saturating_sub(start)];
                let fits = |&bits: &u32| (1..width.bits()).contains(&bits) && start + bits <= width.bits();
                for bits in sizes.into_iter().filter(fits) {
                    let both = [false, true];
                    samples.extend(both.map(|signed| Self { width, dst, src, start, bits, signed }));
                }
            }
        }
        samples
    }
}

impl fmt::Display for Extract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { width, dst, src, start, bits, signed } = *self;
        let sign = if signed { "s" } else { "" };
        write!(f, "{sign}extract{} %{dst}, %{src}, bits {start}..{}", width.bits(), start + bits)
    }
}
