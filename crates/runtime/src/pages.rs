//! Memory that programs address.

use std::ops::Range;
use std::{io, ptr, slice};

/// A multiple of every host's page size.
pub(crate) const PAGE: usize = 1 << 16;

/// Compiled code may rely on pointers lying above this, as the kernel's do.
const LOWEST_ADDRESS: usize = 1 << 34;

/// Zeroed pages that never move. They take memory only once they are touched.
#[derive(Debug)]
pub(crate) struct Pages {
    start: *mut u8,
    len: usize,
}

impl Pages {
    pub fn new(len: usize) -> io::Result<Self> {
        Self::with_protection(len, libc::PROT_READ | libc::PROT_WRITE)
    }

    pub fn with_protection(len: usize, protection: i32) -> io::Result<Self> {
        let len = len.max(1);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping replaces nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let pages = Self { start: start.cast(), len };
        if pages.start.addr() < LOWEST_ADDRESS {
            return Err(io::Error::other("the system maps memory at too low an address"));
        }
        Ok(pages)
    }

    /// The address of the byte at `offset`.
    #[inline]
    pub fn at(&self, offset: usize) -> *mut u8 {
        debug_assert!(offset <= self.len);
        self.start.wrapping_add(offset)
    }

    #[inline]
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is mapped, and a program writes it only while it borrows the machine.
        unsafe { slice::from_raw_parts(self.at(range.start), range.len()) }
    }

    #[inline]
    pub fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: as in `bytes`.
        unsafe { slice::from_raw_parts_mut(self.at(range.start), range.len()) }
    }

    #[inline]
    pub fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.bytes(offset..offset + N));
        bytes
    }

    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes_mut(offset..offset + bytes.len()).copy_from_slice(bytes);
    }

    /// Has the first touch of a byte cost one small page, whatever the system's default.
    pub fn forgo_huge_pages(&self) {
        // SAFETY: it changes no byte. It fails only on a system that has no huge pages.
        unsafe { libc::madvise(self.start.cast(), self.len, libc::MADV_NOHUGEPAGE) };
    }

    /// Zeroes whole pages of the host that are writable, and frees their memory.
    pub fn discard(&mut self, range: Range<usize>) {
        let pages = self.bytes_mut(range);
        // SAFETY: the range belongs to this mapping, and is borrowed.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_DONTNEED) };
    }

    /// Changes what may be done to a range that starts at a page of the host.
    pub fn protect(&mut self, range: Range<usize>, protection: i32) -> io::Result<()> {
        assert!(range.end <= self.len);
        // Linux allows this, but QEMU does not.
        if range.is_empty() {
            return Ok(());
        }
        // SAFETY: the range belongs to this mapping.
        match unsafe { libc::mprotect(self.at(range.start).cast(), range.len(), protection) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows it.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}
