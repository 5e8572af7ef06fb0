//! The registers, the frame, the flags and the record's countdown, before an instruction.

use std::ops::Range;

use super::op::Condition;
use super::span::Span;
use super::value::{Countdown, Exact, Value};
use crate::sealed::step::{Convention, Reg};

pub(super) const WORD: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Location {
    Register(Reg),
    /// The offset from the stack pointer of the function's start, and the size.
    Frame(i64, i64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    /// Ascending, and without those that may hold anything. No two overlap.
    known: Vec<(Location, Value)>,
    /// The first word of the record.
    pub countdown: Option<Countdown>,
    /// If the flags are those of comparing what is below the allowance with a constant: that constant.
    pub compared: Option<i64>,
    /// Whether a pointer into the frame has been made.
    pub is_frame_lent: bool,
}

impl State {
    /// What a gate passes.
    pub fn of_body(convention: &Convention) -> Self {
        let mut state = Self::default();
        state.set_register(convention.record, Value::RECORD);
        state
    }

    /// What a callee has of it.
    pub fn passed(&self) -> Self {
        let mut state = Self::default();
        for &(location, value) in &self.known {
            if let Location::Register(register) = location {
                state.set_register(register, Value { exact: None, countdown: None, ..value });
            }
        }
        state
    }

    /// Names what a function must restore by what it is now.
    pub fn enter(&mut self, convention: &Convention) {
        let named = convention.saved | convention.in_frame_record() | 1 << convention.sp;
        for register in (0..32).filter(|register| named >> register & 1 == 1) {
            let exact = Some(Exact::Start(register, 0));
            self.set_register(register, Value { exact, ..self.register(register) });
        }
        self.countdown = Some(Countdown::Below(0));
    }

    fn get(&self, location: Location) -> Value {
        let found = self.known.binary_search_by_key(&location, |entry| entry.0);
        found.map_or(Value::ANY, |index| self.known[index].1)
    }

    fn set(&mut self, location: Location, value: Value) {
        match (self.known.binary_search_by_key(&location, |entry| entry.0), value == Value::ANY) {
            (Ok(index), true) => drop(self.known.remove(index)),
            (Ok(index), false) => self.known[index].1 = value,
            (Err(index), false) => self.known.insert(index, (location, value)),
            (Err(_), true) => {}
        }
    }

    fn change(&mut self, change: impl Fn(Location, &mut Value)) {
        self.known.retain_mut(|(location, value)| {
            change(*location, value);
            *value != Value::ANY
        });
    }

    pub fn register(&self, register: Reg) -> Value {
        self.get(Location::Register(register))
    }

    pub fn set_register(&mut self, register: Reg, value: Value) {
        self.set(Location::Register(register), value);
    }

    /// A value whose low bytes are these of the frame.
    pub fn load(&self, bytes: Range<i64>) -> Value {
        let wanted = Location::Frame(bytes.start, bytes.end - bytes.start);
        match self.known.get(self.known.partition_point(|entry| entry.0 < wanted)) {
            Some(&(Location::Frame(start, _), value)) if start == bytes.start => value,
            _ => Value::ANY,
        }
    }

    pub fn store(&mut self, bytes: Range<i64>, value: Value) {
        self.forget(bytes.clone());
        if let size @ (4 | WORD) = bytes.end - bytes.start {
            self.set(Location::Frame(bytes.start, size), value);
        }
    }

    /// Whether any of these bytes of the frame holds what no pointer of the program may change.
    pub fn is_reserved(&self, bytes: &Range<i64>, convention: &Convention) -> bool {
        self.known.iter().any(|(location, value)| {
            let Location::Frame(start, size) = *location else { return false };
            let is_saved =
                matches!(value.exact, Some(Exact::Start(base, 0)) if base != convention.sp);
            let is_own = is_saved || value.countdown.is_some() || !value.is_plain();
            is_own && start < bytes.end && bytes.start < start + size
        })
    }

    pub fn forget(&mut self, bytes: Range<i64>) {
        self.known.retain(|entry| match entry.0 {
            Location::Frame(start, size) => start + size <= bytes.start || start >= bytes.end,
            Location::Register(_) => true,
        });
    }

    /// Forgets the registers that are not in a set, and the flags.
    pub fn keep_registers(&mut self, kept: u32) {
        self.known
            .retain(|entry| !matches!(entry.0, Location::Register(it) if kept >> it & 1 == 0));
        self.compared = None;
    }

    /// After a store through a pointer, or a call. Nothing tells which words are the program's own
    /// memory, but only those can hold its numbers and its pointers into the frame.
    pub fn doubt_frame(&mut self, convention: &Convention) {
        if !self.is_frame_lent {
            return;
        }
        self.change(|location, value| match (location, value.exact.and_then(Exact::based)) {
            (Location::Register(_), _) => {}
            (Location::Frame(_, ..WORD), _) => *value = Value::ANY,
            (_, Some((base, _))) if base == convention.sp => *value = Value::ANY,
            _ => {
                value.was_spilled |= matches!(value.plain, Some(Span::Within(..)));
                value.is_flag = false;
            }
        });
    }

    /// Forgets the bounds of plain numbers, so that loops settle at once.
    pub fn blur(&mut self) {
        self.change(|_, value| {
            value.plain = value.plain.map(|_| Span::ANY);
            value.is_flag = false;
            value.was_spilled &= !value.is_plain();
        });
    }

    /// Whether a branch is a *check*: its high side shows that something below the allowance is not
    /// negative.
    pub fn is_check(&self, condition: Condition) -> bool {
        match condition.register {
            Some(register) => self.register(register).countdown > Some(Countdown::Below(0)),
            None => self.compared.is_some_and(|with| with >= -i64::from(condition.is_inclusive)),
        }
    }

    /// Goes on along the high side of a check.
    pub fn pass_check(&mut self) {
        self.change(|_, value| value.countdown = value.countdown.map(Countdown::after_check));
        (self.countdown, self.compared) = (self.countdown.map(Countdown::after_check), None);
    }

    /// Whether that changed anything. It widens if there are `stops`.
    pub fn join(&mut self, other: &Self, stops: Option<&[i64]>) -> bool {
        let mut joined = Self {
            known: self.known.clone(),
            countdown: self.countdown.min(other.countdown),
            compared: self.compared.filter(|_| self.compared == other.compared),
            is_frame_lent: self.is_frame_lent || other.is_frame_lent,
        };
        joined.change(|location, value| *value = value.join(&other.get(location), stops));
        // What one side lacks may be any plain number, but the other's address of the heap stays one.
        for &(location, value) in other.known.iter().filter(|it| self.get(it.0) == Value::ANY) {
            joined.set(location, Value::ANY.join(&value, stops));
        }
        std::mem::replace(self, joined) != *self
    }
}
