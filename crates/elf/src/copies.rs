//! A program that is made of copies of another's instructions.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::{Id, InsnId, Slot};

use crate::{Program, SourceMap};

#[derive(Default)]
pub(crate) struct Copies {
    pub slots: Vec<Slot>,
    /// The slot that each is a copy of.
    pub origins: Vec<InsnId>,
    /// The slots that have only the source of their origins.
    pub added: BTreeSet<usize>,
    /// The start of each function and that of its original, ascending.
    pub functions: Vec<(InsnId, InsnId)>,
}

impl Copies {
    /// `moved` gives the new start of a callback that no instruction names.
    pub fn into_program(self, old: &Program, moved: impl Fn(InsnId) -> Option<InsnId>) -> Program {
        let Self { slots, origins, added, functions } = self;
        let pairs = origins.iter().enumerate().filter(|(at, _)| !added.contains(at));
        let pairs = pairs.map(|(at, &origin)| (InsnId::new(at), origin));
        let copied = |set: &BTreeSet<InsnId>| {
            pairs.clone().filter(|(_, origin)| set.contains(origin)).map(|(at, _)| at).collect()
        };
        let started = |set: &BTreeSet<InsnId>| {
            functions.iter().filter(|(_, origin)| set.contains(origin)).map(|it| it.0).collect()
        };
        let unlinked =
            pairs.clone().filter_map(|(at, it)| Some((at, old.unlinked.get(&it)?.clone())));
        let globals =
            functions.iter().filter_map(|(at, it)| Some((*at, old.globals.get(it)?.clone())));
        Program {
            name: old.name.clone(),
            section: old.section.clone(),
            target: old.target.clone(),
            signature: old.signature.clone(),
            slots,
            unlinked: unlinked.collect(),
            globals: globals.collect(),
            unfit_globals: started(&old.unfit_globals),
            levels: started(&old.levels),
            exception_callback: old.exception_callback.and_then(&moved),
            cancel_callback: old.cancel_callback.and_then(&moved),
            heap_addresses: copied(&old.heap_addresses),
            relocated: copied(&old.relocated),
            sources: SourceMap::of_copies(
                &Vec::from_iter(origins.iter().map(|&at| (&old.sources, at))),
                &Vec::from_iter(functions.iter().map(|it| it.0)),
            ),
            as_written: old.as_written.clone(),
            branches: BTreeMap::new(),
            ..*old
        }
    }
}
