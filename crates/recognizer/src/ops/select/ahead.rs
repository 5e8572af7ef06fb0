//! Computes what the arms of a branch would, ahead of it and in free registers.

use kopsc_isa::{Insn, InsnId, Operand, Reg, RegSet, Size, UnaryOp, Wide, Width};

use crate::ops::proof::Proof;
use crate::scene::Scene;

pub(super) struct Ahead<'a> {
    scene: &'a Scene<'a>,
    free: RegSet,
    /// The width of the select.
    width: Width,
    pub steps: Proof,
}

impl<'a> Ahead<'a> {
    pub fn new(scene: &'a Scene<'a>, free: RegSet, width: Width) -> Self {
        Self { scene, free, width, steps: Proof::default() }
    }

    /// What an arm leaves in `dst`.
    pub fn run(&mut self, arm: &[InsnId], dst: Reg) -> Option<Operand> {
        let free = self.free;
        // Where the value of each register is, and the registers that the arm has written.
        let (mut places, mut named) = (Vec::from_iter(Reg::all()), RegSet::NONE);
        for (index, &at) in arm.iter().enumerate() {
            let insn = *self.scene.body.insn(at);
            let written = insn.writes().iter().next()?;
            let is_result = written == dst && index + 1 == arm.len();
            let old = places[written.index()];
            let is_own = free.without(self.free).contains(old)
                && named.iter().all(|other| other == written || places[other.index()] != old);
            named = named.with(written);
            let place = |reg: Reg| places[reg.index()];
            places[written.index()] = match insn {
                Insn::Unary { op: UnaryOp::ZeroExtend(size), src, .. }
                    if size == Size::B8 || is_result && size == self.width.size() =>
                {
                    place(src)
                }
                Insn::Set { value: Wide::Const(number), .. }
                    if is_result && immediate(self.width, number).is_some() =>
                {
                    return immediate(self.width, number);
                }
                _ => {
                    let new = if is_own { old } else { self.spare()? };
                    self.compute(insn, new, place);
                    new
                }
            };
        }
        Some(Operand::Reg(places[dst.index()]))
    }

    fn spare(&mut self) -> Option<Reg> {
        let spare = self.free.iter().next()?;
        self.free = self.free.without(spare.into());
        Some(spare)
    }

    fn compute(&mut self, insn: Insn, new: Reg, place: impl Fn(Reg) -> Reg) {
        match insn {
            Insn::Alu { op, width, dst, src } => {
                self.steps.copy(new, place(dst));
                self.steps.alu(op, width, new, src.reg().map_or(src, |src| Operand::Reg(place(src))));
            }
            Insn::Unary { op, src, .. } => self.steps.0.push(Insn::Unary { op, dst: new, src: place(src) }),
            Insn::Set { value, .. } => self.steps.0.push(Insn::Set { dst: new, value }),
            _ => unreachable!("an arm has no other work"),
        }
    }
}

/// A number as the operand of a select.
pub(super) fn immediate(width: Width, number: u64) -> Option<Operand> {
    i32::try_from(width.size().sign_extend(number)).ok().map(Operand::Imm)
}
