//! The abstract state: a set of machine states at one instruction.
//!
//! A machine state is a member if *some* integers for the symbols, and some base addresses for the
//! identities, make every value and relation true at once. Names mean nothing outside their state.

mod held;
mod join;
mod likeness;
mod region;
mod stack;
#[cfg(test)]
mod tests;
mod value;
mod widen;

use std::ops::{Index, IndexMut};

use kopsc_isa::{AluOp, FuncId, InsnId, Live, Reg, Width};

pub(crate) use self::held::{Held, Resource};
pub(crate) use self::join::Merge;
pub(crate) use self::region::{Region, Resident, Slice, Tenure};
pub(crate) use self::stack::Stack;
pub(crate) use self::value::{Identity, LowBits, Number, Pointer, Taint, Value, Voided};
pub(crate) use self::widen::Widening;
use crate::domain::{Infeasible, Linear, Range, Relations, Scalar, Sym, View};
use crate::limits::{MAX_METADATA, MAX_PACKET};

/// Gives out symbols and identities that no state has yet.
#[derive(Debug, Default)]
pub(crate) struct Names(u32);

impl Names {
    pub fn symbol(&mut self) -> Sym {
        self.0 += 1;
        Sym(self.0)
    }

    pub fn identity(&mut self) -> Identity {
        Identity(self.symbol().0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub function: FuncId,
    pub regs: [Value; Reg::COUNT],
    pub stack: Stack,
}

impl Frame {
    /// A frame at `depth` with nothing set but `r10`.
    pub fn new(function: FuncId, depth: usize, start: InsnId, big_endian: bool) -> Self {
        let mut regs = [Value::Unset; Reg::COUNT];
        let top = Pointer::to(Region::Stack(depth as u8), Number::constant(0), start);
        regs[Reg::FP.index()] = Value::Pointer(top);
        Self { function, regs, stack: Stack::new(big_endian) }
    }
}

/// The form of `a op b`, by the forms of the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Derived {
    pub key: (AluOp, Width, Option<Linear>, Option<Linear>),
    pub result: Linear,
    pub part: Option<Part>,
}

/// A remainder, or what is left without one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    /// What is divided. It is not negative.
    pub whole: Linear,
    pub modulus: i64,
    /// Whether `value` is `whole % modulus`. Otherwise it is `whole` less that.
    pub is_remainder: bool,
    pub value: Linear,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct State {
    /// From the entry function's to the running one's.
    pub frames: Vec<Frame>,
    pub relations: Relations,
    /// The offset of the packet's end.
    pub packet_end: Number,
    /// The offset of the metadata's start.
    pub packet_meta: Number,
    /// For each loop that is running, outermost first: how often it has gone round.
    pub rounds: Vec<Number>,
    /// One bit for each of those: whether this round has used up a step of something that the
    /// kernel bounds, such as an iterator.
    pub paid: u64,
    /// The latest results that have a symbol of their own, newest first.
    pub derived: Vec<Derived>,
    /// The latest expression that a branch has found not to be 0, if the state is thorough. eBPF has
    /// no conditional move, so a compiler tests one condition again for each value that it picks.
    pub not_zero: Option<Linear>,
    /// Oldest first.
    pub held: Vec<Held>,
    /// Whether a merge may have blurred something that matters, so that a fault may be its doing.
    pub merged: bool,
    /// The last branch that looked at the packet's length. This serves only messages.
    pub packet_check: Option<InsnId>,
    /// The latest event of one of its paths, if they are being recorded.
    pub history: Option<u32>,
}

impl State {
    /// The state on entry to a function that is verified by itself, with no argument set.
    pub fn entry(frame: Frame, is_thorough: bool, names: &mut Names) -> Self {
        let mut state = Self {
            frames: vec![frame],
            relations: Relations::new(is_thorough),
            derived: Vec::new(),
            not_zero: None,
            packet_end: Number::ANY,
            packet_meta: Number::ANY,
            rounds: Vec::new(),
            paid: 0,
            held: Vec::new(),
            merged: false,
            packet_check: None,
            history: None,
        };
        state.forget_packet(names);
        state
    }

    /// The packet may now have any size.
    pub fn forget_packet(&mut self, names: &mut Names) {
        self.packet_check = None;
        self.packet_end = self.named(Scalar::of_range(Range::new(0, MAX_PACKET)).into(), names);
        self.packet_meta = self.named(Scalar::of_range(Range::new(-MAX_METADATA, 1)).into(), names);
    }

    /// Notes a step of something finite that began before every loop from this index on.
    pub fn pay(&mut self, outermost: usize) {
        self.paid |= loop_bits(self.rounds.len()) & !loop_bits(outermost);
    }

    /// Whether the innermost loop's round is paid for. Its next round is not.
    pub fn take_payment(&mut self) -> bool {
        let outer = self.paid & loop_bits(self.rounds.len() - 1);
        std::mem::replace(&mut self.paid, outer) != outer
    }

    /// Leaves the innermost loops.
    pub fn leave_loops(&mut self, count: usize) {
        self.rounds.truncate(self.rounds.len() - count);
        self.paid &= loop_bits(self.rounds.len());
    }

    pub fn depth(&self) -> usize {
        self.frames.len() - 1
    }

    /// Roughly what it costs to copy, merge or reason about the state, where the smallest costs 1.
    pub fn weight(&self) -> usize {
        let values: usize =
            self.frames.iter().map(|frame| Reg::COUNT + frame.stack.cells().len()).sum();
        (values + self.relations.bounds().len().pow(2)).div_ceil(24)
    }

    /// The running function's frame.
    pub fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the entry frame is never popped")
    }

    /// The same number, with a form.
    pub fn named(&mut self, number: Number, names: &mut Names) -> Number {
        name(&mut self.relations, number, names)
    }

    /// Gives a register's number a form, so that its copies stay related to it, and returns it.
    pub fn share(&mut self, reg: Reg, names: &mut Names) -> Value {
        let mut value = self[reg];
        if let Some(number) = value.part_mut().filter(|number| number.linear().is_none()) {
            *number = self.named(*number, names);
            self[reg] = value;
        }
        value
    }

    /// Gives every number a form.
    pub fn share_all(&mut self, names: &mut Names) {
        let mut relations = std::mem::take(&mut self.relations);
        for number in self.numbers_mut(|number| number.linear().is_none()) {
            *number = name(&mut relations, *number, names);
        }
        self.relations = relations;
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.frames
            .iter()
            .flat_map(|f| f.regs.iter().chain(f.stack.cells().iter().map(|c| &*c.value)))
    }

    /// Every value that is `wanted`, to change.
    pub fn values_mut(
        &mut self,
        wanted: impl Fn(&Value) -> bool + Copy,
    ) -> impl Iterator<Item = &mut Value> {
        values_mut(&mut self.frames, wanted)
    }

    pub fn numbers(&self) -> impl Iterator<Item = &Number> {
        self.rounds
            .iter()
            .chain([&self.packet_end, &self.packet_meta])
            .chain(self.values().filter_map(Value::part))
    }

    /// Every number and offset that is `wanted`, to change.
    fn numbers_mut(
        &mut self,
        wanted: impl Fn(&Number) -> bool + Copy,
    ) -> impl Iterator<Item = &mut Number> {
        let own = self.rounds.iter_mut().chain([&mut self.packet_end, &mut self.packet_meta]);
        let values = values_mut(&mut self.frames, move |value| value.part().is_some_and(wanted));
        own.filter(move |number| wanted(number)).chain(values.filter_map(Value::part_mut))
    }

    /// Makes every pointer that is `affected` unusable.
    pub fn void(&mut self, why: Voided, affected: impl Fn(&Pointer) -> bool + Copy) {
        for value in self.values_mut(move |value| value.pointer().is_some_and(affected)) {
            *value = Value::Void(why);
        }
    }

    /// Passes on to every number with the same terms that one with `form` is a member of `scalar`.
    pub fn spread(&mut self, form: &Linear, scalar: &Scalar) -> Result<(), Infeasible> {
        for number in
            self.numbers_mut(|number| number.form.as_ref().is_some_and(|own| own.same_terms(form)))
        {
            let distance = number.form.map_or(0, |own| own.constant.wrapping_sub(form.constant));
            let moved = match distance {
                0 => *scalar,
                _ => {
                    Scalar::alu(AluOp::Add, Width::W64, scalar, &Scalar::constant(distance as u64))
                }
            };
            number.scalar = number.scalar.meet(&moved).ok_or(Infeasible)?;
        }
        Ok(())
    }

    /// Passes on what is known of the low bits of `known`, where one of the two has lost its form.
    /// Returns the numbers that this narrows.
    pub fn spread_low_bits(&mut self, known: &Number) -> Result<Vec<Number>, Infeasible> {
        let mut narrowed = Vec::new();
        for link in known.links() {
            let is_whole = known.low != Some(link);
            let tie = move |number: &Number| match is_whole {
                true => number.low.filter(|own| own.symbol == link.symbol),
                false => number.links().find(|own| own.symbol == link.symbol),
            };
            for number in self.numbers_mut(move |number| tie(number).is_some()) {
                let Some(own) = tie(number) else { continue };
                let distance = Range::point(own.constant.wrapping_sub(link.constant).into());
                let (old, bits) = (number.scalar, own.bits.min(link.bits).get().into());
                for view in [View::U32, View::S32] {
                    let range = known.scalar.range(view).add(distance);
                    number.scalar =
                        number.scalar.congruent_modulo(range, bits).ok_or(Infeasible)?;
                }
                narrowed.extend((number.scalar != old).then_some(*number));
            }
        }
        Ok(narrowed)
    }

    /// Brings every number up to date with symbols whose ranges have narrowed.
    pub fn refresh(&mut self, narrowed: &[Sym]) -> Result<(), Infeasible> {
        if narrowed.is_empty() {
            return Ok(());
        }
        let relations = std::mem::take(&mut self.relations);
        let is_stale = |number: &Number| {
            number.form.as_ref().is_some_and(|f| f.terms().any(|t| narrowed.contains(&t.0)))
        };
        for number in self.numbers_mut(is_stale) {
            let range = number.form.map_or(View::S64.full(), |form| relations.interval(&form));
            number.scalar = number.scalar.congruent(range).ok_or(Infeasible)?;
        }
        self.relations = relations;
        Ok(())
    }

    /// An expression that equals a number, read in `view`, as a true integer.
    pub fn exact(&self, number: &Number, view: View) -> Option<Linear> {
        let range = number.scalar.range(view);
        match (number.form, range.single()) {
            (Some(form), _) => self.relations.exact(&form, range, view.bits()),
            (None, single) => single?.try_into().ok().map(Linear::constant),
        }
    }

    /// The signed values of a number, by all that is known.
    pub fn bounds(&self, number: &Number) -> Range {
        let plain = number.scalar.signed();
        if number.form.is_none() {
            return plain;
        }
        let related = self.exact(number, View::S64).map(|form| self.relations.values(&form));
        related.and_then(|related| related.meet(plain)).unwrap_or(plain)
    }

    /// The values of a number, by all that is known.
    pub fn narrowed(&self, number: &Number) -> Scalar {
        number.scalar.congruent(self.bounds(number)).unwrap_or(number.scalar)
    }

    /// Forgets what the running function will not read.
    pub fn drop_dead(&mut self, live: Live, also_stack: bool) {
        let frame = self.frame();
        for reg in Reg::all().filter(|&reg| reg != Reg::FP && !live.regs.contains(reg)) {
            if !matches!(frame.regs[reg.index()], Value::Unset) {
                frame.regs[reg.index()] = Value::Unset;
            }
        }
        if also_stack {
            frame.stack.retain(|cell| live.stack(cell.offset, cell.size));
        }
    }

    /// Keeps the relations small, by forgetting first what no value mentions.
    pub fn tidy(&mut self) {
        const FEW_BOUNDS: usize = 16;
        const MOST_BOUNDS: usize = 48;
        let room =
            64 + 4 * self.frames.iter().map(|frame| frame.stack.cells().len()).sum::<usize>();
        if self.relations.bounds().len() <= FEW_BOUNDS && self.relations.symbol_count() <= room {
            return;
        }
        let forms = self.numbers().filter_map(|number| number.form.as_ref());
        let mut used: Vec<Sym> = forms.flat_map(|form| form.terms().map(|term| term.0)).collect();
        used.sort_unstable();
        self.relations.retain(|symbol| used.binary_search(&symbol).is_ok());
        let end = self.packet_end.form.unwrap_or_default();
        self.relations.shed(MOST_BOUNDS, |bound| end.terms().any(|term| bound.factor(term.0) != 0));
    }
}

/// The bits of the first loops. One that is nested too deep to have a bit is never paid for.
fn loop_bits(count: usize) -> u64 {
    if count < 64 { (1 << count) - 1 } else { u64::MAX }
}

fn name(relations: &mut Relations, number: Number, names: &mut Names) -> Number {
    if number.linear().is_some() {
        return number;
    }
    let symbol = names.symbol();
    let named = relations.restrict(symbol, number.scalar.signed());
    Number { form: named.ok().map(|_| Linear::symbol(symbol)), ..number }
}

fn values_mut(
    frames: &mut [Frame],
    wanted: impl Fn(&Value) -> bool + Copy,
) -> impl Iterator<Item = &mut Value> {
    let values =
        frames.iter_mut().flat_map(move |f| f.regs.iter_mut().chain(f.stack.values_mut(wanted)));
    values.filter(move |value| wanted(value))
}

/// The running function's registers.
impl Index<Reg> for State {
    type Output = Value;

    fn index(&self, reg: Reg) -> &Value {
        &self.frames[self.depth()].regs[reg.index()]
    }
}

impl IndexMut<Reg> for State {
    fn index_mut(&mut self, reg: Reg) -> &mut Value {
        &mut self.frame().regs[reg.index()]
    }
}
