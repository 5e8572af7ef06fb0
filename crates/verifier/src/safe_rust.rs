//! Adds to safe Rust what its proof needs: a value for each register that it reads, and a check at
//! run time of each packet access that cannot be proven.
//!
//! The tries here let such accesses pass and note them, so none gives a [`Verified`](crate::Verified).
//! The program that comes of it is verified from the start, like any other.

use std::collections::BTreeMap;

use kopsc_elf::{CHECK_BYTES, Object, Program, Unproven};
use kopsc_isa::{FRAME_SIZE, FuncId, Insn, InsnId, Reg, RegSet};
use kopsc_platform::FieldValue;

use crate::subject::Subject;
use crate::{Facts, Memory, limits, strategy};

/// Each round copies some functions or adds some checks, after which others may need the same.
const MAX_ROUNDS: usize = 6;

/// Changes the programs of an object that [asks for it](Object::is_safe_rust). What cannot be
/// checked stays as it is, for the verifier to refuse.
pub fn prepare_safe_rust(object: &mut Object) {
    if !object.is_safe_rust {
        return;
    }
    for index in 0..object.programs.len() {
        if let Some(new) = zeroed(object, &object.programs[index]) {
            replace(&mut object.programs[index], new);
        }
        let mut has_checks = false;
        for _ in 0..MAX_ROUNDS {
            let Some(new) = improved(object, &object.programs[index], &mut has_checks) else {
                break;
            };
            replace(&mut object.programs[index], new);
        }
    }
}

fn replace(program: &mut Program, new: Program) {
    let old = std::mem::replace(program, new);
    program.as_written.get_or_insert_with(|| Box::new(old));
}

/// Shows each instruction of a function with the registers that are live after it and before it.
fn with_liveness(subject: &Subject, id: FuncId, mut see: impl FnMut(InsnId, RegSet, RegSet)) {
    let function = &subject.functions[id];
    let counts = subject.functions.values().iter().map(|it| it.argument_count).collect();
    for block in function.flow.blocks.values() {
        let after = block.successors().map(|next| function.liveness.at(next).regs);
        block.insns().rfold(after.fold(RegSet::NONE, RegSet::union), |after, at| {
            let insn = &subject.code[at];
            let before = after
                .without(insn.writes())
                .union(insn.reads())
                .union(subject.passed(insn, &counts));
            see(at, after, before);
            before
        });
    }
}

/// Rust copies the payload of a `None` like any other, so a register may be read that has no value.
fn zeroed(object: &Object, program: &Program) -> Option<Program> {
    let subject = Subject::new(object, program).ok()?;
    let (mut at_starts, mut after_calls) = (BTreeMap::new(), BTreeMap::new());
    let (arguments, saved) = (RegSet::from_iter(Reg::ARGS), RegSet::from_iter(Reg::SAVED));
    for (id, function) in subject.code.functions().iter() {
        let given = if id == FuncId::ENTRY { Reg::ARGS[0].into() } else { arguments };
        with_liveness(&subject, id, |at, after, before| {
            let unset = before.intersection(saved.union(arguments).without(given));
            at_starts
                .extend((at == function.start && unset != RegSet::NONE).then_some((at, unset)));
            let spoilt = after.intersection(arguments);
            let is_call = matches!(subject.code[at], Insn::CallHelper(_) | Insn::CallLocal(_));
            after_calls.extend((is_call && spoilt != RegSet::NONE).then_some((at, spoilt)));
        });
    }
    (at_starts.len() + after_calls.len() > 0)
        .then(|| program.with_zeros(&at_starts, &after_calls))?
}

fn improved(object: &Object, program: &Program, has_checks: &mut bool) -> Option<Program> {
    let mut subject = Subject::new(object, program).ok()?;
    subject.notes_unproven = true;
    let facts = strategy::prove(&subject, limits::budget(program, limits::BASE_BUDGET)).ok()?.facts;
    (!facts.unproven.is_empty()).then_some(())?;
    if let Some(apart) = program.with_calls_apart(facts.unproven.iter().copied()) {
        return Some(apart);
    }
    // A check goes by the packet's start, before which the metadata lies.
    let is_metadata = |memory| matches!(memory, Some(Memory::Context(field)) if field.value == FieldValue::PacketMeta);
    (!facts.insns.values().iter().any(|it| is_metadata(it.memory.one()))).then_some(())?;
    // Otherwise a function of the program's own would later pass for one that has checks.
    let is_plain =
        *has_checks || !subject.code.functions().ids().any(|id| keeps_context(&subject, id));
    let mut accesses = BTreeMap::new();
    subject.code.functions().ids().for_each(|id| describe(&subject, &facts, id, &mut accesses));
    let has_room = |start| {
        // What earlier checks have taken is theirs to share.
        subject.code.function_at(start).is_some_and(|id| {
            *has_checks && keeps_context(&subject, id) || has_room(&subject, &facts, id)
        })
    };
    let new = program.with_packet_checks(&accesses, has_room).filter(|_| !accesses.is_empty())?;
    *has_checks = is_plain;
    Some(new)
}

/// Adds the unproven accesses of a function that are to the packet on every path.
fn describe(subject: &Subject, facts: &Facts, id: FuncId, all: &mut BTreeMap<InsnId, Unproven>) {
    with_liveness(subject, id, |at, _, live| {
        let insn = subject.code[at];
        if let Insn::Load { size, address, .. } | Insn::Store { size, address, .. } = insn
            && facts.unproven.contains(&at)
            && facts.insns[at].memory.one() == Some(Memory::Packet)
        {
            all.insert(at, Unproven { size, base: address.base, live, written: insn.writes() });
        }
    });
}

const BOTTOM: i32 = -(FRAME_SIZE as i32);

fn keeps_context(subject: &Subject, id: FuncId) -> bool {
    let first = subject.code[subject.code.functions()[id].start];
    matches!(first, Insn::Store { address, .. } if address.base == Reg::FP && i32::from(address.offset) == BOTTOM)
}

fn has_room(subject: &Subject, facts: &Facts, id: FuncId) -> bool {
    let is_low = |at| matches!(facts.insns[at].memory.one(), Some(Memory::Frame { offset, .. }) if offset < BOTTOM + CHECK_BYTES);
    (id == FuncId::ENTRY || subject.functions[id].argument_count < Reg::ARGS.len())
        && !facts.frames[id].shared.overlaps(BOTTOM..BOTTOM + CHECK_BYTES)
        && !subject.code.functions()[id].insns().any(is_low)
}
