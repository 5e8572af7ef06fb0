//! Programs behind a [gate](kopsc_platform::cancel), on runs that are not cancelled.
//!
//! The gate, the poll and each function have a proof of their own, and each takes the others at what
//! those show. On such a run a poll changes nothing, so the countdown may hold anything.

use std::ops::Range;

use kopsc_isa::FuncId;
use kopsc_lower::sealing::POLL;
use kopsc_platform::Import;
use kopsc_platform::cancel::run;
use kopsc_sfi::Confined;

use super::Pair;
use super::code::{Code, extent};
use super::convention::{Convention, LINK};
use super::memory::Address;
use super::path::Path;
use super::prover::{Progress, Prover, mismatch};
use super::source::Value;
use crate::circuit::{Bit, Word};
use crate::prove::Number;

const WORD: i64 = 8;

/// What the proofs of one program agree on. All but the plan are guesses, which those check.
pub(super) struct Gating<'a> {
    /// The guards and slots.
    pub plan: &'a Confined<'a>,
    pub gate: u32,
    pub body: u32,
    /// Its code, which on ARM64 has a way in for each point.
    pub poll: Range<u32>,
    /// 0 if the gate makes none.
    record_bytes: u32,
    /// The registers that the gate keeps for the body.
    pub spoiled: Vec<Number>,
}

impl<'a> Gating<'a> {
    pub fn new(pair: &Pair, plan: &'a Confined<'a>) -> Option<Self> {
        let (native, convention) = (pair.native, Convention(pair.native.arch));
        let (gate, own) =
            (pair.starts[FuncId::ENTRY]?, plan.gate(pair.index as usize, FuncId::ENTRY)?);
        let find = |symbol: String| {
            let name = symbol.replace('.', "_");
            native.functions.iter().find(|it| it.name == name).map(extent)
        };
        let (body, poll) = (
            find(own.body.clone())?.start,
            find(format!("{}.{POLL}", own.symbol)).unwrap_or_default(),
        );
        let has_record = Code::new(native, gate, &(0..0)).writes(convention.record() as Number);
        let code = Code::new(native, body, &poll);
        let is_own = |&reg: &Number| reg != LINK && usize::from(reg) != convention.stack_pointer();
        let spoiled =
            convention.restored().filter(is_own).filter(|&reg| code.writes(reg)).collect();
        let record_bytes = if has_record { own.record_bytes() } else { 0 };
        Some(Self { plan, gate, body, poll, record_bytes, spoiled })
    }

    /// The heap's address.
    pub fn heap(&self) -> Option<Import> {
        self.plan.guards.as_ref().map(|guards| Import::Storage(guards.heap.map))
    }
}

impl Prover<'_> {
    /// The offset in the record of an address that is made from the record's.
    pub fn in_record(&mut self, at: Address) -> Progress<Option<u32>> {
        let Some(gating) = self.task.behind_gate() else { return Ok(None) };
        let record = self.names.address(&self.circuit, &self.first[self.convention.record()]);
        match u32::try_from(at.offset).ok().filter(|&it| it < gating.record_bytes) {
            _ if at.root != record.root => Ok(None),
            None => mismatch("the code touches bytes beside the run's record"),
            offset => Ok(offset),
        }
    }

    fn require_in(&mut self, path: &Path, reg: usize, value: Value, what: &str) -> Progress {
        let pairs = self.value(&path.bytecode, value).into_iter().zip(path.machine.registers[reg]);
        self.require(pairs, || format!("the address of {what} may not be passed on"))
    }

    /// Requires what a function behind a gate takes for granted.
    pub fn require_pinned(&mut self, path: &Path) -> Progress {
        let Some(gating) = self.task.behind_gate() else { return Ok(()) };
        if let Some(heap) = gating.heap() {
            self.require_in(path, self.convention.heap(), Value::Cell(heap), "the heap")?;
        }
        let record = self.convention.record();
        self.require_in(path, record, Value::First(record), "the record")
    }

    /// The machine may call the poll here.
    pub fn pass_poll(&mut self, path: &mut Path) -> Progress {
        let record = self.convention.record();
        self.require_in(path, record, Value::First(record), "the record")?;
        self.require_frame(path)?;
        self.spoil(path, self.convention.spoiled_by_poll());
        path.flags = None;
        Ok(())
    }

    fn spoil(&mut self, path: &mut Path, registers: &[Number]) {
        for &reg in registers {
            path.machine.registers[usize::from(reg)] = self.circuit.word(64);
        }
    }

    /// The gate is at its call of the body, which gets a part of its frame with empty slots.
    pub fn lend_record(&mut self, path: &mut Path, gating: &Gating) -> Progress {
        let record: Word = path.machine.registers[self.convention.record()];
        let (Address { root, offset }, depth) =
            (self.names.address(&self.circuit, &record), self.depth(path)?);
        for index in 0..gating.record_bytes {
            let at = offset.wrapping_add(index.into());
            if root != self.frame.root || !(depth..0).contains(&at) || offset % WORD != 0 {
                return mismatch("the run's record is not in the gate's frame");
            }
            let is_clear =
                path.machine.frame.remove(&at).is_some_and(|it| it.bits == [Bit::ZERO; 8]);
            if index >= run::SLOTS && !is_clear {
                return mismatch("a slot may not start empty");
            }
        }
        self.spoil(path, &gating.spoiled);
        Ok(())
    }
}
