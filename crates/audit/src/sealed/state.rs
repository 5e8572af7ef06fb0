//! What the registers and the words of memory hold, in terms of what the registers held at the start
//! of a gate or a poll. Where paths that disagree meet, a value becomes unknown.
//!
//! A function that is called is trusted to store only to its own frame and to the record, whose
//! [`run::GATE`] it leaves as it was.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_platform::cancel::run;

use super::step::{Convention, Effect, Place, Reg, Source};
use crate::Problem;

const WORD: i64 = 8;

/// What a register held at the start, plus an offset.
pub(super) type Address = (Reg, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Unknown,
    Number(u64),
    At(Address),
    /// The return address, signed with the stack pointer at this offset.
    Signed(i64),
    /// What [`run::GATE`] held when a callback's gate started.
    OuterGate,
    /// The stack pointer of some function behind the gate.
    Deeper,
    /// What the body has left in the word at this offset in the record, which is part of a slot.
    Held(u32),
    /// The code of the site from which the run unwinds.
    Point,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct State {
    pub registers: [Value; 32],
    /// Only those that are known.
    words: BTreeMap<Address, Value>,
    /// The offsets of the slots that may hold something, and have not been released.
    pub owed: BTreeSet<u32>,
}

impl State {
    pub fn start() -> Self {
        let registers = std::array::from_fn(|reg| Value::At((reg, 0)));
        Self { registers, words: BTreeMap::new(), owed: BTreeSet::new() }
    }

    /// Whether that changed anything.
    pub fn join(&mut self, other: &Self) -> bool {
        let count = self.words.len();
        self.words.retain(|address, value| other.words.get(address) == Some(value));
        let mut has_changed = count != self.words.len() || !self.owed.is_superset(&other.owed);
        self.owed.extend(&other.owed);
        for (own, other) in self.registers.iter_mut().zip(other.registers) {
            if *own != other && *own != Value::Unknown {
                (*own, has_changed) = (Value::Unknown, true);
            }
        }
        has_changed
    }

    pub fn word(&self, address: Address) -> Value {
        self.words.get(&address).copied().unwrap_or(Value::Unknown)
    }

    pub fn set_word(&mut self, address: Address, value: Value) {
        self.words.insert(address, value);
    }

    /// The registers that do not hold what they did at the start.
    pub fn changed(&self) -> u32 {
        let is_changed = |&reg: &Reg| self.registers[reg] != Value::At((reg, 0));
        (0..32).filter(is_changed).fold(0, |all, reg| all | 1 << reg)
    }

    /// How far the stack pointer is below that of the start.
    pub fn depth(&self, convention: &Convention) -> Result<u32, Problem> {
        match self.registers[convention.sp] {
            Value::At((base, offset)) if base == convention.sp => {
                let depth = u32::try_from(-offset).or(Err("pops more than was pushed"))?;
                (offset % convention.stack_align == 0).then_some(depth).ok_or("misaligns the stack")
            }
            _ => Err("moves the stack pointer by an unknown amount"),
        }
    }

    /// Forgets the words that the stack pointer has left behind.
    pub fn set_stack_pointer(&mut self, convention: &Convention, value: Value) {
        self.registers[convention.sp] = value;
        if let Value::At(top) = value {
            self.words.retain(|&address, _| address.0 != top.0 || address >= top);
        }
    }

    /// What is left after a call that may have changed these registers. Where the record ends is
    /// not known, so every number is forgotten, but for its [`run::GATE`].
    pub fn after_call(&mut self, changed: u32, record: Value) {
        for reg in (0..32).filter(|reg| changed >> reg & 1 == 1) {
            self.registers[reg] = Value::Unknown;
        }
        let gate = plus(record, run::GATE.into());
        self.words.retain(|&at, value| !matches!(value, Value::Number(_)) || Value::At(at) == gate);
    }

    /// Returns whether it stores to memory that is neither the stack nor the record, whose address
    /// the register `record` had at the start.
    pub fn apply(
        &mut self,
        convention: &Convention,
        record: Option<Reg>,
        effect: Effect,
    ) -> Result<bool, Problem> {
        let (to, value) = match effect {
            Effect::Add { to, from, amount } => (to, plus(self.registers[from], amount)),
            Effect::Set { to, number } => (to, number.map_or(Value::Unknown, Value::Number)),
            Effect::Load { to, from } => {
                let address = self.address(convention, from)?;
                let Some(to) = to else { return Ok(false) };
                (to, address.map_or(Value::Unknown, |address| self.word(address)))
            }
            Effect::Store { to, bytes, from } => {
                let is_own = |at: &Address| at.0 == convention.sp || Some(at.0) == record;
                let Some(address) = self.address(convention, to)?.filter(is_own) else {
                    return Ok(true);
                };
                if address.0 == convention.sp && address.1 + i64::from(bytes) > 0 {
                    return Err("writes its caller's frame");
                }
                self.store(address, bytes, from);
                return Ok(false);
            }
            Effect::Sign(link) if self.registers[link] == Value::At((link, 0)) => {
                (link, Value::Signed(self.depth(convention)?.into()))
            }
            Effect::Sign(_) => return Err("signs other than the return address"),
            Effect::Authenticate(link) => {
                if self.registers[link] != Value::Signed(self.depth(convention)?.into()) {
                    return Err("authenticates what was not signed so");
                }
                (link, Value::At((link, 0)))
            }
        };
        match to == convention.sp {
            true => self.set_stack_pointer(convention, value),
            false => self.registers[to] = value,
        }
        Ok(false)
    }

    fn address(
        &self,
        convention: &Convention,
        place: Option<Place>,
    ) -> Result<Option<Address>, Problem> {
        let address = place.map(|place| plus(self.registers[place.base], place.offset));
        match (address, self.registers[convention.sp]) {
            (Some(Value::At(at)), Value::At(top)) if at.0 == top.0 && at < top => {
                Err("uses the red zone")
            }
            (Some(Value::At(at)), _) => Ok(Some(at)),
            _ => Ok(None),
        }
    }

    fn store(&mut self, (base, offset): Address, bytes: u32, from: Option<Source>) {
        let overlapped = (base, offset - WORD + 1)..(base, offset + i64::from(bytes));
        self.words.retain(|address, _| !overlapped.contains(address));
        let value = match from {
            Some(Source::Reg(reg)) => self.registers[reg],
            Some(Source::Number(number)) => Value::Number(number),
            None => Value::Unknown,
        };
        if value != Value::Unknown {
            self.words.insert((base, offset), value);
        }
    }
}

fn plus(value: Value, amount: i64) -> Value {
    match value {
        _ if amount == 0 => value,
        Value::At((base, offset)) => Value::At((base, offset + amount)),
        _ => Value::Unknown,
    }
}
