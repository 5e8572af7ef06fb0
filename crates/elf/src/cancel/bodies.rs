//! A program as a list of functions, each of which can grow, be copied or fall out of use.
//!
//! It works on slots, since a function that ends in a call which never returns does not decode.

use std::collections::BTreeSet;

use kopsc_isa::{HelperId, Id, InsnId, MAX_INSNS, Shape, Slot};

use crate::Program;
use crate::copies::Copies;

pub(super) struct Bodies<'a> {
    pub program: &'a Program,
    /// The entry comes first.
    pub list: Vec<Body>,
    /// The callbacks that no instruction names, by their starts in `program`.
    unnamed: Vec<(InsnId, usize)>,
}

#[derive(Clone)]
pub(super) struct Body {
    /// The start of the function that it is, or is a copy of.
    pub start: InsnId,
    pub steps: Vec<Step>,
    /// Whether it stands for one depth of a recursion.
    pub is_level: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub slot: Slot,
    /// The instruction whose source it has.
    pub origin: InsnId,
    /// Whether it has only the source of that.
    pub is_added: bool,
    /// The body that it calls, or takes the address of.
    pub names: Option<usize>,
}

impl Step {
    pub fn added(slot: Slot, origin: InsnId) -> Self {
        Self { slot, origin, is_added: true, names: None }
    }

    pub fn helper(id: HelperId, origin: InsnId) -> Self {
        Self::added(Slot { opcode: Slot::CALL, imm: id.0 as i32, ..Slot::default() }, origin)
    }

    pub fn callee(&self) -> Option<usize> {
        self.names.filter(|_| self.slot.is_local_call())
    }
}

impl Body {
    /// Puts some steps first, and several in the place of each. `None` if a branch no longer reaches.
    pub fn expand(&mut self, mut steps: Vec<Step>, each: impl Fn(Step) -> Vec<Step>) -> Option<()> {
        let mut places = Vec::new();
        for &step in &self.steps {
            places.push(steps.len());
            steps.extend(each(step));
        }
        for (at, step) in self.steps.iter().enumerate() {
            let (Shape::Jump(old) | Shape::Branch(old)) = step.slot.shape() else { continue };
            let goal = *places.get((at + 1).checked_add_signed(old as isize)?)?;
            let (slot, distance) =
                (&mut steps[places[at]].slot, goal as i32 - places[at] as i32 - 1);
            *slot = match slot.shape() {
                Shape::Jump(_) => Slot::jump(distance),
                _ => Slot { offset: distance.try_into().ok()?, ..*slot },
            };
        }
        self.steps = steps;
        Some(())
    }
}

impl<'a> Bodies<'a> {
    /// `None` if a call leads out of the program.
    pub fn of(program: &'a Program) -> Option<Self> {
        let len = Some(program.slots.len()).filter(|len| (1..=MAX_INSNS).contains(len))?;
        let named = |(at, slot): (usize, &Slot)| {
            let is_linked = || !program.unlinked.contains_key(&InsnId::new(at));
            ((slot.is_local_call() || slot.is_function_address()) && is_linked())
                .then(|| (at + 1).wrapping_add_signed(slot.imm as isize))
        };
        let targets = Vec::from_iter(program.slots.iter().enumerate().map(named));
        let unnamed = [program.exception_callback, program.cancel_callback].into_iter().flatten();
        let starts = targets.iter().flatten().copied().chain(unnamed.clone().map(Id::index));
        let starts = Vec::from_iter(BTreeSet::from_iter(starts.chain([0])));
        starts.last().filter(|&&last| last < len)?;
        let number = |start| starts.partition_point(|&other| other < start);
        let step = |at: usize| Step {
            slot: program.slots[at],
            origin: InsnId::new(at),
            is_added: false,
            names: targets[at].map(number),
        };
        let body = |(&start, &end): (&usize, &usize)| Body {
            start: InsnId::new(start),
            steps: (start..end).map(step).collect(),
            is_level: program.levels.contains(&InsnId::new(start)),
        };
        let list = starts.iter().zip(starts[1..].iter().chain([&len])).map(body).collect();
        let unnamed = unnamed.map(|start| (start, number(start.index()))).collect();
        Some(Self { program, list, unnamed })
    }

    /// The body that an instruction of `program` is in, before any is copied.
    pub fn holder(&self, at: InsnId) -> usize {
        self.list.partition_point(|body| body.start <= at) - 1
    }

    /// Whether each body is in use.
    pub fn used(&self) -> Vec<bool> {
        let mut used = vec![false; self.list.len()];
        let mut pending = Vec::from_iter(self.unnamed.iter().map(|it| it.1).chain([0]));
        while let Some(number) = pending.pop() {
            if !std::mem::replace(&mut used[number], true) {
                pending.extend(self.list[number].steps.iter().filter_map(|step| step.names));
            }
        }
        used
    }

    /// The bodies that something other than a call enters.
    pub fn roots(&self) -> BTreeSet<usize> {
        let steps = self.list.iter().flat_map(|body| &body.steps);
        let addressed = steps.filter(|step| step.callee().is_none()).filter_map(|step| step.names);
        addressed.chain(self.unnamed.iter().map(|it| it.1)).chain([0]).collect()
    }

    /// `None` if that has too many instructions.
    pub fn into_program(self) -> Option<Program> {
        let (used, mut end) = (self.used(), 0);
        let place = |(body, &is_used): (&Body, &bool)| {
            let start = end;
            end += if is_used { body.steps.len() } else { 0 };
            start
        };
        let places = Vec::from_iter(self.list.iter().zip(&used).map(place));
        (end <= MAX_INSNS).then_some(())?;
        let (mut copies, mut levels) = (Copies::default(), BTreeSet::new());
        for (body, _) in self.list.iter().zip(used).filter(|it| it.1) {
            let start = InsnId::new(copies.slots.len());
            copies.functions.push((start, body.start));
            levels.extend(body.is_level.then_some(start));
            for step in &body.steps {
                let at = copies.slots.len();
                let imm = step.names.map_or(step.slot.imm, |to| places[to] as i32 - at as i32 - 1);
                copies.slots.push(Slot { imm, ..step.slot });
                copies.origins.push(step.origin);
                copies.added.extend(step.is_added.then_some(at));
            }
        }
        let moved = |old| Some(InsnId::new(places[self.unnamed.iter().find(|it| it.0 == old)?.1]));
        Some(Program { levels, ..copies.into_program(self.program, moved) })
    }
}
