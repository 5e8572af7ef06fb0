//! The system calls that insert and remove modules, and the requests of `loader/kops.h`.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use kopsc_platform::ModuleLayout;

use super::error::Doing;
use super::imports::Bindings;
use super::{LoadError, Settings};

const DEVICE: &str = "/dev/kops";

const BIND: u32 = 1;
const ADMIT: u32 = 2;
const SET_NOTE: u32 = 3;
const GET_NOTE: u32 = 4;
const COUNT_USERS: u32 = 5;
const WRITE_HEAP: u32 = 6;
const GET_STATE: u32 = 7;
const SET_SYMBOL: u32 = 8;

/// `struct kops_state`.
#[derive(Default)]
#[repr(C)]
pub struct State {
    pub time_limit_ns: u64,
    pub cancellations: u64,
    pub point: u32,
    pub on_cancel: u16,
    pub is_stopped: u8,
    pub is_starved: u8,
    pub used: u64,
    pub supplied: u64,
}

/// Why a module was not bound.
pub struct Refusal {
    pub error: io::Error,
    /// The index of the map or the import that the loader had come to.
    pub culprit: usize,
}

fn checked(result: i64) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

pub fn insert_module(bytes: &[u8]) -> io::Result<()> {
    // SAFETY: the kernel reads the file's bytes, and an empty list of parameters.
    checked(unsafe {
        libc::syscall(libc::SYS_init_module, bytes.as_ptr(), bytes.len(), c"".as_ptr())
    })
    .map(drop)
}

/// Fails with `WouldBlock` while anything holds the module.
pub fn remove_module(name: &str) -> io::Result<()> {
    let name = CString::new(name)?;
    // SAFETY: the name ends with a NUL.
    checked(unsafe { libc::syscall(libc::SYS_delete_module, name.as_ptr(), libc::O_NONBLOCK) })
        .map(drop)
}

/// A request about one module.
#[repr(C)]
struct About<T> {
    module: [u8; ModuleLayout::NAME_BYTES],
    rest: T,
}

fn about<T>(name: &str, rest: T) -> About<T> {
    let mut module = [0; ModuleLayout::NAME_BYTES];
    module.iter_mut().zip(name.bytes()).for_each(|(out, byte)| *out = byte);
    About { module, rest }
}

/// The loader's device, open.
pub struct Loader(File);

impl Loader {
    pub fn open() -> Result<Self, LoadError> {
        File::open(DEVICE).map(Self).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => LoadError::NoLoader,
            _ => LoadError::system(format!("open {DEVICE}"), error),
        })
    }

    /// Waits until no other load or unload is under way, and keeps them out.
    pub fn open_alone() -> Result<Self, LoadError> {
        let loader = Self::open()?;
        // Only a process that may use the loader gets to hold others up.
        match loader.note("") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.map(drop),
        }
        .doing("use the loader")?;
        // SAFETY: it takes no address.
        let locked = checked(unsafe { libc::flock(loader.0.as_raw_fd(), libc::LOCK_EX) }.into());
        locked.map(|_| loader).doing(format_args!("lock {DEVICE}"))
    }

    /// # Safety
    ///
    /// Each address in `argument` must be valid for what the request does with it.
    unsafe fn request<T>(&self, number: u32, argument: T) -> io::Result<usize> {
        const TYPE: u32 = 0xeb;
        let request = libc::_IOW::<T>(TYPE, number);
        // SAFETY: the loader reads `argument`, and the caller vouches for what that points to.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw const argument) }.into())
    }

    /// Takes one entry for each of the module's maps.
    pub fn bind(
        &self,
        module: &str,
        maps: &[Option<&OwnedFd>],
        bindings: &Bindings,
        supplier: Option<&OwnedFd>,
        settings: &Settings,
    ) -> Result<(), Refusal> {
        #[repr(C)]
        struct Bind {
            arrays: [u64; 3],
            culprit: u64,
            time_limit_ns: u64,
            reserve: u64,
            on_cancel: u32,
            supplier: i32,
            anchor: i64,
        }
        let raw = |fd: Option<&OwnedFd>| fd.map_or(-1, AsRawFd::as_raw_fd);
        let maps = Vec::from_iter(maps.iter().copied().map(raw));
        let probes = Vec::from_iter(bindings.probes.iter().map(Option::as_ref).map(raw));
        let mut culprit = 0u32;
        let bind = Bind {
            arrays: [
                maps.as_ptr() as u64,
                probes.as_ptr() as u64,
                bindings.addresses.as_ptr() as u64,
            ],
            culprit: &raw mut culprit as u64,
            time_limit_ns: settings.time_limit.as_nanos() as u64,
            reserve: settings.heap_reserve.unwrap_or(u64::MAX),
            on_cancel: settings.on_cancel.map_or(0, |what| what as u32),
            supplier: raw(supplier),
            anchor: raw(bindings.anchor.as_ref()).into(),
        };
        // SAFETY: the loader only reads the arrays, and writes four bytes to `culprit`.
        let bound = unsafe { self.request(BIND, about(module, bind)) };
        bound.map(drop).map_err(|error| Refusal { error, culprit: culprit as usize })
    }

    /// Writes to the fixed part of a module's heap.
    pub fn write_heap(&self, module: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let argument = about(module, [bytes.as_ptr() as u64, bytes.len() as u64, offset]);
        // SAFETY: the loader reads the bytes, which have the length given.
        unsafe { self.request(WRITE_HEAP, argument).map(drop) }
    }

    /// Of a program of a module that is bound, and of its heap.
    pub fn state(&self, module: &str, program: usize) -> io::Result<State> {
        let mut state = State::default();
        let rest = [&raw mut state as u64, size_of::<State>() as u64, program as u64];
        // SAFETY: the loader writes no more than the length given.
        unsafe { self.request(GET_STATE, about(module, rest))? };
        Ok(state)
    }

    /// Lets this thread load one stub.
    pub fn admit(&self, module: &str, program: usize, kfunc_id: u32) -> io::Result<()> {
        // SAFETY: there is no address in the argument.
        unsafe { self.request(ADMIT, about(module, [program as u32, kfunc_id])).map(drop) }
    }

    /// Fills the cell of the import with this index anew.
    pub fn set_symbol(&self, module: &str, import: usize, value: u64) -> io::Result<()> {
        // SAFETY: the loader follows no address in the argument.
        unsafe { self.request(SET_SYMBOL, about(module, [value, 0, import as u64])).map(drop) }
    }

    pub fn set_note(&self, module: &str, note: &[u8]) -> io::Result<()> {
        let argument = about(module, [note.as_ptr() as u64, note.len() as u64, 0]);
        // SAFETY: the loader reads the note, which has the length given.
        unsafe { self.request(SET_NOTE, argument).map(drop) }
    }

    /// Fails with `NotFound` if the loader has no such module.
    pub fn note(&self, module: &str) -> io::Result<Vec<u8>> {
        let mut note = Vec::<u8>::new();
        loop {
            let argument = about(module, [note.as_mut_ptr() as u64, note.len() as u64, 0]);
            // SAFETY: the loader writes no more than the length given.
            match unsafe { self.request(GET_NOTE, argument)? } {
                size if size == note.len() => return Ok(note),
                size => note.resize(size, 0),
            }
        }
    }

    /// How many references a program has besides `program`.
    pub fn count_users(&self, program: &OwnedFd, program_type: u32) -> io::Result<usize> {
        // SAFETY: there is no address in the argument.
        unsafe { self.request(COUNT_USERS, [program.as_raw_fd() as u32, program_type]) }
    }
}
