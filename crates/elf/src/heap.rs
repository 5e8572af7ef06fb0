//! The heap of an object.

use kopsc_isa::MapId;
use kopsc_platform::heap::MIN_SPAN;

use crate::Global;

/// An object's [heap](kopsc_platform::heap). The address of a variable in it is linked as a number.
#[derive(Clone, Debug)]
pub struct Heap {
    /// The arena map that declares it.
    pub map: MapId,
    /// How it was declared.
    pub kind: HeapKind,
    /// Its size in bytes.
    pub size: u64,
    /// Where processes map it, a multiple of its [span](Self::span).
    pub address: u64,
    /// The value of a pointer to its first byte: `address`, or 0 if pointers are not translated.
    pub base: u64,
    /// Its first contents, as runs of bytes by ascending offset. All else is zero.
    pub contents: Vec<(u64, Vec<u8>)>,
    /// The offsets that have memory from the start: whole pages, with all of `contents` and every
    /// variable.
    pub fixed: std::ops::Range<u64>,
    /// Its variables.
    pub globals: Vec<Global>,
    /// The offsets of the `kflex_spinlock_t` among and inside them, as `(first, stride, count)`.
    pub locks: Vec<(u64, u64, u64)>,
}

/// How a heap was declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapKind {
    /// By `kflex_heap`. Plain writable globals live in it.
    Kflex,
    /// As an arena of Linux. Only globals of address space 1 live in it.
    Arena,
}

impl Heap {
    /// The power of two that a guard confines an address to.
    pub fn span(&self) -> u64 {
        self.size.next_power_of_two().max(MIN_SPAN)
    }
}
