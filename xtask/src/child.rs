//! Runs a process within limits, and says what it cost.

#![allow(unsafe_code)]

use std::io::{self, Read, Seek};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// The address space that a process gets, so that a runaway one spares the machine.
const MAX_MEMORY: u64 = 6 << 30;

#[derive(Debug)]
pub struct Finished {
    /// None if it was ended at the time limit.
    pub status: Option<ExitStatus>,
    /// Its standard output.
    pub output: String,
    pub wall: Duration,
    /// In user mode and in the kernel.
    pub cpu: Duration,
    /// Resident. Linux starts this count at the peak of the parent.
    pub peak_bytes: u64,
}

pub fn run(command: &mut Command, limit: Duration) -> Result<Finished> {
    let mut file = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(Stdio::null());
    let name = command.get_program().display().to_string();
    let start = Instant::now();
    let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
    let pid = child.id() as libc::pid_t;
    let ended = watch(pid, limit);
    if !matches!(ended, Ok(true)) {
        child.kill()?;
    }
    let (status, usage) = reap(pid)?;
    let wall = start.elapsed();
    let mut output = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut output)?;
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Ok(Finished {
        status: ended.with_context(|| format!("cannot wait for {name}"))?.then_some(status),
        output: String::from_utf8_lossy(&output).into(),
        wall,
        cpu: span(usage.ru_utime) + span(usage.ru_stime),
        peak_bytes: usage.ru_maxrss as u64 * 1024,
    })
}

fn check(status: i32) -> io::Result<i32> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

/// Limits a child's memory, and says whether it ends in time.
fn watch(pid: libc::pid_t, limit: Duration) -> io::Result<bool> {
    let memory = libc::rlimit { rlim_cur: MAX_MEMORY, rlim_max: MAX_MEMORY };
    // SAFETY: each pointer is to one live value, and the new descriptor has no other owner.
    unsafe {
        // This fails if the child has a lower limit already.
        libc::prlimit(pid, libc::RLIMIT_AS, &memory, std::ptr::null_mut());
        let fd = OwnedFd::from_raw_fd(check(libc::syscall(libc::SYS_pidfd_open, pid, 0) as i32)?);
        let mut poll = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        Ok(check(libc::poll(&mut poll, 1, limit.as_millis().try_into().unwrap_or(i32::MAX)))? > 0)
    }
}

fn reap(pid: libc::pid_t) -> io::Result<(ExitStatus, libc::rusage)> {
    // SAFETY: zeros are a valid `rusage`, and each pointer is to one live value.
    unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed());
        check(libc::wait4(pid, &mut status, 0, &mut usage))?;
        Ok((ExitStatus::from_raw(status), usage))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    #[test]
    fn a_process_gives_its_output_or_is_ended() {
        let mut shell = Command::new("sh");
        let done = super::run(shell.args(["-c", "echo hi; exit 3"]), Duration::from_secs(600));
        let done = done.unwrap();
        assert_eq!((done.status.unwrap().code(), &*done.output), (Some(3), "hi\n"));
        assert!(done.peak_bytes > 0);
        let slow = super::run(Command::new("sleep").arg("600"), Duration::from_millis(10));
        assert_eq!(slow.unwrap().status, None);
    }
}
