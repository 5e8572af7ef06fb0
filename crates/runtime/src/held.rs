//! The runtime's own count of what a run holds of the kernel.

use crate::Lacking;

/// What one run has taken and not given back.
#[derive(Debug, Default)]
pub(crate) struct Held {
    /// Records, references and spin locks.
    pub count: u64,
    /// The address of the spin lock.
    pub lock: Option<u64>,
    /// The first thing that the run did and the kernel would not survive.
    pub misuse: Option<&'static str>,
    /// The first thing that a helper needed and the runtime lacks, which voids the run.
    pub lacking: Option<Lacking>,
}

impl Held {
    /// Counts a release, or notes `misuse` unless the thing `was_held`.
    #[inline]
    pub fn release(&mut self, was_held: bool, misuse: &'static str) {
        match self.count.checked_sub(1).filter(|_| was_held) {
            Some(count) => self.count = count,
            None => self.misuse = self.misuse.or(Some(misuse)),
        }
    }
}
