//! Ends the process on Ctrl-C and its like, once nothing is half done.
//!
//! A second signal ends it at once. No thread waits for signals, since `--against` forks.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};

/// How many threads are in [`held_off`].
static BUSY: AtomicUsize = AtomicUsize::new(0);
/// The signal that waits for them, or 0.
static PENDING: AtomicI32 = AtomicI32::new(0);

/// A signal that the parent has us ignore stays so.
pub fn install() {
    // SAFETY: the handler uses only atomics and functions that are safe in one.
    unsafe {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            let handler = handle as extern "C" fn(c_int) as libc::sighandler_t;
            if libc::signal(signal, libc::SIG_IGN) != libc::SIG_IGN {
                libc::signal(signal, handler);
            }
        }
        // A write past `ulimit -f` then fails as one to a full disk does.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// Lets some work finish, and clean up after itself, before a signal ends the process.
pub fn held_off<T>(work: impl FnOnce() -> T) -> T {
    BUSY.fetch_add(1, SeqCst);
    let result = (PENDING.load(SeqCst) == 0).then(work);
    let is_last = BUSY.fetch_sub(1, SeqCst) == 1;
    match (result, PENDING.load(SeqCst)) {
        (Some(result), 0) => result,
        (_, signal) if is_last => end(signal),
        _ => loop {
            std::thread::park();
        },
    }
}

/// Whether a signal has come during [`held_off`]. It then ends only the work that asks.
pub fn take_signal() -> bool {
    PENDING.swap(0, SeqCst) != 0
}

extern "C" fn handle(signal: c_int) {
    if PENDING.swap(signal, SeqCst) != 0 || BUSY.load(SeqCst) == 0 {
        end(signal);
    }
}

/// Dying of the signal tells a shell or make to stop as well.
fn end(signal: c_int) -> ! {
    const MESSAGE: &[u8] = b"\nerror: interrupted\n";
    // SAFETY: all of these may be called in a handler, and the set is emptied before it is read.
    unsafe {
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::signal(signal, libc::SIG_DFL);
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        libc::raise(signal);
        libc::_exit(128 + signal)
    }
}
