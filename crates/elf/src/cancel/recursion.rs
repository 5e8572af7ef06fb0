//! Gives each function that leads into a recursion a copy for each depth that the stack has room
//! for. A call that would go deeper is one of [`OVERFLOW`].
//!
//! So the stack is checked by where the run is, at no cost, and all later stages see calls with no
//! cycle. The sizes of frames are guesses here, and the same for every engine. The real ones are
//! measured in the machine code, which is refused if they do not fit.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::{MAX_CANCELLABLE_FRAMES, MAX_FRAMES, MAX_INSNS, Reg, Shape, Slot};
use kopsc_platform::Hook;
use kopsc_platform::cancel::OVERFLOW;

use super::bodies::{Bodies, Body, Step};

/// What a native frame has beyond the bytecode's: a return address and saved registers.
const FRAME_BYTES: u32 = 64;
/// What a gate, its record and a poll take.
const GATE_BYTES: u32 = 384;
/// The other frames are for the functions that the deepest copy calls, and for callbacks.
const MAX_LEVELS: usize = MAX_CANCELLABLE_FRAMES - MAX_FRAMES;

/// Tells whether there was any. `None` if the copies are too large.
pub(super) fn link(bodies: &mut Bodies) -> Option<bool> {
    let own = Vec::from_iter(bodies.list.iter().map(frame_bytes));
    let (needs, used) = (needs(&bodies.list, &own), bodies.used());
    let is_endless = |&number: &usize| needs[number].is_none() && used[number];
    let roots = bodies.roots().into_iter().filter(is_endless);
    // The body that stands for each function at the depth that is being linked.
    let mut level = BTreeMap::from_iter(roots.map(|number| (number, number)));
    if level.is_empty() {
        return Some(false);
    }
    let originals = bodies.list.clone();
    let callees = |number: usize| originals[number].steps.iter().filter_map(Step::callee);
    let most_own = |set: &BTreeSet<usize>| set.iter().map(|&it| own[it]).max().unwrap_or(0);
    let limit = bodies.program.hook.unwrap_or(Hook::XDP).max_native_stack();
    let (mut taken, mut size) = (GATE_BYTES + most_own(&level.keys().copied().collect()), 0);
    let mut seen = BTreeSet::from_iter(level.keys().copied());
    for depth in 1..=MAX_LEVELS {
        let mut next =
            BTreeSet::from_iter(level.keys().flat_map(|&it| callees(it)).filter(is_endless));
        taken += most_own(&next);
        let below = next.iter().flat_map(|&it| callees(it)).filter_map(|it| needs[it]).max();
        // A first call is no recursion, so only the measure of the machine code may refuse it.
        let is_full = taken.saturating_add(below.unwrap_or(0)) > limit;
        next.retain(|&it| depth < MAX_LEVELS && (seen.insert(it) || !is_full));
        size += next.iter().map(|&it| originals[it].steps.len()).sum::<usize>();
        (size <= MAX_INSNS).then_some(())?;
        let copies = BTreeMap::from_iter(next.iter().copied().zip(bodies.list.len()..));
        bodies.list.extend(next.iter().map(|&it| Body { is_level: true, ..originals[it].clone() }));
        for &number in level.values() {
            for step in &mut bodies.list[number].steps {
                let Some(callee) = step.callee().filter(is_endless) else { continue };
                *step = match copies.get(&callee) {
                    Some(&copy) => Step { names: Some(copy), ..*step },
                    None => Step::helper(OVERFLOW, step.origin),
                };
            }
        }
        level = copies;
    }
    Some(true)
}

/// The stack that a call of each body takes, unless it leads into a cycle.
fn needs(bodies: &[Body], own: &[u32]) -> Vec<Option<u32>> {
    let callees = |number: usize| bodies[number].steps.iter().filter_map(Step::callee);
    let (mut needs, mut callers) =
        (vec![None::<u32>; bodies.len()], vec![Vec::new(); bodies.len()]);
    let mut open = Vec::from_iter((0..bodies.len()).map(|number| callees(number).count()));
    (0..bodies.len()).for_each(|caller| callees(caller).for_each(|it| callers[it].push(caller)));
    let mut ready = Vec::from_iter((0..bodies.len()).filter(|&number| open[number] == 0));
    while let Some(number) = ready.pop() {
        let below = callees(number).filter_map(|it| needs[it]).max();
        needs[number] = Some(own[number].saturating_add(below.unwrap_or(0)));
        for &caller in &callers[number] {
            open[caller] -= 1;
            ready.extend((open[caller] == 0).then_some(caller));
        }
    }
    needs
}

/// It goes by the offsets from `r10` that the code names: in an access, or in a sum with a copy.
fn frame_bytes(body: &Body) -> u32 {
    const COPY: u8 = 0xbf;
    const ADD: u8 = 0x07;
    let (frame, mut copy, mut lowest) = (Reg::FP.index() as u8, None, 0);
    for &Step { slot, .. } in &body.steps {
        let Slot { opcode, dst, src, offset, imm } = slot;
        match opcode {
            COPY if src == frame => copy = Some(dst),
            ADD if copy.take_if(|copy| *copy == dst).is_some() => lowest = lowest.min(imm),
            _ if matches!(slot.shape(), Shape::Branch(_)) => {}
            _ if dst == frame || src == frame => lowest = lowest.min(offset.into()),
            _ => {}
        }
    }
    FRAME_BYTES + lowest.unsigned_abs().min(u16::MAX.into()).next_multiple_of(16)
}
