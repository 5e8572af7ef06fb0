//! Values whose form is known, and whose numbers are words.

use std::cell::RefCell;
use std::rc::Rc;

use super::source::{Function, Origin, Shape};
use super::{Flow, refuse};
use crate::domain::word::{Op, Ty, Word, Words};

/// A shared reference is a copy, since nothing can change what it refers to.
#[derive(Clone)]
pub enum Value {
    Word(Word),
    /// An integer whose type only its use tells, held exactly as an `i128`.
    Loose(Word),
    Group(Kind, Vec<Value>),
    /// An `Option`: whether it is `Some`, and of what, unless it never is.
    Maybe(Word, Option<Box<Value>>),
    /// An iterator: each item that it may give, and whether it does.
    Items(Vec<(Word, Value)>),
    /// `start..end`.
    Span(Word, Word),
    /// An array of this function's results, whose length only its use tells.
    Generated(Box<Value>),
    /// A `&mut`.
    Borrowed(Place),
    Closure(Rc<Closure>),
    Function(Rc<Function>),
    /// What is left of an iterator after its use.
    Spent,
}

#[derive(Clone)]
pub enum Kind {
    Tuple,
    Array,
    Data(Rc<Shape>),
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Data(a), Self::Data(b)) => Rc::ptr_eq(a, b),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

pub struct Closure {
    pub code: syn::ExprClosure,
    pub scope: Scope,
    pub owner: String,
    pub origin: Origin,
}

pub struct Cell {
    pub value: RefCell<Value>,
    /// The frame that made it, from the outermost.
    pub depth: usize,
    /// How many were made before it.
    pub serial: usize,
}

/// A variable, or a part of one.
#[derive(Clone)]
pub struct Place {
    pub cell: Rc<Cell>,
    pub path: Vec<usize>,
}

impl Place {
    pub fn with<R>(&self, work: impl FnOnce(&mut Value) -> R) -> R {
        let mut whole = self.cell.value.borrow_mut();
        work(self.path.iter().fold(&mut *whole, |value, &index| match value {
            Value::Group(_, parts) => &mut parts[index],
            _ => unreachable!("only a group has parts"),
        }))
    }

    pub fn get(&self) -> Value {
        self.with(|value| value.clone())
    }

    pub fn part(&self, index: usize) -> Self {
        Self { cell: self.cell.clone(), path: [&self.path[..], &[index]].concat() }
    }

    /// What it leads to through any `&mut`.
    pub fn target(self) -> Self {
        if let Value::Borrowed(place) = self.get() { place.target() } else { self }
    }
}

/// The variables in reach, the latest first.
#[derive(Clone, Default)]
pub struct Scope(Option<Rc<(String, Place, Scope)>>);

impl Scope {
    pub fn bind(&mut self, name: String, place: Place) {
        *self = Self(Some(Rc::new((name, place, self.clone()))));
    }

    pub fn find(&self, wanted: &str) -> Option<Place> {
        let (name, place, rest) = &**self.0.as_ref()?;
        if name == wanted { Some(place.clone()) } else { rest.find(wanted) }
    }
}

impl Value {
    pub const UNIT: Self = Self::Group(Kind::Tuple, Vec::new());
    pub const NONE: Self = Self::Maybe(Word::FALSE, None);

    /// What it leads to through any `&mut`.
    pub fn plain(self) -> Self {
        if let Self::Borrowed(place) = self { place.target().get() } else { self }
    }

    /// The same with other words.
    pub fn map_words(&self, change: &mut impl FnMut(Word) -> Word) -> Self {
        match self {
            Self::Word(word) => Self::Word(change(*word)),
            Self::Group(kind, parts) => {
                Self::Group(kind.clone(), parts.iter().map(|part| part.map_words(change)).collect())
            }
            Self::Maybe(is_some, inner) => {
                let inner = inner.as_ref().map(|inner| Box::new(inner.map_words(change)));
                Self::Maybe(change(*is_some), inner)
            }
            other => other.clone(),
        }
    }

    /// As `{:?}` would, given the bits of each word.
    pub fn show(&self, words: &Words, bits: &[u128]) -> String {
        let (kind, parts) = match self {
            Self::Word(word) | Self::Loose(word) => return words.ty(*word).show(bits[word.0]),
            Self::Maybe(is_some, Some(inner)) if bits[is_some.0] == 1 => {
                return format!("Some({})", inner.show(words, bits));
            }
            Self::Maybe(..) => return "None".into(),
            Self::Group(kind, parts) => (kind, parts),
            _ => return "_".into(),
        };
        let parts: Vec<_> = parts.iter().map(|part| part.show(words, bits)).collect();
        match kind {
            Kind::Tuple => format!("({})", parts.join(", ")),
            Kind::Array => format!("[{}]", parts.join(", ")),
            Kind::Data(shape) => match shape.fields.first() {
                None => shape.name.clone(),
                Some((name, _)) if name == "0" => format!("{}({})", shape.name, parts.join(", ")),
                Some(_) => {
                    let fields = shape.fields.iter().zip(parts);
                    let fields: Vec<_> =
                        fields.map(|((name, _), part)| format!("{name}: {part}")).collect();
                    format!("{} {{ {} }}", shape.name, fields.join(", "))
                }
            },
        }
    }
}

impl Words {
    pub fn loose(&mut self, number: u128) -> Value {
        Value::Loose(self.constant(Ty::I128, number))
    }

    /// A number of the type that its use calls for.
    pub fn typed(&mut self, value: &Value, ty: Ty) -> Flow<Word> {
        match *value {
            Value::Word(word) if self.ty(word) == ty => Ok(word),
            Value::Loose(word) if ty == Ty::I128 => Ok(word),
            Value::Loose(word)
                if self.value(word).is_some_and(|n| n <= ty.max().min(Ty::I128.max())) =>
            {
                Ok(self.cast(word, ty))
            }
            _ => refuse(format!("a value that is not known to be a `{}`", ty.name())),
        }
    }

    /// Two numbers of one type, and how to make a value of that type.
    #[allow(clippy::type_complexity)]
    pub fn pair(&mut self, a: &Value, b: &Value) -> Flow<(Word, Word, fn(Word) -> Value)> {
        match (a, b) {
            (&Value::Loose(a), &Value::Loose(b)) => Ok((a, b, Value::Loose)),
            (&Value::Word(word), _) | (_, &Value::Word(word)) => {
                let ty = self.ty(word);
                Ok((self.typed(a, ty)?, self.typed(b, ty)?, Value::Word))
            }
            _ => refuse("an operation on what is no number"),
        }
    }

    /// `a` if the condition is true, or else `b`.
    pub fn merge(&mut self, condition: Word, a: &Value, b: &Value) -> Flow<Value> {
        Ok(match (a, b) {
            (Value::Group(kind, a), Value::Group(other, b)) if kind == other => {
                let parts = a.iter().zip(b).map(|(a, b)| self.merge(condition, a, b));
                Value::Group(kind.clone(), parts.collect::<Flow<_>>()?)
            }
            (Value::Maybe(is_a, a), Value::Maybe(is_b, b)) => {
                let inner = match (a, b) {
                    (Some(a), Some(b)) => Some(Box::new(self.merge(condition, a, b)?)),
                    _ => a.clone().or(b.clone()),
                };
                Value::Maybe(self.select(condition, *is_a, *is_b), inner)
            }
            (Value::Word(_) | Value::Loose(_), _) => {
                let (a, b, value) = self.pair(a, b)?;
                value(self.select(condition, a, b))
            }
            _ => return refuse("a choice between values of different forms"),
        })
    }

    /// As a derived `PartialEq`.
    pub fn equal(&mut self, a: &Value, b: &Value) -> Flow<Word> {
        match (a, b) {
            (Value::Group(kind, _), Value::Group(other, _)) if kind != other => Ok(Word::FALSE),
            (Value::Group(_, a), Value::Group(_, b)) if a.len() == b.len() => {
                a.iter().zip(b).try_fold(Word::TRUE, |all, (a, b)| {
                    let next = self.equal(a, b)?;
                    Ok(self.and(all, next))
                })
            }
            (&Value::Maybe(is_a, ref a), &Value::Maybe(is_b, ref b)) => {
                let inside = match (a, b) {
                    (Some(a), Some(b)) => self.equal(a, b)?,
                    _ => Word::FALSE,
                };
                let (both, is_none) = (self.and(is_b, inside), self.not(is_b));
                Ok(self.select(is_a, both, is_none))
            }
            _ => {
                let (a, b, _) = self.pair(a, b)?;
                Ok(self.binary(Op::Eq, a, b))
            }
        }
    }
}
