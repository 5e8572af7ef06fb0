//! What a module says of its heap.

use std::ops::Range;

use kopsc_isa::MapId;
use kopsc_platform::heap::{MAX_KERNEL_BYTES, UNUSED_BYTES};
use serde::{Deserialize, Serialize};

use super::ModuleError;
use crate::{Global, Heap, HeapKind};

/// The heap of a module. Its fields are those of [`Heap`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ModuleHeap {
    pub map: MapId,
    pub kind: HeapKind,
    pub size: u64,
    pub address: u64,
    pub base: u64,
    pub fixed: Range<u64>,
    pub globals: Vec<Global>,
    /// The offset of each run, and where it lies in the module's data.
    pub(super) contents: Vec<(u64, Range<usize>)>,
}

impl ModuleHeap {
    pub(super) fn describe(heap: &Heap, data: &mut Vec<u8>) -> Result<Self, ModuleError> {
        let &Heap { map, kind, size, address, base, .. } = heap;
        if size > MAX_KERNEL_BYTES {
            return Err(ModuleError::HeapTooLarge(size));
        }
        let contents = heap.contents.iter().map(|(offset, bytes)| {
            data.extend(bytes);
            (*offset, data.len() - bytes.len()..data.len())
        });
        let (fixed, contents) = (heap.fixed.clone(), contents.collect());
        Ok(Self { map, kind, size, address, base, fixed, globals: heap.globals.clone(), contents })
    }

    /// The offsets that may get memory.
    pub fn usable(&self) -> Range<u64> {
        let unused = if self.kind == HeapKind::Kflex { UNUSED_BYTES } else { 0 };
        unused..self.size.saturating_sub(unused)
    }

    /// Whether its contents lie in this much data, and in its fixed part.
    pub(super) fn is_whole(&self, data: &[u8]) -> bool {
        self.contents.iter().all(|(offset, place)| {
            let end = data.get(place.clone()).and_then(|run| offset.checked_add(run.len() as u64));
            *offset >= self.fixed.start && end.is_some_and(|end| end <= self.fixed.end)
        })
    }
}
