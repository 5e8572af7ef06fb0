//! Splits a bytecode frame into what must be memory and what may be kept anywhere.

use std::ops::Range;

use kopsc_isa::FuncId;
use kopsc_verifier::{FrameBytes, Memory, Verified};

/// A function's stack bytes, by their offsets from `r10`.
///
/// *Shared* bytes are reached through pointers, so they lie together in memory. The rest are
/// *private*: only instructions with one fixed offset touch them. No instruction touches both.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The shared bytes.
    pub shared: FrameBytes,
    /// A range that starts at a multiple of 8 and holds all shared bytes.
    pub memory: Range<i32>,
    /// The shared bytes that must be zeroed on entry. Private bytes always start as zero.
    pub zeroed: Vec<Range<i32>>,
}

impl Frame {
    /// Lays out a function's frame.
    pub fn new(program: &Verified, function: FuncId) -> Self {
        let facts = program.facts();
        let insns = program.code().functions()[function].insns();
        let direct = insns.filter_map(|at| match facts.insns[at].memory.one()? {
            Memory::Frame { offset, size } => Some((offset, offset + size)),
            _ => None,
        });
        let mut private: Vec<(i32, i32)> = direct.collect();
        private.sort_unstable();
        private.dedup();
        let mut shared = facts.frames[function].shared;
        while let Some(index) = private.iter().position(|&(start, end)| shared.overlaps(start..end))
        {
            let (start, end) = private.swap_remove(index);
            shared.insert(start..end);
        }
        let runs = shared.runs();
        let ends = runs.first().zip(runs.last());
        let memory = ends.map_or(-8..0, |(first, last)| first.start & !7..last.end);
        Self {
            shared,
            memory,
            zeroed: shared.intersection(&facts.frames[function].read_first).runs(),
        }
    }

    /// Whether the access with a fixed offset that starts here is to shared bytes.
    pub fn is_shared(&self, offset: i32) -> bool {
        self.shared.overlaps(offset..offset + 1)
    }
}
