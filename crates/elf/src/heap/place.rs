//! Moves a heap to another address, with all that was linked to it.

use kopsc_isa::Id;

use super::layout::HEADER_ADDRESS;
use super::{Heap, HeapError, HeapKind, HeapPointer};
use crate::Object;

/// Where the addresses of a process end on x86-64 with four levels of page tables.
const ADDRESS_END: u64 = 1 << 47;

impl Heap {
    pub(super) fn check_address(&self, address: u64) -> Result<(), HeapError> {
        let span = self.span();
        if address == 0 || !address.is_multiple_of(span) {
            Err(HeapError::Misaligned { address, span })
        } else if address.saturating_add(span) >= ADDRESS_END {
            Err(HeapError::TooHigh(address))
        } else {
            Ok(())
        }
    }
}

impl Object {
    /// Sets where processes map the heap, unless `address` is `None`, and whether its pointers are
    /// such addresses or offsets. An object with no heap stays as it is.
    pub fn place_heap(&mut self, address: Option<u64>, translates: bool) -> Result<(), HeapError> {
        let Some(heap) = &mut self.heap else { return Ok(()) };
        let address = address.unwrap_or(heap.address);
        heap.check_address(address)?;
        if !translates && heap.kind == HeapKind::Arena {
            return Err(HeapError::ArenaTranslates(self.maps[heap.map].name.clone()));
        }
        let base = if translates { address } else { 0 };
        let distance = base.wrapping_sub(heap.base);
        (heap.address, heap.base, self.maps[heap.map].def.extra) = (address, base, address);
        if heap.kind == HeapKind::Kflex {
            heap.write(HEADER_ADDRESS, [address, base].map(u64::to_le_bytes).as_flattened());
        }
        let moved = |bytes| u64::from_le_bytes(bytes).wrapping_add(distance).to_le_bytes();
        for &pointer in &self.heap_pointers {
            match pointer {
                HeapPointer::InHeap(at) => heap.write(at, &moved(heap.read(at))),
                HeapPointer::InData(map, at) => {
                    let data = self.maps[map].data.as_mut();
                    let bytes = data.and_then(|data| data.bytes[at as usize..].first_chunk_mut());
                    bytes.into_iter().for_each(|bytes| *bytes = moved(*bytes));
                }
            }
        }
        for program in &mut self.programs {
            program.casts = Some(heap.casts(&self.maps[heap.map].def));
            for at in &program.heap_addresses {
                // Every base is a multiple of 2^32, so only the second half changes.
                if let Some(high) = program.slots.get_mut(at.next().index()) {
                    high.imm = high.imm.wrapping_add((distance >> 32) as i32);
                }
            }
        }
        Ok(())
    }
}
