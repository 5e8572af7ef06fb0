//! Finds rotates.

use kopsc_isa::{AluOp, Operand, Reg, UnaryOp, Width};

use super::{Direction, Rotate};
use crate::scene::{Match, Scene};
use crate::values::{Def, Origin, Use, ValueId, Values, low_bits};

/// How far back a count may be taken from, to skip its mask.
const MASK_DISTANCE: u32 = 8;

pub(super) fn find(scene: &Scene) -> Option<Match> {
    let (dst, root) = scene.result?;
    let Def::Alu(op @ (AluOp::Or | AluOp::Xor | AluOp::Add), own, halves) = scene.values[root].def
    else {
        return None;
    };
    // With only 64-bit arithmetic, a 32-bit rotate leaves rubbish in the upper half.
    let has_rubbish = scene.values[root].possible >> 32 != 0;
    let may_narrow = !has_rubbish || !scene.after.upper.contains(dst);
    let wide = (own == Width::W64).then_some(Width::W64);
    wide.into_iter().chain(may_narrow.then_some(Width::W32)).find_map(|width| {
        let halves = halves.map(|half| half.id);
        let found = by_constant(scene, dst, root, halves, width)
            .or_else(|| (op == AluOp::Or).then(|| by_register(scene, dst, halves, width))?)?;
        Some(Match { narrowed: (width == Width::W32 && has_rubbish).then_some(dst), ..found })
    })
}

/// The low bits of `x` are the root's high ones, and its high bits the root's low ones.
fn by_constant(scene: &Scene, dst: Reg, root: ValueId, halves: [ValueId; 2], width: Width) -> Option<Match> {
    let (values, bits) = (scene.values, width.bits());
    let mut sources = halves.into_iter().flat_map(|half| values.sources(half));
    let (x, count) = sources.find_map(|source| {
        (1..bits).contains(&source.shift.unsigned_abs()).then_some(())?;
        let (x, left) = (source.from, source.shift.rem_euclid(bits as i32) as u32);
        let is_moved = |from, to, length| {
            let origin = values.origin(x, from, length);
            origin != Origin::Const(0) && origin == values.origin(root, to, length)
        };
        (is_moved(0, left, bits - left) && is_moved(bits - left, 0, left)).then_some((x, left))
    })?;
    let count = Operand::Imm(count as i32);
    Some(Match::of(scene, parts(values, halves, x), [x], move |held| Rotate {
        width,
        direction: Direction::Left,
        dst,
        src: held[0].base,
        count,
    }))
}

/// The shifts and masks between `x` and the halves.
fn parts(values: &Values, halves: [ValueId; 2], x: ValueId) -> impl Iterator<Item = ValueId> {
    let sources = move |half| values.sources(half).map(|source| source.from);
    halves.into_iter().flat_map(move |half| sources(half).take_while(move |&part| part != x))
}

/// One half of a rotate by a register.
#[derive(Clone, Copy)]
struct Shift {
    id: ValueId,
    op: AluOp,
    width: Width,
    shifted: Use,
    count: Use,
}

impl Shift {
    fn new(values: &Values, half: ValueId, rotated: Width) -> Option<Self> {
        let Origin::Bits(id, 0) = values.origin(half, 0, rotated.bits()) else { return None };
        let Def::Alu(op, width, [shifted, count]) = values[id].def else { return None };
        let is_exact = match op {
            AluOp::Lsh => width.bits() >= rotated.bits(),
            AluOp::Rsh => width == rotated || rotated == Width::W32 && shifted.possible >> 32 == 0,
            _ => false,
        };
        is_exact.then_some(Self { id, op, width, shifted, count })
    }

    /// Whether it shifts by less than a width.
    fn is_within(&self, width: Width) -> bool {
        self.width == width || self.count.possible & 32 == 0
    }
}

/// Two opposite shifts of one value, whose counts are both 0 or add up to the width.
fn by_register(scene: &Scene, dst: Reg, halves: [ValueId; 2], width: Width) -> Option<Match> {
    let (values, bits) = (scene.values, width.bits());
    let (a, b) = (Shift::new(values, halves[0], width)?, Shift::new(values, halves[1], width)?);
    let is_same = values.origin(a.shifted.id, 0, bits) == values.origin(b.shifted.id, 0, bits);
    (a.op != b.op && is_same).then_some(())?;
    let count_bits = match [a, b].map(|shift| shift.is_within(width)) {
        [true, true] => bits.ilog2(),
        [false, false] => return None,
        _ if a.width == b.width => a.width.bits().ilog2(),
        _ => return None,
    };
    let [first, second] = [a, b].map(|shift| Count::new(values, shift.count.id, count_bits));
    let total = first.offset.wrapping_add(second.offset).wrapping_sub(bits.into());
    let are_opposite = first.leaf == second.leaf && first.is_negated != second.is_negated;
    (are_opposite && total & low_bits(count_bits) == 0).then_some(())?;
    let plain = if first.is_negated { b } else { a };
    let direction = if plain.op == AluOp::Lsh { Direction::Left } else { Direction::Right };
    let x = a.shifted.id.min(b.shifted.id);
    let parts = [a.id, b.id, a.count.id, b.count.id];
    let inputs = [x, unmasked(scene, plain.count.id, bits)];
    Some(Match::of(scene, parts, inputs, move |held| {
        let (src, count) = (held[0].base, Operand::Reg(held[1].base));
        Rotate { width, direction, dst, src, count }
    }))
}

/// A rotate needs no mask on its count.
fn unmasked(scene: &Scene, count: ValueId, bits: u32) -> ValueId {
    let is_near = scene.near(count).is_some_and(|at| scene.at.0 - at.0 <= MASK_DISTANCE);
    let mask = scene.values.movement(count).filter(|route| is_near && route.shift == 0);
    mask.filter(|mask| u64::from(bits - 1) & !mask.faithful == 0).map_or(count, |mask| mask.from)
}

/// The low bits of a count, as `offset ± leaf`.
struct Count {
    leaf: Origin,
    is_negated: bool,
    offset: u64,
}

impl Count {
    const MAX_STEPS: usize = 6;

    fn new(values: &Values, count: ValueId, bits: u32) -> Self {
        let mut own = Self { leaf: values.origin(count, 0, bits), is_negated: false, offset: 0 };
        for _ in 0..Self::MAX_STEPS {
            let Origin::Bits(id, 0) = own.leaf else { break };
            let Some((inner, negates, offset)) = Self::step(values, id, bits) else { break };
            let offset = if own.is_negated { offset.wrapping_neg() } else { offset };
            own = Self {
                leaf: values.origin(inner, 0, bits),
                is_negated: own.is_negated != negates,
                offset: own.offset.wrapping_add(offset),
            };
        }
        own
    }

    /// A value as `offset ± inner`.
    fn step(values: &Values, id: ValueId, bits: u32) -> Option<(ValueId, bool, u64)> {
        let (op, [a, b]) = match values[id].def {
            Def::Unary(UnaryOp::Neg(_), a) => return Some((a.id, true, 0)),
            Def::Alu(op, _, operands) => (op, operands),
            _ => return None,
        };
        let (inner, number, is_first) = match values.constant(b.id) {
            Some(number) => (a, number, true),
            None => (b, values.constant(a.id)?, false),
        };
        let possible = inner.possible & low_bits(bits);
        match op {
            AluOp::Add => Some((inner.id, false, number)),
            AluOp::Sub if is_first => Some((inner.id, false, number.wrapping_neg())),
            AluOp::Sub => Some((inner.id, true, number)),
            AluOp::Or | AluOp::Xor if possible & number == 0 => Some((inner.id, false, number)),
            AluOp::Xor if possible & !number == 0 => Some((inner.id, true, number)),
            _ => None,
        }
    }
}
