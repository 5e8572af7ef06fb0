//! Finds branches that only choose a value for one register.

use kopsc_isa::{AluOp, BlockId, Insn, InsnId, Operand, Reg, RegSet, Size, UnaryOp, Wide, Width};
use kopsc_verifier::Agreed;

use super::Select;
use crate::cost;
use crate::ops::proof::Proof;
use crate::scene::{Match, Scene, Step};
use crate::values::Timing;

/// The most instructions of an arm, and of those the most that are more than moves.
const MAX_INSNS: usize = 4;
const MAX_OPERATIONS: usize = 2;
/// What a branch is expected to cost beyond its instructions, by being taken or mispredicted.
const RISK: u32 = 3;
/// By how many cycles a comparison may come later than the values that it chooses from.
const MAX_DELAY: u32 = 12;

pub(super) fn find(scene: &Scene) -> Option<Match> {
    let Insn::Branch { cond, width: compared, lhs, rhs, .. } = *scene.body.insn(scene.at) else {
        return None;
    };
    let facts = scene.body.facts(scene.at);
    (facts.jumps && facts.falls).then_some(())?;
    let (arms, join) = shape(scene)?;
    let insns = arms.map(|arm| arm.map_or(Some(Vec::new()), |arm| work(scene, arm)));
    let insns = [insns[0].as_deref()?, insns[1].as_deref()?];
    let all = || insns.into_iter().flatten().map(|&at| scene.body.insn(at));
    let after = scene.liveness.before(join);
    let written = all().fold(RegSet::NONE, |all, insn| all.union(insn.writes()));
    let dst = written.intersection(after.regs).iter().next()?;
    let tested = scene.body.insn(scene.at).reads();
    let read = all().fold(RegSet::NONE, |all, insn| all.union(insn.reads()));
    (written.intersection(after.regs) == dst.into() && !read.union(tested).contains(Reg::FP)).then_some(())?;

    let free = scene.after.free().intersection(after.free()).without(tested);
    let is_clean = insns.iter().all(|arm| leaves_32_bits(scene, arm, dst));
    let has_narrow_move = all().any(|insn| matches!(insn, Insn::Unary { op: UnaryOp::ZeroExtend(Size::B4), .. }));
    let is_narrow = is_clean || has_narrow_move && !after.upper.contains(dst);
    let width = if is_narrow { Width::W32 } else { Width::W64 };
    let mut ahead = Ahead { scene, free, width, steps: Proof::default() };
    let values = ahead.run(insns[0], dst).zip(ahead.run(insns[1], dst));
    let arms: Vec<BlockId> = arms.into_iter().flatten().collect();
    let is_speculative = !ahead.steps.0.is_empty();
    let mut steps: Vec<Step> = ahead.steps.0.into_iter().map(Step::Plain).collect();
    steps.extend(values.map(|values| {
        let (then, otherwise) = with_constants(scene, width, values);
        Step::Operation(Select { cond, compared, lhs, rhs, width, dst, then, otherwise }.into())
    }));
    steps.extend(way_on(scene, &arms, join).map(Step::Plain));
    Some(Match {
        credit: RISK + work_saved(scene, &arms),
        doubt: doubt(scene, tested, read.with(dst).intersection(scene.after.regs), is_speculative),
        obstacle: match values {
            None => Some("no register is free for it"),
            Some(_) => insns.into_iter().flatten().find_map(|&at| pointer_arithmetic(scene, at)),
        },
        narrowed: (is_narrow && !is_clean).then_some(dst),
        arms: Some((arms, join)),
        ..Match::new(scene.at, Vec::new(), move |_| steps.clone())
    })
}

/// The arm of each way, the jump's first, and the block where they meet.
fn shape(scene: &Scene) -> Option<([Option<BlockId>; 2], BlockId)> {
    let blocks = &scene.body.flow().blocks;
    let (taken, next) = blocks[scene.block].taken.zip(blocks[scene.block].next)?;
    let beyond = |arm: BlockId| {
        let mut successors = blocks[arm].successors();
        successors.next().filter(|_| scene.ways_in[arm] == 1 && successors.next().is_none())
    };
    match (beyond(taken), beyond(next)) {
        (_, Some(join)) if join == taken => Some(([None, Some(next)], join)),
        (Some(join), _) if join == next => Some(([Some(taken), None], join)),
        (Some(join), Some(other)) if join == other => Some(([Some(taken), Some(next)], join)),
        _ => None,
    }
}

/// The instructions of an arm, if they are few and cheap, and have no effect on memory.
fn work(scene: &Scene, arm: BlockId) -> Option<Vec<InsnId>> {
    use AluOp::{Add, And, Arsh, Lsh, Or, Rsh, Sub, Xor};
    let (mut work, mut operations) = (Vec::new(), 0);
    for at in scene.body.flow().blocks[arm].insns().filter(|&at| !scene.draft[at].is_removed) {
        match scene.body.insn(at) {
            Insn::Filler | Insn::Jump { .. } => continue,
            Insn::Unary { op: UnaryOp::ZeroExtend(Size::B4 | Size::B8), .. }
            | Insn::Set { value: Wide::Const(_), .. } => {}
            Insn::Alu { op: Add | Sub | And | Or | Xor | Lsh | Rsh | Arsh, .. }
            | Insn::Unary { .. } => operations += 1,
            _ => return None,
        }
        work.push(at);
        (work.len() <= MAX_INSNS && operations <= MAX_OPERATIONS).then_some(())?;
    }
    Some(work)
}

/// Whether an arm is sure to leave the upper half of a register clear.
fn leaves_32_bits(scene: &Scene, arm: &[InsnId], dst: Reg) -> bool {
    let mut insns = arm.iter().map(|&at| scene.body.insn(at));
    match insns.rfind(|insn| insn.writes().contains(dst)) {
        None => scene.exit[dst.index()].is_some_and(|old| scene.values[old].possible >> 32 == 0),
        Some(Insn::Alu { width, .. }) => *width == Width::W32,
        Some(Insn::Unary { op: UnaryOp::ZeroExtend(size), .. }) => *size < Size::B8,
        Some(Insn::Set { value: Wide::Const(number), .. }) => number >> 32 == 0,
        Some(_) => false,
    }
}

/// Computes what the arms would, ahead of the branch and in free registers.
struct Ahead<'a> {
    scene: &'a Scene<'a>,
    free: RegSet,
    /// The width of the select.
    width: Width,
    steps: Proof,
}

impl Ahead<'_> {
    /// What an arm leaves in `dst`.
    fn run(&mut self, arm: &[InsnId], dst: Reg) -> Option<Operand> {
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

fn immediate(width: Width, number: u64) -> Option<Operand> {
    i32::try_from(width.size().sign_extend(number)).ok().map(Operand::Imm)
}

/// A choice between two constants says so, even if one was set before the branch.
fn with_constants(scene: &Scene, width: Width, values: (Operand, Operand)) -> (Operand, Operand) {
    let constant = |operand: Operand| match operand {
        Operand::Imm(_) => Some(operand),
        Operand::Reg(reg) if scene.after.regs.contains(reg) => {
            immediate(width, scene.values.constant(scene.exit[reg.index()]?)?)
        }
        Operand::Reg(_) => None,
    };
    let has_immediate = values.0.reg().is_none() || values.1.reg().is_none();
    constant(values.0).zip(constant(values.1)).filter(|_| has_immediate).unwrap_or(values)
}

/// The jump to where the arms met, unless only they lie in between.
fn way_on(scene: &Scene, arms: &[BlockId], join: BlockId) -> Option<Insn> {
    let blocks = &scene.body.flow().blocks;
    let mut next = scene.at.next();
    while let Some(&arm) = arms.iter().find(|&&arm| blocks[arm].first == next) {
        next = blocks[arm].last.next();
    }
    let target = blocks[join].first;
    (next != target).then_some(Insn::Jump { target })
}

/// Each arm runs half the time. A move in an arm is one that no emitter can drop.
fn work_saved(scene: &Scene, arms: &[BlockId]) -> u32 {
    let insns = arms.iter().flat_map(|&arm| scene.body.flow().blocks[arm].insns());
    let insns = insns.map(|at| scene.body.insn(at)).filter(|insn| **insn != Insn::Filler);
    insns.map(|insn| cost::of_insn(insn, scene.settings.cpu).max(cost::ALU)).sum::<u32>() / 2
}

fn pointer_arithmetic(scene: &Scene, at: InsnId) -> Option<&'static str> {
    let is_sum = matches!(scene.body.insn(at), Insn::Alu { .. });
    let has_pointer = scene.body.facts(at).pointers != Agreed::One([false; 2]);
    (is_sum && has_pointer).then_some("an arm computes with a pointer")
}

/// A predicted branch lets the processor go on without the comparison, and a select does not.
fn doubt(scene: &Scene, tested: RegSet, chosen: RegSet, is_speculative: bool) -> Option<&'static str> {
    let timing = |regs: RegSet| {
        let values = regs.iter().filter_map(|reg| scene.exit[reg.index()]);
        values.map(|value| scene.values[value].timing).fold(Timing::default(), Timing::max)
    };
    let (tested, chosen) = (timing(tested), timing(chosen));
    let is_in_loop = scene.body.flow().blocks[scene.block].inside.is_some();
    if is_in_loop && (tested.is_carried || chosen.is_carried && is_speculative) {
        Some("each round of the loop would wait for the one before")
    } else {
        (tested.depth > chosen.depth + MAX_DELAY).then_some("it would wait for a late comparison")
    }
}
