//! The lock of `kflex.h`, around a value.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use crate::sys;

/// The bits of the word that are tickets: see `kflex_lock.h`.
const TICKETS: u64 = (1 << 58) - 1;

unsafe extern "C" {
    fn kflex_rust_queue(word: *mut u64);
}

/// A value in the heap, behind a spin lock that is granted in the order of arrival. To a process in
/// C it is a `kflex_spinlock_t`, the value, and a `bool` that is true while that is being changed.
///
/// A cancellation unlocks it. If the holder had begun to change the value, that may be no valid `T`
/// any more. The mutex is then *poisoned*, and whoever takes it panics.
#[derive(Default)]
#[repr(C)]
pub struct Mutex<T> {
    word: UnsafeCell<u64>,
    value: UnsafeCell<T>,
    is_changing: UnsafeCell<bool>,
}

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    /// One that is not locked.
    pub const fn new(value: T) -> Self {
        Self {
            word: UnsafeCell::new(0),
            value: UnsafeCell::new(value),
            is_changing: UnsafeCell::new(false),
        }
    }

    /// Takes the first ticket, if the word is still `old`.
    #[inline(always)]
    fn claim(&self, old: u64) -> bool {
        // SAFETY: the word is aligned, and only atomic operations change it.
        unsafe { sys::claim(self.word.get(), old, 1, 1u64.wrapping_neg()) != 0 }
    }

    /// Waits for it. A deadlock ends at the time limit.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if !self.claim(0) {
            // SAFETY: it is the word of a lock.
            unsafe { kflex_rust_queue(self.word.get()) };
        }
        self.guard()
    }

    /// Takes it if nobody holds it or waits for it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        // SAFETY: the word is aligned, and only atomic operations change it.
        let old = unsafe { self.word.get().read_volatile() };
        (old & TICKETS == 0 && self.claim(old)).then(|| self.guard())
    }

    /// For the new holder.
    #[inline(always)]
    fn guard(&self) -> Guard<'_, T> {
        // SAFETY: only the holder reaches the flag.
        assert!(size_of::<T>() == 0 || !unsafe { self.is_changing.get().read_volatile() });
        Guard { mutex: self, has_changed: false, not_send: PhantomData }
    }

    /// For the holder. No access to the value moves past it.
    #[inline(always)]
    fn mark(&self, is_changing: bool) {
        // SAFETY: it has no instruction. LLVM's eBPF back end has no `compiler_fence`.
        let fence =
            || unsafe { core::arch::asm!("/* {} */", in(reg) self.value.get(), options(nostack)) };
        fence();
        // SAFETY: only the holder reaches the flag.
        unsafe { self.is_changing.get().write_volatile(is_changing) };
        fence();
    }
}

/// A locked [`Mutex`]. kopsc rejects a program that may forget one.
#[must_use]
pub struct Guard<'a, T> {
    mutex: &'a Mutex<T>,
    has_changed: bool,
    not_send: PhantomData<*mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the holder.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        if !core::mem::replace(&mut self.has_changed, true) {
            self.mutex.mark(true);
        }
        // SAFETY: this is the holder.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_changed {
            self.mutex.mark(false);
        }
        // SAFETY: the run has a ticket of this word.
        unsafe { sys::settle(self.mutex.word.get()) }
    }
}
