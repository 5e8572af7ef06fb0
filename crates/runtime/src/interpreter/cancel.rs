//! When an interpreted run is cancelled, and its unwinding.
//!
//! The interpreter is far slower than native code, so it goes by no clock. It charges each step what
//! native code takes at most, and polls wherever control goes back.

use kopsc_isa::InsnId;
use kopsc_platform::cancel::{Cause, Point};
use kopsc_platform::helpers::{RINGBUF_DISCARD, SPIN_UNLOCK};

use super::Run;
use super::memory::Pointer;
use crate::{FaultKind, Region, helpers};

/// An instruction counts as a nanosecond, and a call of a helper as this many more.
pub(super) const CALL_NS: u64 = 32;

impl Run<'_> {
    /// Whether the run is to be cancelled.
    pub(super) fn poll(&mut self) -> bool {
        let watch = &mut self.machine.watch;
        watch.counted_poll().unwrap_or(self.charged_ns > watch.limit_ns())
    }

    /// Releases all that the run holds, drops its frames and tells the machine. Returns the start of
    /// the program's callback, which is ready to run, if it has one. If not, `r0` has the verdict.
    pub(super) fn cancel(&mut self, cause: Cause, at: InsnId) -> Result<Option<InsnId>, FaultKind> {
        self.unwind()?;
        let place = self.machine.watch.place_of(&self.program.name);
        self.machine.watch.cancelled(place, Point { cause, insn: Some(at) });
        self.is_cancellable = false;
        self.restart(self.program.on_cancel, self.program.cancelled_verdict())
    }

    fn unwind(&mut self) -> Result<(), FaultKind> {
        let lock = self.lock.take();
        for address in std::mem::take(&mut self.memory.held).into_keys() {
            let (helper, argument) = match self.memory.release_record(address) {
                Some(host) => (RINGBUF_DISCARD, host as u64),
                None if lock == Some(address) => (SPIN_UNLOCK, address),
                None => {
                    // An iterator lies in a frame, and is not counted.
                    let region = Pointer::of(address).map(|pointer| pointer.region);
                    self.machine.held.count -= u64::from(region != Some(Region::Stack));
                    continue;
                }
            };
            // SAFETY: the run holds it, and gives it back once.
            unsafe { helpers::find(helper)?(argument, 0, 0, 0, 0, self.machine) };
        }
        while let Some(debt) = self.debts.pop() {
            self.pay(debt)?;
        }
        Ok(())
    }
}
