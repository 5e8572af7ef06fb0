//! `base + (index << shift) + offset`.

use std::fmt;

use kopsc_isa::{AluOp, Insn, Operand, Reg, RegSet, Width};
use kopsc_platform::Cpu;

use super::proof::{Proof, REGS, WIDTHS, pick};
use super::{Operation, Part};

/// A sum in the shape of an address. The shift is at most 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Lea {
    pub width: Width,
    pub dst: Reg,
    pub base: Option<Reg>,
    pub index: Reg,
    pub shift: u32,
    pub offset: i32,
}

impl Operation for Lea {
    fn visit(&mut self, each: &mut impl FnMut(Part)) {
        self.base.iter_mut().for_each(|base| each(Part::Input(base)));
        each(Part::Input(&mut self.index));
        each(Part::Result(&mut self.dst));
    }

    fn proof(&self, free: RegSet) -> Option<Vec<Insn>> {
        let Self { width, dst, base, index, shift, offset } = *self;
        let mut proof = Proof::default();
        let (scaled, addend) = match base {
            _ if shift > 3 || base.is_none() && shift == 0 => return None,
            Some(base) if base == dst && shift == 0 => (index, Some(index)),
            Some(base) if base == dst => pick(free, &[]).map(|spare| (spare, Some(spare)))?,
            _ => (dst, base),
        };
        proof.copy(scaled, index);
        proof.shift(AluOp::Lsh, width, scaled, shift);
        let offset = (offset != 0).then_some(Operand::Imm(offset));
        for addend in addend.map(Operand::Reg).into_iter().chain(offset) {
            proof.alu(AluOp::Add, width, dst, addend);
        }
        Some(proof.0)
    }

    fn has_emit(&self, _: Cpu) -> bool {
        true
    }

    fn samples() -> Vec<Self> {
        let [dst, base, index, ..] = REGS;
        let mut samples = Vec::new();
        for width in WIDTHS {
            let shapes = [(Some(base), 0), (Some(base), 1), (Some(base), 3), (None, 1), (None, 2)];
            for (base, shift) in shapes {
                let offsets = [0, 127, -129, 4096, -4097, i32::MAX, i32::MIN];
                samples.extend(offsets.map(|offset| Self { width, dst, base, index, shift, offset }));
            }
        }
        samples
    }
}

impl fmt::Display for Lea {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { width, dst, base, index, shift, offset } = *self;
        let base = base.map_or(String::new(), |base| format!("%{base}+"));
        write!(f, "lea{} %{dst}, [{base}%{index}*{}{offset:+}]", width.bits(), 1 << shift)
    }
}
