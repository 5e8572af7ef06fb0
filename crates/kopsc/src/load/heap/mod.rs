//! The heap of a loaded module, mapped into this process.

mod directory;
mod error;
mod lock;
mod mapping;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

use kopsc_elf::HeapKind;
use kopsc_platform::heap::UNUSED_BYTES;

pub use directory::Variable;
pub use error::HeapError;
pub use lock::{SpinGuard, SpinLock};
use mapping::Mapping;

/// A heap or an arena that this process shares with the programs of a module. It stays mapped after
/// they are stopped or unloaded.
///
/// A *pointer* here is a number as the programs store it. They can write anything anywhere in their
/// heap, so every access is checked against its bounds. The first access to a page gives it memory,
/// and where there is none the process gets `SIGSEGV`.
///
/// ```no_run
/// use std::sync::atomic::Ordering::Relaxed;
///
/// let heap = kopsc::load::Heap::open("/sys/fs/bpf/store/maps/kflex_heap".as_ref())?;
/// let _held = heap.spin_lock(heap.variable("lock")?.pointer)?.lock();
/// let mut entry = heap.u64_at(heap.variable("entries")?.pointer)?.load(Relaxed);
/// while entry != 0 {
///     println!("key {}", heap.u32_at(entry)?.load(Relaxed));
///     entry = heap.u64_at(entry + 8)?.load(Relaxed);
/// }
/// # Ok::<(), kopsc::load::HeapError>(())
/// ```
#[derive(Debug)]
pub struct Heap {
    mapping: Mapping,
    base: u64,
    /// The offsets that can have memory.
    usable: Range<u64>,
    /// The programs of an arena may store a pointer's low half alone.
    takes_offsets: bool,
    variables: Vec<Variable>,
}

impl Heap {
    /// Maps the heap that is pinned at a path, at its own address.
    pub fn open(pin: &Path) -> Result<Self, HeapError> {
        let (mapping, kind) = Mapping::of_pin(pin)?;
        Self::new(mapping, kind)
    }

    fn new(mapping: Mapping, kind: HeapKind) -> Result<Self, HeapError> {
        let unused = if kind == HeapKind::Kflex { UNUSED_BYTES } else { 0 };
        let usable = unused..mapping.size().saturating_sub(unused);
        // At first a pointer is an offset, as those of the header are.
        let heap = Self { mapping, base: 0, usable, takes_offsets: false, variables: Vec::new() };
        let (base, variables) = match kind {
            HeapKind::Kflex => directory::read(&heap)?,
            HeapKind::Arena => (heap.address(), Vec::new()),
        };
        Ok(Self { base, takes_offsets: kind == HeapKind::Arena, variables, ..heap })
    }

    /// Where this process has its first byte.
    pub fn address(&self) -> u64 {
        self.mapping.address()
    }

    /// The pointer to its first byte: its address, or 0 if pointers are not translated.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.mapping.size()
    }

    /// The global variables that live in it. An arena does not list its own.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The global variable with this name.
    pub fn variable(&self, name: &str) -> Result<&Variable, HeapError> {
        let found = self.variables.iter().find(|variable| variable.name == name);
        found.ok_or_else(|| HeapError::NoVariable(name.into()))
    }

    /// The aligned 64-bit word at a pointer.
    pub fn u64_at(&self, pointer: u64) -> Result<&AtomicU64, HeapError> {
        self.words(pointer, 1).map(|words| &words[0])
    }

    /// The aligned 32-bit word at a pointer.
    pub fn u32_at(&self, pointer: u64) -> Result<&AtomicU32, HeapError> {
        self.words(pointer, 1).map(|words| &words[0])
    }

    /// The `kflex_spinlock_t` at a pointer.
    pub fn spin_lock(&self, pointer: u64) -> Result<SpinLock<'_>, HeapError> {
        self.u64_at(pointer).map(SpinLock::new)
    }

    /// Copies bytes out of it. Only a lock keeps them from changing meanwhile.
    pub fn read(&self, pointer: u64, out: &mut [u8]) -> Result<(), HeapError> {
        let bytes = self.words::<AtomicU8>(pointer, out.len())?;
        out.iter_mut().zip(bytes).for_each(|(out, byte)| *out = byte.load(Relaxed));
        Ok(())
    }

    /// Copies bytes into it.
    pub fn write(&self, pointer: u64, new: &[u8]) -> Result<(), HeapError> {
        let bytes = self.words::<AtomicU8>(pointer, new.len())?;
        new.iter().zip(bytes).for_each(|(&new, byte)| byte.store(new, Relaxed));
        Ok(())
    }

    fn words<T: mapping::Word>(&self, pointer: u64, count: usize) -> Result<&[T], HeapError> {
        let size = (count as u64).saturating_mul(size_of::<T>() as u64);
        let is_offset = self.takes_offsets && (1..self.size()).contains(&pointer);
        let offset = if is_offset { pointer } else { pointer.wrapping_sub(self.base) };
        if offset < self.usable.start || offset.saturating_add(size) > self.usable.end {
            return Err(HeapError::Outside { pointer, size });
        }
        self.mapping.words(offset, count).ok_or(HeapError::Misaligned { pointer, size })
    }
}
