//! The requests of `modules/kops_cfi/requests.h`, and the system call that fills a graph's maps.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use super::error::doing;
use super::{CfiError, Coverage};
use crate::load::bpf::{self, Map};

const DEVICE: &str = "/dev/kops_cfi";
pub const MAX_SITES: usize = 1 << 17;
const LOG_SLOTS: usize = 1 << 15;

const ATTACH: u32 = 0x40;
const SWAP: u32 = 0x41;
const DETACH: u32 = 0x42;
const GET_STATE: u32 = 0x43;
const GET_SITES: u32 = 0x44;
const GET_LOG: u32 = 0x45;
const TAKE_LOG: u32 = 0x46;

/// `struct kops_cfi_site`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Site {
    pub address: u64,
    pub register: u32,
    coverage: u32,
}

impl Site {
    pub fn new(address: u64, register: u8) -> Self {
        Self { address, register: register.into(), coverage: 0 }
    }

    /// Of a site that the module has reported.
    pub fn coverage(&self) -> Coverage {
        Coverage::ALL.get(self.coverage as usize).copied().unwrap_or(Coverage::Blacklisted)
    }
}

/// `struct kops_cfi_state`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct State {
    pub checked: u64,
    pub logged: u64,
    pub dropped: u64,
    pub unchecked: u64,
    pub program_id: u32,
    site_count: u32,
}

/// The module's device. While it is open, other commands wait.
pub struct Device(File);

impl Device {
    pub fn open() -> Result<Self, CfiError> {
        let device = File::open(DEVICE).map(Self).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => CfiError::NoDevice,
            _ => doing(format!("open {DEVICE}"))(error),
        })?;
        // Only a process that may use the module gets to hold others up.
        device.state()?;
        // SAFETY: it takes no address.
        match unsafe { libc::flock(device.0.as_raw_fd(), libc::LOCK_EX) } {
            0 => Ok(device),
            _ => Err(doing(format!("lock {DEVICE}"))(io::Error::last_os_error())),
        }
    }

    /// # Safety
    ///
    /// `T` must be the plain data that the request reads or writes.
    unsafe fn request<T>(
        &self,
        number: u32,
        items: &mut [T],
        program: Option<&OwnedFd>,
    ) -> io::Result<()> {
        #[repr(C)]
        struct Request(u64, u32, i32);
        let program = program.map_or(-1, AsRawFd::as_raw_fd);
        let request = Request(items.as_mut_ptr() as u64, items.len() as u32, program);
        let number = libc::_IOW::<Request>(0xeb, number);
        // SAFETY: the module touches no more items than it is told of.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), number, &raw const request) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn attach(&self, program: &OwnedFd, sites: &[Site]) -> Result<(), CfiError> {
        // SAFETY: it reads sites.
        unsafe { self.request(ATTACH, &mut sites.to_vec(), Some(program)) }
            .map_err(refusal("attach the policy"))
    }

    pub fn swap(&self, program: &OwnedFd) -> Result<(), CfiError> {
        // SAFETY: it takes no items.
        unsafe { self.request::<u8>(SWAP, &mut [], Some(program)) }
            .map_err(refusal("swap the policy"))
    }

    pub fn detach(&self) -> Result<(), CfiError> {
        // SAFETY: it takes no items.
        unsafe { self.request::<u8>(DETACH, &mut [], None) }.map_err(refusal("detach the policy"))
    }

    pub fn state(&self) -> Result<State, CfiError> {
        let mut state = [State::default()];
        // SAFETY: it writes a state.
        unsafe { self.request(GET_STATE, &mut state, None) }.map_err(doing("use `kops_cfi`"))?;
        Ok(state[0])
    }

    /// All that were chosen, by ascending address.
    pub fn sites(&self) -> Result<Vec<Site>, CfiError> {
        let mut sites = vec![Site::default(); self.state()?.site_count as usize];
        // SAFETY: it writes sites.
        unsafe { self.request(GET_SITES, &mut sites, None) }.map_err(doing("list the sites"))?;
        Ok(sites)
    }

    /// The source and the target of each edge, and its count.
    pub fn log(&self, clears: bool) -> Result<Vec<([u64; 2], u64)>, CfiError> {
        let mut slots = vec![[0u64; 3]; LOG_SLOTS];
        // SAFETY: both write edges, which are three words each.
        unsafe { self.request(if clears { TAKE_LOG } else { GET_LOG }, &mut slots, None) }
            .map_err(doing("read the log"))?;
        let used = slots.into_iter().filter(|&[.., count]| count != 0);
        Ok(used.map(|[source, inverse_target, count]| ([source, !inverse_target], count)).collect())
    }
}

fn refusal(action: &'static str) -> impl FnOnce(io::Error) -> CfiError {
    move |error| match error.raw_os_error() {
        Some(libc::EBUSY) => CfiError::Attached,
        Some(libc::ENOENT) => CfiError::NotAttached,
        Some(libc::EDOM) => CfiError::NothingCovered,
        Some(libc::EMEDIUMTYPE) => CfiError::NotFrozen,
        _ => doing(action)(error),
    }
}

/// Adds a key to a hash map whose values are one byte.
pub fn insert(map: &Map, key: &[u64]) -> io::Result<()> {
    const MAP_UPDATE_ELEM: i32 = 2;
    let def = &map.def;
    let shape = (def.map_type, def.key_size as usize, def.value_size);
    if shape != (kopsc_platform::MapType::HASH, size_of_val(key), 1) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let value = 1u8;
    let mut attr = [map.fd.as_raw_fd() as u64, key.as_ptr() as u64, &raw const value as u64];
    // SAFETY: the key and the value have the sizes that the kernel has given for them.
    unsafe { bpf::bpf(MAP_UPDATE_ELEM, &mut attr) }.map(drop)
}
