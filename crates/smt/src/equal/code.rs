//! The instructions that a function of machine code can reach.

use std::collections::BTreeMap;

use kopsc_elf::Native;
use kopsc_isa::InsnId;

use crate::prove::lift::{FlagsAfter, Flow, Lifted, lift};

/// How far ahead a reader of the flags is looked for.
const FLAGS_REACH: usize = 64;

pub(super) struct Code {
    /// One that has no model is absent, and so is all that lies outside the function.
    pub insns: BTreeMap<u32, Lifted>,
}

impl Code {
    pub fn new(native: &Native, start: u32) -> Self {
        let function = native.functions.iter().find(|function| function.offset == start);
        let bytes = start..start.saturating_add(function.map_or(0, |function| function.size));
        let mut relocs = native.relocs.clone();
        relocs.sort_by_key(|reloc| reloc.offset);
        let (mut insns, mut open) = (BTreeMap::new(), vec![start]);
        while let Some(at) = open.pop() {
            if bytes.contains(&at)
                && !insns.contains_key(&at)
                && let Some(lifted) = lift(native, &relocs, at)
            {
                open.extend(successors(&lifted));
                insns.insert(at, lifted);
            }
        }
        Self { insns }
    }

    /// No frame of the function is deeper.
    pub fn most_stack(&self) -> i64 {
        let drops = self.insns.values().map(|insn| insn.stack_change.min(0).saturating_neg());
        drops.fold(0, i64::saturating_add)
    }

    /// Whether the flags from here on are worth working out.
    pub fn wants_flags(&self, at: u32) -> bool {
        let next = |insn: &&Lifted| match (insn.flags, insn.flow) {
            (FlagsAfter::Kept, Flow::Next) => self.insns.get(&insn.next),
            (_, Flow::Jump(to)) => self.insns.get(&to),
            _ => None,
        };
        std::iter::successors(self.insns.get(&at), next).take(FLAGS_REACH).any(|it| it.reads_flags)
    }
}

pub(super) fn successors(insn: &Lifted) -> impl Iterator<Item = u32> + use<> {
    let (first, second) = match insn.flow {
        Flow::Next | Flow::Call(_) | Flow::Import(_) | Flow::Atomic(_) => (Some(insn.next), None),
        Flow::Jump(to) => (Some(to), None),
        Flow::Branch(_, to) => (Some(insn.next), Some(to)),
        Flow::Return => (None, None),
    };
    first.into_iter().chain(second)
}

/// The instruction of bytecode that the code at an offset is said to stand for.
pub(super) fn origin(native: &Native, at: u32) -> Option<InsnId> {
    let after = native.origins.partition_point(|origin| origin.offset <= at);
    native.origins[after.checked_sub(1)?].insn
}
