//! Finds the bits of each register, and the private bytes of the frame, that may still matter.
//! What gives none of them goes, and so do masks and extensions of bits that nothing reads.
//!
//! Afterwards a register holds what the bytecode's would only in the bits that matter. Between
//! blocks those are its low 0, 8, 16, 32 or 64.

use kopsc_isa::{AluOp, Operand, Reg, RegSet, Size, UnaryOp, Width};
use kopsc_recognizer::{EInsn, Lea, Select};
use kopsc_verifier::FrameBytes;

use super::graph::{self, Blocks};
use super::operands::{Access, commutes};
use super::{End, Op, Source, Target};

#[derive(Clone, PartialEq)]
struct Demand {
    bits: [u64; Reg::COUNT + Reg::MAX_SPARE],
    bytes: FrameBytes,
}

pub(super) fn trim(blocks: &mut Blocks, target: &Target) {
    let ends = graph::solve_backward(
        blocks,
        Demand { bits: [0; _], bytes: FrameBytes::default() },
        |all, more| {
            all.bits.iter_mut().zip(more.bits).for_each(|(all, more)| *all |= more);
            all.bytes = all.bytes.union(&more.bytes);
        },
        |block, demand| {
            demand.end(block.end);
            block.steps.iter().rev().for_each(|step| _ = demand.step(step.op, target));
            demand.bits = demand.bits.map(rounded);
        },
    );
    for (block, mut demand) in blocks.values_mut().iter_mut().zip(ends) {
        demand.end(block.end);
        block.steps.reverse();
        block.steps.retain_mut(|step| {
            let Some(wanted) = demand.step(step.op, target) else { return false };
            step.op = cheaper(step.op, wanted).unwrap_or(step.op);
            !step.op.does_nothing()
        });
        block.steps.reverse();
    }
}

fn mask(size: Size) -> u64 {
    size.truncate(u64::MAX)
}

/// These bits and all below them, from which a carry can come.
fn with_lower(bits: u64) -> u64 {
    u64::MAX.checked_shr(bits.leading_zeros()).unwrap_or(0)
}

fn rounded(bits: u64) -> u64 {
    let masks = [0, 0xff, 0xffff, 0xffff_ffff];
    masks.into_iter().find(|mask| bits & !mask == 0).unwrap_or(u64::MAX)
}

impl Demand {
    fn need(&mut self, reg: Reg, bits: u64) {
        self.bits[reg.index()] |= bits;
    }

    fn need_each(&mut self, regs: impl IntoIterator<Item = Reg>, bits: u64) {
        regs.into_iter().for_each(|reg| self.need(reg, bits));
    }

    fn end(&mut self, end: End) {
        let size = if let End::Branch { width, .. } = end { width.size() } else { Size::B8 };
        self.need_each(end.reads().iter(), mask(size));
    }

    /// Goes back over an operation. Gives the bits of its result that matter, or of the value that
    /// it stores, unless it can go.
    fn step(&mut self, op: Op, target: &Target) -> Option<u64> {
        let wanted = match (op, op.free_result()) {
            (_, Some(dst)) => self.bits[dst.index()],
            (Op::AddCpuOffset { reg }, _) => self.bits[reg.index()],
            (Op::Store { .. } | Op::EInsn(_), _) => op
                .accesses()
                .find(|access| access.writes)
                .map_or(u64::MAX, |to| self.stored(to, target)),
            _ => u64::MAX,
        };
        let wanted = wanted | u64::from(target.may_fault(op));
        (wanted != 0).then_some(())?;
        target.writes(op).iter().for_each(|reg| self.bits[reg.index()] = 0);
        for bytes in op.accesses().filter(|access| access.writes).filter_map(Access::frame_bytes) {
            self.bytes = self.bytes.without(&FrameBytes::of(bytes));
        }
        for access in op.accesses() {
            self.need(access.place.base, u64::MAX);
            self.need_each(access.place.index.map(|index| index.0), u64::MAX);
            if let Some(mut bytes) = access.frame_bytes().filter(|_| access.reads) {
                if matches!(op, Op::Load { size: Size::B8, .. }) && wanted >> 32 == 0 {
                    bytes.end -= 4;
                }
                self.bytes.insert(bytes);
            }
        }
        self.inputs(op, wanted);
        Some(wanted)
    }

    /// The bits that matter of a value that is stored.
    fn stored(&self, to: Access, target: &Target) -> u64 {
        match to.frame_bytes().filter(|_| target.is_private(to)) {
            Some(bytes) if !self.bytes.overlaps(bytes.clone()) => 0,
            Some(bytes) if to.bytes == 8 && !self.bytes.overlaps(bytes.start + 4..bytes.end) => {
                mask(Size::B4)
            }
            _ => mask(to.size()),
        }
    }

    /// Adds what the `wanted` bits depend on, but for addresses.
    fn inputs(&mut self, op: Op, wanted: u64) {
        match op {
            Op::Unary { op: UnaryOp::ZeroExtend(size), src, .. } => {
                self.need(src, size.truncate(wanted))
            }
            Op::Unary { op: UnaryOp::Neg(width), src, .. } => {
                self.need(src, with_lower(width.size().truncate(wanted)))
            }
            Op::Unary { op: UnaryOp::SignExtend(size, _) | UnaryOp::Swap(size), src, .. } => {
                self.need(src, mask(size))
            }
            Op::Unary { op: UnaryOp::Rebase(_), src, .. } => self.need(src, mask(Size::B4)),
            Op::Binary { op, width, lhs, rhs, .. } => self.binary(op, width, lhs, rhs, wanted),
            Op::Divide { width, .. } => self.need_each(op.reads().iter(), mask(width.size())),
            Op::Store { src, .. } => self.need_each(src.reg(), wanted),
            Op::EInsn(einsn) => self.einsn(einsn, wanted),
            _ => self.need_each(op.reads().iter(), u64::MAX),
        }
    }

    fn binary(&mut self, op: AluOp, width: Width, lhs: Reg, rhs: Source, wanted: u64) {
        let (all, wanted) = (mask(width.size()), width.size().truncate(wanted));
        let count = |imm: i64| imm as u32 & (width.bits() - 1);
        let [first, second] = match (op, rhs) {
            (AluOp::And, Source::Imm(imm)) => [wanted & imm as u64, 0],
            (AluOp::And | AluOp::Or | AluOp::Xor, _) => [wanted; 2],
            (AluOp::Add | AluOp::Sub | AluOp::Mul, _) => [with_lower(wanted); 2],
            (AluOp::Lsh, Source::Imm(imm)) => [wanted >> count(imm), 0],
            (AluOp::Rsh, Source::Imm(imm)) => [wanted << count(imm) & all, 0],
            (AluOp::Lsh, _) => [with_lower(wanted), mask(Size::B1)],
            (AluOp::Rsh | AluOp::Arsh, _) => [all, mask(Size::B1)],
            (AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod, _) => [all; 2],
        };
        self.need(lhs, first);
        match rhs {
            Source::Reg(reg) => self.need(reg, second),
            Source::Shifted(reg, ..) => self.need(reg, all),
            Source::Imm(_) | Source::Memory(_) => {}
        }
    }

    /// An operation that is not listed needs all of its inputs.
    fn einsn(&mut self, einsn: EInsn, wanted: u64) {
        let bits = match einsn {
            EInsn::Select(Select { compared, lhs, rhs, width, then, otherwise, .. }) => {
                self.need_each(
                    RegSet::from_iter(rhs.reg()).with(lhs).iter(),
                    mask(compared.size()),
                );
                let values = [then, otherwise].into_iter().filter_map(Operand::reg);
                return self.need_each(values, width.size().truncate(wanted));
            }
            EInsn::Rotate(rotate) => mask(rotate.width.size()),
            EInsn::Extract(extract) => u64::MAX >> (64 - extract.start - extract.bits),
            EInsn::Lea(lea) => with_lower(lea.width.size().truncate(wanted)),
            EInsn::Swap(swap) => mask(swap.size),
            EInsn::Wide(wide) => mask(wide.size),
            _ => u64::MAX,
        };
        self.need_each(einsn.reads().iter(), bits);
    }
}

/// A cheaper operation that gives the `wanted` bits, and depends for them on no more than this one.
fn cheaper(op: Op, wanted: u64) -> Option<Op> {
    let is_narrow = wanted >> 32 == 0;
    match op {
        Op::Unary { op: UnaryOp::ZeroExtend(size) | UnaryOp::SignExtend(size, _), dst, src }
            if size.truncate(wanted) == wanted =>
        {
            Some(Op::copy(dst, src))
        }
        Op::Binary { op: AluOp::And, width, dst, lhs, rhs: Source::Imm(imm) }
            if wanted & !width.size().truncate(imm as u64) == 0 =>
        {
            Some(Op::copy(dst, lhs))
        }
        _ if !is_narrow => None,
        Op::Const { dst, value } => Some(Op::Const { dst, value: Size::B4.truncate(value) }),
        Op::Unary { op: UnaryOp::Neg(_), dst, src } => {
            Some(Op::Unary { op: UnaryOp::Neg(Width::W32), dst, src })
        }
        Op::Binary { op, width: Width::W64, dst, lhs, rhs } => {
            let rhs = match (op, rhs) {
                (AluOp::Lsh, Source::Imm(0..32)) => rhs,
                (AluOp::Rsh, Source::Imm(count @ 0..32)) if wanted << count >> 32 == 0 => rhs,
                _ if !commutes(op) && op != AluOp::Sub => return None,
                (_, Source::Imm(imm)) => Source::Imm((imm as i32).into()),
                (_, Source::Reg(_)) => rhs,
                _ => return None,
            };
            Some(Op::Binary { op, width: Width::W32, dst, lhs, rhs })
        }
        Op::EInsn(EInsn::Lea(lea)) => Some(Op::EInsn(EInsn::Lea(Lea { width: Width::W32, ..lea }))),
        _ => None,
    }
}
