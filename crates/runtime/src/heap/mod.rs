//! The heap of a machine. All that is known about it lies outside it.

mod budget;
mod reservation;

use std::ops::Range;
use std::{io, slice};

use kopsc_elf::HeapKind;
use kopsc_isa::MapId;
use kopsc_platform::heap::{MAX_BYTES, PAGE_BYTES, UNUSED_BYTES};
use rangemap::RangeSet;

use self::budget::Budget;
use self::reservation::Reservation;
use crate::pages::PAGE;
use crate::{Error, NoMemory};

/// The bits of a `kflex_spinlock_t` that stand for its holder and those who wait.
const TICKETS: u64 = (1 << 58) - 1;

/// An object's [heap](kopsc_platform::heap). Offsets count from its first byte.
#[derive(Debug)]
pub struct Heap {
    /// Without its contents.
    declared: kopsc_elf::Heap,
    memory: Reservation,
    budget: Budget,
    /// The offsets that are given out, in whole pages.
    taken: RangeSet<u64>,
}

/// What user space can do to a heap.
impl Heap {
    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.declared.size
    }

    /// The pointer that a program has for an offset.
    pub fn pointer(&self, offset: u64) -> u64 {
        self.declared.base.wrapping_add(offset)
    }

    /// The offset that a program reaches through a pointer, or any other number.
    #[inline]
    pub fn offset(&self, pointer: u64) -> u64 {
        pointer & (self.declared.span() - 1)
    }

    /// The offsets of the variable with this name.
    pub fn global(&self, name: &str) -> Option<Range<u64>> {
        let global = self.declared.globals.iter().find(|global| global.name == name)?;
        Some(global.offset.into()..u64::from(global.offset) + u64::from(global.size))
    }

    /// The offsets that have memory, ascending.
    pub fn backed(&self) -> impl Iterator<Item = Range<u64>> {
        self.memory.backed()
    }

    /// Some of its bytes.
    pub fn read(&self, offset: u64, len: usize) -> Result<&[u8], NoMemory> {
        let host = self.find(offset, len as u64).ok_or(NoMemory { offset, len })?;
        // SAFETY: they have memory, and a program changes them only while it borrows the machine.
        Ok(unsafe { slice::from_raw_parts(if len == 0 { self.storage() } else { host }, len) })
    }

    /// The 64-bit word at an offset.
    pub fn word(&self, offset: u64) -> Result<u64, NoMemory> {
        let mut word = [0; 8];
        word.copy_from_slice(self.read(offset, 8)?);
        Ok(u64::from_le_bytes(word))
    }

    /// Changes some of its bytes.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), NoMemory> {
        let len = bytes.len();
        let host = self.find(offset, len as u64).ok_or(NoMemory { offset, len })?;
        // SAFETY: they have memory, and nothing borrows them.
        unsafe { host.copy_from_nonoverlapping(bytes.as_ptr(), len) };
        Ok(())
    }

    /// For tests: gives memory to what lies right before and after the guards, and returns that. No
    /// program may ever change it.
    pub fn surroundings(&mut self) -> io::Result<[&mut [u8]; 2]> {
        self.memory.surroundings()
    }
}

/// What the engines and the services are made of.
impl Heap {
    pub(crate) fn new(heap: &kopsc_elf::Heap) -> Result<Self, Error> {
        let refused = |cause| Error::Heap { size: heap.size, cause };
        let invalid = |why: String| refused(io::Error::other(why));
        if heap.size > MAX_BYTES {
            return Err(invalid(format!("the limit is {} GiB", MAX_BYTES >> 30)));
        }
        if heap.fixed.end > heap.size {
            return Err(invalid("its variables do not fit in it".into()));
        }
        let mut memory = Reservation::new(heap.span()).map_err(refused)?;
        memory.back(heap.fixed.clone()).map_err(refused)?;
        let taken = Some(heap.fixed.clone()).into_iter().filter(|it| !it.is_empty()).collect();
        let declared = kopsc_elf::Heap { contents: Vec::new(), ..heap.clone() };
        let mut new = Self { declared, memory, budget: Budget::new(), taken };
        for (offset, bytes) in &heap.contents {
            new.write(*offset, bytes).map_err(|error| invalid(error.to_string()))?;
        }
        Ok(new)
    }

    pub(crate) fn map(&self) -> MapId {
        self.declared.map
    }

    /// What [`Import::Storage`](kopsc_platform::Import::Storage) holds.
    pub(crate) fn storage(&self) -> *mut u8 {
        self.memory.start()
    }

    /// The host address of `len` bytes, if all of them have memory.
    #[inline]
    pub(crate) fn find(&self, offset: u64, len: u64) -> Option<*mut u8> {
        self.memory.find(offset, len)
    }

    /// How many of the locks among its variables are held.
    pub(crate) fn held_locks(&self) -> u64 {
        let rows = self.declared.locks.iter();
        let locks =
            rows.flat_map(|&(first, stride, count)| (0..count).map(move |n| first + n * stride));
        let is_held = |word: u64| word & TICKETS != 0;
        locks.filter(|&offset| self.word(offset).is_ok_and(is_held)).count() as u64
    }

    /// See [`SUPPLY`](kopsc_platform::heap::SUPPLY). An arena has only the pages that it asks for.
    pub(crate) fn supply(&mut self, end: u64) -> u64 {
        let has = self.taken.last().map_or(UNUSED_BYTES, |run| run.end);
        let most = self.size().saturating_sub(UNUSED_BYTES);
        let end = end.min(most).next_multiple_of(PAGE as u64).min(most);
        if self.declared.kind == HeapKind::Arena {
            return 0;
        }
        if end > has && self.take(has..end) { end } else { has }
    }

    /// `bpf_arena_alloc_pages`: the lowest free pages, or those at `pointer` unless that is NULL.
    pub(crate) fn alloc_pages(&mut self, pointer: u64, count: u32) -> Option<u64> {
        let len = u64::from(count) * PAGE_BYTES;
        if self.declared.kind != HeapKind::Arena || len == 0 || !pointer.is_multiple_of(PAGE_BYTES)
        {
            return None;
        }
        // Without translation, a pointer to the first page would be NULL.
        let first = if self.declared.base == 0 { PAGE_BYTES } else { 0 };
        let wanted = match pointer {
            0 => first..self.size(),
            _ => self.offset(pointer)..self.size().min(self.offset(pointer) + len),
        };
        let wanted = Some(wanted).filter(|it| !it.is_empty() && it.start >= first)?;
        let start = self.taken.gaps(&wanted).find(|gap| gap.end - gap.start >= len)?.start;
        // A freed page may have been written since.
        self.memory.clear(&(start..start + len));
        self.take(start..start + len).then(|| self.pointer(start))
    }

    /// `bpf_arena_free_pages`. The pages need not be allocated. Those that were read as zeros afterwards.
    pub(crate) fn free_pages(&mut self, pointer: u64, count: u32) {
        let start = self.offset(pointer) / PAGE_BYTES * PAGE_BYTES;
        let range = start..self.size().min(start + u64::from(count) * PAGE_BYTES);
        if self.declared.kind != HeapKind::Arena || pointer == 0 || range.is_empty() {
            return;
        }
        self.memory.clear(&range);
        self.taken.remove(range);
    }

    fn take(&mut self, range: Range<u64>) -> bool {
        let is_given =
            self.budget.take(range.end - range.start) && self.memory.back(range.clone()).is_ok();
        if is_given {
            self.taken.insert(range);
        }
        is_given
    }
}
