//! Merges two states into one that holds both.
//!
//! Each symbol of the result is *defined* by two expressions, one over each input's symbols. That
//! is the whole argument for soundness: a form or an inequality is kept only if, with those
//! expressions put in, it is true of both inputs.
//!
//! Values that differ in step share a symbol. So `i = 0, p = 14` and `i = 1, p = 18` merge into
//! `i = s, p = 4s + 14`, which is how loop counters and flags stay tied to what they control.

use super::{
    Frame, Held, Identity, Names, Number, Pointer, Region, State, Value, Voided, Widening,
};
use crate::domain::{Linear, Range, Relations, Sym, View};

/// Why two states are merged.
#[derive(Clone, Copy)]
pub(crate) enum Merge<'a> {
    /// Two paths meet.
    Paths,
    /// The left state is at a loop's head, and the right has come round again. Without a
    /// widening, it is the first time.
    Round(Option<&'a Widening>),
}

/// A symbol of the result, with its value in the left and in the right input.
#[derive(Clone, Copy)]
pub(super) struct Definition {
    pub symbol: Sym,
    pub sides: [Linear; 2],
    /// Whether it is carried over as it is, from both inputs.
    shared: bool,
}

pub(super) struct Joiner<'a> {
    pub inputs: [&'a Relations; 2],
    pub merge: Merge<'a>,
    pub names: &'a mut Names,
    pub definitions: Vec<Definition>,
    pub relations: Relations,
    /// Whether some symbol is not the left input's own.
    pub is_reshaped: bool,
    /// The symbols whose ranges were widened.
    pub widened: Vec<Sym>,
    /// Each pair of identities, where `None` is NULL, with the one that stands for it.
    identities: Vec<([Option<Identity>; 2], Identity)>,
}

impl State {
    /// The merge of two states that [hold the same](State::holds_same) at one instruction, and the
    /// symbols that stand for what differs between them.
    pub fn join(&self, other: &Self, merge: Merge, names: &mut Names) -> (Self, Vec<Sym>) {
        assert!(self.holds_same(other) && self.rounds.len() == other.rounds.len());
        let mut joiner = Joiner {
            inputs: [&self.relations, &other.relations],
            merge,
            names,
            definitions: Vec::with_capacity(16),
            relations: Relations::new(self.relations.is_thorough),
            is_reshaped: false,
            widened: Vec::new(),
            identities: Vec::new(),
        };
        // The innermost counter goes first, so that other values are stated in its terms.
        let rounds = self.rounds.iter().zip(&other.rounds).rev();
        let mut rounds: Vec<_> = rounds.map(|(a, b)| joiner.number(a, b)).collect();
        rounds.reverse();
        let held = self.held.iter().zip(&other.held).map(|(a, b)| Held {
            identity: joiner.identity([Some(a.identity), Some(b.identity)]),
            ..*a
        });
        let mut joined = Self {
            held: held.collect(),
            rounds,
            derived: Vec::new(),
            not_zero: None,
            paid: self.paid & other.paid,
            packet_end: joiner.number(&self.packet_end, &other.packet_end),
            packet_meta: joiner.number(&self.packet_meta, &other.packet_meta),
            frames: self
                .frames
                .iter()
                .zip(&other.frames)
                .map(|(a, b)| joiner.frame(a, b))
                .collect(),
            relations: Relations::default(),
            merged: true,
            packet_check: match (merge, other.packet_end.scalar.includes(&self.packet_end.scalar)) {
                (Merge::Paths, true) => other.packet_check,
                _ => self.packet_check,
            },
            history: self.history,
        };
        joiner.relate(&joined);
        let narrowed = joiner.narrow();
        let differing = joiner.definitions.iter().filter(|d| !d.shared).map(|d| d.symbol).collect();
        joined.relations = joiner.relations;
        if !narrowed.is_empty() {
            let mut tighter = joined.clone();
            joined = if tighter.refresh(&narrowed).is_ok() { tighter } else { joined };
        }
        (joined, differing)
    }
}

impl Joiner<'_> {
    pub fn widening(&self) -> Option<&Widening> {
        match self.merge {
            Merge::Round(widening) => widening,
            Merge::Paths => None,
        }
    }

    fn frame(&mut self, a: &Frame, b: &Frame) -> Frame {
        let regs = std::array::from_fn(|index| self.value(&a.regs[index], &b.regs[index]));
        Frame { function: a.function, regs, stack: a.stack.join(&b.stack, |a, b| self.value(a, b)) }
    }

    fn value(&mut self, a: &Value, b: &Value) -> Value {
        match (a, b) {
            (Value::Unset, _) | (_, Value::Unset) => Value::Unset,
            (faulted @ Value::Void(Voided::Faulted), _)
            | (_, faulted @ Value::Void(Voided::Faulted)) => *faulted,
            (Value::Number(x), Value::Number(y)) => {
                Value::Number(Number { taint: a.taint().max(b.taint()), ..self.number(x, y) })
            }
            (Value::Pointer(a), Value::Pointer(b)) if a.region == b.region => {
                Value::Pointer(Pointer {
                    identity: self.identity([Some(a.identity), Some(b.identity)]),
                    owner: self.identity([Some(a.owner), Some(b.owner)]),
                    offset: self.number(&a.offset, &b.offset),
                    nullable: a.nullable || b.nullable,
                    ..*a
                })
            }
            (Value::Pointer(a), _) if b.is_null_for(a) => self.or_null(a, 0),
            (_, Value::Pointer(b)) if a.is_null_for(b) => self.or_null(b, 1),
            (Value::Void(Voided::Untyped), number @ Value::Number(_))
            | (number @ Value::Number(_), Value::Void(Voided::Untyped))
                if !number.is_zero() =>
            {
                Value::Number(Number { taint: a.taint().max(b.taint()), ..Number::ANY })
            }
            (Value::Void(Voided::Untyped), Value::Void(why)) => Value::Void(*why),
            (Value::Void(why), _) | (_, Value::Void(why)) => Value::Void(*why),
            _ => Value::Void(Voided::Mixed),
        }
    }

    /// The merge of a pointer on one side with NULL on the other, which any owner suits.
    fn or_null(&mut self, pointer: &Pointer, side: usize) -> Value {
        let alone = |identity| [0, 1].map(|own| (own == side).then_some(identity));
        let owner = match self.identities.iter().find(|k| k.0[side] == Some(pointer.owner)) {
            _ if pointer.owner == Identity::ONLY => Identity::ONLY,
            Some(known) => known.1,
            None => self.identity(alone(pointer.owner)),
        };
        let identity = self.identity(alone(pointer.identity));
        let offset = Number::constant(0);
        Value::Pointer(Pointer { identity, owner, nullable: true, offset, ..*pointer })
    }

    /// The first pair with a left identity keeps its name, so that a loop's state can settle.
    fn identity(&mut self, pair: [Option<Identity>; 2]) -> Identity {
        if pair == [Some(Identity::ONLY); 2] {
            return Identity::ONLY;
        }
        if let Some(known) = self.identities.iter().find(|known| known.0 == pair) {
            return known.1;
        }
        let is_free = |name: &Identity| {
            *name != Identity::ONLY && self.identities.iter().all(|k| k.1 != *name)
        };
        let identity = pair[0].filter(is_free).unwrap_or_else(|| self.names.identity());
        self.identities.push((pair, identity));
        identity
    }

    fn number(&mut self, a: &Number, b: &Number) -> Number {
        if a == b && self.widening().is_none() {
            let is_kept = a.form.as_ref().is_none_or(|form| self.carry(form).is_some());
            return if is_kept { *a } else { a.scalar.into() };
        }
        let form = a.linear().zip(b.linear()).and_then(|(a, b)| self.form(&a, &b));
        let form = form.filter(|form| form.len() > 0);
        let scalar = match self.widening() {
            Some(widening) if !a.scalar.includes(&b.scalar) => {
                let wide = a.scalar.widen(&b.scalar, widening.stops());
                form.and_then(|form| wide.congruent(self.relations.interval(&form))).unwrap_or(wide)
            }
            _ => a.scalar.join(&b.scalar),
        };
        Number { scalar, form, ..Number::ANY }
    }

    /// An expression over the result's symbols that is `a` on the left and `b` on the right.
    fn form(&mut self, a: &Linear, b: &Linear) -> Option<Linear> {
        let varies = |symbol| self.widening().is_some_and(|widening| widening.varies(symbol));
        let mut shared = a.select(|symbol, factor| b.factor(symbol) == factor && !varies(symbol));
        // What differs takes a term of its own, and the next sum needs one more.
        if shared.len() + 1 >= Number::MAX_TERMS && !a.same_terms(b)
            || shared.len() == Number::MAX_TERMS && a != b
        {
            shared = Linear::default();
        }
        let rest =
            [self.inputs[0].simplify(&a.sub(&shared)?), self.inputs[1].simplify(&b.sub(&shared)?)];
        self.carry(&shared)?;
        shared.add(&self.difference(rest)?).filter(|form| form.len() <= Number::MAX_TERMS)
    }

    /// Lets the symbols of an expression mean in the result what they do in each input.
    fn carry(&mut self, expr: &Linear) -> Option<()> {
        for (symbol, _) in expr.terms() {
            if !self.definitions.iter().any(|known| known.symbol == symbol) {
                self.define(Definition {
                    symbol,
                    sides: [Linear::symbol(symbol); 2],
                    shared: true,
                })?;
            }
        }
        Some(())
    }

    /// As [`form`](Self::form), with at most one symbol.
    fn difference(&mut self, [a, b]: [Linear; 2]) -> Option<Linear> {
        if a.len() == 0 && a == b {
            return Some(a);
        }
        let mut known = self.definitions.iter().filter(|known| !known.shared);
        if let Some(form) = known.find_map(|known| in_terms_of(known, &a, &b)) {
            return Some(form);
        }
        // Take out the left side's constant and any common factor, so that others can share it.
        let sides = [a.with_constant(0), b.plus(-i128::from(a.constant))?];
        let size = sides[0].divisor(sides[1].divisor(sides[1].constant.unsigned_abs()));
        let leading = sides[0].terms().next().map_or(sides[1].constant, |term| term.1);
        let factor = i64::try_from(size).ok()? * if leading < 0 { -1 } else { 1 };
        let sides = [sides[0].divide(factor)?, sides[1].divide(factor)?];
        let own = sides[0].terms().next().map(|term| term.0).filter(|&symbol| {
            sides[0] == Linear::symbol(symbol)
                && self.widening().is_some_and(|widening| widening.varies(symbol))
                && self.definitions.iter().all(|known| known.symbol != symbol)
        });
        let symbol = own.unwrap_or_else(|| self.names.symbol());
        let form = Linear::symbol(symbol).scale(factor)?.with_constant(a.constant);
        self.define(Definition { symbol, sides, shared: false })?;
        self.is_reshaped |= own.is_none();
        Some(form)
    }

    /// Fails if the symbol could leave the 64-bit range.
    fn define(&mut self, definition: Definition) -> Option<()> {
        let Definition { symbol, sides, .. } = definition;
        let [left, right] = [0, 1].map(|side| match self.inputs[side] {
            input if definition.shared && self.widening().is_none() => input.range(symbol),
            input if side == 0 && self.widening().is_some() => input.interval(&sides[side]),
            input => input.values(&sides[side]),
        });
        let range: Range = match self.widening() {
            Some(widening) if !left.includes(right) => {
                let range = widening.range(&sides[0], left, right);
                self.widened.push(symbol);
                range
            }
            _ => left.join(right),
        };
        if !View::S64.full().includes(range) {
            return None;
        }
        self.relations.restrict(symbol, range).ok()?;
        self.definitions.push(definition);
        Some(())
    }

    /// An expression over the result's symbols, as it reads in one input.
    pub fn on_side(&self, expr: &Linear, side: usize) -> Option<Linear> {
        expr.terms().try_fold(Linear::constant(expr.constant), |sum, (symbol, factor)| {
            let definition = self.definitions.iter().find(|known| known.symbol == symbol)?;
            sum.add_scaled(&definition.sides[side], factor)
        })
    }

    /// The gaps between each packet pointer and the packet's end.
    pub fn packet_gaps(joined: &State) -> Vec<Linear> {
        let Some(end) = joined.packet_end.form else { return Vec::new() };
        let pointers = joined.values().filter_map(Value::pointer);
        let offsets = pointers.filter(|p| p.region == Region::Packet).filter_map(|p| p.offset.form);
        offsets.filter_map(|offset| offset.sub(&end)).collect()
    }

    /// The same for each pointer plus a number that may be the length of a slice from there.
    pub fn slice_gaps(&self, joined: &State) -> Vec<Linear> {
        const MOST: usize = 32;
        let differs = |form: &Linear| {
            self.definitions.iter().any(|known| !known.shared && form.factor(known.symbol) != 0)
        };
        let lengths = joined.values().filter_map(|value| match value {
            Value::Number(number) => number.form,
            _ => None,
        });
        let (lengths, gaps) = (Vec::from_iter(lengths), Self::packet_gaps(joined));
        let pairs = gaps.iter().flat_map(|gap| lengths.iter().map(move |length| (gap, length)));
        let pairs = pairs.filter(|(gap, length)| differs(gap) || differs(length));
        let fits = |sum: &Linear| {
            let holds = |side: usize| {
                self.on_side(sum, side).is_some_and(|it| self.inputs[side].proves(&it))
            };
            holds(0) && holds(1)
        };
        pairs
            .filter_map(|(gap, length)| gap.add(length))
            .take(8 * MOST)
            .filter(fits)
            .take(MOST)
            .collect()
    }
}

/// `factor × symbol + constant`, if that is `a` on the left and `b` on the right.
fn in_terms_of(known: &Definition, a: &Linear, b: &Linear) -> Option<Linear> {
    let [left, right] = &known.sides;
    let factor = match (left.terms().next(), right.terms().next()) {
        (Some((symbol, unit)), _) => a.factor(symbol) / unit,
        (None, Some((symbol, unit))) => b.factor(symbol) / unit,
        (None, None) => b
            .constant
            .checked_sub(a.constant)?
            .checked_div(right.constant.checked_sub(left.constant)?)?,
    };
    if factor == 0 {
        return None;
    }
    let rest = a.add_scaled(left, factor.checked_neg()?)?;
    let is_same_constant = rest.len() == 0 && b.add_scaled(right, -factor)? == rest;
    is_same_constant.then(|| rest.add_scaled(&Linear::symbol(known.symbol), factor))?
}
