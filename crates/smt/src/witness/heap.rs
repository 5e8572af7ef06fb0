//! The heap, which starts as the object has it, and the calls that serve it.

use kopsc_isa::{AluOp, Cond, Size};
use kopsc_platform::heap::{CLAIM, RELAX, SETTLE, SUPPLY};
use kopsc_platform::{Access, Helper};

use super::Hazard;
use super::memory::{Memory, Source};
use super::path::{Result, Stop};
use super::region::{Kind, Place, Value};
use super::run::Run;
use crate::Term;

/// A longer run of first contents reads as unknown bytes.
const MAX_CONTENTS: usize = 1 << 12;

impl Run<'_> {
    /// In an object with a heap, a number that is followed leads there.
    pub fn guarded(&mut self, pointer: Value) -> Value {
        let (Some(heap), None) = (&self.subject.object.heap, pointer.region) else {
            return pointer;
        };
        // It may be a kernel pointer that is NULL. If not, the replay will tell.
        if self.is_goal(Hazard::Null) {
            return pointer;
        }
        let known = self.regions.iter().find(|region| region.kind == Kind::Heap(heap.size));
        let region = known.map(|region| region.owner).unwrap_or_else(|| {
            let mut memory = Memory::default();
            for (offset, bytes) in &heap.contents {
                let source = match bytes.len() {
                    ..=MAX_CONTENTS => {
                        Source::Bytes(bytes.iter().map(|&byte| Term::Const(byte.into())).collect())
                    }
                    _ => Source::Unknown,
                };
                memory.fill(Term::Const(*offset), Term::Const(bytes.len() as u64), source);
            }
            self.add_region(Kind::Heap(heap.size), memory)
        });
        let term = self.path.terms.wide(AluOp::And, pointer.term, Term::Const(heap.span() - 1));
        Value { region: Some(region), term }
    }

    /// Goes on where an access to the heap does not cancel the run, which is no fault.
    pub fn stay_in_heap(&mut self, place: Place, size: u64) -> Result<()> {
        let first = self.subject.object.heap.as_ref().map_or(0, |heap| heap.fixed.start);
        let is_inside = self.is_within(place.offset, first as i64, size as i64);
        let is_outside = self.path.terms.not(is_inside);
        self.rule_out(is_outside)
    }

    /// The result of a call that only an object with a heap makes.
    pub fn serve_heap(&mut self, row: &Helper, given: &[Value; 5]) -> Result<Value> {
        self.subject.object.heap.as_ref().ok_or(Stop::Dead)?;
        let [_, second, third, fourth, _] = given.map(|value| value.number(&mut self.path.terms));
        match row.id {
            RELAX => return Ok(Value::NULL),
            SUPPLY => return Ok(second.into()),
            CLAIM | SETTLE if given[0].region.is_none() => {}
            _ => return Err(Stop::Dead),
        }
        let word = self.guarded(given[0]);
        let spot = self.spot(word)?;
        let word = Value { term: Term::signed(spot.1), ..word };
        let place = self.place(word, Term::Const(8), Access::ReadWrite)?;
        let old = self.read(place, Size::B8)?.number(&mut self.path.terms);
        if row.id == SETTLE {
            let debt = self.debts.remove(&spot).ok_or(Stop::Dead)?;
            let paid = self.path.terms.wide(AluOp::Add, old, debt);
            self.write(place, Size::B8, paid.into());
            self.held.remove(&spot);
            return Ok(Value::NULL);
        }
        let is_expected = self.path.terms.is(old, Cond::Eq, second);
        let succeeds = self.path.decide(is_expected, true)?;
        if succeeds {
            self.write(place, Size::B8, third.into());
            self.debts.insert(spot, fourth);
            self.held.insert(spot, self.path.at);
        }
        Ok(Term::Const(succeeds.into()).into())
    }
}
