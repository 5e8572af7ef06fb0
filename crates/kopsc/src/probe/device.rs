//! The requests of `modules/kops_probe/kops_probe.h`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use kopsc_platform::ModuleLayout;

use super::ProbeError;

const DEVICE: &str = "/dev/kops_probe";
const TYPE: u32 = 0xec;
const PLACE: u32 = 1;
const START: u32 = 2;
const STOP: u32 = 3;
const READ: u32 = 4;

pub const MAX_ENTRIES: usize = 1 << 16;

/// `struct kops_probe_entry`.
#[repr(C)]
pub struct Entry {
    pub offset: u32,
    pub is_pad: u32,
    pub cookie: u64,
}

/// `struct kops_probe_reading`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Reading {
    pub hits: u64,
    pub missed: u64,
    state: u64,
}

impl Reading {
    pub fn is_off(self) -> bool {
        self.state == 0
    }

    /// Whether the code holds a jump or a call.
    pub fn is_trapless(self) -> bool {
        matches!(self.state, 2 | 3)
    }
}

#[repr(C)]
struct Place {
    module: [u8; ModuleLayout::NAME_BYTES],
    entries: u64,
    count: u32,
    handler: i32,
}

/// The probes of one module. They go when this is dropped, or when the process ends in any way.
#[derive(Debug)]
pub struct Probes {
    device: File,
    count: usize,
}

impl Probes {
    /// `module` is the name in the kernel. The entries ascend.
    pub fn place(
        module: &str,
        entries: &[Entry],
        handler: Option<&OwnedFd>,
    ) -> Result<Self, ProbeError> {
        if entries.len() > MAX_ENTRIES {
            return Err(ProbeError::TooMany(entries.len()));
        }
        let device = File::open(DEVICE).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => ProbeError::NoDevice,
            _ => ProbeError::system(format!("open {DEVICE}"))(error),
        })?;
        let mut place = Place {
            module: [0; ModuleLayout::NAME_BYTES],
            entries: entries.as_ptr() as u64,
            count: entries.len() as u32,
            handler: handler.map_or(-1, AsRawFd::as_raw_fd),
        };
        place.module.iter_mut().zip(module.bytes()).for_each(|(out, byte)| *out = byte);
        let probes = Self { device, count: entries.len() };
        // SAFETY: the module reads the request, and as many entries as there are.
        let placed = unsafe { probes.request(libc::_IOW::<Place>(TYPE, PLACE), &raw mut place) };
        placed.map(|()| probes).map_err(|error| match error.raw_os_error() {
            Some(libc::EBUSY) => ProbeError::Busy(module.into()),
            Some(libc::EMEDIUMTYPE) => ProbeError::UnfitHandler,
            Some(libc::EOPNOTSUPP) => ProbeError::CallDepth,
            Some(libc::EILSEQ | libc::EINVAL) => ProbeError::OtherCode(module.into()),
            _ => ProbeError::system("place the probes")(error),
        })
    }

    /// # Safety
    ///
    /// `argument` must be valid for what the request does with it.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: *mut T) -> io::Result<()> {
        // SAFETY: the caller vouches for the argument.
        match unsafe { libc::ioctl(self.device.as_raw_fd(), request, argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Makes them all count and run the handler, or stop.
    pub fn switch(&self, is_on: bool) -> Result<(), ProbeError> {
        let request = libc::_IO(TYPE, if is_on { START } else { STOP });
        // SAFETY: neither request has an argument.
        let switched = unsafe { self.request(request, std::ptr::null_mut::<()>()) };
        switched.map_err(ProbeError::system("switch the probes"))
    }

    /// One for each entry.
    pub fn read(&self) -> Result<Vec<Reading>, ProbeError> {
        let mut readings = vec![Reading::default(); self.count];
        // SAFETY: there is room for a reading of each entry that was placed.
        let read = unsafe { self.request(libc::_IO(TYPE, READ), readings.as_mut_ptr()) };
        read.map(|()| readings).map_err(ProbeError::system("read the probes"))
    }
}
