//! Checks that each region may be replaced by its operation's emit.
//!
//! This is the one trusted part of the crate. It looks only at the lowered program and its facts,
//! and at nothing that the search worked out.

#[cfg(test)]
mod tests;

use kopsc_isa::{Id, IdVec, Insn, InsnId, MapId, Reg, RegSet};
use kopsc_verifier::{Agreed, InsnFacts, Memory, Verified};

use crate::draft::retarget;
use crate::{Part, Region};

/// Each region comes with the registers that it may spoil. `reads` gives what an instruction may
/// read, with its arguments. The error is the start of a region at fault.
pub(crate) fn check(
    program: &Verified,
    regions: &[(Region, RegSet)],
    reads: impl Fn(&Insn) -> RegSet,
) -> Result<(), InsnId> {
    let (code, live) = (program.code(), live_before(program, reads));
    let mut owners: IdVec<InsnId, Option<&Region>> = vec![None; code.insns().len()].into();
    let mut earliest = InsnId(0);
    for (region, free) in regions {
        let spoils_nothing = |live: &RegSet| live.intersection(*free) == RegSet::NONE;
        let is_sound = region.start >= earliest
            && is_proof_sequence(program, region, *free)
            && live.get(region.end).is_some_and(spoils_nothing)
            && has_no_frame_input(region)
            && is_plain_memory(program, region)
            && is_apart(program, region);
        if !is_sound {
            return Err(region.start);
        }
        insns(region).for_each(|at| owners[at] = Some(region));
        earliest = region.end;
    }
    let jumps = code.insns().iter().filter_map(|(at, insn)| Some((owners[at], insn.target()?)));
    let starts = code.functions().values().iter().map(|function| (None, function.start));
    for (from, target) in jumps.chain(starts) {
        if let Some(entered) = owners[target].filter(|region| region.start != target)
            && from.is_none_or(|from| from.start != entered.start)
        {
            return Err(entered.start);
        }
    }
    Ok(())
}

fn insns(region: &Region) -> impl Iterator<Item = InsnId> + use<> {
    (region.start.0..region.end.0).map(InsnId)
}

/// Whether it is exactly that, goes only forwards to its end, and calls nothing.
fn is_proof_sequence(program: &Verified, region: &Region, free: RegSet) -> bool {
    let Region { start, end, einsn } = *region;
    let actual = program.code().insns().values().get(start.index()..end.index());
    let (Some(proof), Some(actual)) = (einsn.proof(free), actual) else { return false };
    let placed = proof.into_iter().map(|insn| retarget(insn, |to| InsnId(start.0 + to.0)));
    let is_simple = |(at, insn): (InsnId, &Insn)| match *insn {
        Insn::Jump { target } | Insn::Branch { target, .. } => at < target && target <= end,
        Insn::Alu { .. } | Insn::Unary { .. } | Insn::Set { .. } => true,
        Insn::Load { .. } | Insn::Store { .. } => true,
        _ => false,
    };
    start < end && placed.eq(actual.iter().copied()) && insns(region).zip(actual).all(is_simple)
}

/// In an emit, `r10` is only good as a base.
fn has_no_frame_input(region: &Region) -> bool {
    let (mut einsn, mut is_sound) = (region.einsn, true);
    einsn.visit(|part| is_sound &= !matches!(part, Part::Input(&mut Reg::FP)));
    is_sound
}

/// The facts of each load or store that can run, and whether it writes.
fn accesses<'a>(
    program: &'a Verified,
    region: &Region,
) -> impl Iterator<Item = (&'a InsnFacts, bool)> + use<'a> {
    let (code, facts) = (program.code(), &program.facts().insns);
    let all = insns(region).map(|at| (&facts[at], matches!(code[at], Insn::Store { .. })));
    all.filter(|access| access.0.memory != Agreed::Nothing)
}

/// An emit knows nothing of fields that are rewritten, or of loads that give 0 if they fault.
fn is_plain_memory(program: &Verified, region: &Region) -> bool {
    use Memory::{Constants, Frame, Heap, Packet, Record, Stack, Value};
    accesses(program, region).all(|(facts, _)| {
        matches!(
            facts.memory.one(),
            Some(Frame { .. } | Stack | Packet | Value | Constants | Record | Heap)
        )
    })
}

/// Two stretches lie apart if their offsets from one register do, or by their memory.
fn is_apart(program: &Verified, region: &Region) -> bool {
    let (mut einsn, mut stretches) = (region.einsn, Vec::new());
    einsn.visit(|part| {
        if let Part::Memory { address, bytes, .. } = part {
            stretches.push((address.base, i64::from(address.offset), i64::from(bytes)));
        }
    });
    match stretches[..] {
        [] | [_] => true,
        [(a, first, length), (b, second, other_length)] if a == b => {
            first + length <= second || second + other_length <= first
        }
        _ => {
            // A long copy has few different kinds, unless it is within the 512 bytes of a frame.
            let [writes, loads] = [true, false].map(|is_write| {
                let own = accesses(program, region).filter(|access| access.1 == is_write);
                let mut kinds =
                    Vec::from_iter(own.map(|(facts, _)| (facts.memory.one(), facts.map.one())));
                kinds.dedup();
                kinds
            });
            writes.iter().all(|&write| loads.iter().all(|&load| are_disjoint(write, load)))
        }
    }
}

/// Memory, and its map if it is in one.
type Kind = (Option<Memory>, Option<MapId>);

fn are_disjoint((a, a_map): Kind, (b, b_map): Kind) -> bool {
    use Memory::{Frame, Stack, Value};
    a.zip(b).is_some_and(|pair| match pair {
        (Value, Value) => a_map.zip(b_map).is_some_and(|(a, b)| a != b),
        (Frame { offset: a, size: a_size }, Frame { offset: b, size: b_size }) => {
            a + a_size <= b || b + b_size <= a
        }
        (Frame { .. } | Stack, Frame { .. } | Stack) => false,
        (a, b) => a != b,
    })
}

/// The registers that may be read from each instruction on, by the verifier's own liveness.
fn live_before(program: &Verified, reads: impl Fn(&Insn) -> RegSet) -> IdVec<InsnId, RegSet> {
    let code = program.code();
    let mut all: IdVec<InsnId, RegSet> = vec![RegSet::ALL; code.insns().len()].into();
    for function in code.functions().ids() {
        for block in program.flow(function).blocks.values() {
            let entries = block.successors().map(|next| program.live_registers(function, next));
            let mut live = entries.fold(RegSet::NONE, RegSet::union);
            for at in block.insns().rev() {
                live = live.without(code[at].writes()).union(reads(&code[at]));
                all[at] = live;
            }
        }
    }
    all
}
