//! What must be so wherever a run can fault or be cancelled.
//!
//! Unwinding releases what the slots hold, so they must be true at each heap access and each poll.
//! The bytecode's are true but inside an instruction that changes them. It runs ahead of the machine,
//! though never past a call, so the machine's may be those of any such step since both agreed.

use kopsc_isa::Size;

use super::memory::{Address, Kind};
use super::path::{Path, Side, Touched};
use super::prover::{Part, Progress, Prover, mismatch};
use super::source::Op;
use crate::circuit::{Bit, Reach, Word};
use crate::prove::lift::Lifted;

impl Prover<'_> {
    /// Whether a step is of an instruction that changes the slots.
    fn changes_slots(&self, step: usize) -> bool {
        let gating = self.task.gating.filter(|_| self.task.part == Part::Function);
        gating.is_some_and(|it| it.plan.slots.of(self.task.source.origins[step]).is_some())
    }

    /// Whether a step is sure to come before all that its instruction stores.
    fn is_before_stores(&self, step: usize) -> bool {
        let source = &self.task.source;
        step <= source.starts[&source.origins[step]] || matches!(source.ops[step], Op::Touch(_))
    }

    /// The bytecode is about to make a step.
    pub fn note_slots(&self, side: &Side, touched: &mut Touched) {
        if self.changes_slots(side.at) && self.is_before_stores(side.at) {
            touched.held.push(side.memory.slots.clone());
        }
    }

    /// A call that has become a few instructions may itself touch the buffer that it was lent.
    pub fn may_be_heap(&mut self, path: &Path, start: Address, size: Size) -> bool {
        let Touched { bytes, owed, .. } = &path.touched;
        let mut all = (0..size.bytes().into()).map(|index| bytes.get(&start.plus(index)));
        all.any(|kind| match kind {
            Some(Kind::Any) => {
                owed.iter().any(|it| self.names.address(&self.circuit, it).root == start.root)
            }
            kind => kind == Some(&Kind::Heap),
        })
    }

    /// The machine is where its run can be cancelled.
    pub fn require_slots(&mut self, path: &Path) -> Progress {
        let (own, step) = (&path.machine.memory.slots, path.bytecode.at);
        let is_settled = !self.changes_slots(step) || self.is_before_stores(step);
        let latest = is_settled.then_some(&path.bytecode.memory.slots);
        for held in path.touched.held.iter().chain(latest).filter(|it| it.keys().eq(own.keys())) {
            let [a, b] = [own, held].map(|slots| slots.values().flatten().copied());
            if self.are_equal(a.zip(b))? {
                return Ok(());
            }
        }
        mismatch("the slots may not hold what the run does where it can be cancelled")
    }

    /// A helper must not fault, so the machine must make each load that the bytecode makes for one.
    pub fn require_touches(&mut self, path: &Path) -> Progress {
        for address in &path.touched.owed {
            if !self.is_among(address, &path.touched.loaded)? {
                return mismatch("a page of a helper's buffer may not be read before the call");
            }
        }
        Ok(())
    }

    fn is_among(&mut self, address: &Word, others: &[Word]) -> Progress<bool> {
        let name = self.names.address(&self.circuit, address);
        if others.iter().any(|other| self.names.address(&self.circuit, other) == name) {
            return Ok(true);
        }
        for &other in others.iter().rev() {
            self.spend()?;
            if self.are_equal((*address).into_iter().zip(other))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn are_equal(&mut self, pairs: impl IntoIterator<Item = (Bit, Bit)>) -> Progress<bool> {
        let reaches = [Reach::Unshared, Reach::Assumptions, Reach::All];
        Ok(self.oracle.are_equal(&self.circuit, pairs, &reaches)? == Some(true))
    }

    /// The gate has paid a debt by the code from `start` on. One to a word with no memory is void, so
    /// the path must also stand for a fault in any part of that code.
    pub fn allow_fault(&mut self, path: &mut Path, start: u32, insn: &Lifted) -> Progress {
        let faults = self.task.pair.native.faults.iter();
        let mut own = faults.filter(|it| (start..insn.next).contains(&it.offset));
        if !own.clone().any(|it| it.offset == start) || own.any(|it| it.fixup != insn.next) {
            path.machine.at = start as usize;
            return mismatch("the gate may not go on as usual if the payment of a debt faults");
        }
        self.spoil(path, &Vec::from_iter(insn.registers.iter().map(|it| it.0)));
        Ok(())
    }
}
