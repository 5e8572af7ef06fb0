//! The values that a function computes, apart from the registers and spill slots that carry them.
//!
//! A value stands for the latest result of its instruction. A copy, a spill and an operation that
//! changes nothing all give the value that they were given.

mod bits;
mod memory;
mod trace;

use std::ops::Index;

use foldhash::HashMap;
use kopsc_isa::{AluOp, InsnId, MapId, Size, UnaryOp, Width, eval};

pub(crate) use self::bits::{Origin, low_bits};
pub(crate) use self::memory::{Access, Accesses, Kind, Stretch};
pub(crate) use self::trace::{Registers, Tracer};

/// How many cycles a load takes, and a round of a loop is taken to.
const LOAD_LATENCY: u32 = 4;
const ROUND_LATENCY: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(u32);

/// A value, and the bits that it may have where it is used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub id: ValueId,
    pub possible: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Def {
    Unknown,
    Const(u64),
    Alu(AluOp, Width, [Use; 2]),
    Unary(UnaryOp, Use),
    /// A load that does not extend the sign.
    Load,
}

/// `base + offset`, modulo 2^64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub base: ValueId,
    pub offset: i64,
}

impl Place {
    pub fn plus(self, by: i64) -> Self {
        Self { offset: self.offset + by, ..self }
    }
}

/// When a value is ready.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timing {
    /// The cycles of the longest chain that leads to it.
    pub depth: u32,
    /// Whether it waits for the round before, other than for a counter.
    pub is_carried: bool,
    /// The latest value that it rests on which differs with the way taken.
    pub choice: Option<ValueId>,
    /// The latest such value that it rests on through the address of a load.
    pub steered_by: Option<ValueId>,
}

impl Timing {
    pub fn max(self, other: Self) -> Self {
        Self {
            depth: self.depth.max(other.depth),
            is_carried: self.is_carried | other.is_carried,
            choice: self.choice.max(other.choice),
            steered_by: self.steered_by.max(other.steered_by),
        }
    }

    /// The same after a round of a loop.
    fn carried(self) -> Self {
        Self { depth: self.depth + ROUND_LATENCY, is_carried: true, ..self }
    }

    fn later(self, cycles: u32) -> Self {
        Self { depth: self.depth + cycles, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Value {
    pub def: Def,
    /// The instruction that computes it.
    pub at: Option<InsnId>,
    /// The bits that it may have.
    pub possible: u64,
    /// What it equals. The offset is far from overflowing.
    pub place: Place,
    pub timing: Timing,
}

#[derive(Default)]
pub(crate) struct Values {
    all: Vec<Value>,
    /// One base for each sum of two bases.
    sums: HashMap<[ValueId; 2], ValueId>,
    /// One for the globals of each map.
    globals: HashMap<MapId, ValueId>,
}

impl Index<ValueId> for Values {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.all[id.0 as usize]
    }
}

impl Values {
    pub fn constant(&self, id: ValueId) -> Option<u64> {
        if let Def::Const(number) = self[id].def { Some(number) } else { None }
    }

    /// The operand and the count of a shift by a constant.
    pub fn shift(&self, id: ValueId, wanted: AluOp) -> Option<(Width, Use, u32)> {
        let Def::Alu(op, width, [a, b]) = self[id].def else { return None };
        (op == wanted).then_some((width, a, self.constant(b.id)? as u32 % width.bits()))
    }

    fn add(&mut self, def: Def, at: Option<InsnId>, possible: u64, timing: Timing) -> ValueId {
        let id = ValueId(self.all.len() as u32);
        self.all.push(Value { def, at, possible, place: Place { base: id, offset: 0 }, timing });
        id
    }

    /// One of several, by the way taken.
    fn chosen(&mut self, possible: u64, timing: Timing) -> ValueId {
        let choice = Some(ValueId(self.all.len() as u32));
        self.unknown(possible, Timing { choice, ..timing })
    }

    fn unknown(&mut self, possible: u64, timing: Timing) -> ValueId {
        self.add(Def::Unknown, None, possible, timing)
    }

    fn number(&mut self, number: u64) -> ValueId {
        self.add(Def::Const(number), None, number, Timing::default())
    }

    fn global(&mut self, map: MapId, offset: u32) -> ValueId {
        let [fresh, id] = [(); 2].map(|()| self.unknown(u64::MAX, Timing::default()));
        let base = *self.globals.entry(map).or_insert(fresh);
        self.all[id.0 as usize].place = Place { base, offset: offset.into() };
        id
    }

    fn used(&self, id: ValueId, possible: u64) -> Use {
        Use { id, possible: possible & self[id].possible }
    }

    fn load(&mut self, at: InsnId, size: Size, signed: bool, pointer: ValueId) -> ValueId {
        let timing = self[pointer].timing.later(LOAD_LATENCY);
        let timing = Timing { steered_by: timing.choice, ..timing };
        match signed {
            true => self.unknown(u64::MAX, timing),
            false => self.add(Def::Load, Some(at), low_bits(size.bits()), timing),
        }
    }

    fn unary(&mut self, at: InsnId, op: UnaryOp, a: Use) -> ValueId {
        if let Some(number) = self.constant(a.id) {
            return self.number(eval::unary(op, number));
        }
        let possible = match op {
            UnaryOp::ZeroExtend(size) if size.truncate(a.possible) == a.possible => return a.id,
            UnaryOp::Neg(width) => low_bits(width.bits()),
            _ => eval::unary(op, a.possible),
        };
        self.add(Def::Unary(op, a), Some(at), possible, self[a.id].timing.later(1))
    }

    /// `is_address` asks that equal sums be recognised.
    fn alu(
        &mut self,
        at: InsnId,
        op: AluOp,
        width: Width,
        [a, b]: [Use; 2],
        is_address: bool,
    ) -> ValueId {
        let second = self.constant(b.id);
        if let Some((first, second)) = self.constant(a.id).zip(second) {
            return self.number(eval::alu(op, width, first, second));
        }
        if let Some(same) = second.and_then(|second| self.unchanged(op, width, a, second)) {
            return same;
        }
        let latency = if op == AluOp::Mul { 3 } else { 1 };
        let timing = self[a.id].timing.max(self[b.id].timing).later(latency);
        let possible = bits::possible(op, width, a.possible, b.possible, second);
        let id = self.add(Def::Alu(op, width, [a, b]), Some(at), possible, timing);
        let sum = self.sum(id, op, width, [a, b], is_address);
        if let Some(place) = sum.filter(|place| i32::try_from(place.offset).is_ok()) {
            self.all[id.0 as usize].place = place;
        }
        id
    }

    /// The value that a mask or a pair of shifts leaves as it is.
    fn unchanged(&self, op: AluOp, width: Width, a: Use, number: u64) -> Option<ValueId> {
        let (source, kept) = match op {
            AluOp::And => (a, width.size().truncate(number)),
            AluOp::Rsh => {
                let (first_width, source, count) = self.shift(a.id, AluOp::Lsh)?;
                (first_width == width && u64::from(count) == number).then_some(())?;
                (source, low_bits(width.bits() - count))
            }
            _ => return None,
        };
        (source.possible & !kept == 0).then_some(source.id)
    }

    fn sum(
        &mut self,
        id: ValueId,
        op: AluOp,
        width: Width,
        [a, b]: [Use; 2],
        is_address: bool,
    ) -> Option<Place> {
        let is_sum = op == AluOp::Add || op == AluOp::Or && a.possible & b.possible == 0;
        let fits = a.possible.saturating_add(b.possible) >> 32 == 0;
        (is_sum && (width == Width::W64 || fits)).then_some(())?;
        let (first, second) = (self[a.id].place, self[b.id].place);
        match (self.constant(a.id), self.constant(b.id)) {
            (_, Some(number)) => Some(first.plus(i32::try_from(number as i64).ok()?.into())),
            (Some(number), _) => Some(second.plus(i32::try_from(number as i64).ok()?.into())),
            _ if is_address => {
                let key = [first.base.min(second.base), first.base.max(second.base)];
                let base = match self.sums.get(&key) {
                    Some(&base) => base,
                    None => self.unknown(u64::MAX, self[id].timing),
                };
                self.sums.insert(key, base);
                Some(Place { base, offset: first.offset + second.offset })
            }
            _ => None,
        }
    }
}
