//! Finds branches that only choose a value for one register.

use kopsc_isa::{AluOp, BlockId, Insn, InsnId, Operand, Reg, RegSet, Size, UnaryOp, Wide, Width};
use kopsc_verifier::Agreed;

use super::Select;
use super::ahead::{Ahead, immediate};
use crate::cost;
use crate::plan::NO_REGISTER;
use crate::scene::{Match, Scene, Step};
use crate::values::Timing;

/// The most instructions of an arm, and of those the most that are more than moves.
const MAX_INSNS: usize = 4;
const MAX_OPERATIONS: usize = 2;
/// What a branch is expected to cost beyond its instructions, by being taken or mispredicted.
const RISK: u32 = 3;
/// The same, if a profile has found it erratic.
const MISSES: u32 = 16;
/// By how many cycles a comparison may come later than the values that it chooses from.
const MAX_DELAY: u32 = 12;

pub(super) fn find(scene: &Scene) -> Option<Match> {
    let Insn::Branch { cond, width: compared, lhs, rhs, .. } = *scene.body.insn(scene.at) else {
        return None;
    };
    let Choice { arms, join, work, dst, read } = Choice::new(scene)?;
    let (tested, after) = (scene.body.insn(scene.at).reads(), scene.liveness.before(join));
    let is_clean = work.iter().all(|arm| leaves_32_bits(scene, arm, dst));
    let is_narrow = is_clean || !after.upper.contains(dst) && has_narrow_move(scene, &work);
    let width = if is_narrow { Width::W32 } else { Width::W64 };
    let free = scene.after.free().intersection(after.free()).without(tested);
    let mut ahead = Ahead::new(scene, free, width);
    let values = ahead.run(&work[0], dst).zip(ahead.run(&work[1], dst));
    let constants = values.and_then(|values| constants(scene, width, values));
    let select = constants.or(values).map(|(then, otherwise)| {
        Step::Operation(Select { cond, compared, lhs, rhs, width, dst, then, otherwise }.into())
    });
    let is_speculative = !ahead.steps.0.is_empty();
    let steps = ahead.steps.0.into_iter().map(Step::Plain).chain(select);
    let steps: Vec<Step> = steps.chain(way_on(scene, &arms, join).map(Step::Plain)).collect();
    let folded = if constants.is_some_and(|own| Some(own) != values) { cost::ALU } else { 0 };
    let counts = scene.body.program.program().branches.get(&scene.at).copied().unwrap_or_default();
    let doubt = match counts {
        _ if counts.is_erratic() => None,
        _ if counts.is_steady() && is_speculative => Some("the profile has it go one way"),
        _ => doubt(scene, tested, read.with(dst).intersection(scene.after.regs), is_speculative),
    };
    Some(Match {
        credit: if counts.is_erratic() { MISSES } else { RISK } + work_saved(scene, &arms) + folded,
        doubt,
        obstacle: match select {
            None => Some(NO_REGISTER),
            Some(_) => work.iter().flatten().find_map(|&at| pointer_arithmetic(scene, at)),
        },
        narrowed: (is_narrow && !is_clean).then_some(dst),
        arms: Some((arms, join)),
        ..Match::new(scene.at, Vec::new(), move |_| steps.clone())
    })
}

/// A branch whose two ways differ in one register alone when they meet again.
struct Choice {
    arms: Vec<BlockId>,
    join: BlockId,
    /// The instructions on each way, the jump's first.
    work: [Vec<InsnId>; 2],
    dst: Reg,
    /// The registers that they read.
    read: RegSet,
}

impl Choice {
    fn new(scene: &Scene) -> Option<Self> {
        let facts = scene.body.facts(scene.at);
        (facts.jumps && facts.falls).then_some(())?;
        let (arms, join) = shape(scene)?;
        let [taken, next] = arms.map(|arm| arm.map_or(Some(Vec::new()), |arm| work(scene, arm)));
        let work = [taken?, next?];
        let (mut read, mut written) = (RegSet::NONE, RegSet::NONE);
        for insn in work.iter().flatten().map(|&at| scene.body.insn(at)) {
            (read, written) = (read.union(insn.reads()), written.union(insn.writes()));
        }
        let differing = written.intersection(scene.liveness.before(join).regs);
        let dst = differing.iter().next().filter(|&dst| differing == dst.into())?;
        let has_frame = read.union(scene.body.insn(scene.at).reads()).contains(Reg::FP);
        (!has_frame).then(|| Self { arms: arms.into_iter().flatten().collect(), join, work, dst, read })
    }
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

fn has_narrow_move(scene: &Scene, work: &[Vec<InsnId>]) -> bool {
    let mut insns = work.iter().flatten().map(|&at| scene.body.insn(at));
    insns.any(|insn| matches!(insn, Insn::Unary { op: UnaryOp::ZeroExtend(Size::B4), .. }))
}

/// A choice between two constants says so, even if one was set before the branch.
fn constants(scene: &Scene, width: Width, values: (Operand, Operand)) -> Option<(Operand, Operand)> {
    let constant = |operand: Operand| match operand {
        Operand::Imm(_) => Some(operand),
        Operand::Reg(reg) if scene.after.regs.contains(reg) => {
            immediate(width, scene.values.constant(scene.exit[reg.index()]?)?)
        }
        Operand::Reg(_) => None,
    };
    let has_immediate = values.0.reg().is_none() || values.1.reg().is_none();
    constant(values.0).zip(constant(values.1)).filter(|_| has_immediate)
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
    } else if tested.steered_by.is_some() && tested.steered_by == chosen.choice {
        Some("each step of a search would wait for the load of the one before")
    } else {
        (tested.depth > chosen.depth + MAX_DELAY).then_some("it would wait for a late comparison")
    }
}
