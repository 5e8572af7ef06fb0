//! `base + (index << shift) + offset`.

use std::fmt;

use kopsc_isa::{AluOp, Insn, Operand, Reg, RegSet, Width};
use kopsc_platform::{Arch, Cpu};

use super::proof::{Proof, REGS, WIDTHS, pick};
use super::{Operation, Part};
use crate::cost::ALU;
use crate::scene::{Match, Scene};
use crate::values::{Def, ValueId};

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

    /// Three terms take two instructions on ARM64, and at least two cycles on most of x86-64.
    fn cost(&self, cpu: Cpu) -> u32 {
        let has_base = self.base.is_some() || cpu.arch() == Arch::Aarch64;
        if has_base && self.offset != 0 { 2 * ALU } else { ALU }
    }

    fn find(scene: &Scene) -> Option<Match> {
        let (dst, root) = scene.result?;
        let Def::Alu(op, width, [a, b]) = scene.values[root].def else { return None };
        let mut sum = Sum { scene, width, terms: Vec::new(), offset: 0, parts: Vec::new() };
        match (op, scene.values.constant(b.id)) {
            (AluOp::Add, _) => sum.add_all([a.id, b.id])?,
            (AluOp::Mul, Some(factor @ (3 | 5 | 9))) => {
                sum.terms = vec![(a.id, 0), (a.id, (factor - 1).ilog2())];
                sum.parts.push(root);
            }
            _ => return None,
        }
        sum.terms.sort_by_key(|term| term.1);
        let (&(_, shift), count, offset) = (sum.terms.last()?, sum.terms.len(), sum.offset);
        (!sum.parts.is_empty() && (count == 2 || shift != 0)).then_some(())?;
        let doubt = sum.is_slower(root).then_some("it would lengthen a long chain");
        let inputs = sum.terms.iter().map(|term| term.0);
        let found = Match::of(scene, sum.parts, inputs, move |held| {
            let (base, index) = ((count == 2).then_some(held[0].base), held[count - 1].base);
            Self { width, dst, base, index, shift, offset }
        });
        Some(Match { doubt, ..found })
    }

    fn samples() -> Vec<Self> {
        let [dst, base, index, ..] = REGS;
        let mut samples = Vec::new();
        for width in WIDTHS {
            let shapes = [(Some(base), 0), (Some(base), 1), (Some(base), 3), (None, 1), (None, 2)];
            for (base, shift) in shapes {
                let offsets = [0, 127, 128, -129, 4096, -4097, 0xff_ffff, 1 << 24, i32::MAX, i32::MIN];
                samples.extend(offsets.map(|offset| Self { width, dst, base, index, shift, offset }));
            }
        }
        samples
    }
}

/// A sum that is being taken apart.
struct Sum<'a> {
    scene: &'a Scene<'a>,
    width: Width,
    /// At most two values, each with its shift. At most one is shifted.
    terms: Vec<(ValueId, u32)>,
    offset: i32,
    /// The values that were taken apart.
    parts: Vec<ValueId>,
}

impl Sum<'_> {
    /// How far before the sum a part may be computed. An older one's operands are seldom still there.
    const REACH: u32 = 8;

    /// How many cycles make a chain that is likely to set the program's pace.
    const LONG: u32 = 16;

    /// One term may come late, and need only one more addition. On Zen, a `lea` with a scale or
    /// three terms takes two cycles from every one.
    fn is_slower(&self, root: ValueId) -> bool {
        let depth = |value: ValueId| self.scene.values[value].timing.depth;
        let latest = self.terms.iter().map(|term| depth(term.0)).max().unwrap_or(0);
        self.scene.settings.cpu.arch() == Arch::X86_64 && latest >= Self::LONG && latest + 2 > depth(root)
    }

    fn add_all(&mut self, operands: [ValueId; 2]) -> Option<()> {
        match operands.map(|operand| self.constant(operand)) {
            [_, Some(offset)] | [Some(offset), _] => {
                self.offset = offset;
                let other = operands.into_iter().find(|&one| self.constant(one).is_none())?;
                let inner = self.addends(other);
                match inner.filter(|both| both.iter().all(|&one| self.scene.values.constant(one).is_none())) {
                    Some(both) => {
                        self.parts.push(other);
                        both.into_iter().for_each(|one| self.add(one));
                    }
                    None => self.add(other),
                }
            }
            _ => operands.into_iter().for_each(|one| self.add(one)),
        }
        Some(())
    }

    fn add(&mut self, mut value: ValueId) {
        if let Some([inner, number]) = self.addends(value).filter(|_| self.offset == 0)
            && let Some(offset) = self.constant(number)
        {
            self.parts.push(value);
            (value, self.offset) = (inner, offset);
        }
        let may_scale = self.terms.iter().all(|term| term.1 == 0);
        match self.scene.values.shift(value, AluOp::Lsh) {
            Some((width, index, shift @ 1..=3)) if may_scale && self.is_part(value, width) => {
                self.parts.push(value);
                self.terms.push((index.id, shift));
            }
            _ => self.terms.push((value, 0)),
        }
    }

    fn is_part(&self, value: ValueId, width: Width) -> bool {
        let is_near = self.scene.near(value).is_some_and(|at| self.scene.at.0 - at.0 <= Self::REACH);
        is_near && width.bits() >= self.width.bits()
    }

    fn addends(&self, value: ValueId) -> Option<[ValueId; 2]> {
        let Def::Alu(AluOp::Add, width, [a, b]) = self.scene.values[value].def else { return None };
        self.is_part(value, width).then_some([a.id, b.id])
    }

    fn constant(&self, value: ValueId) -> Option<i32> {
        i32::try_from(self.width.size().sign_extend(self.scene.values.constant(value)?)).ok()
    }
}

impl fmt::Display for Lea {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { width, dst, base, index, shift, offset } = *self;
        let base = base.map_or(String::new(), |base| format!("%{base}+"));
        write!(f, "lea{} %{dst}, [{base}%{index}*{}{offset:+}]", width.bits(), 1 << shift)
    }
}
