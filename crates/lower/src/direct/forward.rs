//! Propagates constants, copies, sums and stored values, from each block to those that only it
//! leads to. It leaves what becomes dead to [`demand`](super::demand).

use kopsc_isa::{AluOp, BlockId, Operand, Reg, RegSet, Size, UnaryOp, Width, eval};
use kopsc_recognizer::{EInsn, Lea};
use kopsc_verifier::FrameBytes;

use super::graph::{self, Blocks};
use super::operands::{Access, Role, commutes, overlap};
use super::{End, Op, Place, Source, Target, fold};

/// The most stack slots whose values are remembered.
const MAX_SLOTS: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Const(u64),
    /// A register as it is now, plus a number.
    Sum(Reg, i32),
    /// The address of this byte of the constants.
    Constant(u32),
}

/// Private bytes of the frame that equal the low bytes of a value.
#[derive(Clone, Copy)]
struct Slot {
    offset: i32,
    size: Size,
    value: Value,
}

#[derive(Clone)]
struct Known<'a> {
    target: &'a Target<'a>,
    rodata: &'a [u8],
    values: [Option<Value>; Reg::COUNT + Reg::MAX_SPARE],
    slots: Vec<Slot>,
    /// Holds every register that some value is a sum of.
    bases: RegSet,
    /// The registers whose upper half is zero, where that is wanted for guards.
    narrow: RegSet,
}

pub(super) fn propagate(blocks: &mut Blocks, target: &Target, rodata: &[u8]) {
    let counts = graph::edge_counts(blocks);
    let inherits = |id: BlockId| id != graph::ENTRY && counts[id] == 1;
    let (bases, narrow) = (RegSet::NONE, RegSet::NONE);
    let nothing = Known { target, rodata, values: [None; _], slots: Vec::new(), bases, narrow };
    for root in blocks.ids().filter(|&id| !inherits(id)) {
        let mut pending = vec![(root, nothing.clone())];
        while let Some((id, mut known)) = pending.pop() {
            blocks[id].steps.retain_mut(|step| {
                let op = known.simplified(step.op);
                step.op = op;
                let is_needed = !known.is_redundant(op);
                if is_needed {
                    known.learn(op);
                }
                is_needed
            });
            let mut end = known.end(blocks[id].end);
            pending.extend(
                end.successors().filter(|&next| inherits(next)).map(|next| (next, known.clone())),
            );
            // A block that several lead to passes nothing on, so its successors may get more edges.
            end.retarget(|next| match (blocks[next].end, known.end(blocks[next].end)) {
                (End::Branch { .. }, End::Jump(decided))
                    if blocks[next].steps.is_empty() && !inherits(next) =>
                {
                    decided
                }
                _ => next,
            });
            blocks[id].end = end;
        }
    }
}

impl Known<'_> {
    fn value(&self, reg: Reg) -> Value {
        self.values[reg.index()].unwrap_or(Value::Sum(reg, 0))
    }

    fn constant(&self, operand: Operand) -> Option<u64> {
        match operand.reg().map(|reg| self.value(reg)).ok_or(operand) {
            Ok(Value::Const(value)) => Some(value),
            Err(Operand::Imm(imm)) => Some(i64::from(imm) as u64),
            _ => None,
        }
    }

    /// The register that `reg` is a copy of, or itself.
    fn original(&self, reg: Reg) -> Reg {
        match self.value(reg) {
            Value::Sum(base, 0) if base != Reg::FP => base,
            _ => reg,
        }
    }

    fn end(&self, mut end: End) -> End {
        end.rename(|reg| self.original(reg));
        let End::Branch { cond, width, lhs, ref mut rhs, then, otherwise } = end else {
            return end;
        };
        let Some(b) = self.constant(*rhs) else { return end };
        if let Value::Const(a) = self.value(lhs) {
            return End::Jump(if eval::compare(cond, width, a, b) { then } else { otherwise });
        }
        let imm = width.size().sign_extend(b);
        if let Ok(small) = i32::try_from(imm)
            && self.target.machine.has_source(AluOp::Sub, width, Source::Imm(imm))
        {
            *rhs = Operand::Imm(small);
        }
        end
    }

    fn simplified(&self, op: Op) -> Op {
        let mut new = op.renamed(Role::Input, |reg| self.original(reg));
        // `x = x op y` is one instruction everywhere. If its copy can go, `combine` sees to that.
        if let (Op::Binary { dst, lhs, .. }, Op::Binary { lhs: renamed, .. }) = (op, &mut new)
            && dst == lhs
        {
            *renamed = lhs;
        }
        let new =
            new.map_places(|access| self.nearer(access).unwrap_or(access.place)).unwrap_or(new);
        match (self.result(new), new.free_result()) {
            (Some(Value::Const(value)), Some(dst)) => self.load_constant(new, dst, value),
            (Some(Value::Sum(Reg::FP, offset)), Some(dst)) => Op::FrameAddress { dst, offset },
            _ => self.reduced(new).unwrap_or(new),
        }
    }

    /// A large constant is best copied from a register that has it.
    fn load_constant(&self, op: Op, dst: Reg, value: u64) -> Op {
        match op.as_copy() {
            Some(_) if value > u16::MAX.into() => op,
            _ => Op::Const { dst, value },
        }
    }

    /// The same place, from the register that its base is a sum of, or without a constant index.
    fn nearer(&self, access: Access) -> Option<Place> {
        let Place { base, index, offset } = access.place;
        let place = match (self.value(base), index.map(|(index, shift)| (self.value(index), shift)))
        {
            (_, Some((Value::Const(distance), 0))) if base != Reg::FP => {
                Place::at(base, offset.checked_add(distance.try_into().ok()?)?)
            }
            (Value::Sum(base, distance), _) => {
                Place { base, index, offset: offset.checked_add(distance)? }
            }
            _ => return None,
        };
        self.target.can_move(access, place).then_some(place)
    }

    fn reduced(&self, op: Op) -> Option<Op> {
        let (op, width, dst, lhs, rhs) = match op {
            Op::Binary { op, width, dst, lhs, rhs: Source::Imm(imm) } => {
                return fold::with_constant(
                    (op, width),
                    (dst, lhs),
                    imm as u64,
                    false,
                    self.target.machine,
                );
            }
            Op::Binary { op, width, dst, lhs, rhs: Source::Reg(rhs) } => {
                (op, width, dst, lhs, Operand::Reg(rhs))
            }
            Op::Divide { op, width, dst, lhs, rhs, .. } => (op, width, dst, lhs, rhs),
            Op::Unary { op: UnaryOp::ZeroExtend(Size::B4), dst, src } => {
                return self.narrow.contains(src).then(|| Op::copy(dst, src));
            }
            Op::Load { size, signed, dst, from } => {
                let Value::Sum(src, 0) = self.stored(from, size)? else { return None };
                return (src != Reg::FP).then(|| Op::extend(size, signed, dst, src));
            }
            _ => return None,
        };
        let (lhs, value) = match (self.constant(rhs), self.value(lhs), rhs) {
            (Some(value), ..) => (lhs, value),
            (None, Value::Const(value), Operand::Reg(rhs)) if commutes(op) => (rhs, value),
            _ => return None,
        };
        fold::with_constant(
            (op, width),
            (dst, lhs),
            value,
            rhs.reg().is_some(),
            self.target.machine,
        )
    }

    /// A value whose low bytes are those at a place.
    fn stored(&self, place: Place, size: Size) -> Option<Value> {
        match (self.value(place.base), place.index) {
            (Value::Sum(Reg::FP, 0), None) if place.base == Reg::FP => {
                let holds = |slot: &&Slot| slot.offset == place.offset && slot.size >= size;
                self.slots.iter().rfind(holds).map(|slot| slot.value)
            }
            (Value::Constant(start), None) => {
                let start = start.checked_add_signed(place.offset)? as usize;
                let bytes = self.rodata.get(start..start + size.bytes() as usize)?;
                Some(Value::Const(bytes.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte))))
            }
            _ => None,
        }
    }

    /// What an operation gives, in terms of the registers before it.
    fn result(&self, op: Op) -> Option<Value> {
        let constant = |reg| self.constant(Operand::Reg(reg));
        let (op, width, lhs, b) = match op {
            _ if op.as_copy().is_some() => return Some(self.value(op.as_copy()?.1)),
            Op::Const { value, .. } => return Some(Value::Const(value)),
            Op::FrameAddress { offset, .. } => return Some(Value::Sum(Reg::FP, offset)),
            Op::ConstantAddress { offset, .. } => return Some(Value::Constant(offset)),
            Op::Unary { op, src, .. } => {
                return Some(Value::Const(eval::unary(op, constant(src)?)));
            }
            Op::Load { size, signed, from, .. } => {
                return match self.stored(from, size)? {
                    Value::Const(value) if signed => {
                        Some(Value::Const(size.sign_extend(value) as u64))
                    }
                    Value::Const(value) => Some(Value::Const(size.truncate(value))),
                    value => (size == Size::B8).then_some(value),
                };
            }
            Op::Binary { op, width, lhs, rhs: Source::Imm(imm), .. } => {
                (op, width, lhs, imm as u64)
            }
            Op::Binary { op, width, lhs, rhs: Source::Reg(rhs), .. } => {
                (op, width, lhs, constant(rhs)?)
            }
            Op::Divide { op, width, lhs, rhs, .. } => (op, width, lhs, self.constant(rhs)?),
            _ => return None,
        };
        let addend =
            i32::try_from(b as i64).ok().filter(|_| (op, width) == (AluOp::Add, Width::W64));
        match self.value(lhs) {
            Value::Const(a) => Some(Value::Const(eval::alu(op, width, a, b))),
            // Packing the frame moves its addresses, which must stay in range.
            Value::Sum(base, offset) => {
                let sum = i16::try_from(offset.checked_add(addend?)?).ok()?;
                Some(Value::Sum(base, sum.into()))
            }
            Value::Constant(offset) => Some(Value::Constant(offset.checked_add_signed(addend?)?)),
        }
    }

    /// Whether it writes what is there already.
    fn is_redundant(&self, op: Op) -> bool {
        match (op, op.free_result()) {
            (_, Some(dst)) => self.result(op) == Some(self.value(dst)),
            (Op::Store { size, to, src }, _) => {
                to.base == Reg::FP && self.stored(to, size) == Some(self.operand(src))
            }
            _ => false,
        }
    }

    /// A register stands for itself, unless it is a constant, so that a load can become a copy.
    fn operand(&self, operand: Operand) -> Value {
        match (self.constant(operand), operand) {
            (None, Operand::Reg(reg)) => Value::Sum(reg, 0),
            (value, _) => Value::Const(value.unwrap_or_default()),
        }
    }

    fn learn(&mut self, op: Op) {
        let (result, written) = (self.result(op), self.target.writes(op));
        let is_stale =
            |value: Value| matches!(value, Value::Sum(base, _) if written.contains(base));
        if self.bases.intersection(written) != RegSet::NONE {
            self.values
                .iter_mut()
                .for_each(|value| *value = value.filter(|&value| !is_stale(value)));
            self.slots.retain(|slot| !is_stale(slot.value));
            self.bases = self.bases.without(written);
        }
        written.iter().for_each(|reg| self.values[reg.index()] = None);
        let is_narrow = self.target.has_heap && gives_low_half(op);
        self.narrow = self
            .narrow
            .without(written)
            .union(op.free_result().filter(|_| is_narrow).into_iter().collect());
        if let (Some(dst), Some(value)) =
            (op.free_result(), result.filter(|&value| !is_stale(value)))
        {
            self.values[dst.index()] = Some(self.noted(value));
        }
        for access in op.accesses() {
            let Some(bytes) = access.frame_bytes() else { continue };
            if access.writes {
                let is_hit = |slot: &Slot| {
                    overlap(&bytes, &(slot.offset..slot.offset + slot.size.bytes() as i32))
                };
                self.slots.retain(|slot| !is_hit(slot));
            }
            let (size, held) = match op {
                _ if !self.target.is_private(access) => continue,
                Op::Store { size, src, .. } => (size, src),
                Op::Load { size, dst, .. } => (size, Operand::Reg(dst)),
                _ => continue,
            };
            if self.slots.len() == MAX_SLOTS {
                self.slots.remove(0);
            }
            let value = self.noted(self.operand(held));
            self.slots.push(Slot { offset: bytes.start, size, value });
        }
    }

    fn noted(&mut self, value: Value) -> Value {
        if let Value::Sum(base, _) = value {
            self.bases = self.bases.with(base);
        }
        value
    }
}

fn gives_low_half(op: Op) -> bool {
    match op {
        Op::Binary { width, .. } | Op::EInsn(EInsn::Lea(Lea { width, .. })) => width == Width::W32,
        Op::Unary { op: UnaryOp::ZeroExtend(size), .. } | Op::Load { size, signed: false, .. } => {
            size < Size::B8
        }
        _ => false,
    }
}

impl Target<'_> {
    /// Whether an access may name its bytes by another place. One that comes through a pointer is to
    /// shared bytes, and must stay so even on a path that cannot be taken.
    pub(super) fn can_move(&self, access: Access, place: Place) -> bool {
        let is_in_frame = place.base == Reg::FP;
        if is_in_frame && (access.bytes == 0 || i16::try_from(place.offset).is_err()) {
            return false;
        }
        // Packing the frame changes the offset, and only a place with no index may have any.
        let takes = |offset| self.machine.has_place(access.size(), Place { offset, ..place });
        if is_in_frame && place.index.is_some() && !(takes(i32::MIN) && takes(i32::MAX)) {
            return false;
        }
        let is_shared = Access { place, ..access }.frame_bytes().is_none_or(|bytes| {
            let is_inside =
                self.frame.memory.start <= bytes.start && bytes.end <= self.frame.memory.end;
            is_inside && FrameBytes::of(bytes).without(&self.frame.shared) == FrameBytes::default()
        });
        is_shared && takes(place.offset)
    }
}
