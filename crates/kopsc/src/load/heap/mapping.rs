//! Memory that the kernel and other processes write at any time.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::{io, ptr, slice};

use kopsc_elf::HeapKind;
use kopsc_platform::MapType;
use kopsc_platform::heap::PAGE_BYTES;

use super::HeapError;
use crate::load::bpf;

/// # Safety
///
/// Any bits are a value of it, and they may change behind a shared reference.
pub(super) unsafe trait Word {}
// SAFETY: it is an atomic integer.
unsafe impl Word for AtomicU8 {}
// SAFETY: likewise.
unsafe impl Word for AtomicU32 {}
// SAFETY: likewise.
unsafe impl Word for AtomicU64 {}

/// `struct bpf_map_info`, which holds no address.
#[derive(Default)]
#[repr(C)]
struct MapInfo {
    map_type: u32,
    id_and_sizes: [u32; 3],
    max_entries: u32,
    flags: u32,
    name: [u8; 16],
    device_and_types: [u64; 5],
    extra: u64,
}

#[derive(Debug)]
pub(super) struct Mapping {
    address: usize,
    size: usize,
}

impl Mapping {
    pub fn of_pin(pin: &Path) -> Result<(Self, HeapKind), HeapError> {
        let system = |error| HeapError::System { pin: pin.into(), error };
        let absent = || system(io::Error::from_raw_os_error(libc::ENOENT));
        let map = bpf::pinned(pin).map_err(system)?.ok_or_else(absent)?;
        let mut info = MapInfo::default();
        if bpf::Kind::Map.is_of(&map).map_err(system)? {
            // SAFETY: it is a map, and for one the kernel follows no address.
            unsafe { bpf::get_info(&map, &mut info).map_err(system)? };
        }
        if info.map_type != MapType::ARENA.0 || info.extra == 0 {
            return Err(HeapError::NotAHeap(pin.into()));
        }
        let is_kflex = CStr::from_bytes_until_nul(&info.name) == Ok(c"kflex_heap");
        let kind = if is_kflex { HeapKind::Kflex } else { HeapKind::Arena };
        // Linux maps an arena only whole, and only at the address that it was made with.
        let size = u64::from(info.max_entries) * PAGE_BYTES;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE;
        match Self::new(info.extra, size, flags, map.as_raw_fd()) {
            Ok(mapping) => Ok((mapping, kind)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(HeapError::AddressTaken(info.extra))
            }
            Err(error) => Err(system(error)),
        }
    }

    #[cfg(test)]
    pub fn anonymous(size: u64) -> Self {
        Self::new(0, size, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1).unwrap()
    }

    fn new(address: u64, size: u64, flags: i32, fd: i32) -> io::Result<Self> {
        let (wanted, size) = (ptr::without_provenance_mut(address as usize), size as usize);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: no caller passes `MAP_FIXED`, so nothing is replaced.
        match unsafe { libc::mmap(wanted, size, access, flags, fd, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { address: start.expose_provenance(), size }),
        }
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    pub fn size(&self) -> u64 {
        self.size as u64
    }

    /// Nothing unless they are aligned and inside.
    pub fn words<T: Word>(&self, offset: u64, count: usize) -> Option<&[T]> {
        let room = self.size.checked_sub(offset as usize)? / size_of::<T>();
        let first = ptr::with_exposed_provenance::<T>(self.address + offset as usize);
        // SAFETY: they lie in the mapping, which outlives the slice, and see `Word`.
        (count <= room && first.is_aligned())
            .then(|| unsafe { slice::from_raw_parts(first, count) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.size) };
    }
}
