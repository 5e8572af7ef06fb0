//! For tests: a real fault of the heap at a chosen instruction.
//!
//! An exception entry may be that of an access which never faults, such as one to the run's record.
//! So the instruction is replaced by a trap, which puts it back and hides all of the heap's memory.
//! The first access of the heap from there on faults, and brings the memory back.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::{ptr, slice};

use kopsc_platform::Arch;
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};

use super::{arm64, x86};
use crate::Machine;

const INSTRUCTION: &[u8] =
    if matches!(Arch::HOST, Some(Arch::X86_64)) { x86::TRAP } else { arm64::TRAP };

#[derive(Debug)]
pub(super) struct Trap {
    /// The executable part of the image.
    code: *mut [u8],
    offset: usize,
    /// The trap, or the bytes that it replaces while it is set.
    spare: RefCell<Vec<u8>>,
    /// That of the current run, while the trap is set.
    machine: Cell<*const Machine>,
    /// The host's addresses of what is hidden.
    hidden: RefCell<Vec<Range<usize>>>,
}

impl Trap {
    /// # Safety
    ///
    /// `code` is whole pages that outlive the trap, and an instruction starts at `offset`.
    pub unsafe fn new(code: *mut [u8], offset: usize) -> Self {
        let (spare, machine) = (RefCell::new(INSTRUCTION.into()), Cell::new(ptr::null()));
        Self { code, offset, spare, machine, hidden: RefCell::default() }
    }

    /// Sets it while `run` lasts.
    ///
    /// # Safety
    ///
    /// `run` runs the code on `machine`, which nothing borrows while the code itself runs.
    pub unsafe fn cover<T>(&self, machine: *const Machine, run: impl FnOnce() -> T) -> T {
        self.machine.set(machine);
        self.swap();
        let result = run();
        if !self.machine.replace(ptr::null()).is_null() {
            self.swap();
        }
        self.reveal();
        result
    }

    /// Whether the fault of the instruction at `pc` is the trap's, so that it is to run again.
    /// That instruction is no part of the C library, so the handler may allocate.
    pub fn spring(&self, pc: usize) -> bool {
        if pc != self.code.addr() + self.offset || self.machine.get().is_null() {
            return false;
        }
        self.swap();
        // SAFETY: the contract of `cover`.
        if let Some(heap) = unsafe { &*self.machine.replace(ptr::null()) }.heap() {
            let host = |offset| heap.storage().addr() + offset as usize;
            for run in heap.backed() {
                protect(&(host(run.start)..host(run.end)), PROT_NONE);
                self.hidden.borrow_mut().push(host(run.start)..host(run.end));
            }
        }
        true
    }

    /// Brings the heap's memory back, and says whether it was hidden.
    pub fn reveal(&self) -> bool {
        let mut hidden = self.hidden.borrow_mut();
        hidden.drain(..).map(|run| protect(&run, PROT_READ | PROT_WRITE)).count() > 0
    }

    fn swap(&self) {
        let pages = self.code.addr()..self.code.addr() + self.code.len();
        protect(&pages, PROT_READ | PROT_WRITE);
        // SAFETY: the contract of `new`, and the pages are writable now.
        let place = unsafe {
            slice::from_raw_parts_mut(self.code.cast::<u8>().add(self.offset), INSTRUCTION.len())
        };
        place.swap_with_slice(&mut self.spare.borrow_mut());
        arm64::flush(place);
        protect(&pages, PROT_READ | PROT_EXEC);
    }
}

fn protect(addresses: &Range<usize>, protection: i32) {
    // SAFETY: the pages are the image's or the heap's, and a fault of the latter is handled.
    let result = unsafe { libc::mprotect(addresses.start as *mut _, addresses.len(), protection) };
    assert_eq!(result, 0, "a whole mapping can always be protected");
}
