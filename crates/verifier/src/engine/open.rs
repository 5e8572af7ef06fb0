//! Shortens the search for the invariant of a loop that has no bound, and needs none.
//!
//! Such loops chase pointers and retry, and nest deeply. Each is solved anew in every pass over
//! those around it, so the search starts from what the last one found. It only ever forgets, and the
//! invariant is still checked by a pass, so nothing here bears on soundness.

use std::ops::Range;

use kopsc_isa::Reg;

use crate::domain::Scalar;
use crate::state::{Number, State, Value};

/// A number of the running frame.
#[derive(Clone, Debug)]
enum Place {
    Register(Reg),
    Stack(Range<i32>),
}

/// The numbers that a loop changes, and that may be too many things for a form to be of use.
#[derive(Clone, Debug, Default)]
pub(super) struct Wild(Vec<(Place, Scalar)>);

impl Place {
    fn number(&self, state: &State) -> Option<Number> {
        let value = match self {
            Self::Register(reg) => &state[*reg],
            Self::Stack(bytes) => state.frames[state.depth()].stack.whole(bytes.clone())?,
        };
        if let Value::Number(number) = value { Some(*number) } else { None }
    }
}

impl Wild {
    /// Those of a state at a loop's head, which has grown from `entry`.
    pub fn of(entry: &State, head: &State) -> Self {
        let cells = head.frames[head.depth()].stack.cells().iter();
        let cells = cells.map(|cell| Place::Stack(cell.offset..cell.offset + cell.size));
        let wild = Reg::all().map(Place::Register).chain(cells).filter_map(|place| {
            let number = place.number(head)?;
            let has_changed = number.form.is_none() || place.number(entry)?.form != number.form;
            let range = number.scalar.signed();
            (has_changed && range.hi - range.lo >= i32::MAX.into())
                .then_some((place, number.scalar))
        });
        Self(wild.collect())
    }

    /// Lets them be as much in `state`, and forgets the loop's count.
    pub fn apply(&self, state: &mut State) {
        *state.rounds.last_mut().expect("a loop's head is inside it") = Number::ANY;
        for (place, scalar) in &self.0 {
            let Some(old) = place.number(state) else { continue };
            let new = Value::from(old.scalar.join(scalar)).tainted(Value::Number(old).taint());
            match place {
                Place::Register(reg) => state[*reg] = new,
                Place::Stack(bytes) => state.frame().stack.remember(bytes.clone(), new),
            }
        }
    }
}
