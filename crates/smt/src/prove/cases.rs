//! The registers that a sample is tried with.

use kopsc_isa::{Insn, Reg, RegSet};
use kopsc_recognizer::{EInsn, Part};

/// A sample in every way in which its operands can share registers. In each way, every operand
/// takes every register in turn, and a base takes `r10` too. With `in_pairs`, a sample that has two
/// operands takes every pair.
pub(super) fn placements(sample: EInsn, registers: RegSet, in_pairs: bool) -> Vec<EInsn> {
    let pool: Vec<Reg> = registers.without(Reg::FP.into()).iter().collect();
    let mut is_base = Vec::new();
    sample.clone().visit(|part| is_base.push(matches!(part, Part::Memory { .. })));
    let mut placed = Vec::new();
    for groups in partitions(is_base.len()) {
        let count = groups.iter().max().map_or(0, |last| last + 1);
        let is_only_base =
            |&group: &usize| groups.iter().zip(&is_base).all(|(&g, &is)| g != group || is);
        let strides = if in_pairs && groups == [0, 1] { 1..pool.len() } else { 1..2 };
        for (first, stride) in
            (0..pool.len()).flat_map(|first| strides.clone().map(move |by| (first, by)))
        {
            let on_stack = (0..count).filter(is_only_base).filter(|_| stride == 1);
            for on_stack in [None].into_iter().chain(on_stack.map(Some)) {
                let pick = |&group: &usize| match on_stack == Some(group) {
                    true => Reg::FP,
                    false => pool[(first + group * stride) % pool.len()],
                };
                placed.push(place(sample, groups.iter().map(pick)));
            }
        }
    }
    placed.dedup();
    placed.retain(|&einsn| !overlaps_itself(einsn));
    placed
}

/// Every way to put `count` things into groups, as the group of each.
fn partitions(count: usize) -> Vec<Vec<usize>> {
    (0..count).fold(vec![Vec::new()], |ways, _| {
        let longer = |way: Vec<usize>| {
            let unused = way.iter().max().map_or(0, |last| last + 1);
            (0..=unused).map(move |group| [&way[..], &[group]].concat())
        };
        ways.into_iter().flat_map(longer).collect()
    })
}

/// Nothing lies below `r10` in a plan, so an offset from it is mirrored if it is negative.
fn place(mut einsn: EInsn, mut registers: impl Iterator<Item = Reg>) -> EInsn {
    einsn.visit(|part| {
        let new = registers.next().expect("there is one for each operand");
        match part {
            Part::Input(reg) | Part::Result(reg) => *reg = new,
            Part::Memory { address, bytes, .. } => {
                address.base = new;
                if new == Reg::FP && address.offset < 0 {
                    address.offset = (!address.offset).min(i16::MAX - bytes as i16);
                }
            }
        }
    });
    einsn
}

/// The recognizer makes no region that does.
fn overlaps_itself(mut einsn: EInsn) -> bool {
    let (mut seen, mut overlaps) = (Vec::<(Reg, i64, i64)>::new(), false);
    einsn.visit(|part| {
        if let Part::Memory { address, bytes, .. } = part {
            let start = i64::from(address.offset);
            let end = start + i64::from(bytes);
            overlaps |=
                seen.iter().any(|old| old.0 == address.base && old.1 < end && start < old.2);
            seen.push((address.base, start, end));
        }
    });
    overlaps
}

/// The proof sequences of an operation, each with the registers that it was allowed to spoil: any
/// of its inputs, and up to two others. One that needs none has only one.
pub(super) fn sequences(einsn: EInsn, registers: RegSet) -> Vec<(Vec<Insn>, RegSet)> {
    let usable = registers.without(einsn.writes()).without(Reg::FP.into());
    let frugal = einsn.proof(RegSet::NONE);
    if let Some(only) = frugal.filter(|frugal| einsn.proof(usable).as_ref() == Some(frugal)) {
        return vec![(only, RegSet::NONE)];
    }
    let candidates = einsn
        .reads()
        .intersection(usable)
        .iter()
        .chain(usable.without(einsn.reads()).iter().take(2));
    let sets = candidates.fold(vec![RegSet::NONE], |sets, reg| {
        sets.iter().copied().chain(sets.iter().map(|set| set.with(reg))).collect()
    });
    let mut found: Vec<(Vec<Insn>, RegSet)> = Vec::new();
    for free in sets {
        let is_new = |sequence: &Vec<Insn>| found.iter().all(|old| old.0 != *sequence);
        let new = einsn.proof(free).filter(is_new);
        found.extend(new.map(|sequence| (sequence, free)));
    }
    found
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kopsc_recognizer::Idiom;

    use super::*;

    fn operands(mut einsn: EInsn) -> Vec<Reg> {
        let mut all = Vec::new();
        einsn.visit(|part| match part {
            Part::Input(reg) | Part::Result(reg) => all.push(*reg),
            Part::Memory { address, .. } => all.push(address.base),
        });
        all
    }

    #[test]
    fn five_operands_share_in_every_way_and_take_every_register() {
        let sample = Idiom::Select.samples().into_iter().find(|&s| operands(s).len() == 5).unwrap();
        let mut seen = BTreeSet::new();
        for regs in placements(sample, RegSet::ALL, false).into_iter().map(operands) {
            let way: Vec<_> = regs.iter().map(|reg| regs.iter().position(|r| r == reg)).collect();
            seen.extend(regs.iter().enumerate().map(|(slot, &reg)| (way.clone(), slot, reg)));
        }
        // The fifth Bell number, the operands, and all registers but `r10`.
        assert_eq!(seen.len(), 52 * 5 * 10);
    }

    #[test]
    fn two_bases_take_every_pair() {
        let is_far_copy =
            |s: &EInsn| matches!(s, EInsn::Bulk(b) if b.bytes == 40) && operands(*s).len() == 2;
        let sample = Idiom::Bulk.samples().into_iter().find(is_far_copy).unwrap();
        let pairs: BTreeSet<_> =
            placements(sample, RegSet::ALL, true).into_iter().map(operands).collect();
        assert_eq!(pairs.len(), 11 * 11);
    }
}
