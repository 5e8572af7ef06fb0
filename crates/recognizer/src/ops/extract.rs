//! `x >> start & mask`.

use std::fmt;

use kopsc_isa::{AluOp, Insn, Operand, Reg, RegSet, Width};
use kopsc_platform::{Arch, Cpu, Feature};

use super::proof::{Proof, REGS, WIDTHS};
use super::{Operation, Part};
use crate::cost::ALU;
use crate::scene::{Match, Scene};
use crate::values::{ValueId, low_bits};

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

    /// `bextr` takes its field from a register, which must be set first.
    fn cost(&self, cpu: Cpu) -> u32 {
        match cpu.arch() {
            Arch::Aarch64 => ALU,
            Arch::X86_64 if cpu.has(Feature::FastBextr) => 2 * ALU,
            Arch::X86_64 => 3 * ALU,
        }
    }

    fn find(scene: &Scene) -> Option<Match> {
        let (dst, root) = scene.result?;
        let (source, field) = signed(scene, root, dst).or_else(|| unsigned(scene, root, dst))?;
        let is_extension = field.start == 0 && matches!(field.bits, 8 | 16 | 32);
        (!is_extension).then_some(())?;
        let parts = scene.values.sources(root).map(|part| part.from);
        let parts = parts.take_while(|&part| part != source);
        Some(Match::of(scene, parts, [source], move |held| Self { src: held[0].base, ..field }))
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

/// A shift to the left, and an arithmetic one at least as far back.
fn signed(scene: &Scene, root: ValueId, dst: Reg) -> Option<(ValueId, Extract)> {
    let (width, raised, down) = scene.values.shift(root, AluOp::Arsh)?;
    let (first_width, source, up) = scene.values.shift(raised.id, AluOp::Lsh)?;
    (first_width == width && (1..=down).contains(&up) && scene.near(raised.id).is_some()).then_some(())?;
    let (start, bits) = (down - up, width.bits() - down);
    Some((source.id, Extract { width, dst, src: dst, start, bits, signed: true }))
}

/// Two shifts or masks that leave nothing but a field, in the lowest bits.
fn unsigned(scene: &Scene, root: ValueId, dst: Reg) -> Option<(ValueId, Extract)> {
    let [_, between, source] = {
        let mut sources = scene.values.sources(root);
        [sources.next()?, sources.next()?, sources.next()?]
    };
    let (start, bits) = (u32::try_from(-source.shift).ok()?, 64 - scene.values[root].possible.leading_zeros());
    let is_field = (1..64).contains(&bits) && low_bits(bits) & !source.faithful == 0;
    let is_shifted = start != 0 || between.shift != 0;
    (is_field && is_shifted && start + bits <= 64 && scene.near(between.from).is_some()).then_some(())?;
    let width = if start + bits <= 32 && bits < 32 { Width::W32 } else { Width::W64 };
    Some((source.from, Extract { width, dst, src: dst, start, bits, signed: false }))
}

impl fmt::Display for Extract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { width, dst, src, start, bits, signed } = *self;
        let sign = if signed { "s" } else { "" };
        write!(f, "{sign}extract{} %{dst}, %{src}, bits {start}..{}", width.bits(), start + bits)
    }
}
