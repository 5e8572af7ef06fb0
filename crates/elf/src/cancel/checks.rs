//! Puts a check before each packet access that the verifier cannot prove.
//!
//! Safe Rust never reaches outside a slice, but its optimiser drops checks for reasons that no
//! verifier knows all of. The check here is plain bytecode in a form that is always proven, and it
//! panics if it fails.
//!
//! It needs the context. So a function with a check, and each that leads to one, is given that in `r5`
//! and keeps it at the bottom of its frame. Registers that have to make way go next to it.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::{FRAME_SIZE, InsnId, Reg, RegSet, Size, Slot};
use kopsc_platform::FieldValue;
use kopsc_platform::cancel::PANIC;

use super::bodies::{Bodies, Step};
use crate::Program;

/// The bytes at the bottom of a frame that checks take.
pub const CHECK_BYTES: i32 = 32;
const CONTEXT: i16 = -(FRAME_SIZE as i16);
/// A function with more calls than this is not copied for each.
const MAX_COPIES: usize = 64;

/// A load or a store that is to be checked.
#[derive(Clone, Copy, Debug)]
pub struct Unproven {
    /// Its size.
    pub size: Size,
    /// The register with its address.
    pub base: Reg,
    /// The registers that are live before it.
    pub live: RegSet,
    /// The one that it loads, if any.
    pub written: RegSet,
}

impl Program {
    /// Gives each call its own copy of the function that holds one of these instructions, so that a
    /// check is only where it is needed. `None` if none has several calls.
    pub fn with_calls_apart(&self, insns: impl Iterator<Item = InsnId>) -> Option<Self> {
        let mut bodies = Bodies::of(self)?;
        let holders = BTreeSet::from_iter(insns.map(|at| bodies.holder(at)));
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for (caller, body) in bodies.list.iter().enumerate() {
            for (at, callee) in body.steps.iter().map(Step::callee).enumerate() {
                let callee = callee.filter(|it| holders.contains(it) && !bodies.list[*it].is_level);
                callee.into_iter().for_each(|it| calls.entry(it).or_default().push((caller, at)));
            }
        }
        calls.retain(|_, calls| (2..=MAX_COPIES).contains(&calls.len()));
        (!calls.is_empty()).then_some(())?;
        for (callee, calls) in calls {
            for &(caller, at) in &calls[1..] {
                bodies.list[caller].steps[at].names = Some(bodies.list.len());
                bodies.list.push(bodies.list[callee].clone());
            }
        }
        bodies.into_program()
    }

    /// Adds the checks. `has_room` tells, by a function's start, whether it leaves [`CHECK_BYTES`] and
    /// `r5` alone. `None` if one that needs them does not, or if one is a callback.
    pub fn with_packet_checks(
        &self,
        accesses: &BTreeMap<InsnId, Unproven>,
        has_room: impl Fn(InsnId) -> bool,
    ) -> Option<Self> {
        let fields = self.hook?.context().fields;
        let offset = |value| Some(fields.iter().find(|it| it.value == value)?.offset as i16);
        let bounds = [offset(FieldValue::PacketStart)?, offset(FieldValue::PacketEnd)?];
        let mut bodies = Bodies::of(self)?;
        let needy = with_callers(&bodies, accesses.keys().map(|&at| bodies.holder(at)).collect());
        (bodies.roots().intersection(&needy).eq([&0])).then_some(())?;
        for &number in &needy {
            let body = &mut bodies.list[number];
            has_room(body.start).then_some(())?;
            let given = if number == 0 { Reg::ARGS[0] } else { Reg::ARGS[4] };
            let first = Step::added(store(CONTEXT, given), body.start);
            body.expand(vec![first], |step| match accesses.get(&step.origin) {
                Some(access) => checked(step, access, bounds),
                None if step.callee().is_some_and(|it| needy.contains(&it)) => {
                    vec![Step::added(reload(Reg::ARGS[4], CONTEXT), step.origin), step]
                }
                None => vec![step],
            })?;
        }
        // No prototype tells of the context.
        bodies.into_program().map(|new| Self { globals: BTreeMap::new(), ..new })
    }
}

fn with_callers(bodies: &Bodies, mut set: BTreeSet<usize>) -> BTreeSet<usize> {
    let mut callers = vec![Vec::new(); bodies.list.len()];
    for (caller, body) in bodies.list.iter().enumerate() {
        body.steps.iter().filter_map(Step::callee).for_each(|callee| callers[callee].push(caller));
    }
    let mut pending = Vec::from_iter(set.iter().copied());
    while let Some(callee) = pending.pop() {
        pending.extend(callers[callee].iter().filter(|&&caller| set.insert(caller)));
    }
    set
}

mod op {
    pub const LOAD: u8 = 0x79;
    pub const LOAD_WORD: u8 = 0x61;
    pub const STORE: u8 = 0x7b;
    pub const COPY: u8 = 0xbf;
    pub const ADD: u8 = 0x0f;
    pub const SUB: u8 = 0x1f;
    pub const ADD_NUMBER: u8 = 0x07;
    pub const DIVIDE_BY_NUMBER: u8 = 0x37;
    pub const IF_SIGNED_BELOW_NUMBER: u8 = 0xc5;
    pub const IF_AT_MOST: u8 = 0xbd;
}

fn slot(opcode: u8, dst: Reg, src: Reg, offset: i16) -> Slot {
    Slot { opcode, dst: dst.index() as u8, src: src.index() as u8, offset, imm: 0 }
}

fn with_number(opcode: u8, dst: Reg, imm: i32, offset: i16) -> Slot {
    Slot { imm, ..slot(opcode, dst, Reg::R0, offset) }
}

fn store(offset: i16, src: Reg) -> Slot {
    slot(op::STORE, Reg::FP, src, offset)
}

fn reload(dst: Reg, offset: i16) -> Slot {
    slot(op::LOAD, dst, Reg::FP, offset)
}

/// The access, by way of its offset from the packet's start.
fn checked(step: Step, access: &Unproven, [data, data_end]: [i16; 2]) -> Vec<Step> {
    let is_load = access.written != RegSet::NONE;
    let is_named = |reg: &Reg| [step.slot.dst, step.slot.src].contains(&(reg.index() as u8));
    let mut free = Vec::from_iter(Reg::all().filter(|reg| *reg != Reg::FP && !is_named(reg)));
    // An argument register may be live and yet have no value.
    free.sort_by_key(|&reg| (access.live.contains(reg), std::cmp::Reverse(reg.index())));
    let (start, last, place) = (free[0], free[1], free[2]);
    let kept = free[..3].iter().filter(|&&reg| access.live.contains(reg));
    let kept = kept.copied().zip([CONTEXT + 8, CONTEXT + 16, CONTEXT + 24]);
    let check = [
        reload(start, CONTEXT),
        slot(op::LOAD_WORD, last, start, data_end),
        slot(op::LOAD_WORD, start, start, data),
        slot(op::SUB, last, start, 0),
        with_number(op::ADD_NUMBER, last, -(access.size.bytes() as i32), 0),
        slot(op::COPY, place, access.base, 0),
        slot(op::SUB, place, start, 0),
        with_number(op::ADD_NUMBER, place, step.slot.offset.into(), 0),
        // The verifier gives a quotient a symbol of its own, however long the sum before it was.
        with_number(op::DIVIDE_BY_NUMBER, place, 1, 0),
        with_number(op::IF_SIGNED_BELOW_NUMBER, last, 0, 1),
        slot(op::IF_AT_MOST, place, last, 2),
        Step::helper(PANIC, step.origin).slot,
        Slot { opcode: Slot::EXIT, ..Slot::default() },
        slot(op::ADD, start, place, 0),
    ];
    let mut own = Slot { offset: 0, ..step.slot };
    *(if is_load { &mut own.src } else { &mut own.dst }) = start.index() as u8;
    let saves = kept.clone().map(|(reg, offset)| store(offset, reg));
    let restores = kept.map(|(reg, offset)| reload(reg, offset));
    saves.chain(check).chain([own]).chain(restores).map(|it| Step::added(it, step.origin)).collect()
}
