//! The heap of an object.

mod layout;
mod place;

use kopsc_btf::without_flavour;
use kopsc_isa::{Casts, HelperId, MapId};
use kopsc_platform::MapDef;
use kopsc_platform::heap::{ALLOC_PAGES, FREE_PAGES, MAX_BYTES, MIN_SPAN};

pub(crate) use self::layout::{KFLEX_MAP, Part};
use crate::Global;

/// The most runs of evenly spaced locks that the variables of a heap may have.
pub const MAX_LOCK_RUNS: usize = 1 << 16;

/// `BPF_F_NO_USER_CONV`: a cast to a process's address space leaves an offset.
const NO_USER_CONV: u32 = 1 << 18;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HeapKind {
    /// By `kflex_heap`. Plain writable globals live in it.
    Kflex,
    /// As an arena of Linux. Only globals of address space 1 live in it.
    Arena,
}

/// Eight bytes of first contents that hold the address of something in the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapPointer {
    /// At this offset of the heap.
    InHeap(u64),
    /// At this offset of a section of global data.
    InData(MapId, u64),
}

/// A heap that cannot be made, or cannot be put where it was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum HeapError {
    #[error("the object declares two heaps, `{0}` and `{1}`; it can have one")]
    Several(String, String),
    #[error("the heap `{0}` has a size of 0")]
    Empty(String),
    #[error("the heap has {} GiB, more than the limit of {} GiB", .0.div_ceil(1 << 30), MAX_BYTES >> 30)]
    TooLarge(u64),
    #[error(
        "the arena `{0}` is larger than 4 GiB, which is Linux's limit; `kflex_heap` declares a \
         larger heap"
    )]
    ArenaTooLarge(String),
    #[error("the arena `{name}` {problem}")]
    BadArena { name: String, problem: &'static str },
    #[error("a big-endian object cannot have a heap; build with `-target bpfel`")]
    BigEndian,
    #[error("the heap needs {needed} bytes to hold its global variables, and it has {size}")]
    NoRoom { needed: u64, size: u64 },
    #[error("the global variables of a heap must lie in its first 4 GiB; allocate the large ones")]
    TooManyGlobals,
    #[error("the heap's variables have more than the limit of {MAX_LOCK_RUNS} runs of locks")]
    TooManyLocks,
    #[error(
        "`{from}` lives in the heap, and starts with the address of `{to}`, which does not; a \
         pointer in the heap can only point into the heap"
    )]
    PointsOutside { from: String, to: String },
    #[error("the heap's address must be a non-zero multiple of {span:#x}, and {address:#x} is not")]
    Misaligned { address: u64, span: u64 },
    #[error("a heap at {0:#x} would not end below 2^47, where the addresses of a process end")]
    TooHigh(u64),
    #[error(
        "`--no-translate` is for a `kflex_heap`; give the arena `{0}` the flag `BPF_F_NO_USER_CONV`"
    )]
    ArenaTranslates(String),
}

impl Heap {
    /// The power of two that a guard confines an address to.
    pub fn span(&self) -> u64 {
        self.size.next_power_of_two().max(MIN_SPAN)
    }

    /// The variable with this name.
    pub fn global(&self, name: &str) -> Option<&Global> {
        self.globals.iter().find(|global| global.name == name)
    }

    /// Its first contents at an offset.
    pub fn read<const N: usize>(&self, offset: u64) -> [u8; N] {
        std::array::from_fn(|index| {
            let at = offset + index as u64;
            let before = &self.contents[..self.contents.partition_point(|run| run.0 <= at)];
            let byte = before.last().and_then(|(start, run)| run.get((at - start) as usize));
            byte.copied().unwrap_or(0)
        })
    }

    /// Changes a few bytes of its first contents, which must be in [`fixed`](Self::fixed).
    pub(crate) fn write(&mut self, offset: u64, bytes: &[u8]) {
        for (at, &byte) in (offset..).zip(bytes) {
            let next = self.contents.partition_point(|run| run.0 <= at);
            let last = self.contents[..next].last_mut();
            match last.map(|(start, run)| ((at - *start) as usize, run)) {
                Some((index, run)) if index < run.len() => run[index] = byte,
                Some((index, run)) if index == run.len() => run.push(byte),
                _ => self.contents.insert(next, (at, vec![byte])),
            }
        }
    }

    /// What casts between address spaces do. `def` is that of its map.
    pub(crate) fn casts(&self, def: &MapDef) -> Casts {
        match self.kind {
            HeapKind::Kflex => Casts::Plain,
            HeapKind::Arena if def.flags & NO_USER_CONV != 0 => Casts::Arena { upper: 0 },
            HeapKind::Arena => Casts::Arena { upper: (self.base >> 32) as u32 },
        }
    }
}

/// The helper that stands in for a kfunc in an object with a heap.
pub(crate) fn helper_for(kfunc: &str) -> Option<HelperId> {
    match without_flavour(kfunc) {
        "bpf_arena_alloc_pages" => Some(ALLOC_PAGES),
        "bpf_arena_free_pages" => Some(FREE_PAGES),
        _ => None,
    }
}
