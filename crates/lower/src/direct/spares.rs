//! Uses the registers that bytecode leaves idle: for hot stack slots, and in the place of those that
//! would have to be saved.

use std::collections::BTreeMap;
use std::ops::Range;

use kopsc_isa::{Operand, Reg, RegSet, Size};

use super::graph::{self, Blocks};
use super::operands::overlap;
use super::{Block, Op, Target, live};

/// The most slots that are considered: one for each bit of a word.
const MAX_SLOTS: usize = 64;
/// The accesses that a slot needs to be worth saving and restoring one more register.
const SAVE_COST: u64 = 4;

/// Private bytes that are only loaded and stored whole, from their first byte on.
#[derive(Clone, Default)]
struct Slot {
    offset: i32,
    /// Its accesses, with those in loops counted many times.
    weight: u64,
    /// The registers that it is loaded to or stored from.
    partners: RegSet,
    /// The registers, and the other slots, that it cannot share a register with.
    rival_regs: RegSet,
    rival_slots: u64,
}

/// How the bytes from one offset on are used.
struct Usage {
    end: i32,
    widest_load: Size,
    narrowest_store: Size,
    is_plain: bool,
    weight: u64,
}

fn members(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}

/// The slots that a register could stand for, the hottest first.
fn candidates(blocks: &Blocks, target: &Target) -> Vec<Slot> {
    let mut usages: BTreeMap<i32, Usage> = BTreeMap::new();
    for block in blocks.values() {
        for (op, access) in
            block.steps.iter().flat_map(|step| step.op.accesses().map(|a| (step.op, a)))
        {
            let Some(Range { start, end }) = access.frame_bytes() else { continue };
            let fresh = Usage {
                end,
                widest_load: Size::B1,
                narrowest_store: Size::B8,
                is_plain: true,
                weight: 0,
            };
            let usage = usages.entry(start).or_insert(fresh);
            usage.end = usage.end.max(end);
            usage.weight += 8_u64.pow(block.depth.min(8));
            match op {
                _ if !target.is_private(access) => usage.is_plain = false,
                Op::Load { size, .. } => usage.widest_load = usage.widest_load.max(size),
                Op::Store { size, .. } => usage.narrowest_store = usage.narrowest_store.min(size),
                _ => usage.is_plain = false,
            }
        }
    }
    let is_alone = |start: i32, usage: &Usage| {
        usages.iter().all(|(&other, their)| {
            other == start || !overlap(&(start..usage.end), &(other..their.end))
        })
    };
    let is_whole = |usage: &Usage| usage.is_plain && usage.widest_load <= usage.narrowest_store;
    let fit = usages.iter().filter(|&(&start, usage)| is_whole(usage) && is_alone(start, usage));
    let mut slots: Vec<Slot> = fit
        .map(|(&offset, usage)| Slot { offset, weight: usage.weight, ..Slot::default() })
        .collect();
    slots.sort_by_key(|slot| std::cmp::Reverse(slot.weight));
    slots.truncate(MAX_SLOTS);
    slots
}

/// The candidates by their offsets.
struct Numbers(BTreeMap<i32, usize>);

impl Numbers {
    /// The candidate that an operation loads or stores.
    fn of(&self, op: Op) -> Option<usize> {
        self.0.get(&op.accesses().next()?.frame_bytes()?.start).copied()
    }

    /// The candidates that are live before an operation.
    fn before(&self, op: Op, after: u64) -> u64 {
        match (op, self.of(op)) {
            (Op::Store { .. }, Some(slot)) => after & !(1 << slot),
            (_, Some(slot)) => after | 1 << slot,
            (_, None) => after,
        }
    }
}

/// Two values are rivals if one is written while the other is live, unless it is a copy of it.
fn find_rivals(blocks: &Blocks, target: &Target, numbers: &Numbers, slots: &mut [Slot]) {
    let through = |block: &Block, live: &mut u64| {
        *live = block.steps.iter().rfold(*live, |live, step| numbers.before(step.op, live));
    };
    let ends = graph::solve_backward(blocks, 0, |all, more| *all |= more, through);
    for (block, mut live) in blocks.values().iter().zip(ends) {
        for step in block.steps.iter().rev() {
            let own = numbers.of(step.op);
            let copied = match step.op {
                Op::Load { size: Size::B8, dst, .. } => own.map(|_| dst),
                Op::Store { src, .. } => own.and(src.reg()),
                _ => None,
            };
            let (copied, written) = (RegSet::from_iter(copied), target.writes(step.op));
            let others = own.map_or(live, |own| live & !(1 << own));
            for slot in members(others) {
                slots[slot].rival_regs = slots[slot].rival_regs.union(written);
            }
            if let Some(own) = own {
                let is_store = matches!(step.op, Op::Store { .. });
                let met = if is_store {
                    step.live
                } else if live >> own & 1 == 1 {
                    written
                } else {
                    RegSet::NONE
                };
                let slot = &mut slots[own];
                slot.rival_regs = slot.rival_regs.union(met.without(copied));
                slot.rival_slots |= if is_store { others } else { 0 };
                slot.partners = slot.partners.union(copied);
            }
            live = numbers.before(step.op, live);
        }
    }
}

/// Keeps hot slots in registers. Tells whether it found any.
pub(super) fn promote_slots(blocks: &mut Blocks, target: &Target) -> bool {
    let mut slots = candidates(blocks, target);
    if slots.is_empty() {
        return false;
    }
    let numbers =
        Numbers(slots.iter().enumerate().map(|(number, slot)| (slot.offset, number)).collect());
    live::annotate(blocks, target);
    find_rivals(blocks, target, &numbers, &mut slots);

    let mut paid_for = target.volatile.union(target.written(blocks));
    let mut homes: Vec<Option<Reg>> = Vec::new();
    for (number, slot) in slots.iter().enumerate() {
        let is_rival = |other: usize| {
            slot.rival_slots >> other & 1 == 1 || slots[other].rival_slots >> number & 1 == 1
        };
        let taken = (0..number).filter(|&other| is_rival(other)).filter_map(|other| homes[other]);
        let unavailable = slot.rival_regs.union(taken.collect());
        let dear = if slot.weight >= SAVE_COST { target.saved } else { RegSet::NONE };
        let choices = [slot.partners.intersection(paid_for), paid_for, dear];
        let home = choices.into_iter().find_map(|regs| regs.without(unavailable).iter().next());
        paid_for = paid_for.union(RegSet::from_iter(home));
        homes.push(home);
    }
    for step in blocks.values_mut().iter_mut().flat_map(|block| &mut block.steps) {
        step.op = match (step.op, numbers.of(step.op).and_then(|slot| homes[slot])) {
            (Op::Load { size, signed, dst, .. }, Some(home)) => Op::extend(size, signed, dst, home),
            (Op::Store { src: Operand::Reg(src), .. }, Some(home)) => Op::copy(home, src),
            (Op::Store { src: Operand::Imm(imm), size, .. }, Some(dst)) => {
                Op::Const { dst, value: size.truncate(i64::from(imm) as u64) }
            }
            (op, _) => op,
        };
    }
    homes.iter().any(Option::is_some)
}

/// Puts an unused register that calls destroy in the place of each saved one that outlives no call.
pub(super) fn avoid_saves(blocks: &mut Blocks, target: &Target) {
    live::annotate(blocks, target);
    let (mut used, mut kept) = (RegSet::from(Reg::R0), RegSet::NONE);
    for block in blocks.values() {
        used = used.union(block.end.reads());
        for step in &block.steps {
            used = used.union(step.op.reads()).union(step.op.results());
            if matches!(step.op, Op::Call { .. }) {
                kept = kept.union(step.live);
            }
        }
    }
    let movable = target.saved.intersection(used).without(kept);
    let pairs: Vec<(Reg, Reg)> = movable.iter().zip(target.volatile.without(used).iter()).collect();
    let new = |reg: Reg| pairs.iter().find(|pair| pair.0 == reg).map_or(reg, |pair| pair.1);
    for block in blocks.values_mut() {
        block.steps.iter_mut().for_each(|step| step.op.visit(|reg, _| *reg = new(*reg)));
        block.end.rename(new);
    }
}
