//! Loops: unrolled, or by induction where a claim gives an invariant.

use syn::{ExprForLoop, Pat};

use super::source::pattern_name;
use super::value::{Closure, Kind, Place, Value};
use super::{Flow, Machine, refuse};
use crate::domain::word::{Op, Word};

/// A range whose end is not a small constant must be shown to lie below this.
const UNROLLED: u128 = 64;

impl Machine<'_> {
    /// Each item that a value may give, and whether it does.
    pub fn items(&mut self, value: Value) -> Flow<Vec<(Word, Value)>> {
        let (start, end) = match value {
            Value::Items(items) => return Ok(items),
            Value::Group(Kind::Array, parts) => {
                return Ok(parts.into_iter().map(|part| (Word::TRUE, part)).collect());
            }
            Value::Span(start, end) => (start, end),
            _ => return refuse("a loop over what is no array, range or unused iterator"),
        };
        let ty = self.words.ty(start);
        let limit = self.words.value(end).filter(|&end| end <= 2 * UNROLLED).unwrap_or(UNROLLED);
        let most = self.words.constant(ty, limit);
        let (below, above) =
            (self.words.is_negative(start), self.words.binary(Op::Less, most, end));
        let outside = self.words.or(below, above);
        let inside = self.words.not(outside);
        self.demand(inside, "a range may reach past the rounds that are unrolled");
        let item = |number| {
            let number = self.words.constant(ty, number);
            (self.is_within(number, start, end), Value::Word(number))
        };
        Ok((0..limit).map(item).filter(|(is_there, _)| *is_there != Word::FALSE).collect())
    }

    fn is_within(&mut self, number: Word, start: Word, end: Word) -> Word {
        let is_early = self.words.binary(Op::Less, number, start);
        let (from, to) = (self.words.not(is_early), self.words.binary(Op::Less, number, end));
        self.words.and(from, to)
    }

    pub fn each(&mut self, each: &ExprForLoop) -> Flow<()> {
        let over = self.expr(&each.expr)?;
        if let (&Value::Span(start, end), Some(invariant)) = (&over, self.invariant()) {
            return self.induct(each, (start, end), &invariant);
        }
        for (is_there, item) in self.items(over)? {
            self.branch(is_there, &mut |machine, holds| {
                if holds { machine.round(each, item.clone()) } else { Ok(Value::UNIT) }
            })?;
        }
        Ok(())
    }

    fn round(&mut self, each: &ExprForLoop, item: Value) -> Flow<Value> {
        self.scoped(|machine| {
            machine.bind(&each.pat, item)?;
            machine.block(&each.body)
        })
    }

    /// The invariant holds at the start, and any round keeps it. Of the variables that it marks
    /// `mut` nothing else is known afterwards, and the body may change no others.
    fn induct(&mut self, each: &ExprForLoop, ends: (Word, Word), invariant: &Closure) -> Flow<()> {
        let (start, end) = ends;
        let changes =
            |pattern: &&Pat| matches!(pattern, Pat::Ident(name) if name.mutability.is_some());
        let (scope, guard) = (self.frame().scope.clone(), self.frame().guard);
        let names = invariant.code.inputs.iter().filter(changes).filter_map(pattern_name);
        let changing: Vec<Place> = names.filter_map(|name| scope.find(&name)).collect();
        if changing.iter().any(|place| place.cell.depth + 1 != self.frames.len()) {
            return refuse("an invariant on another function's variable");
        }
        let holds = self.holds_in(invariant, start)?;
        self.demand(holds, "an invariant may not hold at the start");

        let ty = self.words.ty(start);
        let (round, one) = (self.words.variable(ty), self.words.constant(ty, 1));
        let before: Vec<_> = changing.iter().map(Place::get).collect();
        let (outer, is_round) = (self.frames[0].guard, self.is_within(round, start, end));
        self.forget(&changing)?;
        let holds = self.holds_in(invariant, round)?;
        // The round is a premise of the outermost frame, so that it guards no assignment.
        let premise = self.words.and(is_round, holds);
        self.frames[0].guard = self.words.and(outer, premise);
        let open = changing.iter().map(|place| place.cell.serial).collect();
        let done = self.fenced(open, |machine| machine.round(each, Value::Word(round)));
        if self.frame().guard != guard {
            return refuse("a return from a loop with an invariant");
        }
        done?;
        let next = self.words.binary(Op::Add, round, one);
        let holds = self.holds_in(invariant, next)?;
        self.demand(holds, "a round may break an invariant");
        self.frames[0].guard = outer;

        changing.iter().zip(before).for_each(|(place, old)| place.with(|value| *value = old));
        self.forget(&changing)?;
        let runs = self.words.binary(Op::Less, start, end);
        let last = self.words.select(runs, end, start);
        let holds = self.holds_in(invariant, last)?;
        self.assume(holds);
        Ok(())
    }

    fn forget(&mut self, places: &[Place]) -> Flow<()> {
        places.iter().try_for_each(|place| {
            let any = self.forgotten(&place.get())?;
            self.write(place, &any)
        })
    }

    /// Whether the invariant holds before this round.
    fn holds_in(&mut self, invariant: &Closure, round: Word) -> Flow<Word> {
        let holds = self.scoped(|machine| {
            machine.define("round".into(), Value::Word(round));
            machine.consult(invariant)
        })?;
        self.condition(&holds)
    }
}
