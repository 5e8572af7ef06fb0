//! Finds numbers that a block assembles from narrow loads, so that one load can fetch them.
//!
//! eBPF compilers split every load that may be misaligned, and then share and reorder the pieces
//! until no optimiser recognises them. So this follows where each byte comes from, not opcodes.
//!
//! The wide load takes the place of the first narrow one, and the others take their bytes from it.
//! No byte is then read twice, and none that the verifier has not checked.

mod trace;

use std::collections::HashMap;

use kopsc_isa::{FuncId, InsnId, Size};
use kopsc_verifier::Verified;

use self::trace::{Assembly, Trace};

/// Some bytes of one wide load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The narrow load whose place the wide one takes. It comes first in the block.
    pub first: InsnId,
    /// The wide load's size.
    pub whole: Size,
    /// How many of its bytes come before the slice.
    pub start: u32,
    /// The slice's size.
    pub size: Size,
}

/// An instruction's result as a slice, zero-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assembled {
    /// The bytes.
    pub slice: Slice,
    /// Whether their order is reversed.
    pub swapped: bool,
    /// How many bits they are then shifted left.
    pub shift: u32,
}

/// The wide loads of one function.
#[derive(Clone, Debug, Default)]
pub struct WideLoads {
    /// The narrow loads that a wide one covers.
    pub loads: HashMap<InsnId, Slice>,
    /// The operations whose result needs no assembling.
    pub results: HashMap<InsnId, Assembled>,
}

impl WideLoads {
    /// Searches each block of a function.
    pub fn new(program: &Verified, function: FuncId) -> Self {
        let mut wide = Self::default();
        for block in program.flow(function).blocks.values() {
            let mut trace = Trace::new(program, block);
            trace.assemblies.sort_by_key(|assembly| std::cmp::Reverse(assembly.size));
            trace.assemblies.iter().for_each(|assembly| wide.add(&trace, assembly));
        }
        wide
    }

    /// An assembly gets a load of its own, unless a larger one has taken some of its parts.
    fn add(&mut self, trace: &Trace, assembly: &Assembly) {
        let parts = assembly.parts.iter().map(|&index| &trace.loads[index]);
        if parts.clone().all(|part| !self.loads.contains_key(&part.at)) {
            let first = parts.clone().map(|part| part.at).min().unwrap_or(assembly.at);
            for part in parts.clone() {
                let start = (part.offset - assembly.offset) as u32;
                self.loads
                    .insert(part.at, Slice { first, whole: assembly.size, start, size: part.size });
            }
        }
        let slices: Option<Vec<Slice>> =
            parts.map(|part| self.loads.get(&part.at).copied()).collect();
        let slices =
            slices.filter(|slices| slices.iter().all(|slice| slice.first == slices[0].first));
        if let Some(lowest) =
            slices.and_then(|slices| slices.into_iter().min_by_key(|slice| slice.start))
        {
            let slice = Slice { size: assembly.size, ..lowest };
            self.results.insert(
                assembly.at,
                Assembled { slice, swapped: assembly.swapped, shift: assembly.shift },
            );
        }
    }
}
