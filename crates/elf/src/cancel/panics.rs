//! Gives each way into a panic a call of [`PANIC`] of its own, with its own line.
//!
//! A compiler merges the panics of a function, and Rust's pass through functions of `core` that
//! build a message. An instruction is *doomed* if a panic is sure to follow it, with nothing on the
//! way that outlasts the run. Doomed code is dropped.

use std::collections::HashMap;

use kopsc_isa::{InsnId, Shape, Slot};
use kopsc_platform::cancel::PANIC;

use super::bodies::{Bodies, Body, Step};
use crate::{Program, Unlinked};

/// Doom spreads backwards, and a pass takes it over one more jump or call that leads back.
const MAX_PASSES: usize = 16;

/// A branch may have no line, and then takes that of a step this near before it.
const MAX_LOOK_BACK: usize = 16;

/// For each doomed step of a body, the step at which it panics.
type Doom = Vec<Option<usize>>;

/// Whether a symbol is a part of how Rust panics. Both manglings spell a path in this way.
pub(super) fn is_rusts(name: &str) -> bool {
    name.contains("4core9panicking") || name.ends_with("rust_begin_unwind")
}

/// Tells whether there was any.
pub(super) fn link(bodies: &mut Bodies) -> bool {
    let program = bodies.program;
    // A function may end in a call that never returns. If it does return, that is a panic too.
    for body in &mut bodies.list {
        let last = *body.steps.last().expect("no function is empty");
        if last.slot.opcode == Slot::CALL && !is_panic(program, body, &last) {
            body.steps.push(Step::helper(PANIC, last.origin));
        }
    }
    let mut dooms = Vec::from_iter(bodies.list.iter().map(|body| vec![None; body.steps.len()]));
    for _ in 0..MAX_PASSES {
        let mut has_spread = false;
        for (number, body) in bodies.list.iter().enumerate().rev() {
            has_spread |= spread(program, body, number, &mut dooms);
        }
        if !has_spread {
            break;
        }
    }
    bodies.list.iter_mut().zip(&dooms).for_each(|(body, doom)| cut(program, body, doom));
    dooms.iter().flatten().any(Option::is_some)
}

/// A panic handler has nothing better to end in than an empty loop.
fn is_panic(program: &Program, body: &Body, step: &Step) -> bool {
    match program.unlinked.get(&step.origin).filter(|_| !step.is_added) {
        Some(why) => *why == Unlinked::Trap,
        None if step.slot.shape() == Shape::Jump(-1) => {
            program.sources.function(body.start).is_some_and(is_rusts)
        }
        None => step.slot == Step::helper(PANIC, step.origin).slot,
    }
}

fn target(at: usize, distance: i32) -> usize {
    (at + 1).wrapping_add_signed(distance as isize)
}

fn spread(program: &Program, body: &Body, number: usize, dooms: &mut [Doom]) -> bool {
    let mut has_spread = false;
    for (at, step) in body.steps.iter().enumerate().rev() {
        let of = |distance| dooms[number].get(target(at, distance)).copied().flatten();
        let doom = match (step.callee(), step.slot.shape()) {
            _ if dooms[number][at].is_some() => continue,
            _ if is_panic(program, body, step) => Some(at),
            (Some(callee), _) => dooms[callee][0].map(|_| at),
            (_, Shape::Private) => of(0),
            (_, Shape::Jump(distance)) => of(distance),
            (_, Shape::Branch(distance)) => of(0).and(of(distance)),
            (_, Shape::Exit | Shape::Other) => None,
        };
        has_spread |= doom.is_some();
        dooms[number][at] = doom;
    }
    has_spread
}

/// A way from code that is not doomed into code that is.
struct Way {
    /// The step to change: a jump, or else the first that is doomed.
    at: usize,
    /// The last step that is not doomed.
    from: usize,
    panic: usize,
}

fn ways(body: &Body, doom: &Doom) -> Vec<Way> {
    let mut ways = Vec::from_iter(doom[0].map(|panic| Way { at: 0, from: panic, panic }));
    for (from, step) in body.steps.iter().enumerate().filter(|it| doom[it.0].is_none()) {
        let (distance, goes_on) = match step.slot.shape() {
            Shape::Jump(distance) => (Some(distance), false),
            Shape::Branch(distance) => (Some(distance), true),
            shape => (None, shape != Shape::Exit),
        };
        let taken = distance.map(|distance| (from, target(from, distance)));
        for (at, to) in taken.into_iter().chain(goes_on.then_some((from + 1, from + 1))) {
            ways.extend(doom.get(to).copied().flatten().map(|panic| Way { at, from, panic }));
        }
    }
    ways
}

fn cut(program: &Program, body: &mut Body, doom: &Doom) {
    let (ways, mut counts) = (ways(body, doom), HashMap::<_, usize>::new());
    ways.iter().for_each(|way| *counts.entry(way.panic).or_default() += 1);
    let exit = |origin| Step::added(Slot { opcode: Slot::EXIT, ..Slot::default() }, origin);
    let origins: Vec<InsnId> = body.steps.iter().map(|step| step.origin).collect();
    let mut has_far_branch = false;
    let mut changes = Vec::new();
    for Way { at, from, panic } in ways {
        let own = (counts[&panic] == 1).then_some(panic);
        let mut near = own.into_iter().chain((0..=from).rev().take(MAX_LOOK_BACK));
        let origin =
            origins[near.find(|&it| program.sources.has_users_line(origins[it])).unwrap_or(from)];
        let (step, distance) = (body.steps[at], (body.steps.len() - at - 1) as i32);
        let slot = match (doom[at], step.slot.shape(), i16::try_from(distance)) {
            (None, Shape::Branch(_), Ok(offset)) => Slot { offset, ..step.slot },
            (None, Shape::Branch(_), Err(_)) => {
                has_far_branch = true;
                continue;
            }
            _ => Slot::jump(distance),
        };
        changes.push((at, Step::added(slot, step.origin)));
        body.steps.extend([Step::helper(PANIC, origin), exit(origin)]);
    }
    for (at, step) in body.steps.iter_mut().enumerate().take(doom.len()) {
        // A branch that reaches no call of its own has to find one where it leads.
        if doom[at].is_some() {
            *step =
                if has_far_branch { Step::helper(PANIC, step.origin) } else { exit(step.origin) };
        }
    }
    body.steps.extend(has_far_branch.then(|| exit(body.start)));
    changes.into_iter().for_each(|(at, step)| body.steps[at] = step);
}
