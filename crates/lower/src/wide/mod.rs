//! Finds numbers that a block assembles from narrow loads, and copies that it makes byte by
//! byte, so that one load and one store can do each.
//!
//! eBPF compilers split every load that may be misaligned, and then share and reorder the pieces
//! until no optimiser recognises them. So this follows where each byte comes from, not opcodes.
//!
//! The wide load takes the place of the first narrow one, and the others take their bytes from it.
//! No byte is then read twice, and none that the verifier has not checked. A wide store takes the
//! place of the last narrow one.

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
    /// The narrow stores that a wide one covers. The last of each group has the value, and how many
    /// of its bytes lie before that store's own address.
    pub stores: HashMap<InsnId, Option<(Assembled, u32)>>,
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
        if assembly.stores.iter().any(|store| self.stores.contains_key(&store.at)) {
            return;
        }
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
            self.replace(
                assembly,
                Assembled { slice, swapped: assembly.swapped, shift: assembly.shift },
            );
        }
    }

    fn replace(&mut self, assembly: &Assembly, value: Assembled) {
        let Some(lowest) = assembly.stores.iter().map(|store| store.offset).min() else {
            self.results.insert(assembly.at, value);
            return;
        };
        for store in &assembly.stores {
            let wide = (store.at == assembly.at).then_some((value, (store.offset - lowest) as u32));
            self.stores.insert(store.at, wide);
        }
    }
}
