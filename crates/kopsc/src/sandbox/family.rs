//! The command and its descendants: waiting for them all, and passing signals on.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::time::Duration;
use std::{mem, ptr};

use super::{Ended, checked};

#[rustfmt::skip]
const WATCHED: [libc::c_int; 8] = [
    libc::SIGCHLD, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1,
    libc::SIGUSR2, libc::SIGALRM,
];

pub(super) struct Family {
    signals: File,
    old_mask: libc::sigset_t,
    command: libc::pid_t,
    status: Option<u8>,
    /// Whether the supervisor has killed the command for a call.
    is_condemned: bool,
    /// Whether the listener has said that no process has the filter any more.
    is_deserted: bool,
}

/// What a wait ends with.
pub(super) enum Woken {
    /// The other descriptor can be read.
    Readable,
    Idle,
    Ended(Ended),
}

impl Family {
    pub fn new() -> io::Result<Self> {
        // SAFETY: each set is filled before it is read, and nothing else owns the new descriptor.
        unsafe {
            let (mut watched, mut old_mask) = (mem::zeroed(), mem::zeroed());
            libc::sigemptyset(&raw mut watched);
            WATCHED.iter().for_each(|&signal| _ = libc::sigaddset(&raw mut watched, signal));
            let signals = File::from_raw_fd(checked(libc::signalfd(
                -1,
                &raw const watched,
                libc::SFD_CLOEXEC,
            ))?);
            checked(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1))?;
            // No status is kept while a parent's choice to ignore this holds.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const watched, &raw mut old_mask);
            Ok(Self {
                signals,
                old_mask,
                command: 0,
                status: None,
                is_condemned: false,
                is_deserted: false,
            })
        }
    }

    pub fn adopt(&mut self, command: libc::pid_t) {
        self.command = command;
    }

    /// Notes that a filter kills this process.
    pub fn condemn(&mut self, process: u32) {
        self.is_condemned |= self.status.is_none() && process == self.command as u32;
    }

    pub fn restore_signals(&self) {
        // SAFETY: the set is one that the system gave.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.old_mask, ptr::null_mut())
        };
    }

    /// Collects those that have ended, and tells whether none is left.
    pub fn reap(&mut self) -> io::Result<bool> {
        loop {
            let mut status = 0;
            // SAFETY: it writes one number.
            match checked(unsafe {
                libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL)
            }) {
                Ok(0) => return Ok(false),
                Ok(child) if child != self.command || self.status.is_some() => {}
                Ok(_) if libc::WIFEXITED(status) => {
                    self.status = Some(libc::WEXITSTATUS(status) as u8)
                }
                Ok(_) if self.is_condemned => self.status = Some(128 + libc::SIGSYS as u8),
                Ok(_) if libc::WIFSIGNALED(status) => {
                    self.status = Some(128 + libc::WTERMSIG(status) as u8)
                }
                Ok(_) => {}
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(true),
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for a signal, another descriptor or a time limit.
    pub fn wait(
        &mut self,
        other: Option<BorrowedFd>,
        limit: Option<Duration>,
    ) -> io::Result<Woken> {
        let other = other.filter(|_| !self.is_deserted);
        // The last child may have been reaped before the first wait, but its signal is still there.
        let mut all = [self.signals.as_raw_fd(), other.map_or(-1, |it| it.as_raw_fd())]
            .map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        // SAFETY: the array has two entries.
        match checked(unsafe {
            libc::poll(all.as_mut_ptr(), 2, limit.map_or(-1, |it| it.as_millis() as i32))
        }) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ if all[0].revents != 0 => self.take_signal(),
            _ if all[1].revents & libc::POLLIN != 0 => Ok(Woken::Readable),
            _ => {
                self.is_deserted |= all[1].revents & libc::POLLHUP != 0;
                let status = self.status.filter(|_| self.is_deserted);
                Ok(status.map_or(Woken::Idle, |status| {
                    Woken::Ended(Ended { status, has_survivors: false })
                }))
            }
        }
    }

    fn take_signal(&mut self) -> io::Result<Woken> {
        let mut info = [[0; 4]; size_of::<libc::signalfd_siginfo>() / 4];
        self.signals.read_exact(info.as_flattened_mut())?;
        let [signal, _, origin] = [0, 1, 2].map(|at| i32::from_ne_bytes(info[at]));
        let (had_ended, is_alone) = (self.status.is_some(), self.reap()? || self.is_deserted);
        // A terminal sends its signals to the command too, but its hangup only to a session's leader.
        // SAFETY: it takes no address.
        let is_leader = unsafe { libc::getsid(0) } as u32 == std::process::id();
        let is_shared = origin == libc::SI_KERNEL
            && (signal == libc::SIGINT
                || signal == libc::SIGQUIT
                || signal == libc::SIGHUP && !is_leader);
        match self.status {
            Some(status) if is_alone || had_ended && signal != libc::SIGCHLD => {
                return Ok(Woken::Ended(Ended { status, has_survivors: !is_alone }));
            }
            None if signal != libc::SIGCHLD && !is_shared => {
                // SAFETY: it takes no address, and the command is not reaped yet.
                unsafe { libc::kill(self.command, signal) };
            }
            _ => {}
        }
        Ok(Woken::Idle)
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        // SAFETY: it takes no address.
        unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 0) };
        self.restore_signals();
    }
}
