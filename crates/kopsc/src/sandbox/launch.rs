//! Starts a command whose first call, its `execve`, is filtered already.
//!
//! A filter may deny the child any call, so it reports through shared memory. It shares our
//! descriptors until `execve`, so a listener that it makes is ours too.

use std::ffi::{CString, OsStr, OsString, c_char, c_int};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;
use std::{env, io, ptr, thread};

use memmap2::MmapMut;

use super::family::Family;
use super::{SandboxError, checked, failed};

/// What makes the classic filter whole.
#[derive(Clone, Copy)]
pub(super) enum Decider {
    Listener,
    /// An `ioctl`, with its device and its argument.
    Module(RawFd, libc::Ioctl, [u32; 3]),
}

/// What the child writes. Each word starts as 0.
#[repr(C)]
struct Report {
    /// 1 more than the listener's descriptor, or 1 if it needs none.
    ready: AtomicI32,
    filter_error: AtomicI32,
    exec_error: AtomicI32,
}

/// A command that is found, and ready for `execve`.
pub(super) struct Command {
    name: OsString,
    path: CString,
    words: Vec<CString>,
    environment: Vec<CString>,
    shared: MmapMut,
}

fn c_string(text: impl Into<OsString>) -> io::Result<CString> {
    Ok(CString::new(text.into().into_vec())?)
}

/// As a shell would.
fn find(name: &OsStr) -> io::Result<CString> {
    let usable = |path: PathBuf| {
        if path.metadata()?.is_dir() {
            return Err(io::Error::from_raw_os_error(libc::EISDIR));
        }
        let path = c_string(path)?;
        // SAFETY: the path ends with a NUL.
        checked(unsafe { libc::access(path.as_ptr(), libc::X_OK) }).map(|_| path)
    };
    if name.as_bytes().contains(&b'/') {
        return usable(name.into());
    }
    let folders = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    let found = env::split_paths(&folders).find_map(|folder| usable(folder.join(name)).ok());
    found.ok_or_else(|| io::Error::other("it is in no folder of PATH"))
}

impl Command {
    pub fn new(words: &[OsString]) -> Result<Self, SandboxError> {
        let name = words.first().cloned().unwrap_or_default();
        let variable =
            |(name, value): (OsString, OsString)| c_string([name, value].join("=".as_ref()));
        let make = || {
            Ok(Self {
                name: name.clone(),
                path: find(&name)?,
                words: words.iter().map(c_string).collect::<io::Result<_>>()?,
                environment: env::vars_os().map(variable).collect::<io::Result<_>>()?,
                shared: shared_page()?,
            })
        };
        make().map_err(|error| SandboxError::Command { command: name.clone(), error })
    }

    fn report(&self) -> &Report {
        // SAFETY: the page is aligned and holds zeros or a report, which is only atomics.
        unsafe { &*self.shared.as_ptr().cast() }
    }

    /// Returns once the filter is in place, with its listener if it has one.
    pub fn start(
        &self,
        filter: &[libc::sock_filter],
        decider: Decider,
    ) -> Result<(Family, Option<OwnedFd>), SandboxError> {
        let pointers =
            |all: &[CString]| Vec::from_iter(all.iter().map(|it| it.as_ptr()).chain([ptr::null()]));
        let (words, environment) = (pointers(&self.words), pointers(&self.environment));
        let filter =
            libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        let mut family = Family::new().map_err(failed("watch for signals"))?;
        // SAFETY: this is `fork` but for the descriptors, and the child makes only system calls.
        let child = checked(unsafe {
            libc::syscall(libc::SYS_clone, libc::CLONE_FILES | libc::SIGCHLD, 0, 0, 0, 0)
        });
        match child.map_err(failed("start a process"))? {
            // SAFETY: this is the child, and both lists end with NULL.
            0 => unsafe { self.become_command(&family, &filter, decider, [&words, &environment]) },
            child => family.adopt(child as libc::pid_t),
        }
        let report = self.report();
        loop {
            let is_gone = family.reap().map_err(failed("wait for the command"))?;
            let error = match (report.ready.load(SeqCst), report.filter_error.load(SeqCst), decider)
            {
                (0, 0, _) if !is_gone => None,
                (0, 0, _) => Some(io::Error::other("its process was killed")),
                (0, libc::EBUSY, Decider::Listener) => return Err(SandboxError::Supervised),
                (0, libc::EINVAL, Decider::Listener) => {
                    Some(io::Error::other("it needs Linux 5.19"))
                }
                (0, error, _) => Some(io::Error::from_raw_os_error(error)),
                (ready, _, Decider::Listener) => {
                    // SAFETY: the child has opened it in our table, and nothing else owns it.
                    return Ok((family, Some(unsafe { OwnedFd::from_raw_fd(ready - 1) })));
                }
                _ => return Ok((family, None)),
            };
            error.map_or(Ok(()), Err).map_err(failed("install the filter"))?;
            thread::sleep(Duration::from_micros(100));
        }
    }

    /// Fails if the child has ended without becoming the command.
    pub fn check_ran(&self) -> Result<(), SandboxError> {
        match self.report().exec_error.load(SeqCst) {
            0 => Ok(()),
            error => Err(SandboxError::Command {
                command: self.name.clone(),
                error: io::Error::from_raw_os_error(error),
            }),
        }
    }

    unsafe fn become_command(
        &self,
        family: &Family,
        filter: &libc::sock_fprog,
        decider: Decider,
        [words, environment]: [&[*const c_char]; 2],
    ) -> ! {
        let (report, number) =
            (self.report(), |error: io::Error| error.raw_os_error().unwrap_or(-1));
        family.restore_signals();
        // SAFETY: the caller's promise, and every address outlives its call.
        unsafe {
            // Rust and kopsc ignore these two, which the command must not inherit.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
            match install(filter, decider) {
                Err(error) => report.filter_error.store(number(error), SeqCst),
                Ok(listener) => {
                    report.ready.store(listener + 1, SeqCst);
                    libc::execve(self.path.as_ptr(), words.as_ptr(), environment.as_ptr());
                    report.exec_error.store(number(io::Error::last_os_error()), SeqCst);
                }
            }
            // This ends in a trap if the filter denies it.
            libc::_exit(126)
        }
    }
}

fn shared_page() -> io::Result<MmapMut> {
    // SAFETY: the name ends with a NUL, and nothing else has the new file, which no one resizes.
    unsafe {
        let file = checked(libc::memfd_create(c"kopsc".as_ptr(), libc::MFD_CLOEXEC))?;
        let file = std::fs::File::from_raw_fd(file);
        file.set_len(size_of::<Report>() as u64)?;
        MmapMut::map_mut(&file)
    }
}

/// Gives the listener, or 0.
unsafe fn install(filter: &libc::sock_fprog, decider: Decider) -> io::Result<c_int> {
    // Once the supervisor has a call, a signal must not make the thread ask again.
    let listening =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the caller vouches for the filter and the request.
    unsafe {
        let set = |flags: libc::c_ulong| {
            checked(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, filter))
        };
        checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
        match decider {
            Decider::Listener => {
                checked(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))?;
                Ok(set(listening)? as c_int)
            }
            Decider::Module(device, request, argument) => {
                set(0)?;
                checked(libc::ioctl(device, request, &raw const argument))
            }
        }
    }
}
