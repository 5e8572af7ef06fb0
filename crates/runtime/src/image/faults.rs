//! Exception entries in a process: a signal handler that sends a faulting instruction on to its
//! fixup, and leaves every other fault to the handler before it.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

use kopsc_elf::FaultSite;

use super::trap::Trap;

/// ARM64 has no instruction that always raises one of the first two, so a trap raises the third.
const SIGNALS: [c_int; 3] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL];

static PREVIOUS: [OnceLock<libc::sigaction>; 3] = [const { OnceLock::new() }; 3];

thread_local! {
    /// That of the code which this thread runs. It needs no set-up, so a handler may read it.
    static CURRENT: Cell<*const Table> = const { Cell::new(ptr::null()) };
}

/// The exception entries of one image.
#[derive(Debug)]
pub(super) struct Table {
    text: usize,
    pub sites: Vec<FaultSite>,
    pub trap: Option<Trap>,
}

impl Table {
    pub fn new(text: *mut u8, sites: &[FaultSite]) -> Self {
        static INSTALLED: Once = Once::new();
        if !sites.is_empty() {
            INSTALLED.call_once(|| (0..2).for_each(install));
        }
        let mut sites = sites.to_vec();
        sites.sort_by_key(|site| site.offset);
        Self { text: text.addr(), sites, trap: None }
    }

    /// Also takes an undefined instruction for a fault.
    pub fn catch_traps() {
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(|| install(2));
    }

    /// Has the entries apply to this thread while `run` lasts.
    #[inline]
    pub fn cover<T>(&self, run: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(self);
        let result = run();
        CURRENT.set(outer);
        result
    }

    /// Where a fault at `pc` goes on, if it is one of this image's.
    fn resume(&self, pc: usize) -> Option<usize> {
        match &self.trap {
            Some(trap) if trap.spring(pc) => Some(pc),
            // A helper has no exception entry, so it tries again.
            Some(trap) if trap.reveal() => self.fixup(pc).or(Some(pc)),
            _ => self.fixup(pc),
        }
    }

    fn fixup(&self, pc: usize) -> Option<usize> {
        let offset = u32::try_from(pc.checked_sub(self.text)?).ok()?;
        let found = self.sites.binary_search_by_key(&offset, |site| site.offset).ok()?;
        Some(self.text + self.sites[found].fixup as usize)
    }
}

fn install(index: usize) {
    // SAFETY: zeros are a valid action, and `handle` is async-signal-safe. The action before it is
    // stored first, so that `handle` always finds that.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(SIGNALS[index], ptr::null(), &mut action);
        PREVIOUS[index].get_or_init(|| action);
        action.sa_sigaction = handle as *const () as usize;
        // The handler before may be there to report that the stack has overflowed.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(SIGNALS[index], &action, ptr::null_mut());
    }
}

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both. A table is current only while it is borrowed.
    unsafe {
        // The codes of signals that a process sends are not positive.
        let is_fault = (*info).si_code > 0;
        if let Some((table, pc)) = CURRENT.get().as_ref().zip(program_counter(context))
            && is_fault
            && let Some(next) = table.resume(*pc)
        {
            *pc = next;
            return;
        }
        let index = SIGNALS.iter().position(|&other| other == signal);
        let Some(previous) = index.and_then(|index| PREVIOUS[index].get()) else { return };
        match previous.sa_sigaction {
            libc::SIG_IGN if !is_fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // A fault comes again by itself, and then ends the process.
                libc::signal(signal, libc::SIG_DFL);
                if !is_fault {
                    libc::raise(signal);
                }
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// Where the interrupted thread goes on, if this is a host of native code.
///
/// # Safety
///
/// `context` is a handler's third argument.
#[allow(unreachable_code, unused_variables)]
unsafe fn program_counter(context: *mut c_void) -> Option<*mut usize> {
    // SAFETY: the caller's promise.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    return Some((&raw mut registers.gregs[libc::REG_RIP as usize]).cast());
    #[cfg(target_arch = "aarch64")]
    return Some((&raw mut registers.pc).cast());
    None
}
