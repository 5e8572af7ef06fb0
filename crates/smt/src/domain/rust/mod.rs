//! Runs Rust source on words, all paths at once.
//!
//! Each frame has a *guard*: the condition under which it is still running at this point. Both
//! sides of a branch run in turn, an assignment takes effect only under the guard, and a function's
//! result is a choice among its returns. Only what the domain uses has a model, and the rest is
//! refused. The source is taken to compile, so there is no check of types or borrows.

mod call;
mod expr;
mod hints;
mod loops;
mod operator;
mod pattern;
pub mod source;
mod types;
pub mod value;

use std::cell::RefCell;
use std::rc::Rc;

pub use self::hints::{Goal, Mode};
use self::source::{Origin, Source};
use self::value::{Cell, Place, Scope, Value};
use super::word::{Ty, Word, Words};

/// Why an expression has no value.
pub enum Stop {
    /// Every path has left the function.
    Left,
    /// There is no model for this.
    Unsupported(String),
}

pub type Flow<T> = Result<T, Stop>;

fn refuse<T>(what: impl Into<String>) -> Flow<T> {
    Err(Stop::Unsupported(what.into()))
}

struct Frame {
    guard: Word,
    returns: Vec<(Word, Value)>,
    scope: Scope,
    /// What `Self` is.
    owner: String,
    origin: Origin,
}

/// While it stands, the variables made before it may not change, but for those listed.
#[derive(Clone, Default)]
struct Fence {
    serial: usize,
    open: Vec<usize>,
}

pub struct Machine<'a> {
    source: &'a Source,
    pub words: Words,
    frames: Vec<Frame>,
    cells: usize,
    fence: Fence,
    pub proof: hints::Proof,
}

impl<'a> Machine<'a> {
    pub fn new(source: &'a Source, words: Words, mode: Mode) -> Self {
        let (frames, fence, proof) = (Vec::new(), Fence::default(), hints::Proof::new(mode));
        let mut machine = Self { source, words, frames, cells: 0, fence, proof };
        machine.enter(Scope::default(), "", Origin::Claims);
        machine
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the first frame stays")
    }

    fn enter(&mut self, scope: Scope, owner: &str, origin: Origin) {
        let (returns, owner) = (Vec::new(), owner.into());
        self.frames.push(Frame { guard: Word::TRUE, returns, scope, owner, origin });
    }

    /// Whether this point is reached, given that the frame at `depth` was entered.
    fn guard_from(&mut self, depth: usize) -> Word {
        self.frames[depth..].iter().fold(Word::TRUE, |all, frame| self.words.and(all, frame.guard))
    }

    fn cell(&mut self, value: Value) -> Place {
        let (value, depth, serial) = (RefCell::new(value), self.frames.len() - 1, self.cells);
        self.cells += 1;
        Place { cell: Rc::new(Cell { value, depth, serial }), path: Vec::new() }
    }

    fn define(&mut self, name: String, value: Value) {
        let place = self.cell(value);
        self.frame().scope.bind(name, place);
    }

    fn write(&mut self, place: &Place, value: &Value) -> Flow<()> {
        let Cell { depth, serial, .. } = *place.cell;
        if serial < self.fence.serial && !self.fence.open.contains(&serial) {
            return refuse("an assignment in a lazy closure, or one that an invariant leaves out");
        }
        let guard = self.guard_from(depth);
        let merged = self.words.merge(guard, value, &place.get())?;
        place.with(|old| *old = merged);
        Ok(())
    }

    fn fenced<T>(&mut self, open: Vec<usize>, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.fence, Fence { serial: self.cells, open });
        let result = work(self);
        self.fence = outer;
        result
    }

    fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.frame().scope.clone();
        let result = work(self);
        self.frame().scope = outer;
        result
    }

    fn condition(&mut self, value: &Value) -> Flow<Word> {
        self.words.typed(value, Ty::BOOL)
    }

    /// Returns from the function where the condition holds.
    fn leave_if(&mut self, condition: Word, value: Value) -> Flow<()> {
        let (guard, stays) = (self.frame().guard, self.words.not(condition));
        let (leaving, staying) = (self.words.and(guard, condition), self.words.and(guard, stays));
        let frame = self.frame();
        frame.returns.extend((leaving != Word::FALSE).then_some((leaving, value)));
        frame.guard = staying;
        if staying == Word::FALSE { Err(Stop::Left) } else { Ok(()) }
    }

    /// Runs `side(true)` where the condition holds, and `side(false)` where it does not.
    fn branch(
        &mut self,
        condition: Word,
        side: &mut dyn FnMut(&mut Self, bool) -> Flow<Value>,
    ) -> Flow<Value> {
        if let Some(bit) = self.words.value(condition) {
            return side(self, bit == 1);
        }
        let (before, opposite) = (self.frame().guard, self.words.not(condition));
        let (mut after, mut is_whole, mut values) = (Word::FALSE, true, Vec::new());
        for (holds, own) in [(true, condition), (false, opposite)] {
            let start = self.words.and(before, own);
            self.frame().guard = start;
            match side(self, holds) {
                Ok(value) => values.push(value),
                Err(Stop::Left) => self.frame().guard = Word::FALSE,
                unsupported => return unsupported,
            }
            let end = self.frame().guard;
            (after, is_whole) = (self.words.or(after, end), is_whole && end == start);
        }
        self.frame().guard = if is_whole { before } else { after };
        match &values[..] {
            [a, b] => self.words.merge(condition, a, b),
            _ => values.pop().ok_or(Stop::Left),
        }
    }

    /// Runs a body in a frame of its own.
    fn framed(
        &mut self,
        (scope, owner, origin): (Scope, &str, Origin),
        body: impl FnOnce(&mut Self) -> Flow<Value>,
    ) -> Flow<Value> {
        self.enter(scope, owner, origin);
        let last = body(self);
        let mut returns = self.frames.pop().expect("it was entered").returns;
        let last = match last {
            Err(Stop::Left) => returns.pop().expect("a path leaves by a return").1,
            last => last?,
        };
        returns
            .iter()
            .rev()
            .try_fold(last, |rest, (guard, value)| self.words.merge(*guard, value, &rest))
    }
}
