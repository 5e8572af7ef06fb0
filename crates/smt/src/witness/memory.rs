//! The contents of one region: its first bytes, under layers of writes.

use std::collections::BTreeMap;
use std::rc::Rc;

use kopsc_isa::{AluOp, Cond, Size};

use super::path::{Path, Result};
use super::region::Value;
use crate::{Input, Term, Terms};

/// A read at a variable offset tells at most this many bytes apart. Past that it is pinned.
const MAX_CHOICES: usize = 300;

/// Bytes, from index 0 on.
#[derive(Clone)]
pub(super) enum Source {
    Zeros,
    Unknown,
    Word(Term),
    Bytes(Rc<[Term]>),
    /// `count` bytes of an array from `first` on, and then zeros. None of a `text` is NUL.
    Free {
        array: Input,
        first: Term,
        count: Term,
        text: bool,
    },
}

impl Source {
    pub fn byte(&self, terms: &mut Terms, index: Term) -> Term {
        match *self {
            Self::Zeros => Term::ZERO,
            Self::Unknown => terms.unknown(),
            Self::Word(word) => terms.byte_of(word, index),
            Self::Bytes(ref bytes) => match index {
                Term::Const(index) => bytes.get(index as usize).copied().unwrap_or(Term::ZERO),
                _ => pick(terms, index, (0..).zip(bytes.iter().copied()), Term::ZERO),
            },
            Self::Free { array, first, count, text } => {
                let place = terms.wide(AluOp::Add, first, index);
                let mut byte = terms.byte(array, place);
                if text {
                    byte = terms.select(byte, byte, Term::Const(b'a'.into()));
                }
                let is_inside = terms.is(index, Cond::Lt, count);
                terms.select(is_inside, byte, Term::ZERO)
            }
        }
    }
}

fn pick(terms: &mut Terms, at: Term, bytes: impl Iterator<Item = (i64, Term)>, rest: Term) -> Term {
    bytes.fold(rest, |rest, (offset, byte)| {
        let is_here = terms.is(at, Cond::Eq, Term::signed(offset));
        terms.select(is_here, byte, rest)
    })
}

enum Layer {
    /// At each offset, a value and the index of one of its bytes.
    Cells(BTreeMap<i64, (Value, u8)>),
    Span {
        start: Term,
        length: Term,
        source: Source,
    },
}

/// Its first bytes are `constants` XOR `array`, so that the simplest model leaves them as the
/// object has them.
#[derive(Default)]
pub(super) struct Memory<'a> {
    constants: &'a [u8],
    array: Option<Input>,
    layers: Vec<Layer>,
}

impl<'a> Memory<'a> {
    pub fn new(constants: &'a [u8], array: Option<Input>) -> Self {
        Self { constants, array, layers: Vec::new() }
    }

    /// The array that holds its bytes, if nothing was written yet.
    pub fn untouched(&self) -> Option<Input> {
        self.array.filter(|_| self.layers.is_empty() && self.constants.is_empty())
    }

    pub fn fill(&mut self, start: Term, length: Term, source: Source) {
        self.layers.push(Layer::Span { start, length, source });
    }

    pub fn write(&mut self, terms: &mut Terms, offset: Term, size: Size, value: Value) {
        let Term::Const(offset) = offset else {
            let word = Source::Word(value.number(terms));
            return self.fill(offset, Term::Const(size.bytes().into()), word);
        };
        let bytes = (0..size.bytes() as u8).map(|i| (offset as i64 + i64::from(i), (value, i)));
        match self.layers.last_mut() {
            Some(Layer::Cells(cells)) => cells.extend(bytes),
            _ => self.layers.push(Layer::Cells(bytes.collect())),
        }
    }

    pub fn read(&self, path: &mut Path, offset: Term, size: Size) -> Result<Value> {
        if let Term::Const(offset) = offset
            && let Some(value) = self.whole(path, offset as i64, size)?
        {
            return Ok(value);
        }
        let bytes = self.bytes(path, offset, size.bytes().into())?;
        Ok(path.terms.join(&bytes).into())
    }

    /// The value that one store left here. This keeps spilled pointers and counters as they were,
    /// by ruling out that a write at a variable place has hit them.
    fn whole(&self, path: &mut Path, offset: i64, size: Size) -> Result<Option<Value>> {
        path.spend(self.layers.len())?;
        let (end, mut misses) = (offset + i64::from(size.bytes()), Term::ONE);
        for layer in self.layers.iter().rev() {
            let cells = match *layer {
                Layer::Cells(ref cells) => cells.range(offset..end),
                Layer::Span { start, length, .. } => {
                    let terms = &mut path.terms;
                    let stop = terms.wide(AluOp::Add, start, length);
                    let before = terms.is(start, Cond::SLt, Term::signed(end));
                    let after = terms.is(stop, Cond::SGt, Term::signed(offset));
                    let hit = terms.all(&[before, after]);
                    let miss = terms.not(hit);
                    misses = terms.all(&[misses, miss]);
                    continue;
                }
            };
            let Some((_, &(value, _))) = cells.clone().next() else { continue };
            let expected = (offset..end).zip((0..).map(|index| (value, index)));
            let is_whole = expected.eq(cells.map(|(&at, &cell)| (at, cell)));
            if !is_whole || path.terms.is_opaque(misses) || path.pin(misses)? == 0 {
                break;
            }
            if size == Size::B8 {
                return Ok(Some(value));
            }
            let word = value.number(&mut path.terms);
            return Ok(Some(path.terms.truncate(size, word).into()));
        }
        Ok(None)
    }

    pub fn bytes(&self, path: &mut Path, mut offset: Term, count: u64) -> Result<Vec<Term>> {
        if path.terms.is_opaque(offset) {
            return Ok((0..count).map(|_| path.terms.unknown()).collect());
        }
        if matches!(offset, Term::Node(_)) && self.is_crowded(path)? {
            offset = Term::Const(path.pin(offset)?);
        }
        (0..count)
            .map(|index| {
                path.spend(self.layers.len() + 1)?;
                let at = path.terms.wide(AluOp::Add, offset, Term::Const(index));
                Ok(self.byte(&mut path.terms, at))
            })
            .collect()
    }

    /// Whether a read at a variable offset would be too large a term, or an opaque one.
    fn is_crowded(&self, path: &mut Path) -> Result<bool> {
        let mut count = self.constants.iter().filter(|&&byte| byte != 0).count();
        path.spend(self.constants.len() / 64 + MAX_CHOICES)?;
        let is_opaque = |value: Value| value.region.is_some() || path.terms.is_opaque(value.term);
        for layer in &self.layers {
            count += match layer {
                Layer::Cells(cells) if cells.values().any(|cell| is_opaque(cell.0)) => {
                    return Ok(true);
                }
                Layer::Span { source: Source::Unknown, .. } => return Ok(true),
                Layer::Cells(cells) => cells.len(),
                Layer::Span { source: Source::Bytes(bytes), .. } => bytes.len(),
                Layer::Span { .. } => 1,
            };
        }
        Ok(count > MAX_CHOICES)
    }

    fn byte(&self, terms: &mut Terms, at: Term) -> Term {
        let cell = |terms: &mut Terms, (value, index): (Value, u8)| {
            let word = value.number(terms);
            terms.byte_of(word, Term::Const(index.into()))
        };
        self.layers.iter().fold(self.first(terms, at), |below, layer| match (layer, at) {
            (Layer::Cells(cells), Term::Const(at)) => {
                cells.get(&(at as i64)).map_or(below, |&found| cell(terms, found))
            }
            (Layer::Cells(cells), _) => {
                let bytes: Vec<_> =
                    cells.iter().map(|(&at, &each)| (at, cell(terms, each))).collect();
                pick(terms, at, bytes.into_iter(), below)
            }
            (&Layer::Span { start, length, ref source }, _) => {
                let index = terms.wide(AluOp::Sub, at, start);
                let is_before = matches!(index, Term::Const(index) if index.cast_signed() < 0);
                let is_inside = terms.is(index, Cond::Lt, length);
                if is_before || is_inside == Term::ZERO {
                    return below;
                }
                let byte = source.byte(terms, index);
                terms.select(is_inside, byte, below)
            }
        })
    }

    fn first(&self, terms: &mut Terms, at: Term) -> Term {
        let byte = |byte: &u8| Term::Const((*byte).into());
        let constant = match at {
            Term::Const(at) => self.constants.get(at as usize).map_or(Term::ZERO, byte),
            _ => {
                let bytes = (0..).zip(self.constants.iter().map(byte));
                pick(terms, at, bytes.filter(|entry| entry.1 != Term::ZERO), Term::ZERO)
            }
        };
        let free = self.array.map_or(Term::ZERO, |array| terms.byte(array, at));
        terms.wide(AluOp::Xor, constant, free)
    }
}
