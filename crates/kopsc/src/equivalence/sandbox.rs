//! A child process for code that nothing has shown to be right.

#![allow(unsafe_code)]

use std::io::{self, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// The processor time after which the child counts as endless.
const SECONDS: u64 = 10;
/// The most that is read from it.
const MAX_OUTPUT: u64 = 1 << 20;
/// Its exit status if it could not be confined, and so has run nothing.
const UNCONFINED: i32 = 77;

/// What the runtime needs: memory, signals, clocks and the pipe.
const ALLOWED: [libc::c_long; 15] = [
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_clock_gettime,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_write,
    libc::SYS_exit_group,
];
/// `AUDIT_ARCH_X86_64` or `AUDIT_ARCH_AARCH64`.
const ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// How the child ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Returned,
    Crashed,
    Endless,
}

/// Runs `work` in a copy of this process that has no file but the pipe, and can open none. Gives
/// what it wrote there.
pub(super) fn run(work: impl FnOnce(&mut PipeWriter)) -> io::Result<(Vec<u8>, Ending)> {
    let (reader, mut writer) = io::pipe()?;
    // SAFETY: the child only computes and allocates, which the C library keeps possible after a
    // fork. It never returns from here.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let status = match confine(&writer) {
            true => catch_unwind(AssertUnwindSafe(|| work(&mut writer))).is_err().into(),
            false => UNCONFINED,
        };
        // SAFETY: it ends the child, and runs none of the parent's handlers.
        unsafe { libc::_exit(status) };
    }
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    drop(writer);
    let (mut output, mut status) = (Vec::new(), 0);
    let read = reader.take(MAX_OUTPUT).read_to_end(&mut output);
    // SAFETY: the child is this process's own, and `status` is writable.
    if unsafe { libc::waitpid(child, &mut status, 0) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let ending = match (libc::WIFEXITED(status), libc::WEXITSTATUS(status)) {
        (true, 0) => Ending::Returned,
        (true, UNCONFINED) => return Err(io::Error::other("the kernel refuses its confinement")),
        (false, _) if libc::WTERMSIG(status) == libc::SIGKILL => Ending::Endless,
        _ => Ending::Crashed,
    };
    read.map(|_| (output, ending))
}

fn confine(pipe: &PipeWriter) -> bool {
    let insn = |code: u32, jt, k| sock_filter { code: code as u16, jt, jf: 0, k };
    let (load, is, give) = (BPF_LD | BPF_W | BPF_ABS, BPF_JMP | BPF_JEQ, BPF_RET);
    let refuse = insn(give, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
    // A `struct seccomp_data` starts with the call's number and the architecture.
    let mut filter = vec![insn(load, 0, 4), insn(is, 1, ARCH), refuse, insn(load, 0, 0)];
    let distances = (1..=ALLOWED.len() as u8).rev();
    filter.extend(ALLOWED.iter().zip(distances).map(|(&call, far)| insn(is, far, call as u32)));
    filter.extend([refuse, insn(give, 0, libc::SECCOMP_RET_ALLOW)]);
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let limit = |most| libc::rlimit { rlim_cur: most, rlim_max: most };
    let mut old = limit(0);
    let (pipe, [no, yes]) = (pipe.as_raw_fd() as u32, [0, 1 as libc::c_ulong]);
    // SAFETY: each pointer is to a live value of the type that its call takes. Nothing in the child
    // uses the descriptors that are closed.
    unsafe {
        (pipe == 0 || libc::syscall(libc::SYS_close_range, 0, pipe - 1, 0) == 0)
            && libc::syscall(libc::SYS_close_range, pipe + 1, u32::MAX, 0) == 0
            && libc::getrlimit(libc::RLIMIT_CPU, &mut old) == 0
            && libc::setrlimit(libc::RLIMIT_CPU, &limit(SECONDS.min(old.rlim_max))) == 0
            && libc::prctl(libc::PR_SET_DUMPABLE, no, no, no, no) == 0
            && libc::prctl(libc::PR_SET_NO_NEW_PRIVS, yes, no, no, no) == 0
            && libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER as libc::c_ulong,
                &program,
            ) == 0
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_child_can_write_its_pipe_and_no_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let work = |pipe: &mut PipeWriter| {
            write!(pipe, "{:?}", std::fs::write(&path, "x").unwrap_err().kind()).unwrap();
        };
        assert_eq!(run(work).unwrap(), (b"PermissionDenied".into(), Ending::Returned));
        assert!(!path.exists());
    }
}
