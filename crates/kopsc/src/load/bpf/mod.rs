//! The commands of `bpf(2)` that loading needs. Each struct is the start of one member of
//! `union bpf_attr`, with no padding; the kernel takes the rest to be zero.
#![allow(unsafe_code)]

mod map;
mod program;

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

pub use map::Map;
pub use program::{Program, run};

const OBJ_PIN: i32 = 6;
const OBJ_GET: i32 = 7;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const BTF_LOAD: i32 = 18;
const BTF_GET_NEXT_ID: i32 = 23;

/// A kind of object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Program,
    Map,
    Link,
    Btf,
}

impl Kind {
    /// The object with this id, if it still exists.
    pub fn by_id(self, id: u32) -> io::Result<Option<OwnedFd>> {
        let command = match self {
            Self::Program => 13,
            Self::Map => 14,
            Self::Btf => 19,
            Self::Link => 30,
        };
        // SAFETY: these commands take no address, and return a descriptor.
        absent_is_none(unsafe { open(command, &mut [id]) })
    }

    pub fn is_of(self, fd: &OwnedFd) -> io::Result<bool> {
        let name = fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()))?;
        Ok(match name.to_str().and_then(|name| name.strip_prefix("anon_inode:")) {
            Some("bpf-prog") => self == Self::Program,
            Some("bpf-map") => self == Self::Map,
            Some("bpf-link" | "bpf_link") => self == Self::Link,
            Some("btf") => self == Self::Btf,
            _ => false,
        })
    }
}

/// # Safety
///
/// Each address in `attr` must be valid for what the command does with it.
pub unsafe fn bpf<T>(command: i32, attr: &mut T) -> io::Result<RawFd> {
    // SAFETY: the kernel stays within `attr`, and the caller vouches for what that points to.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attr as *mut T, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as RawFd),
    }
}

/// # Safety
///
/// As for [`bpf`], and the command must return a new descriptor.
pub unsafe fn open<T>(command: i32, attr: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: nothing else owns a new descriptor.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// For commands whose arguments are only descriptors and numbers.
fn plain(command: i32, mut words: [u32; 3]) -> io::Result<(RawFd, [u32; 3])> {
    // SAFETY: none of the commands that this file passes here takes an address.
    unsafe { bpf(command, &mut words).map(|result| (result, words)) }
}

fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn raw(fd: &OwnedFd) -> u32 {
    fd.as_raw_fd() as u32
}

/// As much of a name as the kernel keeps, in the characters that it allows.
fn short_name(name: &str) -> [u8; 16] {
    let mut short = [0; 16];
    for (out, byte) in short[..15].iter_mut().zip(name.bytes()) {
        *out = if byte.is_ascii_alphanumeric() || byte == b'.' { byte } else { b'_' };
    }
    short
}

/// Tries without a log, which is faster, and after a failure again with one. A refusal for want of
/// privilege stays as it is.
fn explained<T>(mut attempt: impl FnMut(&mut [u8]) -> io::Result<T>) -> io::Result<T> {
    let error = match attempt(&mut []) {
        Err(error) if error.raw_os_error() != Some(libc::EPERM) => error,
        result => return result,
    };
    // The kernel keeps the end of a log that does not fit.
    let mut log = vec![0; 4096];
    if let done @ Ok(_) = attempt(&mut log) {
        return done;
    }
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
    let is_reason = |line: &&str| !line.is_empty() && !line.starts_with("processed ");
    Err(match log.lines().rfind(is_reason) {
        Some(reason) => io::Error::new(error.kind(), format!("{error}; the kernel says: {reason}")),
        None => error,
    })
}

pub fn copy_error(error: &io::Error) -> io::Error {
    error.raw_os_error().map_or_else(
        || io::Error::new(error.kind(), error.to_string()),
        io::Error::from_raw_os_error,
    )
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    explained(|log| {
        let level = u64::from(!log.is_empty());
        let sizes = u64::from(btf.len() as u32) | (log.len() as u64) << 32;
        // SAFETY: the addresses of the data and of any log, and their sizes.
        unsafe {
            open(
                BTF_LOAD,
                &mut [btf.as_ptr() as u64, level * log.as_mut_ptr() as u64, sizes, level],
            )
        }
    })
}

pub fn btf_data(btf: &OwnedFd) -> io::Result<Vec<u8>> {
    // The data's address, and then its size with the id.
    let mut info = [0u64; 2];
    // SAFETY: the size is zero, so the kernel follows no address.
    unsafe { get_info(btf, &mut info)? };
    let mut data = vec![0u8; info[1] as u32 as usize];
    // SAFETY: the only address is that of `data`, with its size.
    unsafe { get_info(btf, &mut [data.as_mut_ptr() as u64, data.len() as u64])? };
    Ok(data)
}

/// The BTF of the kernel and of its modules, as far as their names are `wanted`.
pub fn module_btfs(wanted: impl Fn(&str) -> bool) -> io::Result<Vec<OwnedFd>> {
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        data: u64,
        size_and_id: [u32; 2],
        name: u64,
        name_len: u32,
        is_kernel: u32,
    }
    let (mut id, mut found) = (0, Vec::new());
    while let Some((_, [_, next, _])) = absent_is_none(plain(BTF_GET_NEXT_ID, [id, 0, 0]))? {
        id = next;
        let Some(btf) = Kind::Btf.by_id(id)? else { continue };
        let mut name = [0u8; 256];
        let mut info = Info { name: name.as_mut_ptr() as u64, name_len: 256, ..Info::default() };
        // SAFETY: the only address is that of `name`, with its size.
        unsafe { get_info(&btf, &mut info)? };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        if info.is_kernel != 0 && wanted(&name.to_string_lossy()) {
            found.push(btf);
        }
    }
    Ok(found)
}

/// A number that the kernel shows of an object in `/proc`.
pub fn fact(fd: &OwnedFd, name: &str) -> io::Result<u64> {
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd()))?;
    let text = facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    text.unwrap_or_default().trim().parse().map_err(io::Error::other)
}

/// # Safety
///
/// `info` must be plain data, and any address in it valid for the size that goes with it.
pub unsafe fn get_info<T>(fd: &OwnedFd, info: &mut T) -> io::Result<()> {
    let fd_and_size = u64::from(raw(fd)) | (size_of::<T>() as u64) << 32;
    // SAFETY: `info` has the size given.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut [fd_and_size, info as *mut T as u64]).map(drop) }
}

/// The type and the id of a program, a map or a link.
pub fn type_and_id(fd: &OwnedFd) -> io::Result<(u32, u32)> {
    let mut info = [0u32; 2];
    // SAFETY: for no kind of object does the kernel follow an address without a size after it.
    unsafe { get_info(fd, &mut info)? };
    Ok(info.into())
}

/// The program with this id, if it still exists.
pub fn program_by_id(id: u32) -> io::Result<Option<OwnedFd>> {
    Kind::Program.by_id(id)
}

pub fn pin(fd: &OwnedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path ends with a NUL.
    unsafe { bpf(OBJ_PIN, &mut [path.as_ptr() as u64, raw(fd).into()]).map(drop) }
}

/// What is pinned at a path, if anything.
pub fn pinned(path: &Path) -> io::Result<Option<OwnedFd>> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path ends with a NUL.
    absent_is_none(unsafe { open(OBJ_GET, &mut [path.as_ptr() as u64]) })
}

/// Whether a path lies in a BPF file system.
pub fn is_bpffs(path: &Path) -> io::Result<bool> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut facts = std::mem::MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the path ends with a NUL, and `facts` is filled if the call succeeds.
    unsafe {
        match libc::statfs(path.as_ptr(), facts.as_mut_ptr()) {
            0 => Ok(facts.assume_init().f_type == libc::BPF_FS_MAGIC),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
