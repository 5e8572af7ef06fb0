//! The copies and fills that are too large to leave as loads and stores, which an optimiser does not
//! join again.

use kopsc_isa::{Insn, InsnId};
use kopsc_recognizer::{Bulk, EInsn, Region};
use kopsc_sfi::Confinement;
use kopsc_verifier::{Memory, Verified};

use crate::Frame;

/// A large [`Bulk`], each of whose two stretches lies in one kind of memory.
#[derive(Clone, Copy, Debug)]
pub struct LargeBulk {
    /// The operation.
    pub bulk: Bulk,
    /// The first load of its proof sequence, if it has any.
    pub load: Option<InsnId>,
    /// The first store.
    pub store: InsnId,
    /// The instruction after it.
    pub end: InsnId,
}

impl LargeBulk {
    /// Below this, the loads and stores themselves are faster than any loop or call.
    pub const MIN_BYTES: u32 = 256;

    /// The one that a region is, in a function with this frame.
    pub fn new(program: &Verified, frame: &Frame, region: Region) -> Option<Self> {
        let EInsn::Bulk(bulk @ Bulk { bytes: Self::MIN_BYTES.., .. }) = region.einsn else {
            return None;
        };
        // For loads and for stores, the first, and the memory of all.
        let mut firsts = [None; 2];
        for at in (region.start.0..region.end.0).map(InsnId) {
            let is_store = match program.code()[at] {
                Insn::Load { .. } => false,
                Insn::Store { .. } => true,
                _ => continue,
            };
            let memory = match program.facts().insns[at].memory.one() {
                _ if program.facts().insns[at].may_fault => return None,
                Some(Memory::Context(_)) => return None,
                Some(Memory::Heap) if !is_within_guards(program.code()[at]) => return None,
                Some(Memory::Frame { offset, .. }) => Ok(frame.is_shared(offset)),
                other => Err(other),
            };
            (firsts[usize::from(is_store)].get_or_insert((at, memory)).1 == memory).then_some(())?;
        }
        let [load, store] = firsts.map(|first| Some(first?.0));
        Some(Self { bulk, load, store: store?, end: region.end })
    }
}

/// Whether a load or a store stays in the heap or its guard pages once its base register is confined.
pub(crate) fn is_within_guards(insn: Insn) -> bool {
    let (Insn::Load { address, size, .. } | Insn::Store { address, size, .. }) = insn else {
        return false;
    };
    Confinement::covers(address.offset.into(), size.bytes())
}
