//! The threads that a supervisor has heard from. Each is held by its folder in `/proc`, so that a
//! new thread with an old one's number is not taken for it.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::{io, ptr};

use super::checked;

pub(super) struct Thread {
    folder: File,
    pub process: u32,
}

/// Fails unless `/proc` numbers threads as notifications do.
pub(super) fn check_numbers() -> io::Result<()> {
    if fs::read_link("/proc/self")?.as_os_str() != std::process::id().to_string().as_str() {
        return Err(io::Error::other("it is that of another PID namespace"));
    }
    Ok(())
}

/// Each thread takes a descriptor. The command has started with the old limit.
pub(super) fn raise_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both take the address of one such struct.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}

impl Thread {
    pub fn open(id: u32) -> io::Result<Self> {
        let mut thread = Self { folder: File::open(format!("/proc/{id}"))?, process: 0 };
        let status = thread.read(c"status")?;
        let process =
            status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        thread.process = process.ok_or(io::ErrorKind::InvalidData)?;
        Ok(thread)
    }

    /// A thread's name need not be text.
    fn read(&self, name: &CStr) -> io::Result<String> {
        // SAFETY: the name ends with a NUL, and nothing else owns the new descriptor.
        let mut file = unsafe {
            let flags = libc::O_RDONLY | libc::O_CLOEXEC;
            File::from_raw_fd(checked(libc::openat(self.folder.as_raw_fd(), name.as_ptr(), flags))?)
        };
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut file, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    pub fn exists(&self) -> bool {
        // SAFETY: the name ends with a NUL.
        unsafe { libc::faccessat(self.folder.as_raw_fd(), c"stat".as_ptr(), libc::F_OK, 0) == 0 }
    }

    /// Whether it is known not to be in this call. Of a running thread nothing is known.
    pub fn has_left(&self, call: u32) -> bool {
        let is_other = |text: String| {
            text.split(' ')
                .next()
                .and_then(|it| it.parse::<i64>().ok())
                .is_some_and(|it| it != i64::from(call))
        };
        let is_dead =
            |text: String| text.rsplit_once(") ").is_some_and(|it| it.1.starts_with(['Z', 'X']));
        !self.exists()
            || self.read(c"stat").is_ok_and(is_dead)
            || self.read(c"syscall").is_ok_and(is_other)
    }

    /// Kills its whole process.
    pub fn kill(&self) -> io::Result<()> {
        let (folder, none) = (self.folder.as_raw_fd(), ptr::null::<libc::siginfo_t>());
        // SAFETY: the only address is NULL.
        checked(unsafe {
            libc::syscall(libc::SYS_pidfd_send_signal, folder, libc::SIGKILL, none, 0)
        })
        .map(drop)
    }
}
