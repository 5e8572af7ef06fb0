//! A process's side of `kflex_spinlock_t`. `include/kflex_lock.h` states the protocol: the word is a
//! ring of tickets, under the position of the newest.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};
use std::{hint, thread};

const RING: u64 = 58;
const TICKETS: u64 = (1 << RING) - 1;
/// Whoever is ahead of a waiter may be a thread that waits for its CPU.
const SPINS_PER_YIELD: u32 = 1024;

/// A queued lock in a [`Heap`](super::Heap). A program that waits for it for longer than its time
/// limit is cancelled, so hold it briefly.
#[derive(Clone, Copy, Debug)]
pub struct SpinLock<'a>(&'a AtomicU64);

/// Holds a [`SpinLock`] until it is dropped.
#[derive(Debug)]
#[must_use = "dropping it unlocks"]
pub struct SpinGuard<'a> {
    word: &'a AtomicU64,
    position: u64,
}

impl<'a> SpinLock<'a> {
    pub(super) fn new(word: &'a AtomicU64) -> Self {
        Self(word)
    }

    /// Takes it if nobody holds it or waits for it.
    pub fn try_lock(self) -> Option<SpinGuard<'a>> {
        let old = self.0.load(Relaxed);
        (old & TICKETS == 0).then(|| self.join(old)).flatten()
    }

    /// Waits behind all who came earlier. A process that died while it held the lock stays ahead.
    pub fn lock(self) -> SpinGuard<'a> {
        self.wait(None).expect("only a deadline ends the wait")
    }

    /// Waits for at most about this long.
    pub fn try_lock_for(self, patience: Duration) -> Option<SpinGuard<'a>> {
        self.wait(Instant::now().checked_add(patience))
    }

    /// Makes it free, as is needed after its holder has died. Nobody else may hold it or wait.
    pub fn reset(self) {
        self.0.store(0, Release);
    }

    fn wait(self, deadline: Option<Instant>) -> Option<SpinGuard<'a>> {
        let ticket = spin(deadline, || self.join(self.0.load(Relaxed)))?;
        spin(deadline, || ticket.is_first().then_some(()))?;
        Some(ticket)
    }

    /// Takes the next ticket, unless the ring is full or the word has changed.
    fn join(self, old: u64) -> Option<SpinGuard<'a>> {
        let (tickets, next) = (old & TICKETS, (old >> RING) + 1);
        let position = if tickets == 0 || next >= RING { 0 } else { next };
        let new = position << RING | tickets | 1 << position;
        let is_taken = tickets & 1 << position == 0
            && self.0.compare_exchange(old, new, SeqCst, Relaxed).is_ok();
        is_taken.then(|| SpinGuard { word: self.0, position })
    }
}

impl SpinGuard<'_> {
    /// Whether no ticket lies after the newest and before this one.
    fn is_first(&self) -> bool {
        let word = self.word.load(Acquire);
        let newest = word >> RING;
        let (before_own, after_newest) = ((1 << self.position) - 1, !0 << newest << 1);
        let older: u64 = if newest < self.position {
            before_own & after_newest
        } else {
            before_own | after_newest
        };
        word & older & TICKETS == 0
    }
}

/// To unlock and to leave the queue are the same.
impl Drop for SpinGuard<'_> {
    fn drop(&mut self) {
        self.word.fetch_and(!(1 << self.position), Release);
    }
}

fn spin<T>(deadline: Option<Instant>, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        for _ in 0..SPINS_PER_YIELD {
            match attempt() {
                Some(result) => return Some(result),
                None if deadline.is_some_and(|deadline| Instant::now() >= deadline) => return None,
                None => hint::spin_loop(),
            }
        }
        thread::yield_now();
    }
}
