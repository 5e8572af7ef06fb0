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
/// C it is a `kflex_spinlock_t` and then the value.
///
/// A cancellation unlocks it, and leaves the value as it is then.
#[derive(Default)]
#[repr(C)]
pub struct Mutex<T> {
    word: UnsafeCell<u64>,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    /// One that is not locked.
    pub const fn new(value: T) -> Self {
        Self { word: UnsafeCell::new(0), value: UnsafeCell::new(value) }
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
        Guard(self, PhantomData)
    }

    /// Takes it if nobody holds it or waits for it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        // SAFETY: the word is aligned, and only atomic operations change it.
        let old = unsafe { self.word.get().read_volatile() };
        (old & TICKETS == 0 && self.claim(old)).then(|| Guard(self, PhantomData))
    }
}

/// A locked [`Mutex`]. kopsc rejects a program that may forget one.
#[must_use]
pub struct Guard<'a, T>(&'a Mutex<T>, PhantomData<*mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the holder.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the holder.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the run has a ticket of this word.
        unsafe { sys::settle(self.0.word.get()) }
    }
}
