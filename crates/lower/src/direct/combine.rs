//! Joins an operation with the only one that uses its result, where the machine has one instruction
//! for both: three-register forms, addressing modes, and shifted or loaded operands.

use kopsc_isa::{AluOp, Cond, Operand, Reg, RegSet, Size, UnaryOp, Width};
use kopsc_recognizer::{EInsn, Lea};

use super::graph::Blocks;
use super::operands::{Access, Role, commutes, overlap, shifts};
use super::{End, Op, Place, Source, Step, Target, live};

/// How far back a definition is looked for.
const WINDOW: usize = 24;

/// The step that gave a register its value, which nothing has read since.
struct Definition {
    index: usize,
    op: Op,
    /// What the steps after it read, and write.
    read: RegSet,
    written: RegSet,
}

/// The steps of a block so far, each with the registers that it reads and writes.
struct Combiner<'a> {
    target: &'a Target<'a>,
    steps: Vec<(Step, RegSet, RegSet)>,
}

/// Needs [`Step::live`], and leaves it stale.
pub(super) fn combine(blocks: &mut Blocks, target: &Target) {
    let ends = live::at_ends(blocks, target);
    for (block, live) in blocks.values_mut().iter_mut().zip(ends) {
        let mut combiner = Combiner { target, steps: Vec::with_capacity(block.steps.len()) };
        block.steps.drain(..).for_each(|step| combiner.add(step));
        while let Some(end) = combiner.shorter_end(block.end, live) {
            block.end = end;
        }
        block.steps.extend(
            combiner.steps.into_iter().map(|entry| entry.0).filter(|step| !step.op.does_nothing()),
        );
    }
}

impl Combiner<'_> {
    fn entry(&self, step: Step) -> (Step, RegSet, RegSet) {
        (step, step.op.reads(), self.target.writes(step.op))
    }

    fn definition(&self, reg: Reg) -> Option<Definition> {
        let (mut read, mut written) = (RegSet::NONE, RegSet::NONE);
        for (index, &(step, reads, writes)) in self.steps.iter().enumerate().rev().take(WINDOW) {
            if writes.contains(reg) {
                let definition = Definition { index, op: step.op, read, written };
                return (step.op.free_result() == Some(reg)).then_some(definition);
            }
            (!reads.contains(reg)).then_some(())?;
            (read, written) = (read.union(reads), written.union(writes));
        }
        None
    }

    /// Whether a definition would give the same after all the steps so far. Loads from memory that
    /// others can write stay in order, and pass no atomic operation: programs make one on their own
    /// stack to get a barrier.
    fn can_sink(&self, definition: &Definition) -> bool {
        let passes = |load: Access, step: &(Step, RegSet, RegSet)| match load.frame_bytes() {
            Some(bytes) if self.target.is_private(load) => {
                let written = step.0.op.accesses().filter(|access| access.writes);
                !written.filter_map(Access::frame_bytes).any(|other| overlap(&bytes, &other))
            }
            _ => {
                let is_barrier = matches!(step.0.op, Op::Call { .. } | Op::Atomic { .. });
                !is_barrier && step.0.op.accesses().all(|access| self.target.is_private(access))
            }
        };
        let later = &self.steps[definition.index + 1..];
        definition.op.reads().intersection(definition.written) == RegSet::NONE
            && definition.op.accesses().all(|load| later.iter().all(|step| passes(load, step)))
    }

    /// `x += a; x += y; x += b` is `x += y; x += a + b`, which is one step less to wait for.
    fn gather_constants(&mut self, op: Op) -> Option<Op> {
        let Op::Binary { op: AluOp::Add, width, dst, lhs, rhs: Source::Imm(last) } = op else {
            return None;
        };
        (dst == lhs).then_some(())?;
        for index in (0..self.steps.len()).rev().take(WINDOW) {
            let (step, reads, writes) = self.steps[index];
            match step.op {
                _ if !reads.union(writes).contains(dst) || step.op.does_nothing() => {}
                Op::Binary { op: AluOp::Add, width: own, dst: sum, lhs, rhs }
                    if (own, sum) == (width, dst) =>
                {
                    let Source::Imm(first) = rhs else {
                        (lhs == dst && is_plain_input(step.op, dst)).then_some(())?;
                        continue;
                    };
                    let rhs = Source::Imm(i32::try_from(first.checked_add(last)?).ok()?.into());
                    self.target.machine.has_source(AluOp::Add, width, rhs).then_some(())?;
                    self.steps[index] = self.entry(Step { op: Op::copy(dst, lhs), ..step });
                    return Some(Op::Binary { op: AluOp::Add, width, dst, lhs: dst, rhs });
                }
                _ => return None,
            }
        }
        None
    }

    fn add(&mut self, mut step: Step) {
        step.op = self.gather_constants(step.op).unwrap_or(step.op);
        'joined: loop {
            let last_reads = step.op.reads().without(step.live.without(step.op.results()));
            for reg in
                last_reads.iter().filter(|&reg| reg != Reg::FP && is_plain_input(step.op, reg))
            {
                let Some(definition) = self.definition(reg) else { continue };
                let Some(op) = self.joined(definition.op, step.op, reg) else { continue };
                if self.can_sink(&definition) {
                    let (first, ..) = self.steps.remove(definition.index);
                    step = Step { op, origin: origin_of_both(first, step), ..step };
                    continue 'joined;
                }
                if can_hoist(step.op, reg, &definition) {
                    let origin = origin_of_both(self.steps[definition.index].0, step);
                    self.steps[definition.index] = self.entry(Step { op, origin, ..step });
                    return;
                }
            }
            return self.steps.push(self.entry(step));
        }
    }

    /// One operation for `first`, and for `second`, which reads its result `reg` once.
    fn joined(&self, first: Op, second: Op, reg: Reg) -> Option<Op> {
        if let Some((_, src)) = first.as_copy() {
            return Some(
                second.renamed(Role::Input, |input| if input == reg { src } else { input }),
            );
        }
        if let Some((dst, _)) = second.as_copy() {
            return Some(first.renamed(Role::Result, |_| dst));
        }
        match (first, second) {
            (Op::Const { value, .. }, Op::Store { size, to, src }) if src == Operand::Reg(reg) => {
                Some(Op::Store {
                    size,
                    to,
                    src: Operand::Imm(size.sign_extend(value).try_into().ok()?),
                })
            }
            (
                Op::Load { size, from, .. },
                Op::Unary { op: UnaryOp::SignExtend(cut, Width::W64), dst, .. },
            ) => (cut == size).then_some(Op::Load { size, signed: true, dst, from }),
            (_, Op::Binary { op, width, dst, lhs, rhs: Source::Reg(rhs) }) => {
                let lhs = if rhs == reg { lhs } else { commutes(op).then_some(rhs)? };
                let rhs = as_source(first, width)?;
                self.target.machine.has_source(op, width, rhs).then_some(Op::Binary {
                    op,
                    width,
                    dst,
                    lhs,
                    rhs,
                })
            }
            _ => {
                let mut is_moved = false;
                let moved = second.map_places(|access| {
                    let place = moved_place(first, access.place, reg);
                    let place = place.filter(|&place| self.target.can_move(access, place));
                    is_moved |= place.is_some();
                    place.unwrap_or(access.place)
                });
                moved.filter(|_| is_moved)
            }
        }
    }

    /// A branch that does the work of a step, which is removed. `live` is what its targets read.
    fn shorter_end(&mut self, end: End, live: RegSet) -> Option<End> {
        let End::Branch { cond, width, lhs, rhs, then, otherwise } = end else { return None };
        (!live.contains(lhs) && rhs != Operand::Reg(lhs)).then_some(())?;
        let definition = self.definition(lhs).filter(|definition| self.can_sink(definition))?;
        let shorter = match (definition.op, rhs) {
            (Op::Unary { op: UnaryOp::ZeroExtend(Size::B8), src, .. }, _) => {
                End::Branch { cond, width, lhs: src, rhs, then, otherwise }
            }
            // Extending the sign keeps both orders, and an immediate is extended likewise.
            (
                Op::Unary { op: UnaryOp::SignExtend(Size::B4, Width::W64), src, .. },
                Operand::Imm(_),
            ) => End::Branch { cond, width: Width::W32, lhs: src, rhs, then, otherwise },
            (Op::Binary { op: AluOp::And, width: masked, lhs, rhs: mask, .. }, Operand::Imm(0)) => {
                let (then, otherwise) = match cond {
                    Cond::Ne => (then, otherwise),
                    Cond::Eq => (otherwise, then),
                    _ => return None,
                };
                let rhs = match mask {
                    Source::Reg(reg) => Operand::Reg(reg),
                    Source::Imm(imm) => Operand::Imm(imm.try_into().ok()?),
                    Source::Shifted(..) | Source::Memory(_) => return None,
                };
                let width = if masked == Width::W32 { masked } else { width };
                End::Branch { cond: Cond::Set, width, lhs, rhs, then, otherwise }
            }
            _ => return None,
        };
        self.steps.remove(definition.index);
        Some(shorter)
    }
}

/// Whether `reg` is read once, and any register could be read in its place.
fn is_plain_input(mut op: Op, reg: Reg) -> bool {
    let (mut inputs, mut is_tied) = (0, op.implied_reads().contains(reg));
    op.visit(|named, role| {
        inputs += usize::from(*named == reg && role == Role::Input);
        is_tied |= *named == reg && role == Role::Both;
    });
    inputs == 1 && !is_tied
}

/// Whether an operation could run right after the definition of its input `reg`.
fn can_hoist(op: Op, reg: Reg, definition: &Definition) -> bool {
    let touched = definition.read.union(definition.written);
    op.free_result().is_some_and(|dst| !touched.contains(dst))
        && op.accesses().next().is_none()
        && op.reads().without(reg.into()).intersection(definition.written) == RegSet::NONE
}

/// A copy adds nothing of its own.
fn origin_of_both(first: Step, second: Step) -> Option<kopsc_isa::InsnId> {
    if second.op.as_copy().is_some() { first.origin } else { second.origin }
}

/// The operand that is the result of `op`, in an operation of this width.
fn as_source(op: Op, width: Width) -> Option<Source> {
    match op {
        Op::Load { size, from, .. } if size == width.size() => Some(Source::Memory(from)),
        Op::Binary { op, width: own, lhs, rhs: Source::Imm(count), .. }
            if shifts(op) && own == width =>
        {
            Some(Source::Shifted(lhs, op, count as u8))
        }
        _ => None,
    }
}

/// The place whose address is the result of `op`.
fn as_place(op: Op) -> Option<Place> {
    let (base, index, offset) = match op {
        Op::FrameAddress { offset, .. } => (Reg::FP, None, offset),
        Op::Binary { op: AluOp::Add, width: Width::W64, lhs, rhs, .. } => match rhs {
            Source::Imm(imm) => (lhs, None, imm.try_into().ok()?),
            Source::Reg(index) => (lhs, Some((index, 0)), 0),
            Source::Shifted(index, AluOp::Lsh, shift) => (lhs, Some((index, shift)), 0),
            _ => return None,
        },
        Op::EInsn(EInsn::Lea(Lea { width: Width::W64, base, index, shift, offset, .. })) => {
            (base?, Some((index, shift as u8)), offset)
        }
        _ => return None,
    };
    Some(Place { base, index, offset })
}

/// `place`, with the work of `first`, whose result `reg` it uses.
fn moved_place(first: Op, place: Place, reg: Reg) -> Option<Place> {
    // The other part of the address, with its shift.
    let (shift, other) = match place.index {
        _ if place.base == reg => (0, place.index),
        Some((index, shift)) if index == reg => (shift, Some((place.base, 0))),
        _ => return None,
    };
    let (own, offset) = match (first, as_place(first)) {
        (_, Some(Place { base, index, offset })) => ([Some((base, 0)), index], offset),
        (Op::Binary { op: AluOp::Lsh, width: Width::W64, lhs, rhs: Source::Imm(count), .. }, _) => {
            ([Some((lhs, count as u8)), None], 0)
        }
        _ => return None,
    };
    let offset = offset.checked_mul(1 << shift)?.checked_add(place.offset)?;
    let own = own.into_iter().flatten().map(|(reg, by)| (reg, by + shift));
    let mut parts: Vec<(Reg, u8)> = other.into_iter().chain(own).collect();
    parts.sort_by_key(|&(reg, shift)| (reg != Reg::FP, shift));
    match parts[..] {
        [(base, 0)] => Some(Place::at(base, offset)),
        [(base, 0), index @ (reg, 0..=3)] if reg != Reg::FP => {
            Some(Place { base, index: Some(index), offset })
        }
        _ => None,
    }
}
