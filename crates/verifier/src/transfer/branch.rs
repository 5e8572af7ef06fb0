//! Splits a state by the outcome of a comparison.

use kopsc_isa::{Cond, Operand, Reg, Width};
use kopsc_platform::ProgramType;

use super::{Result, Step};
use crate::domain::{Infeasible, Linear, Order, Range, Scalar, Sym, Test, View};
use crate::limits::{MARGIN, PACKET_MARGIN};
use crate::state::{Number, Pointer, Region, Slice, State, Taint, Value, Voided};

/// What a branch compares, as far as the verifier can learn from it.
pub(crate) enum Comparison {
    /// Two numbers, or the offsets of two pointers with one base. Each has a form or is constant.
    Numbers { tests: [Test; 2], operands: [Number; 2] },
    /// A pointer with NULL. If it `taints`, the pointer does not become a plain 0.
    Null { pointer: Pointer, jumps_if_null: bool, taints: bool },
    /// A pointer that may be NULL with one that is not.
    Same { pointer: Pointer, jumps_if_same: bool },
    /// Anything else.
    Opaque,
}

/// An address that needs no check before its use is still 0 where its memory is empty.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Base {
    Real,
    RealOrZero,
    /// It may lie at either end of the address space, as the kernel's own code does.
    NotZero,
    Any,
}

impl Step<'_> {
    pub fn comparison(
        &mut self,
        cond: Cond,
        width: Width,
        lhs: Reg,
        rhs: Operand,
    ) -> Result<Comparison> {
        self.tell_numbers(cond, width, lhs, rhs);
        let (a, b) = (self.read_shared(Operand::Reg(lhs))?, self.read_shared(rhs)?);
        self.see_pointers([&a, &b]);
        self.see_bits(&[&a, &b]);
        let end = self.state.packet_end.form.as_ref().and_then(Linear::lone_symbol);
        let has_end = |value: &Value| {
            value
                .part()
                .and_then(|own| own.form.as_ref())
                .zip(end)
                .is_some_and(|(form, end)| form.factor(end) != 0)
        };
        if has_end(&a) || has_end(&b) {
            self.state.packet_check = Some(self.at);
        }
        let mut tests = [true, false].map(|holds| Test::new(cond, width, holds));
        let is_equality = width == Width::W64 && matches!(cond, Cond::Eq | Cond::Ne);
        let is_ordering = width == Width::W64 && cond != Cond::Set;
        Ok(match (a, b) {
            (Value::Number(a), Value::Number(b)) => Comparison::Numbers { tests, operands: [a, b] },
            (Value::Pointer(a), Value::Pointer(b))
                if width == Width::W32
                    && matches!(cond, Cond::Eq | Cond::Ne)
                    && a.same_low_base(&b) =>
            {
                Comparison::Numbers { tests, operands: [a.offset, b.offset] }
            }
            _ if [a, b].iter().any(|value| value.pointer().is_some() && !value.is_address()) => {
                Comparison::Opaque
            }
            (Value::Pointer(a), Value::Pointer(b))
                if a.same_base(&b)
                    && !a.nullable
                    && !b.nullable
                    && (is_equality || is_ordering && self.is_near(&a) && self.is_near(&b)) =>
            {
                tests.iter_mut().for_each(|test| test.view = View::S64);
                Comparison::Numbers { tests, operands: [a.offset, b.offset] }
            }
            (Value::Pointer(pointer), Value::Number(number))
            | (Value::Number(number), Value::Pointer(pointer))
                if is_equality
                    && number.scalar.as_constant() == Some(0)
                    && self.is_null_only_by_base(&pointer) =>
            {
                let taints = self.subject.has_heap();
                Comparison::Null { pointer, jumps_if_null: cond == Cond::Eq, taints }
            }
            (Value::Pointer(a), Value::Pointer(b))
                if is_equality
                    && a.nullable != b.nullable
                    && self.is_null_only_by_base(&a)
                    && self.is_null_only_by_base(&b) =>
            {
                let pointer = if a.nullable { a } else { b };
                Comparison::Same { pointer, jumps_if_same: cond == Cond::Eq }
            }
            _ => Comparison::Opaque,
        })
    }

    /// A value with no type that is put in order with another is a number.
    fn tell_numbers(&mut self, cond: Cond, width: Width, lhs: Reg, rhs: Operand) {
        for reg in [Some(lhs), rhs.reg()].into_iter().flatten() {
            let is_ordered = width == Width::W32 || !matches!(cond, Cond::Eq | Cond::Ne);
            if is_ordered && matches!(self.state[reg], Value::Void(Voided::Untyped)) {
                self.state[reg] = self.of_kernel(Value::Number(Number::ANY));
            }
        }
    }

    /// What is known of the address at which a region starts.
    fn base_of(&self, region: Region) -> Base {
        let hook = self.subject.hook;
        match region {
            Region::Packet if hook.may_lack_packet() => Base::RealOrZero,
            Region::Context if hook.may_lack_context() => Base::RealOrZero,
            // On a tracepoint without a buffer, that is just the first argument.
            Region::Slice(slice)
                if hook.program_type == ProgramType::RawTracepointWritable
                    && self.subject.context_buffers().any(|(size, _)| size == slice.size) =>
            {
                Base::Any
            }
            // Such as the address of a kfunc, by which programs ask whether it exists.
            Region::Slice(Slice { size: 0, writable: false, .. }) => Base::NotZero,
            // A per-CPU pointer is an offset, native code has no address for most functions, and
            // anything passes for no bytes.
            Region::PerCpu(_) | Region::Function(_) | Region::Slice(Slice { size: 0, .. }) => {
                Base::Any
            }
            Region::PacketLowHalf | Region::Resident(_) => Base::Any,
            Region::Context | Region::Stack(_) | Region::Packet | Region::Slice(_) => Base::Real,
            Region::Map(_) | Region::Value(_) | Region::Record(_) | Region::View(_) => Base::Real,
            Region::Kernel { .. } | Region::Object { .. } | Region::LentDynptr => Base::Real,
        }
    }

    /// Whether adding the offset to the base cannot wrap around, nor give 0 if the base is real.
    fn is_near(&self, pointer: &Pointer) -> bool {
        let room = match pointer.region {
            Region::Packet => Range::new(-PACKET_MARGIN, PACKET_MARGIN),
            Region::Kernel { .. } => Range::point(0),
            region => Range::new(-MARGIN, MARGIN + self.size_of(region).unwrap_or(0)),
        };
        let room = match self.base_of(pointer.region) {
            Base::Real => room,
            Base::RealOrZero => Range::new(0, room.hi),
            Base::NotZero | Base::Any => Range::point(0),
        };
        room.includes(pointer.offset.scalar.signed())
            || room.includes(self.state.bounds(&pointer.offset))
    }

    /// Whether the pointer is 0 exactly when its base is.
    fn is_null_only_by_base(&self, pointer: &Pointer) -> bool {
        match pointer.region {
            _ if pointer.nullable => pointer.offset.scalar.as_constant() == Some(0),
            // The kernel's own pointers are followed without a check, so they may well be NULL.
            Region::Kernel { .. } if pointer.identity != pointer.owner => false,
            region => {
                matches!(self.base_of(region), Base::Real | Base::NotZero) && self.is_near(pointer)
            }
        }
    }
}

impl Comparison {
    /// The states in which the branch jumps, and in which it falls through.
    pub fn outcomes(&self, state: State) -> [Option<State>; 2] {
        match self {
            Self::Opaque => [Some(state.clone()), Some(state)],
            Self::Null { pointer, jumps_if_null, taints } => {
                let null = pointer.nullable.then(|| assume_null(state.clone(), pointer, *taints));
                let real = Some(assume_real(state, pointer));
                if *jumps_if_null { [null, real] } else { [real, null] }
            }
            Self::Same { pointer, jumps_if_same } => {
                let (same, other) = (Some(assume_real(state.clone(), pointer)), Some(state));
                if *jumps_if_same { [same, other] } else { [other, same] }
            }
            Self::Numbers { tests, operands } => {
                let assume = |mut state: State, outcome: usize, refined| {
                    assume(&mut state, tests[outcome], operands, refined).ok().map(|()| state)
                };
                match tests.map(|test| test.refine(&operands[0].scalar, &operands[1].scalar)) {
                    [Some(yes), Some(no)] => [assume(state.clone(), 0, yes), assume(state, 1, no)],
                    [Some(yes), None] => [assume(state, 0, yes), None],
                    [None, Some(no)] => [None, assume(state, 1, no)],
                    [None, None] => [None, None],
                }
            }
        }
    }

    /// An expression whose sign is likely to decide the branch.
    pub fn difference(&self, state: &State) -> Option<Linear> {
        let Self::Numbers { operands, tests } = self else { return None };
        let [a, b] = operands.map(|number| state.exact(&number, tests[0].view).or(number.linear()));
        a?.sub(&b?)
    }
}

fn assume_real(mut state: State, checked: &Pointer) -> State {
    state.change(|p| p.nullable && p.same_base(checked), |pointer| pointer.nullable = false);
    state
}

/// Every copy is then just its offset, and a reference that was not granted need not be given back.
fn assume_null(mut state: State, checked: &Pointer, taints: bool) -> State {
    for value in state.values_mut(|value| value.pointer().is_some_and(|p| p.same_base(checked))) {
        if let Value::Pointer(pointer) = *value {
            let offset = Value::Number(pointer.offset);
            let taint = if offset.is_zero() { Taint::Null } else { Taint::FromNull };
            *value = offset.tainted(taints.then_some(taint));
        }
    }
    state.held.retain(|held| held.is_lock() || held.identity != checked.identity);
    state
}

fn assume(
    state: &mut State,
    test: Test,
    old: &[Number; 2],
    refined: (Scalar, Scalar),
) -> std::result::Result<(), Infeasible> {
    let new = [Number { scalar: refined.0, ..old[0] }, Number { scalar: refined.1, ..old[1] }];
    let mut narrowed = Vec::new();
    for (new, _) in new.iter().zip(old).filter(|(new, old)| new.scalar != old.scalar) {
        if let Some(form) = new.form {
            state.spread(&form, &new.scalar)?;
            narrow_symbol(state, new, &mut narrowed)?;
        }
        for linked in state.spread_low_bits(new)? {
            narrow_symbol(state, &linked, &mut narrowed)?;
        }
    }
    let [a, b] = new.map(|number| state.exact(&number, test.view));
    if let Some(difference) = a.zip(b).and_then(|(a, b)| a.sub(&b)) {
        relate(state, test.order, &difference, &mut narrowed)?;
    }
    state.refresh(&narrowed)
}

/// Carries a number's range over to the only symbol of its form.
fn narrow_symbol(
    state: &mut State,
    number: &Number,
    narrowed: &mut Vec<Sym>,
) -> std::result::Result<(), Infeasible> {
    let mut views = [View::S64, View::U64].into_iter();
    let exact =
        views.find_map(|view| Some((state.exact(number, view)?, number.scalar.range(view))));
    let Some((form, range)) = exact.filter(|(form, _)| form.len() == 1) else { return Ok(()) };
    let excesses =
        [form.plus(-range.hi), form.scale(-1).and_then(|negated| negated.plus(range.lo))];
    excesses.iter().flatten().try_for_each(|excess| state.relations.assume(excess, narrowed))
}

/// Adds what `order` says of `difference`, which is the left operand less the right.
fn relate(
    state: &mut State,
    order: Order,
    difference: &Linear,
    narrowed: &mut Vec<Sym>,
) -> std::result::Result<(), Infeasible> {
    let Some(opposite) = difference.scale(-1) else { return Ok(()) };
    let is_known = [Some(*difference), Some(opposite)].contains(&state.not_zero);
    match order {
        Order::Equal if is_known => return Err(Infeasible),
        Order::Unequal if state.relations.is_thorough => state.not_zero = Some(*difference),
        _ => {}
    }
    let relations = &mut state.relations;
    let at_most_zero = match order {
        Order::Below { gap } => [difference.plus(gap.into()), None],
        Order::Above { gap } => [opposite.plus(gap.into()), None],
        Order::Equal => [Some(*difference), Some(opposite)],
        Order::Unequal => {
            [*difference, opposite].map(|side| side.plus(1).filter(|_| relations.proves(&side)))
        }
        Order::ShareABit | Order::ShareNoBit => [None, None],
    };
    at_most_zero.iter().flatten().try_for_each(|expr| relations.assume(expr, narrowed))
}
