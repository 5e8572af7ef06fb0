//! Patterns.

use syn::{Expr, Pat, RangeLimits};

use super::expr::position;
use super::source::path_name;
use super::value::{Kind, Value};
use super::{Flow, Machine, refuse};
use crate::domain::word::Word;

impl Machine<'_> {
    /// Defines the pattern's variables, and says whether it matches.
    pub fn bind(&mut self, pattern: &Pat, value: Value) -> Flow<Word> {
        match pattern {
            Pat::Wild(_) => Ok(Word::TRUE),
            Pat::Paren(inner) => self.bind(&inner.pat, value),
            Pat::Reference(inner) => self.bind(&inner.pat, value.plain()),
            Pat::Type(typed) => {
                let value = self.coerce(value, &typed.ty)?;
                self.bind(&typed.pat, value)
            }
            Pat::Ident(name) if name.ident == "None" => self.words.equal(&value, &Value::NONE),
            Pat::Ident(name) if name.by_ref.is_none() && name.subpat.is_none() => {
                let name = name.ident.to_string();
                if name.starts_with(char::is_uppercase) {
                    return refuse(format!("`{name}` as a pattern"));
                }
                self.define(name, value);
                Ok(Word::TRUE)
            }
            Pat::Lit(literal) => {
                let literal = self.literal(&literal.lit)?;
                self.words.equal(&value, &literal)
            }
            Pat::Path(path) => {
                let constant = self.global(&path.path)?;
                self.words.equal(&value, &constant)
            }
            Pat::Range(range) => self.is_in(range, &value),
            Pat::Or(any) => any.cases.iter().try_fold(Word::FALSE, |any, case| {
                let before = self.cells;
                let next = self.bind(case, value.clone())?;
                match self.cells == before {
                    true => Ok(self.words.or(any, next)),
                    false => refuse("a variable or a constant in a pattern with `|`"),
                }
            }),
            Pat::Guard(guarded) => {
                let test = self.bind(&guarded.pat, value)?;
                let both = self.branch(test, &mut |machine, holds| {
                    if holds { machine.expr(&guarded.guard) } else { Ok(Value::Word(Word::FALSE)) }
                })?;
                self.condition(&both)
            }
            Pat::Tuple(tuple) => self.bind_parts(tuple.elems.iter().enumerate(), &value),
            Pat::Slice(slice) => match value.clone().plain() {
                Value::Group(_, parts) if parts.len() == slice.elems.len() => {
                    self.bind_parts(slice.elems.iter().enumerate(), &value)
                }
                _ => refuse("a pattern of another length than its array"),
            },
            Pat::TupleStruct(variant) => self.bind_variant(variant, value),
            Pat::Struct(data) => {
                let shape = self.shape(&data.path)?;
                let fields = data.fields.iter();
                let fields =
                    fields.map(|field| Ok((position(&shape, &field.member)?, &*field.pat)));
                let fields: Vec<_> = fields.collect::<Flow<_>>()?;
                self.bind_data(Kind::Data(shape), fields.into_iter(), &value)
            }
            _ => refuse("a pattern with `..`, `ref` or `@`"),
        }
    }

    /// The only `Result` is that of `try_from`, which is held as an `Option`.
    fn bind_variant(&mut self, variant: &syn::PatTupleStruct, value: Value) -> Flow<Word> {
        match (&*path_name(&variant.path), value) {
            ("Some" | "Ok", Value::Maybe(_, None)) => Ok(Word::FALSE),
            ("Some" | "Ok", Value::Maybe(is_some, Some(inner))) => {
                let inside = self.bind(&variant.elems[0], *inner)?;
                Ok(self.words.and(is_some, inside))
            }
            (_, value) => {
                let kind = Kind::Data(self.shape(&variant.path)?);
                self.bind_data(kind, variant.elems.iter().enumerate(), &value)
            }
        }
    }

    fn bind_data<'p>(
        &mut self,
        kind: Kind,
        patterns: impl Iterator<Item = (usize, &'p Pat)>,
        value: &Value,
    ) -> Flow<Word> {
        match value.clone().plain() {
            Value::Group(own, _) if own != kind => Ok(Word::FALSE),
            _ => self.bind_parts(patterns, value),
        }
    }

    /// The parts of a `&mut` are bound as `&mut`s.
    fn bind_parts<'p>(
        &mut self,
        mut patterns: impl Iterator<Item = (usize, &'p Pat)>,
        value: &Value,
    ) -> Flow<Word> {
        patterns.try_fold(Word::TRUE, |all, (index, pattern)| {
            let part = match (value, value.clone().plain()) {
                (Value::Borrowed(place), Value::Group(_, parts)) if index < parts.len() => {
                    Value::Borrowed(place.clone().target().part(index))
                }
                (_, Value::Group(_, mut parts)) if index < parts.len() => parts.swap_remove(index),
                _ => return refuse("a pattern with more parts than its value"),
            };
            let next = self.bind(pattern, part)?;
            Ok(self.words.and(all, next))
        })
    }

    fn is_in(&mut self, range: &syn::PatRange, value: &Value) -> Flow<Word> {
        let mut end = |end: &Option<Box<Expr>>| end.as_ref().map(|end| self.expr(end)).transpose();
        let (start, end) = (end(&range.start)?, end(&range.end)?);
        let below = start.map_or(Ok(Word::FALSE), |start| self.less(value, &start))?;
        let above = match (end, &range.limits) {
            (None, _) => Word::FALSE,
            (Some(end), RangeLimits::Closed(_)) => self.less(&end, value)?,
            (Some(end), RangeLimits::HalfOpen(_)) => {
                let inside = self.less(value, &end)?;
                self.words.not(inside)
            }
        };
        let outside = self.words.or(below, above);
        Ok(self.words.not(outside))
    }
}
