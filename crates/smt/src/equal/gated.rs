//! Programs behind a [gate](kopsc_platform::cancel).
//!
//! The gate, the poll and each function have a proof of their own, and each takes the others at what
//! those show. A function is followed on runs that are not cancelled. On those a poll changes nothing,
//! so the countdown may hold anything. The way from a point to the gate's landing is the audit's.

use std::collections::BTreeSet;
use std::ops::Range;

use kopsc_elf::Native;
use kopsc_isa::FuncId;
use kopsc_lower::sealing::POLL;
use kopsc_platform::Import;
use kopsc_platform::cancel::run;
use kopsc_sfi::Confined;

use super::Pair;
use super::code::{Code, extent, landing};
use super::convention::{Convention, LINK};
use super::memory::Address;
use super::path::{Cell, Path};
use super::prover::{Progress, Prover, mismatch};
use super::source::{Slot, Value};
use crate::circuit::{Word, constant};
use crate::prove::Number;
use crate::prove::lift::{Flow, Lifted};

const WORD: i64 = 8;

/// What the proofs of one program agree on. All but the plan are guesses, which those check.
pub(super) struct Gating<'a> {
    /// The guards and slots.
    pub plan: &'a Confined<'a>,
    pub gate: u32,
    /// Where unwinding enters the gate, as the audit has shown.
    pub landing: u32,
    pub body: u32,
    /// Its code, which on ARM64 has a way in for each point.
    pub poll: Range<u32>,
    /// The code of [`Part::Verdict`](super::prover::Part::Verdict).
    pub verdict: Option<u32>,
    /// 0 if the body gets none.
    pub record_bytes: u32,
    /// The registers that the gate keeps for the body.
    pub spoiled: Vec<Number>,
}

impl<'a> Gating<'a> {
    pub fn new(pair: &Pair, plan: &'a Confined<'a>) -> Option<Self> {
        let (native, convention) = (pair.native, Convention(pair.native.arch));
        let (gate, own) =
            (pair.starts[FuncId::ENTRY]?, plan.gate(pair.index as usize, FuncId::ENTRY)?);
        let find = |symbol: &str| {
            let name = symbol.replace('.', "_");
            native.functions.iter().find(|it| it.name == name).map(extent)
        };
        let (body, poll) =
            (find(&own.body)?.start, find(&format!("{}.{POLL}", own.symbol)).unwrap_or_default());
        let verdict = own.on_cancel.as_deref().and_then(find).map(|it| it.start);
        let landing = landing(native, gate)?;
        let code = Code::new(native, &[body], &poll);
        let is_own = |&reg: &Number| reg != LINK && usize::from(reg) != convention.stack_pointer();
        let spoiled =
            convention.restored().filter(is_own).filter(|&reg| code.writes(reg)).collect();
        let has_record = reads(native, body, &[convention.record()]);
        let record_bytes = if has_record { own.record_bytes() } else { 0 };
        Some(Self { plan, gate, landing, body, poll, verdict, record_bytes, spoiled })
    }

    /// The heap's address.
    pub fn heap(&self) -> Option<Import> {
        self.plan.guards.as_ref().map(|guards| Import::Storage(guards.heap.map))
    }
}

/// Whether the code from a place on, or any that it calls, reads one of these registers.
pub(super) fn reads(native: &Native, start: u32, registers: &[usize]) -> bool {
    let (mut open, mut seen) = (vec![start], BTreeSet::from([start]));
    while let Some(start) = open.pop() {
        let code = Code::new(native, &[start], &(0..0));
        if registers.iter().any(|&reg| code.reads(reg as Number)) {
            return true;
        }
        let callee = |insn: &Lifted| if let Flow::Call(to) = insn.flow { Some(to) } else { None };
        open.extend(code.insns.values().filter_map(callee).filter(|&to| seen.insert(to)));
    }
    false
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
        self.require_slots(path)?;
        self.spoil(path, self.convention.spoiled_by_poll());
        path.flags = None;
        Ok(())
    }

    pub fn spoil(&mut self, path: &mut Path, registers: &[Number]) {
        for &reg in registers {
            path.machine.registers[usize::from(reg)] = self.circuit.word(64);
        }
    }

    /// The gate is at its call of the body, which gets a part of its frame as a record.
    pub fn lend_record(&mut self, path: &mut Path, gating: &Gating, countdown: Value) -> Progress {
        let record = &path.machine.registers[self.convention.record()];
        let (Address { root, offset }, depth) =
            (self.names.address(&self.circuit, record), self.depth(path)?);
        for word in (0..gating.record_bytes).step_by(WORD as usize) {
            let at = offset.wrapping_add(word.into());
            if root != self.frame.root || !(depth..0).contains(&at) || at % WORD != 0 {
                return mismatch("the run's record is not in the gate's frame");
            }
            let cells = Vec::from_iter((at..at + WORD).map(|at| path.machine.frame.remove(&at)));
            let expected = match word {
                run::DATA | run::GATE => continue,
                run::COUNTDOWN => self.value(&path.bytecode, countdown),
                _ => constant(0),
            };
            let problem = "the run's record may not start as it should";
            let Some(cells) = Option::<Vec<Cell>>::from_iter(cells) else {
                return mismatch(problem);
            };
            self.require(cells.iter().flat_map(|cell| cell.bits).zip(expected), || problem.into())?;
        }
        self.spoil(path, &gating.spoiled);
        Ok(())
    }

    /// The gate at its landing, given the state after its call of the body. The audit has shown that
    /// it comes back to this frame, and restores what the frames that were dropped had saved.
    pub fn cancelled(
        &mut self,
        returned: &Path,
        record: &Word,
        dst: Slot,
        step: usize,
    ) -> Option<Path> {
        let gating = self.task.gating?;
        let mut path = Path { known: self.circuit.known.clone(), ..returned.clone() };
        let start = self.names.address(&self.circuit, record).offset;
        for offset in 0..i64::from(gating.record_bytes) {
            let bits = [(); 8].map(|()| self.circuit.variable());
            let cell = Cell { bits, place: (offset % WORD) as u8 };
            path.bytecode.frame.insert(offset, cell);
            path.machine.frame.insert(start + offset, cell);
        }
        path.bytecode.registers[dst] = path.machine.registers[self.convention.point()];
        (path.bytecode.at, path.machine.at) = (step, gating.landing as usize);
        Some(path)
    }
}
