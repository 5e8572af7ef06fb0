//! Guesses at what merging two states would lose. Nothing here bears on soundness.

use kopsc_isa::{Live, Reg};

use super::{Identity, State, Value};
use crate::domain::{Range, Scalar};

/// How two states differ in the values that matter.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Difference {
    /// How many values there are that each has members of, and the other not.
    wider: [usize; 2],
    /// How many values differ at all.
    values: usize,
    /// How many of those are pointers that differ in whether they may be NULL.
    nulls: usize,
    /// Whether merging some value would add members that neither has.
    has_gap: bool,
    /// Whether some pointer has another base or owner.
    is_renamed: bool,
}

impl Difference {
    /// How many values a merge would blur. It blurs none if one state holds the other, or if they
    /// differ in one value alone and its ranges touch.
    pub fn loss(&self) -> usize {
        let is_exact = self.wider.contains(&0) || self.values == 1 && !self.has_gap;
        if is_exact { 0 } else { self.values + 8 * self.nulls }
    }

    pub fn left_holds_right(&self) -> bool {
        self.wider[1] == 0
    }

    pub fn is_none(&self) -> bool {
        self.values == 0
    }

    fn add(&mut self, wider: [bool; 2], has_gap: bool) {
        self.wider[0] += usize::from(wider[0]);
        self.wider[1] += usize::from(wider[1]);
        self.values += usize::from(wider[0] || wider[1]);
        self.has_gap |= has_gap && wider == [true; 2];
    }

    /// To lose that a pointer is not NULL is worse than to blur a number.
    fn add_nulls(&mut self, wider: [bool; 2]) {
        self.add(wider, false);
        self.nulls += usize::from(wider[0] || wider[1]);
    }

    fn add_scalars(&mut self, a: &Scalar, b: &Scalar) {
        let wider = [!b.includes(a), !a.includes(b)];
        let (x, y) = (a.signed(), b.signed());
        let touch = x.meet(Range::new(y.lo - 1, y.hi + 1)).is_some();
        let is_dense = |s: &Scalar| s.as_constant().is_some() || s.bits().unknown & 1 == 1;
        self.add(wider, !(touch && is_dense(a) && is_dense(b)));
    }

    fn add_values(&mut self, a: &Value, b: &Value) {
        match (a, b) {
            (Value::Number(a), Value::Number(b)) => self.add_scalars(&a.scalar, &b.scalar),
            (Value::Pointer(a), Value::Pointer(b)) => {
                self.add_nulls([a.nullable && !b.nullable, b.nullable && !a.nullable]);
                self.is_renamed |= (a.identity, a.owner) != (b.identity, b.owner);
                self.add_scalars(&a.offset.scalar, &b.offset.scalar);
            }
            // The other is NULL. Merged with that, a pointer no longer stands for its reference.
            (Value::Pointer(own), _) | (_, Value::Pointer(own))
                if own.owner == own.identity && own.owner != Identity::ONLY =>
            {
                self.add([true; 2], true);
            }
            (Value::Pointer(a), _) => self.add_nulls([true, !a.nullable]),
            (_, Value::Pointer(b)) => self.add_nulls([!b.nullable, true]),
            (Value::Unset, Value::Unset) => {}
            (Value::Unset, _) => self.add([true, false], false),
            (_, Value::Unset) => self.add([false, true], false),
            _ => self.add_scalars(&a.bits().scalar, &b.bits().scalar),
        }
    }
}

impl State {
    /// Whether merging the two keeps every pointer.
    pub fn is_like(&self, other: &Self) -> bool {
        self.holds_same(other)
            && self.frames.iter().zip(&other.frames).all(|(a, b)| {
                a.regs.iter().zip(&b.regs).all(|(a, b)| a.is_like(b)) && a.stack.is_like(&b.stack)
            })
    }

    /// Whether the pointers that share a base or an owner here do so in `other` too.
    fn has_aliases_of(&self, other: &Self) -> bool {
        let mut pairs = vec![(Identity::ONLY, Identity::ONLY)];
        pairs.extend(self.held.iter().zip(&other.held).map(|(a, b)| (a.identity, b.identity)));
        let mut see = |a: &Value, b: &Value| {
            if let (Value::Pointer(a), Value::Pointer(b)) = (a, b) {
                pairs.extend([(a.identity, b.identity), (a.owner, b.owner)]);
            }
        };
        for (a, b) in self.frames.iter().zip(&other.frames) {
            a.regs.iter().zip(&b.regs).for_each(|(a, b)| see(a, b));
            a.stack
                .paired(&b.stack)
                .for_each(|(a, b)| b.into_iter().for_each(|b| see(&a.value, &b.value)));
        }
        pairs.sort_unstable_by_key(|pair| pair.0.0);
        pairs.windows(2).all(|two| two[0].0 != two[1].0 || two[0].1 == two[1].1)
    }

    /// Compares two states that are alike, in `focus` of the running function, in all of its
    /// callers, and if `packet` in what is known of the packet's length.
    pub fn difference(&self, other: &Self, focus: Live, packet: bool) -> Difference {
        let mut difference = Difference::default();
        for (depth, (a, b)) in self.frames.iter().zip(&other.frames).enumerate() {
            let focus = if depth == self.depth() { focus } else { Live::ALL };
            for reg in Reg::all().filter(|&reg| focus.regs.contains(reg)) {
                difference.add_values(&a.regs[reg.index()], &b.regs[reg.index()]);
            }
            a.stack.compare(&b.stack, focus, |a, b| difference.add_values(a, b));
        }
        difference.add([other.paid & !self.paid != 0, self.paid & !other.paid != 0], false);
        if difference.is_renamed {
            difference.add([!other.has_aliases_of(self), !self.has_aliases_of(other)], true);
        }
        if packet {
            difference.add_scalars(&self.packet_end.scalar, &other.packet_end.scalar);
        }
        let lacks = |own: &Self, other: &Self| {
            let (own, end) = (&own.relations, own.packet_end.form.unwrap_or_default());
            let matters = |bound: &&crate::domain::Linear| {
                packet || end.terms().all(|t| bound.factor(t.0) == 0)
            };
            other.relations.bounds().len() > own.bounds().len()
                && !other.relations.bounds().iter().filter(matters).all(|bound| own.proves(bound))
        };
        difference.add([lacks(self, other), lacks(other, self)], false);
        difference
    }
}
