//! The registers and the memory of each operation.

use std::ops::Range;

use kopsc_isa::{Address, AluOp, AtomicOp, BlockId, Operand, Reg, RegSet, Size, UnaryOp};
use kopsc_recognizer::Part;

use super::{End, Op, Place, Source};

/// What an operation does with a register that it names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Input,
    Result,
    Both,
}

/// Memory that an operation touches.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub place: Place,
    pub bytes: u32,
    pub reads: bool,
    pub writes: bool,
}

impl Access {
    /// Its offsets from `r10`, if they are fixed.
    pub fn frame_bytes(self) -> Option<Range<i32>> {
        let Place { base: Reg::FP, index: None, offset } = self.place else { return None };
        Some(offset..offset + self.bytes as i32)
    }

    /// Its size, or that of the pieces in which it is made.
    pub fn size(self) -> Size {
        Size::ALL.into_iter().find(|size| size.bytes() == self.bytes).unwrap_or(Size::B8)
    }
}

pub(super) fn overlap(a: &Range<i32>, b: &Range<i32>) -> bool {
    a.start < b.end && b.start < a.end
}

pub(super) fn commutes(op: AluOp) -> bool {
    matches!(op, AluOp::Add | AluOp::Mul | AluOp::And | AluOp::Or | AluOp::Xor)
}

pub(super) fn shifts(op: AluOp) -> bool {
    matches!(op, AluOp::Lsh | AluOp::Rsh | AluOp::Arsh)
}

impl Place {
    /// `base + offset`.
    pub fn at(base: Reg, offset: i32) -> Self {
        Self { base, index: None, offset }
    }

    fn visit(&mut self, each: &mut impl FnMut(&mut Reg, Role)) {
        each(&mut self.base, Role::Input);
        self.index.iter_mut().for_each(|index| each(&mut index.0, Role::Input));
    }
}

impl From<Address> for Place {
    fn from(address: Address) -> Self {
        Self::at(address.base, address.offset.into())
    }
}

impl From<Operand> for Source {
    fn from(operand: Operand) -> Self {
        match operand {
            Operand::Reg(reg) => Self::Reg(reg),
            Operand::Imm(imm) => Self::Imm(imm.into()),
        }
    }
}

fn visit_operand(operand: &mut Operand, each: &mut impl FnMut(&mut Reg, Role)) {
    if let Operand::Reg(reg) = operand {
        each(reg, Role::Input);
    }
}

impl Op {
    pub(super) fn copy(dst: Reg, src: Reg) -> Self {
        Self::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst, src }
    }

    /// The destination and the source, if it is a copy.
    pub(super) fn as_copy(self) -> Option<(Reg, Reg)> {
        let Self::Unary { op: UnaryOp::ZeroExtend(Size::B8), dst, src } = self else { return None };
        Some((dst, src))
    }

    pub(super) fn does_nothing(self) -> bool {
        self.as_copy().is_some_and(|(dst, src)| dst == src)
    }

    /// What a load of the low bytes of `src` would give.
    pub(super) fn extend(size: Size, signed: bool, dst: Reg, src: Reg) -> Self {
        let op = match signed && size != Size::B8 {
            true => UnaryOp::SignExtend(size, kopsc_isa::Width::W64),
            false => UnaryOp::ZeroExtend(size),
        };
        Self::Unary { op, dst, src }
    }

    /// Shows each register that it names, and lets it be changed. Those of a call, and the `r0` of a
    /// compare-and-exchange, are not named.
    pub(super) fn visit(&mut self, mut each: impl FnMut(&mut Reg, Role)) {
        let each = &mut each;
        match self {
            Self::Const { dst, .. }
            | Self::FrameAddress { dst, .. }
            | Self::ConstantAddress { dst, .. }
            | Self::GateAddress { dst, .. }
            | Self::Cell { dst, .. } => each(dst, Role::Result),
            Self::Unary { dst, src, .. } | Self::Probe { dst, base: src, .. } => {
                each(src, Role::Input);
                each(dst, Role::Result);
            }
            Self::Binary { dst, lhs, rhs, .. } => {
                each(lhs, Role::Input);
                match rhs {
                    Source::Imm(_) => {}
                    Source::Reg(reg) | Source::Shifted(reg, ..) => each(reg, Role::Input),
                    Source::Memory(place) => place.visit(each),
                }
                each(dst, Role::Result);
            }
            Self::Divide { dst, lhs, rhs, .. } => {
                each(lhs, Role::Input);
                visit_operand(rhs, each);
                each(dst, Role::Result);
            }
            Self::AddCpuOffset { reg } => each(reg, Role::Both),
            Self::Load { dst, from, .. } => {
                from.visit(each);
                each(dst, Role::Result);
            }
            Self::Store { to, src, .. } => {
                to.visit(each);
                visit_operand(src, each);
            }
            Self::Atomic { op, at, src, .. } => {
                at.visit(each);
                let is_set =
                    matches!(op, AtomicOp::Exchange | AtomicOp::Modify { fetch: true, .. });
                each(src, if is_set { Role::Both } else { Role::Input });
            }
            Self::Call { .. } | Self::Poll | Self::Relax => {}
            Self::EInsn(einsn) => einsn.visit(|part| match part {
                Part::Input(reg) => each(reg, Role::Input),
                Part::Result(reg) => each(reg, Role::Result),
                Part::Memory { address, .. } => each(&mut address.base, Role::Input),
            }),
        }
    }

    fn named(mut self, is_wanted: impl Fn(Role) -> bool) -> RegSet {
        let mut regs = RegSet::NONE;
        self.visit(|reg, role| regs = if is_wanted(role) { regs.with(*reg) } else { regs });
        regs
    }

    /// The registers that it reads without naming them.
    pub(super) fn implied_reads(self) -> RegSet {
        match self {
            Self::Call { arguments, .. } => Reg::ARGS.into_iter().take(arguments).collect(),
            Self::Atomic { op: AtomicOp::CompareExchange, .. } => Reg::R0.into(),
            _ => RegSet::NONE,
        }
    }

    pub(super) fn reads(self) -> RegSet {
        self.named(|role| role != Role::Result).union(self.implied_reads())
    }

    /// The registers to which it gives a value.
    pub(super) fn results(self) -> RegSet {
        match self {
            Self::Call { .. } | Self::Atomic { op: AtomicOp::CompareExchange, .. } => {
                Reg::R0.into()
            }
            _ => self.named(|role| role != Role::Input),
        }
    }

    /// Its result, if any register could take it. Such an operation has no other effect.
    pub(super) fn free_result(self) -> Option<Reg> {
        self.named(|role| role == Role::Result).iter().next()
    }

    /// With other registers in one role.
    pub(super) fn renamed(mut self, wanted: Role, new: impl Fn(Reg) -> Reg) -> Self {
        self.visit(|reg, role| *reg = if role == wanted { new(*reg) } else { *reg });
        self
    }

    /// With each place replaced, unless it cannot take one of them.
    pub(super) fn map_places(mut self, mut new: impl FnMut(Access) -> Place) -> Option<Self> {
        let mut replace = |place: &mut Place, bytes: u32, reads: bool, writes: bool| {
            *place = new(Access { place: *place, bytes, reads, writes });
        };
        let mut fits = true;
        match &mut self {
            Self::Load { size, from, .. } => replace(from, size.bytes(), true, false),
            Self::Probe { size, base, offset, .. } => {
                let own = Place::at(*base, (*offset).into());
                let mut place = own;
                replace(&mut place, size.bytes(), true, false);
                fits = place == own;
            }
            Self::Store { size, to, .. } => replace(to, size.bytes(), false, true),
            Self::Binary { width, rhs: Source::Memory(from), .. } => {
                replace(from, width.size().bytes(), true, false)
            }
            Self::Atomic { width, at, .. } => {
                replace(at, width.size().bytes(), true, true);
                fits = at.index.is_none();
            }
            Self::EInsn(einsn) => einsn.visit(|part| {
                let Part::Memory { address, bytes, is_written } = part else { return };
                let mut place = Place::from(*address);
                replace(&mut place, bytes, !is_written, is_written);
                let ends_in_range =
                    i16::try_from(i64::from(place.offset) + i64::from(bytes)).is_ok();
                match (place.index, i16::try_from(place.offset)) {
                    _ if place == Place::from(*address) => {}
                    (None, Ok(offset)) if ends_in_range => {
                        *address = Address { base: place.base, offset }
                    }
                    _ => fits = false,
                }
            }),
            _ => {}
        }
        fits.then_some(self)
    }

    /// The memory that it touches itself.
    pub(super) fn accesses(self) -> impl Iterator<Item = Access> {
        let (mut found, mut count) = ([None; 2], 0);
        self.map_places(|access| {
            found[count] = Some(access);
            count += 1;
            access.place
        });
        found.into_iter().flatten()
    }
}

impl End {
    /// The blocks that may run next.
    pub fn successors(self) -> impl DoubleEndedIterator<Item = BlockId> {
        let targets = match self {
            Self::Jump(target) => [Some(target), None],
            Self::Branch { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Self::Return => [None; 2],
        };
        targets.into_iter().flatten()
    }

    pub(super) fn retarget(&mut self, mut new: impl FnMut(BlockId) -> BlockId) {
        match self {
            Self::Jump(target) => *target = new(*target),
            Self::Branch { then, otherwise, .. } => {
                (*then, *otherwise) = (new(*then), new(*otherwise))
            }
            Self::Return => {}
        }
    }

    pub(super) fn reads(self) -> RegSet {
        match self {
            Self::Jump(_) => RegSet::NONE,
            Self::Branch { lhs, rhs, .. } => RegSet::from_iter(rhs.reg()).with(lhs),
            Self::Return => Reg::R0.into(),
        }
    }

    /// Replaces the registers that a branch compares.
    pub(super) fn rename(&mut self, new: impl Fn(Reg) -> Reg) {
        if let Self::Branch { lhs, rhs, .. } = self {
            *lhs = new(*lhs);
            visit_operand(rhs, &mut |reg, _| *reg = new(*reg));
        }
    }
}
