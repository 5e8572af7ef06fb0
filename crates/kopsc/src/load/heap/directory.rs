//! The header of a `kflex_heap`, and the variables that it lists. A program may have changed both.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use kopsc_elf::MAX_SYMBOL_LEN;
use kopsc_platform::heap::UNUSED_BYTES;

use super::{Heap, HeapError};

pub(super) const MAGIC: u64 = u64::from_le_bytes(*b"KFLEXHP1");
const HEADER_BYTES: u64 = 48;
const ENTRY_BYTES: u64 = 24;

/// A global variable in a heap.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its address, as the programs store it.
    pub pointer: u64,
    /// Its size in bytes.
    pub size: u64,
}

/// The base and the variables of a heap whose pointers are still offsets.
pub(super) fn read(heap: &Heap) -> Result<(u64, Vec<Variable>), HeapError> {
    let parse = || {
        let [magic, size, address, base, free, count] = numbers(heap, UNUSED_BYTES)?;
        let first = UNUSED_BYTES + HEADER_BYTES;
        let names = first.checked_add(count.checked_mul(ENTRY_BYTES)?)?;
        let is_own = (magic, size, address) == (MAGIC, heap.size(), heap.address());
        if !is_own || ![0, address].contains(&base) || names > free || free > heap.usable.end {
            return None;
        }
        // Each name lies after the last, so all of them take no more room than the heap gives them.
        let mut next_name = names;
        let variables = (first..names).step_by(ENTRY_BYTES as usize).map(|entry| {
            let [offset, size, name] = numbers(heap, entry)?;
            let fits = name >= next_name && offset >= names && offset.checked_add(size)? <= free;
            let text = text(heap, name, free).filter(|_| fits)?;
            next_name = name + text.len() as u64 + 1;
            let name = String::from_utf8_lossy(&text).into();
            Some(Variable { name, pointer: base + offset, size })
        });
        Some((base, variables.collect::<Option<_>>()?))
    };
    parse().ok_or(HeapError::Overwritten)
}

fn numbers<const N: usize>(heap: &Heap, offset: u64) -> Option<[u64; N]> {
    let words = heap.words::<AtomicU64>(offset, N).ok()?;
    Some(std::array::from_fn(|index| words[index].load(Relaxed)))
}

/// The bytes before a NUL, which must come before `end`.
fn text(heap: &Heap, offset: u64, end: u64) -> Option<Vec<u8>> {
    let room = (end.checked_sub(offset)? as usize).min(MAX_SYMBOL_LEN + 1);
    let bytes = heap.words::<AtomicU8>(offset, room).ok()?.iter().map(|byte| byte.load(Relaxed));
    Some(Vec::from_iter(bytes.take_while(|&byte| byte != 0))).filter(|text| text.len() < room)
}
