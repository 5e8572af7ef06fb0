//! The system calls that make links. Each array is the start of a struct of the kernel's, which
//! takes the rest to be zero.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kopsc_platform::Attach;

use crate::load::bpf::open;

const RAW_TRACEPOINT_OPEN: i32 = 17;
const LINK_CREATE: i32 = 28;

pub fn checked(result: libc::c_long) -> io::Result<RawFd> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result as RawFd) }
}

pub fn raw(fd: &impl AsRawFd) -> u32 {
    fd.as_raw_fd() as u32
}

/// Two 32-bit members in a row.
pub fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn count(items: &[u64]) -> io::Result<u32> {
    u32::try_from(items.len()).map_err(io::Error::other)
}

/// Opens an event for all processes. A program that is attached to it runs on every CPU.
pub fn perf_event(
    source: u32,
    config: u64,
    probed: Option<&[u8]>,
    offset: u64,
) -> io::Result<OwnedFd> {
    const CLOSE_ON_EXEC: libc::c_ulong = 8;
    let probed = probed.map(CString::new).transpose()?;
    let name = probed.as_ref().map_or(0, |name| name.as_ptr() as u64);
    let attr = [pair(source, 72), config, 0, 0, 0, 0, 0, name, offset];
    // SAFETY: `attr` has the 72 bytes that it claims, and the name ends with a NUL.
    let event = unsafe {
        libc::syscall(libc::SYS_perf_event_open, attr.as_ptr(), -1, 0, -1, CLOSE_ON_EXEC)
    };
    // SAFETY: the descriptor is new.
    checked(event).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn link(program: &OwnedFd, attach_type: u32, target: Option<&OwnedFd>) -> io::Result<OwnedFd> {
    // SAFETY: there is no address.
    unsafe { open(LINK_CREATE, &mut [raw(program), target.map_or(0, raw), attach_type]) }
}

pub fn link_raw_tracepoint(program: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    let name = CString::new(name)?;
    // SAFETY: the name ends with a NUL.
    unsafe { open(RAW_TRACEPOINT_OPEN, &mut [name.as_ptr() as u64, raw(program).into()]) }
}

pub fn link_kprobes(
    program: &OwnedFd,
    attach_type: u32,
    addresses: &[u64],
    returns: bool,
) -> io::Result<OwnedFd> {
    let flags_and_count = pair(returns.into(), count(addresses)?);
    let list = addresses.as_ptr() as u64;
    let mut attr = [raw(program).into(), attach_type.into(), flags_and_count, 0, list];
    // SAFETY: the kernel only reads the list, and is told its length.
    unsafe { open(LINK_CREATE, &mut attr) }
}

pub fn link_uprobes(
    program: &OwnedFd,
    file: &Path,
    offsets: &[u64],
    returns: bool,
) -> io::Result<OwnedFd> {
    let file = CString::new(file.as_os_str().as_bytes())?;
    let (path, list) = (file.as_ptr() as u64, offsets.as_ptr() as u64);
    let (kind, count_and_flags) =
        (Attach::TraceUprobeMulti as u64, pair(count(offsets)?, returns.into()));
    let mut attr = [raw(program).into(), kind, path, list, 0, 0, count_and_flags];
    // SAFETY: the path ends with a NUL; the kernel only reads the list, and is told its length.
    unsafe { open(LINK_CREATE, &mut attr) }
}
