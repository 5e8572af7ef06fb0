//! Registers and memory as terms, which a proof sequence and an emit each change from one start.
//!
//! A byte is named by a term and a constant distance from it, and bytes with different names are
//! taken to be different bytes. [`accesses`](super::accesses) makes sure that this is so.

use std::collections::BTreeMap;

use foldhash::HashMap;
use kopsc_elf::Target;
use kopsc_isa::{AluOp, Cond, Size, Width};

use super::lift::{Notes, Transfer};
use crate::term::Node;
use crate::{Term, Terms};

/// A general register, by its number in the machine's encoding.
pub(crate) type Number = u8;
/// Each register that has a term so far.
pub(super) type Registers = [Option<Term>; 32];

/// The address `root + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    pub root: Term,
    pub offset: i64,
}

impl Location {
    pub fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    pub fn bytes(self, count: u32) -> impl Iterator<Item = Self> {
        (0..count.into()).map(move |index| self.plus(index))
    }
}

/// One load or store that the hardware does not divide, if it is aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub at: Location,
    pub size: Size,
    pub is_write: bool,
}

/// The values of some registers and bytes.
#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    pub registers: Registers,
    pub memory: BTreeMap<Location, Term>,
}

/// What some code did.
#[derive(Clone, Debug, Default)]
pub(super) struct Effect {
    pub written: Contents,
    pub accesses: Vec<Access>,
}

#[derive(Default)]
pub(super) struct State {
    pub terms: Terms,
    /// Each gets a variable when it is first read.
    pub start: Contents,
    pub effect: Effect,
    /// What branches, conditional moves and their like have decided by. Each is 1 or 0.
    pub conditions: Vec<Term>,
    /// The bytes of each word that was loaded, so that a copy needs no solver.
    loaded: HashMap<Term, Vec<Term>>,
    /// Present while an instruction is [lifted](super::lift).
    pub notes: Option<Notes>,
}

impl State {
    pub fn lifting() -> Self {
        Self { notes: Some(Notes::default()), ..Self::default() }
    }

    pub fn is_lifting(&self) -> bool {
        self.notes.is_some()
    }

    /// The instruction has a meaning only where this holds. In an emit that must be plain to see.
    pub fn demand(&mut self, condition: Term) -> Option<()> {
        match condition {
            Term::Const(value) => (value != 0).then_some(()),
            _ => self.notes.as_mut().map(|notes| notes.demands.push(condition)),
        }
    }

    /// A variable for the address that a relocation gives.
    pub fn name_symbol(&mut self, target: Target, distance: i64) -> Option<Term> {
        let term = self.terms.variable(64);
        self.notes.as_mut()?.symbol = Some((term, target, distance));
        Some(term)
    }

    /// What a register held at the start.
    pub fn initial(&mut self, reg: Number) -> Term {
        *self.start.registers[usize::from(reg)].get_or_insert_with(|| self.terms.variable(64))
    }

    pub fn get(&mut self, reg: Number) -> Term {
        self.effect.written.registers[usize::from(reg)].unwrap_or_else(|| self.initial(reg))
    }

    pub fn set(&mut self, reg: Number, value: Term) {
        self.effect.written.registers[usize::from(reg)] = Some(value);
    }

    /// Takes the constants out of an address.
    pub fn locate(&self, address: Term) -> Location {
        let index = match address {
            Term::Const(offset) => return Location { root: Term::ZERO, offset: offset as i64 },
            Term::Node(index) => index as usize,
        };
        match self.terms.nodes()[index] {
            Node::Alu(AluOp::Add, Width::W64, rest, Term::Const(by)) => {
                self.locate(rest).plus(by as i64)
            }
            Node::Alu(AluOp::Sub, Width::W64, rest, Term::Const(by)) => {
                self.locate(rest).plus(by.wrapping_neg() as i64)
            }
            _ => Location { root: address, offset: 0 },
        }
    }

    pub fn address(&mut self, at: Location) -> Term {
        self.terms.wide(AluOp::Add, at.root, Term::signed(at.offset))
    }

    /// Zero-extends. Both machines are little-endian.
    pub fn load(&mut self, at: Location, size: Size) -> Term {
        if let Some(notes) = &mut self.notes {
            let (Location { root, offset }, value) = (at, self.terms.variable(size.bits()));
            notes.transfers.push(Transfer { root, offset, size, value, is_write: false });
            return value;
        }
        self.effect.accesses.push(Access { at, size, is_write: false });
        let bytes: Vec<_> = at.bytes(size.bytes()).map(|at| self.byte(at)).collect();
        let word = self.terms.join(&bytes);
        self.loaded.insert(word, bytes);
        word
    }

    fn byte(&mut self, at: Location) -> Term {
        let written = self.effect.written.memory.get(&at).copied();
        written.unwrap_or_else(|| {
            *self.start.memory.entry(at).or_insert_with(|| self.terms.variable(8))
        })
    }

    pub fn store(&mut self, at: Location, size: Size, value: Term) {
        if let Some(notes) = &mut self.notes {
            let Location { root, offset } = at;
            return notes.transfers.push(Transfer { root, offset, size, value, is_write: true });
        }
        self.effect.accesses.push(Access { at, size, is_write: true });
        let known = self.loaded.get(&value);
        for (index, at) in at.bytes(size.bytes()).enumerate() {
            let byte = known.and_then(|bytes| bytes.get(index).copied());
            let byte = byte.unwrap_or_else(|| self.terms.byte_of(value, Term::Const(index as u64)));
            self.effect.written.memory.insert(at, byte);
        }
    }

    /// A comparison of the low bytes of two words.
    pub fn compare(&mut self, cond: Cond, size: Size, a: Term, b: Term) -> Term {
        if size == Size::B4 {
            return self.terms.compare(cond, Width::W32, a, b);
        }
        let spare = Term::Const((64 - size.bits()).into());
        let [a, b] = [a, b].map(|word| self.terms.wide(AluOp::Lsh, word, spare));
        self.terms.is(a, cond, b)
    }

    /// The low bytes of `value`, rotated right by `count` modulo their bits.
    pub fn rotate_right(&mut self, size: Size, value: Term, count: Term) -> Term {
        let (terms, mask) = (&mut self.terms, Term::Const((size.bits() - 1).into()));
        let (value, back) =
            (terms.truncate(size, value), terms.wide(AluOp::Sub, Term::ZERO, count));
        let [low, high] = [(AluOp::Rsh, count), (AluOp::Lsh, back)].map(|(op, count)| {
            let count = terms.wide(AluOp::And, count, mask);
            terms.wide(op, value, count)
        });
        let both = terms.wide(AluOp::Or, low, high);
        terms.truncate(size, both)
    }
}
