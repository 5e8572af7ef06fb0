//! The addresses of a heap, and which of them have memory.

use std::io;
use std::ops::Range;

use kopsc_platform::heap::{GUARD_BYTES, PAGE_BYTES};
use libc::{PROT_NONE, PROT_READ, PROT_WRITE};
use rangemap::RangeSet;

use crate::pages::{PAGE, Pages};

/// What is reserved on each side of the span: the guard, and room for a canary beyond it.
const MARGIN: usize = 2 * PAGE;
/// Each run of pages with memory costs two of the 65,530 mappings that Linux allows a process.
const MAX_RUNS: usize = 8192;

/// Offsets count from the start of the span.
#[derive(Debug)]
pub(super) struct Reservation {
    pages: Pages,
    span: u64,
    /// The size of the host's pages.
    grain: u64,
    /// Whole pages of the host. All others fault.
    backed: RangeSet<u64>,
}

impl Reservation {
    pub fn new(span: u64) -> io::Result<Self> {
        let pages = Pages::with_protection(span as usize + 2 * MARGIN, PROT_NONE)?;
        pages.forgo_huge_pages();
        // SAFETY: it only answers a question.
        let grain = (unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64).max(PAGE_BYTES);
        Ok(Self { pages, span, grain, backed: RangeSet::new() })
    }

    pub fn start(&self) -> *mut u8 {
        self.pages.at(MARGIN)
    }

    /// The address of `len` bytes, if all of them have memory.
    #[inline]
    pub fn find(&self, offset: u64, len: u64) -> Option<*mut u8> {
        let fits = len == 0 || len <= self.backed.get(&offset)?.end - offset;
        fits.then(|| self.start().wrapping_add(offset as usize))
    }

    pub fn backed(&self) -> impl Iterator<Item = Range<u64>> {
        self.backed.iter().cloned()
    }

    /// Gives memory to some offsets of the span.
    pub fn back(&mut self, range: Range<u64>) -> io::Result<()> {
        let range = self.round_down(range.start)..range.end.next_multiple_of(self.grain);
        if range.is_empty() {
            return Ok(());
        }
        assert!(range.end <= self.span);
        let joins = self.backed.overlaps(&(range.start.saturating_sub(1)..range.end + 1));
        if !joins && self.backed.len() >= MAX_RUNS {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.pages.protect(in_pages(&range), PROT_READ | PROT_WRITE)?;
        self.backed.insert(range);
        Ok(())
    }

    /// Zeroes some offsets, and gives their memory back to the system.
    pub fn clear(&mut self, range: &Range<u64>) {
        for run in self.backed.overlapping(range) {
            let part = run.start.max(range.start)..run.end.min(range.end);
            let whole = self.whole_pages(&part).unwrap_or(part.end..part.end);
            self.pages.discard(in_pages(&whole));
            for edge in [part.start..whole.start, whole.end..part.end] {
                self.pages.bytes_mut(in_pages(&edge)).fill(0);
            }
        }
    }

    /// Gives memory to the margins outside the guards, and returns them.
    pub fn surroundings(&mut self) -> io::Result<[&mut [u8]; 2]> {
        let len = MARGIN - (GUARD_BYTES as usize).next_multiple_of(self.grain as usize);
        let [below, above] = [0, self.span as usize + 2 * MARGIN - len];
        self.pages.protect(below..below + len, PROT_READ | PROT_WRITE)?;
        self.pages.protect(above..above + len, PROT_READ | PROT_WRITE)?;
        // SAFETY: both have memory now, and lie apart.
        Ok([below, above]
            .map(|at| unsafe { std::slice::from_raw_parts_mut(self.pages.at(at), len) }))
    }

    fn round_down(&self, offset: u64) -> u64 {
        offset - offset % self.grain
    }

    fn whole_pages(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let whole = range.start.next_multiple_of(self.grain)..self.round_down(range.end);
        (!whole.is_empty()).then_some(whole)
    }
}

fn in_pages(range: &Range<u64>) -> Range<usize> {
    MARGIN + range.start as usize..MARGIN + range.end as usize
}
