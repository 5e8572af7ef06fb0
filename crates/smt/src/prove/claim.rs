//! One case: runs a proof sequence and an emit from one start, and says what must be equal after.

use std::mem::take;

use kopsc_isa::{Cond, Insn, Reg, RegSet};
use kopsc_platform::Cpu;
use kopsc_recognizer::{EInsn, Part};

use super::accesses::{self, Mismatch, Stretch};
use super::state::{Access, Effect, Location, Number, State};
use super::{Counterexample, Emitter, Fault, Touch, Unmodelled, bytecode};
use crate::{Model, Term};

/// An emit, and a proof sequence that it stands for.
pub(super) struct Case<'a> {
    pub einsn: EInsn,
    pub sequence: &'a [Insn],
    /// The registers that are dead after the sequence. The emit must keep them all the same.
    pub free: RegSet,
    pub code: &'a [u8],
    /// The processors that get this code.
    pub cpus: &'a [Cpu],
}

#[derive(Clone, Copy)]
enum Place {
    Register(Number),
    Byte(Location),
}

/// Two terms that must be equal, and are not the same term.
struct Equation {
    place: Place,
    expected: Term,
    actual: Term,
}

pub(super) struct Claim<'a> {
    emitter: &'a Emitter,
    pub state: State,
    equations: Vec<Equation>,
}

impl<'a> Claim<'a> {
    /// Fails if the emit is wrong whatever the values.
    pub fn new(emitter: &'a Emitter, case: &Case) -> Result<Self, Fault> {
        let mut claim = Self { emitter, state: State::default(), equations: Vec::new() };
        let expected = claim.run_sequence(case)?;
        let outcome = emitter.run(&mut claim.state, case.code, case.cpus);
        outcome.map_err(|Unmodelled { offset }| Fault::Unmodelled { offset })?;
        let actual = take(&mut claim.state.effect);
        match accesses::compare(&expected.accesses, &actual.accesses) {
            Some(Mismatch::Extra(access)) => return Err(Fault::ExtraAccess(claim.touch(access))),
            Some(Mismatch::Lost(access)) => return Err(Fault::LostAccess(claim.touch(access))),
            None => claim.equate(&expected, &actual),
        }
        Ok(claim)
    }

    fn base(&mut self, reg: Reg) -> Location {
        Location { root: self.state.initial((self.emitter.register)(reg)), offset: 0 }
    }

    fn run_sequence(&mut self, case: &Case) -> Result<Effect, Fault> {
        let register = self.emitter.register;
        let mut run = bytecode::Run { state: &mut self.state, sequence: case.sequence, register };
        run.from(0).ok_or(Fault::NoSequence)?;
        let mut effect = take(&mut self.state.effect);
        for reg in case.free.iter() {
            effect.written.registers[usize::from(register(reg))] = None;
        }
        let mut stretches = Vec::new();
        case.einsn.clone().visit(|part| {
            if let Part::Memory { address, bytes, is_written } = part {
                let start = self.base(address.base).plus(address.offset.into());
                stretches.push(Stretch { start, bytes, is_written });
            }
        });
        let stray = accesses::undeclared(&effect.accesses, &stretches);
        stray.map_or(Ok(effect), |access| Err(Fault::Undeclared(self.touch(access))))
    }

    /// Both have written the same bytes, since their accesses match.
    fn equate(&mut self, expected: &Effect, actual: &Effect) {
        let (expected, actual) = (&expected.written, &actual.written);
        for (reg, (&a, &b)) in (0..).zip(expected.registers.iter().zip(&actual.registers)) {
            if a != b && !self.emitter.scratch.contains(&reg) {
                let [expected, actual] =
                    [a, b].map(|value| value.unwrap_or_else(|| self.state.initial(reg)));
                self.equations.push(Equation { place: Place::Register(reg), expected, actual });
            }
        }
        for (&at, &expected) in &expected.memory {
            self.equations.push(Equation {
                place: Place::Byte(at),
                expected,
                actual: actual.memory[&at],
            });
        }
        self.equations.retain(|equation| equation.expected != equation.actual);
    }

    /// A condition that is true for the values that make the emit wrong.
    pub fn refutation(&mut self) -> Term {
        let terms = &mut self.state.terms;
        let each = self.equations.iter().map(|both| terms.is(both.expected, Cond::Eq, both.actual));
        let each: Vec<_> = each.collect();
        let all = terms.all(&each);
        terms.not(all)
    }

    /// Works out the end for a model of the refutation, without the solver.
    pub fn counterexample(&self, einsn: EInsn, model: &Model) -> Option<Counterexample> {
        let values = model.evaluate(&self.state.terms);
        let wrong = self
            .equations
            .iter()
            .find(|both| values.of(both.expected) != values.of(both.actual))?;
        let named: Vec<_> = einsn.reads().iter().map(self.emitter.register).collect();
        let start = &self.state.start;
        let registers = (0..)
            .zip(start.registers)
            .filter_map(|(reg, term)| Some((Place::Register(reg), term?)));
        let bytes = start.memory.iter().map(|(&at, &term)| (Place::Byte(at), term));
        let inputs = registers.chain(bytes).map(|(place, term)| (place, values.of(term)));
        let is_shown = |&(place, value): &(Place, u64)| {
            value != 0 || matches!(place, Place::Register(reg) if named.contains(&reg))
        };
        Some(Counterexample {
            inputs: inputs
                .filter(is_shown)
                .map(|(place, value)| (self.name(place), value))
                .collect(),
            place: self.name(wrong.place),
            expected: values.of(wrong.expected),
            actual: values.of(wrong.actual),
        })
    }

    fn name(&self, place: Place) -> String {
        match place {
            Place::Register(reg) => self.emitter.name(reg),
            Place::Byte(Location { root, offset }) => {
                let base = self.state.start.registers.iter().position(|&term| term == Some(root));
                let name = |base| format!("[{}{offset:+}]", self.emitter.name(base as Number));
                base.map_or("an address that is no base plus a constant".into(), name)
            }
        }
    }

    fn touch(&self, Access { at, size, is_write }: Access) -> Touch {
        Touch { place: self.name(Place::Byte(at)), bytes: size.bytes(), is_write }
    }
}
