//! Moves and arithmetic, with the few operations that Linux allows on pointers.

use kopsc_isa::{AluOp, Operand, Reg, Size, UnaryOp, Width};
use kopsc_platform::{Linux, ProgramType};

use super::numbers;
use super::path::{Anchor, Path, Reach, Tag, number};
use super::walk::{Result, Walk};
use crate::Finding;
use crate::domain::{Scalar, View};
use crate::state::{Pointer, Region, Value, Voided};

/// No part of a pointer's offset may start this far from 0.
const MAX_OFFSET: i128 = 1 << 29;

/// The operation bits of a conversion between byte orders, which may decode as a mere move.
const BYTE_ORDER: u8 = 0xd0;

/// The part of a pointer's offset that is not constant.
pub(super) fn varying(pointer: &Pointer, tag: &Tag) -> Scalar {
    let fixed = Scalar::constant(i64::from(tag.fixed) as u64);
    Scalar::alu(AluOp::Sub, Width::W64, &pointer.offset.scalar, &fixed)
}

impl Walk<'_> {
    pub(super) fn unary(&mut self, path: &mut Path, op: UnaryOp, dst: Reg, src: Reg) -> Result<()> {
        let (value, tag) = self.read(path, Operand::Reg(src))?;
        let is_conversion =
            self.subject.program.slots[path.at.0 as usize].opcode & 0xf0 == BYTE_ORDER;
        let derived = Tag { source: tag.source, is_catching: tag.is_catching, ..Tag::default() };
        if is_conversion || matches!(op, UnaryOp::Neg(_) | UnaryOp::Swap(_) | UnaryOp::Rebase(_)) {
            path.write(dst, Scalar::ANY.into(), derived);
            return Ok(());
        }
        let scalar = value.bits().scalar;
        let fits =
            |bits: u32| self.linux >= Linux::V6_12 && scalar.range(View::U64).hi >> bits == 0;
        let is_copy = match op {
            UnaryOp::ZeroExtend(size) => size == Size::B8 || fits(size.bits()),
            UnaryOp::SignExtend(size, _) => fits(size.bits() - 1),
            UnaryOp::Neg(_) | UnaryOp::Swap(_) | UnaryOp::Rebase(_) => false,
        };
        match is_copy {
            true => {
                let tag = self.link(path, src);
                path.write(dst, value, tag);
            }
            false => path.write(dst, Scalar::unary(op, &scalar).into(), derived),
        }
        Ok(())
    }

    /// The tag for a copy of a register, which links a number with the copy.
    pub(super) fn link(&mut self, path: &mut Path, reg: Reg) -> Tag {
        let is_varying = number(&path.state[reg]).is_some_and(|own| own.as_constant().is_none());
        let tag = path.tag_mut(path.place(reg));
        if tag.step.take().is_some() {
            tag.link = None;
        }
        if is_varying && tag.link.is_none() {
            tag.link = Some(self.names.identity());
        }
        *tag
    }

    pub(super) fn alu(
        &mut self,
        path: &mut Path,
        (op, width): (AluOp, Width),
        dst: Reg,
        src: Operand,
    ) -> Result<()> {
        let ((a, left), (b, right)) = (self.read(path, Operand::Reg(dst))?, self.read(path, src)?);
        self.check_immediate(path, op, width, src)?;
        let (value, tag) = match (&a, &b) {
            (Value::Pointer(_), Value::Pointer(_)) if op != AluOp::Sub => {
                return Err(self.not_on_pointers(path, "combining two pointers"));
            }
            (Value::Pointer(_), Value::Pointer(_)) => (Scalar::ANY.into(), Tag::default()),
            (Value::Pointer(_), _) | (_, Value::Pointer(_)) if width == Width::W32 => match op {
                AluOp::Sub => (Scalar::ANY.into(), Tag::default()),
                _ => return Err(self.not_on_pointers(path, "32-bit arithmetic on a pointer")),
            },
            (_, Value::Pointer(_)) if op == AluOp::Sub => {
                return Err(self.not_on_pointers(path, "subtracting a pointer from a number"));
            }
            (Value::Pointer(pointer), by) | (by, Value::Pointer(pointer)) => {
                let (own, step) = if a.pointer().is_some() { (left, right) } else { (right, left) };
                self.history.need(path, step.source);
                self.advance(path, op, (*pointer, own), &by.bits().scalar)?
            }
            (Value::Void(Voided::Untyped), Value::Number(_)) if op == AluOp::Add => (a, left),
            _ => {
                let (x, y) = (&a.bits().scalar, &b.bits().scalar);
                let mut tag =
                    Tag { source: self.history.join(left.source, right.source), ..Tag::default() };
                tag.is_catching = left.is_catching;
                if left.is_catching {
                    self.history.need(path, right.source);
                }
                let keeps_link = (op, width, left.step) == (AluOp::Add, Width::W64, None)
                    && self.linux >= Linux::V6_12
                    && left.link.is_some()
                    && src != Operand::Reg(dst);
                tag.step = y.as_constant().filter(|_| keeps_link).and_then(|by| by.try_into().ok());
                tag.link = tag.step.and(left.link);
                (numbers::alu(self.linux, op, width, x, y).into(), tag)
            }
        };
        path.write(dst, value, tag);
        Ok(())
    }

    fn check_immediate(&self, path: &Path, op: AluOp, width: Width, src: Operand) -> Result<()> {
        let what = match (op, src) {
            (AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod, Operand::Imm(0)) => {
                "dividing by the constant 0"
            }
            (AluOp::Lsh | AluOp::Rsh | AluOp::Arsh, Operand::Imm(count))
                if count as u32 >= width.bits() =>
            {
                "shifting by a constant beyond the operand's width"
            }
            _ => return Ok(()),
        };
        Err(self.forbids(path.at, what, "write the result that you mean instead"))
    }

    fn not_on_pointers(&self, path: &Path, what: &str) -> Finding {
        let help = "work out an offset as a number, and add it to the pointer last; if the source \
                    does so, hide the number from the optimiser with `barrier_var`";
        self.forbids(path.at, what, help)
    }

    /// Adds a number to a pointer, or subtracts one from it.
    fn advance(
        &mut self,
        path: &Path,
        op: AluOp,
        (mut pointer, mut tag): (Pointer, Tag),
        by: &Scalar,
    ) -> Result<(Value, Tag)> {
        self.check_movable(path, op, &pointer, &tag, by)?;
        self.check_offset(path, by)?;
        self.check_offset(path, &varying(&pointer, &tag))?;
        pointer.offset = Scalar::alu(op, Width::W64, &pointer.offset.scalar, by).into();
        if let Some(by) = by.signed().single() {
            let fixed = i128::from(tag.fixed) + if op == AluOp::Add { by } else { -by };
            self.check_offset(path, &Scalar::constant(fixed as u64))?;
            tag.fixed = fixed as i32;
        } else if pointer.region == Region::Packet {
            pointer.identity = self.names.identity();
            if op == AluOp::Add || by.signed().lo < 0 {
                tag.range = Reach::default();
            }
        }
        self.check_offset(path, &varying(&pointer, &tag))?;
        Ok((Value::Pointer(pointer), tag))
    }

    fn check_movable(
        &self,
        path: &Path,
        op: AluOp,
        pointer: &Pointer,
        tag: &Tag,
        by: &Scalar,
    ) -> Result<()> {
        let is_flow_keys = self.subject.hook.program_type == ProgramType::FlowDissector
            && matches!(self.subject.code[pointer.origin], kopsc_isa::Insn::Load { .. });
        let (what, help) = match pointer.region {
            _ if pointer.nullable => (
                "arithmetic on a pointer that may be NULL",
                "check the pointer against NULL first; if the source does, put `barrier_var(pointer)` after the check",
            ),
            _ if !matches!(op, AluOp::Add | AluOp::Sub) => {
                return Err(self.not_on_pointers(path, "this operation on a pointer"));
            }
            Region::Packet if tag.anchor == Anchor::End => {
                ("arithmetic on `data_end`", "add to the other side of the comparison instead")
            }
            Region::Stack(_) if op == AluOp::Sub => (
                "subtracting from a pointer to the stack",
                "add a non-negative index to the start of the array instead",
            ),
            Region::View(_) => ("arithmetic on a pointer to a socket", "name each field directly"),
            Region::Map(_) if op != AluOp::Add || by.as_constant() != Some(0) => {
                ("arithmetic on a pointer to a map", "name each map or field directly")
            }
            Region::Slice(_) if is_flow_keys && by.as_constant().is_none() => {
                ("a varying offset into the flow keys", "name each field directly")
            }
            _ => return Ok(()),
        };
        Err(self.forbids(path.at, what, help))
    }

    fn check_offset(&self, path: &Path, offset: &Scalar) -> Result<()> {
        if offset.signed().lo.abs() < MAX_OFFSET {
            return Ok(());
        }
        let help = "bound the offset itself just before adding it, as an unsigned 64-bit number: \
                    `if (offset > MAX) return` or `offset &= MASK`";
        Err(self
            .doubts(path.at, "that the offset added to this pointer is within 2^29 of 0")
            .help(help))
    }
}
