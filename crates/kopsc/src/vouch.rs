//! From what the audit could not show to the claims of a module.
//!
//! The audit lists what the code rests on. Each item is held against the verifier's facts on the
//! instruction that its code stands for, so that a back end which loses a guard, a poll or a slot gets
//! no claim to cover that. LLVM merges instructions and moves loads without their lines, so at `-O2`
//! fewer of those facts apply.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use kopsc_audit::{Evidence, Violation};
use kopsc_elf::{CodeClaims, Native, ObjectTable, Origin, Slot};
use kopsc_isa::{FuncId, Insn, InsnId};
use kopsc_platform::cancel::{Gate, run};
use kopsc_recognizer::EInsn;
use kopsc_sfi::{Confined, Guard};
use kopsc_verifier::Memory;

/// How far LLVM has had its way with the code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Making {
    Direct,
    Optimised,
    /// It could see through no guard, poll or slot.
    Pinned,
}

/// The object table of each gate.
pub(crate) fn tables(native: &Native, gates: &[Gate]) -> Vec<ObjectTable> {
    let table = |gate: &Gate| {
        let slots = gate.slots.iter().scan(run::SLOTS, |end, kind| {
            let offset = std::mem::replace(end, *end + kind.bytes());
            Some(Slot { offset, release: kind.import(gate.helpers_of) })
        });
        Some(ObjectTable { gate: native.entry(&gate.name)?.offset, slots: slots.collect() })
    };
    gates.iter().filter_map(table).collect()
}

/// What one instruction of the object does, with all of the lowered program that stands for it.
#[derive(Clone, Default)]
struct Deeds {
    /// It touches the heap, and only its own guard keeps it there.
    needs_guard: bool,
    /// It touches the heap, at an offset on which the verifier has a say.
    is_bounded: bool,
    /// It may go through a pointer of the kernel, and may store through one.
    has_pointer: bool,
    stores_to_heap: bool,
    /// It may run again with no poll in between.
    repeats: bool,
    /// A poll on a back edge is reported at it.
    is_latch: bool,
    /// The part of the record with the slots that it changes.
    slots: Option<Range<u32>>,
}

struct Program {
    deeds: HashMap<InsnId, Deeds>,
    has_bounded: bool,
    /// Otherwise the verifier has shown that every loop ends.
    has_polls: bool,
}

impl Program {
    fn new(confined: &Confined, making: Making) -> Self {
        let (program, mut deeds) = (confined.lowered(), HashMap::<_, Deeds>::new());
        // Without a gate there is no guard, poll or slot that a claim could stand in for.
        let insns = program.code().insns().ids().filter(|_| confined.is_gated());
        for at in insns.filter(|&at| program.facts().insns[at].reached) {
            deeds.entry(confined.origin(at)).or_default().add(confined, at, making);
            if let Some(poll) = confined.polls.back_to(at) {
                deeds.entry(confined.origin(poll.at)).or_default().is_latch = true;
            }
        }
        for region in confined.regions().iter().filter(|_| making != Making::Direct) {
            // A large one is a loop over its offsets.
            let own = (region.start.0..region.end.0).map(|at| confined.origin(InsnId(at)));
            for origin in own.filter(|_| matches!(region.einsn, EInsn::Bulk(_))) {
                deeds.entry(origin).and_modify(|it| (it.is_bounded, it.repeats) = (true, true));
            }
        }
        let has_polls = !confined.polls.is_empty();
        for at in has_polls.then(|| in_unpolled_loops(confined)).into_iter().flatten() {
            deeds.entry(confined.origin(at)).or_default().repeats = true;
        }
        Self { has_bounded: deeds.values().any(|it| it.is_bounded), has_polls, deeds }
    }
}

/// The instructions of the loops that can go round without a poll, and of all that those call.
fn in_unpolled_loops(confined: &Confined) -> Vec<InsnId> {
    let (program, mut found) = (confined.lowered(), Vec::new());
    for flow in program.code().functions().ids().map(|function| program.flow(function)) {
        let is_unpolled = |id| {
            let poll = confined.polls.back_to(flow.blocks[flow.loops[id].blocks.start].first);
            poll.is_none_or(|poll| poll.rounds > 1)
        };
        let blocks = flow.blocks.iter().filter(|&(id, _)| flow.loops_around(id).any(is_unpolled));
        found.extend(blocks.flat_map(|(_, block)| block.insns()));
    }
    let (mut called, mut next) = (BTreeSet::<FuncId>::new(), 0);
    while let Some(&at) = found.get(next) {
        let callee = match program.code()[at] {
            Insn::CallLocal(callee) => Some(callee),
            _ => program.facts().insns[at].callback.one(),
        };
        let new = callee.filter(|&callee| called.insert(callee));
        found.extend(new.into_iter().flat_map(|it| program.code().functions()[it].insns()));
        next += 1;
    }
    found
}

impl Deeds {
    fn add(&mut self, confined: &Confined, at: InsnId, making: Making) {
        let (insn, facts) = (confined.lowered().code()[at], &confined.lowered().facts().cancel);
        let guard = confined.guards.as_ref().and_then(|guards| guards.of(at));
        let is_call = matches!(insn, Insn::CallHelper(_) | Insn::CallKernel(_));
        let is_access =
            matches!(insn, Insn::Load { .. } | Insn::Store { .. } | Insn::Atomic { .. });
        // LLVM may know as much as the verifier, and drop a guard that changes nothing.
        let is_inside =
            confined.guards.as_ref().zip(facts.bases.get(&at)).is_some_and(|(guards, range)| {
                let holds = |start: u64| start <= range.0 && range.1 - start <= guards.heap.mask;
                making != Making::Direct && (holds(0) || holds(guards.heap.base))
            });
        let has_buffers = facts.buffers.contains_key(&at);
        self.needs_guard |= facts.bases.contains_key(&at);
        self.is_bounded |= is_inside || has_buffers;
        self.is_bounded |= guard.is_some_and(|it| !matches!(it, Guard::Masked | Guard::Whole(_)));
        self.has_pointer |= is_call || is_access && guard.is_none();
        self.stores_to_heap |= guard.is_some() && !matches!(insn, Insn::Load { .. });
        // These may have to be tried again, and each page of a buffer is touched.
        self.repeats |=
            matches!(insn, Insn::Atomic { .. }) || is_call && (self.needs_guard || has_buffers);
        if let Some(op) = confined.slots.of(at) {
            let ends = op.offsets.first().zip(op.offsets.last());
            self.slots = ends.map(|(&first, last)| first..last + op.kind.bytes());
        }
    }
}

struct Voucher<'a> {
    native: &'a Native,
    programs: Vec<Program>,
    making: Making,
}

/// Checks that the facts bear out each claim that `native` needs.
pub(crate) fn vouch(
    programs: &[Confined],
    native: &Native,
    Evidence { claims, poll_calls, dead_stores, .. }: &Evidence,
    making: Making,
) -> Result<(), Violation> {
    let all = programs.iter().map(|program| Program::new(program, making));
    let voucher = Voucher { native, programs: all.collect(), making };
    let polled =
        poll_calls.iter().filter_map(|&at| Some((voucher.owner(at)?, voucher.origin(at)?)));
    let polled = BTreeSet::from_iter(polled);
    let mut loops = claims.loops.iter();
    let strays = [
        (voucher.unguarded(claims), "touches the heap without a guard that confines it"),
        (voucher.outside_heap(claims), "stands for a heap access, but has another address"),
        (
            dead_stores.iter().copied().find(|&at| voucher.has_fixed_place(programs, at)),
            "stands for a store to a fixed place in the frame, but has another address",
        ),
        (voucher.misplaced(claims), "changes a slot that is not its call's"),
        (
            loops.find(|runs| !voucher.is_bounded(runs, &polled)).map(|runs| runs[0].0),
            "is in a cycle that has no cancellation point, and is no bounded loop",
        ),
    ];
    match strays.into_iter().find_map(|(at, problem)| Some((at?, problem))) {
        Some((at, problem)) => Err(Violation::at(native, at, problem)),
        None => Ok(()),
    }
}

impl Voucher<'_> {
    /// The start of the function that has this offset in the text, and the place of its program.
    fn function(&self, at: u32) -> Option<(u32, usize)> {
        let functions = &self.native.functions;
        let function = functions[..functions.partition_point(|it| it.offset <= at)].last()?;
        Some((function.offset, function.program()?))
    }

    fn owner(&self, at: u32) -> Option<usize> {
        Some(self.function(at)?.1)
    }

    /// The runs of code that overlap these bytes of one function.
    fn origins(&self, bytes: Range<u32>) -> impl Iterator<Item = InsnId> {
        let (all, start) = (&self.native.origins, self.function(bytes.start).map_or(0, |it| it.0));
        let first = all.partition_point(|it| it.offset <= bytes.start).saturating_sub(1);
        let runs = all[first..].iter().take_while(move |it| it.offset < bytes.end);
        runs.filter_map(move |&Origin { offset, insn }| insn.filter(|_| offset >= start))
    }

    fn origin(&self, at: u32) -> Option<InsnId> {
        self.origins(at..at + 1).next()
    }

    fn deeds(&self, at: u32) -> Option<&Deeds> {
        self.programs.get(self.owner(at)?)?.deeds.get(&self.origin(at)?)
    }

    /// A load that has become the operand of another instruction has lost its own.
    fn unguarded(&self, claims: &CodeClaims) -> Option<u32> {
        let spilled = claims.spilled.iter().copied().filter(|_| self.making == Making::Direct);
        claims.bounded.iter().map(|it| it.0).chain(spilled).find(|&at| {
            let program = self.owner(at).and_then(|owner| self.programs.get(owner));
            match self.deeds(at).filter(|deeds| deeds.needs_guard) {
                Some(deeds) => !deeds.is_bounded,
                None => program.is_none_or(|program| !program.has_bounded),
            }
        })
    }

    fn outside_heap(&self, claims: &CodeClaims) -> Option<u32> {
        let of_heap = |at| self.deeds(at).filter(|it| it.needs_guard && !it.has_pointer);
        let loads = claims.pointer_loads.iter().filter(|_| self.making == Making::Direct);
        let load = loads.chain(&claims.probes).find(|&&at| of_heap(at).is_some());
        let mut stores = claims.pointer_stores.iter();
        load.or(stores.find(|&&at| of_heap(at).is_some_and(|it| it.stores_to_heap))).copied()
    }

    /// No check of an index can keep a run from such an access.
    fn has_fixed_place(&self, programs: &[Confined], at: u32) -> bool {
        let program = self.owner(at).and_then(|owner| programs.get(owner));
        let facts =
            program.zip(self.origin(at)).map(|(it, insn)| it.original().facts().insns[insn]);
        facts.is_some_and(|it| matches!(it.memory.one(), Some(Memory::Frame { .. })))
    }

    fn misplaced(&self, claims: &CodeClaims) -> Option<u32> {
        let is_stray = |&&(at, start, end): &&(u32, u32, u32)| match self
            .deeds(at)
            .and_then(|deeds| deeds.slots.as_ref())
        {
            Some(own) => end <= own.start || start >= own.end,
            None => self.making == Making::Direct,
        };
        claims.slot_stores.iter().find(is_stray).map(|it| it.0)
    }

    /// `polled` has the program and the instruction of each poll that the audit has followed.
    fn is_bounded(&self, runs: &[(u32, u32)], polled: &BTreeSet<(usize, InsnId)>) -> bool {
        let Some(owner) = self.owner(runs[0].0) else { return false };
        let Some(program) = self.programs.get(owner).filter(|it| it.has_polls) else {
            return owner < self.programs.len();
        };
        let origins = runs.iter().flat_map(|&(start, end)| self.origins(start..end));
        let parts = Vec::from_iter(origins.filter_map(|at| Some((at, program.deeds.get(&at)?))));
        // An inner loop loses its poll with its back edge, if a back end finds that dead. Code that
        // is not pinned gets no such benefit of the doubt, since it can be made again.
        let has_lost_poll = |&(at, deeds): &(InsnId, &Deeds)| {
            let may_be_dead = deeds.repeats && self.making != Making::Optimised;
            deeds.is_latch && !may_be_dead && !polled.contains(&(owner, at))
        };
        let repeating = parts.iter().filter(|part| part.1.repeats).count();
        let least = if self.making == Making::Direct { parts.len() } else { parts.len().min(1) };
        repeating >= least && !parts.iter().any(has_lost_poll)
    }
}

#[cfg(test)]
mod tests {
    use kopsc_platform::{Arch, Cpu};
    use kopsc_recognizer::Recognized;
    use kopsc_sfi::Sandbox;

    use super::*;
    use crate::{Level, Object, Options};

    #[test]
    fn only_a_store_with_an_index_may_be_taken_for_dead() {
        let text = "ldxw %r2, [%r1+12]; and %r2, 8; mov %r3, %r10; add %r3, %r2
            stxdw [%r10-16], %r2; stxdw [%r3-16], %r2; ldxw %r0, [%r10-16]; exit";
        let object = Object::from_text("prog", &text.replace(';', "\n")).unwrap();
        let verified = crate::verify(&object).unwrap();
        let program = kopsc_verifier::verify(&object, &object.programs[0]).unwrap();
        let programs =
            [kopsc_sfi::confine(Recognized::unchanged(&program), Sandbox::default(), false)];
        for arch in Arch::ALL {
            let options = Options::new(Cpu::baseline(arch), Level::Direct);
            let native = crate::codegen(&verified, &options).unwrap().native;
            let problem = |insn| {
                let origin = native.origins.iter().find(|it| it.insn == Some(InsnId(insn)));
                let dead_stores = vec![origin.unwrap().offset];
                let evidence = Evidence { dead_stores, ..Evidence::default() };
                vouch(&programs, &native, &evidence, Making::Direct).err().map(|it| it.problem)
            };
            assert!(problem(4).is_some_and(|it| it.contains("a fixed place")), "{arch}");
            assert_eq!(problem(5), None, "{arch}");
        }
    }
}
