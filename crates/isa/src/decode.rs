//! Turns one slot into an instruction. A field that the instruction does not use must be zero.

use crate::MalformedKind::{self, BadRegister, IncompleteWideLoad, ReservedField, UnknownOpcode};
use crate::slot::{ALU_OPS, ATOMIC_OPS, CONDS, FROM_REG, SIZE_MASK, SIZES};
use crate::slot::{atomic, cast, class, code, mode};
use crate::{
    Address, AtomicOp, Casts, ExternId, FuncId, HelperId, Insn, InsnId, MapId, Operand, Reg, Size,
    Slot, UnaryOp, Unmodelled, Wide, Width,
};

type Result<T> = std::result::Result<T, MalformedKind>;

/// Where a slot lies. Distances count from the next one.
pub(crate) trait Targets {
    fn is_big_endian(&self) -> bool;
    fn has_direct_calls(&self) -> bool;
    fn casts(&self) -> Option<Casts>;
    fn jump(&self, distance: i32) -> Result<InsnId>;
    fn call(&self, distance: i32) -> Result<FuncId>;
}

pub(crate) fn decode(slot: Slot, next: Option<Slot>, targets: &impl Targets) -> Result<Insn> {
    let insn = match slot.opcode & class::MASK {
        class::ALU32 => arithmetic(slot, Width::W32, targets.is_big_endian()),
        class::ALU64 if (slot.opcode, slot.offset) == (cast::OPCODE, cast::OFFSET) => {
            address_cast(slot, targets.casts())
        }
        class::ALU64 => arithmetic(slot, Width::W64, targets.is_big_endian()),
        class::JMP32 => control(slot, Width::W32, targets),
        class::JMP64 => control(slot, Width::W64, targets),
        class::LD if slot.opcode == Slot::LOAD_WIDE => wide_load(slot, next, targets),
        _ => memory(slot),
    }?;
    if insn.writes().contains(Reg::FP) {
        return Err(MalformedKind::FramePointerWritten);
    }
    Ok(insn)
}

fn reg(number: u8) -> Result<Reg> {
    Reg::new(number).ok_or(BadRegister(number))
}

fn unused<const N: usize>(fields: [i32; N]) -> Result<()> {
    if fields == [0; N] { Ok(()) } else { Err(ReservedField) }
}

fn operand(slot: Slot) -> Result<Operand> {
    if slot.opcode & FROM_REG == 0 {
        unused([slot.src.into()])?;
        Ok(Operand::Imm(slot.imm))
    } else {
        unused([slot.imm])?;
        reg(slot.src).map(Operand::Reg)
    }
}

fn size_of_bits(bits: i32) -> Result<Size> {
    Size::ALL.into_iter().find(|size| size.bits() as i32 == bits).ok_or(ReservedField)
}

fn arithmetic(slot: Slot, width: Width, is_big_endian: bool) -> Result<Insn> {
    let dst = reg(slot.dst)?;
    let from_reg = slot.opcode & FROM_REG != 0;
    match slot.opcode & code::MASK {
        code::MOV => mov(slot, width, dst),
        code::NEG if !from_reg => {
            unused([slot.src.into(), slot.offset.into(), slot.imm])?;
            Ok(Insn::Unary { op: UnaryOp::Neg(width), dst, src: dst })
        }
        code::END if width == Width::W32 || !from_reg => {
            unused([slot.src.into(), slot.offset.into()])?;
            let op = match size_of_bits(slot.imm)? {
                Size::B1 => return Err(ReservedField),
                size if width == Width::W32 && from_reg == is_big_endian => {
                    UnaryOp::ZeroExtend(size)
                }
                size => UnaryOp::Swap(size),
            };
            Ok(Insn::Unary { op, dst, src: dst })
        }
        bits => {
            let mut rows = ALU_OPS.iter().filter(|row| row.1 == bits).peekable();
            rows.peek().ok_or(UnknownOpcode(slot.opcode))?;
            let &(op, ..) = rows.find(|row| row.2 == slot.offset).ok_or(ReservedField)?;
            Ok(Insn::Alu { op, width, dst, src: operand(slot)? })
        }
    }
}

fn address_cast(slot: Slot, casts: Option<Casts>) -> Result<Insn> {
    let op = match (casts, slot.imm) {
        (None, _) => return Ok(Insn::Unmodelled(Unmodelled::AddressSpaceCast)),
        (Some(Casts::Plain), cast::TO_KERNEL | cast::TO_USER) => UnaryOp::ZeroExtend(Size::B8),
        (Some(Casts::Arena { upper: 0 }), cast::TO_USER) | (_, cast::TO_KERNEL) => {
            UnaryOp::ZeroExtend(Size::B4)
        }
        (Some(Casts::Arena { upper }), cast::TO_USER) => UnaryOp::Rebase(upper),
        _ => return Err(ReservedField),
    };
    Ok(Insn::Unary { op, dst: reg(slot.dst)?, src: reg(slot.src)? })
}

fn mov(slot: Slot, width: Width, dst: Reg) -> Result<Insn> {
    match (operand(slot)?, slot.offset) {
        (Operand::Imm(imm), 0) => {
            Ok(Insn::Set { dst, value: Wide::Const(width.size().truncate(i64::from(imm) as u64)) })
        }
        (Operand::Reg(src), 0) => {
            Ok(Insn::Unary { op: UnaryOp::ZeroExtend(width.size()), dst, src })
        }
        (Operand::Reg(src), bits) if i32::from(bits) < width.bits() as i32 => {
            Ok(Insn::Unary { op: UnaryOp::SignExtend(size_of_bits(bits.into())?, width), dst, src })
        }
        _ => Err(ReservedField),
    }
}

fn control(slot: Slot, width: Width, targets: &impl Targets) -> Result<Insn> {
    let (dst, src, offset) = (slot.dst.into(), slot.src.into(), slot.offset.into());
    let bits = slot.opcode & code::MASK;
    match (bits, width, slot.opcode & FROM_REG != 0) {
        (code::JA, _, false) => {
            let (distance, other) =
                if width == Width::W64 { (offset, slot.imm) } else { (slot.imm, offset) };
            unused([dst, src, other])?;
            Ok(Insn::Jump { target: targets.jump(distance)? })
        }
        (code::CALL, Width::W64, true) => Ok(Insn::Unmodelled(Unmodelled::IndirectCall)),
        (code::CALL, Width::W64, false) if slot.src == Slot::SRC_KERNEL_CALL => {
            unused([dst, offset]).map(|()| Insn::CallKernel(ExternId(slot.imm as u32)))
        }
        (code::CALL, Width::W64, false) => {
            unused([dst, offset])?;
            match slot.src {
                0 => Ok(Insn::CallHelper(HelperId(slot.imm as u32))),
                Slot::SRC_LOCAL_CALL => targets.call(slot.imm).map(Insn::CallLocal),
                _ => Err(ReservedField),
            }
        }
        (code::EXIT, Width::W64, false) => {
            unused([dst, src, offset, slot.imm]).map(|()| Insn::Exit)
        }
        (code::MAY_GOTO, Width::W64, false) => {
            unused([dst, src, slot.imm])?;
            Ok(Insn::MayGoto { target: targets.jump(offset)? })
        }
        _ => {
            let row = CONDS.iter().find(|row| row.1 == bits).ok_or(UnknownOpcode(slot.opcode))?;
            let (lhs, rhs) = (reg(slot.dst)?, operand(slot)?);
            Ok(Insn::Branch { cond: row.0, width, lhs, rhs, target: targets.jump(offset)? })
        }
    }
}

fn wide_load(slot: Slot, next: Option<Slot>, targets: &impl Targets) -> Result<Insn> {
    let high = next
        .filter(|next| *next == Slot { imm: next.imm, ..Slot::default() })
        .ok_or(IncompleteWideLoad)?
        .imm;
    unused([slot.offset.into()])?;
    let map = MapId(slot.imm as u32);
    let value = match slot.src {
        0 => Wide::Const(u64::from(high as u32) << 32 | u64::from(slot.imm as u32)),
        1 | 2 => return Ok(Insn::Unmodelled(Unmodelled::MapByDescriptor)),
        Slot::SRC_EXTERN => unused([high]).map(|()| Wide::Extern(ExternId(slot.imm as u32)))?,
        Slot::SRC_FUNCTION => Wide::Function(targets.call(slot.imm)?),
        Slot::SRC_MAP => unused([high]).map(|()| Wide::Map(map))?,
        Slot::SRC_MAP_VALUE => Wide::MapValue(map, high as u32),
        Slot::SRC_REPLACED if targets.has_direct_calls() => Wide::Replaced(map, high as u32),
        _ => return Err(ReservedField),
    };
    Ok(Insn::Set { dst: reg(slot.dst)?, value })
}

fn memory(slot: Slot) -> Result<Insn> {
    let size = SIZES[usize::from(slot.opcode & SIZE_MASK) >> 3].0;
    let at = |base| reg(base).map(|base| Address { base, offset: slot.offset });
    match (slot.opcode & class::MASK, slot.opcode & mode::MASK, size) {
        (class::LD, mode @ (mode::ABS | mode::IND), Size::B1 | Size::B2 | Size::B4) => {
            let index = (mode == mode::IND).then(|| reg(slot.src)).transpose()?;
            let spare = if index.is_some() { 0 } else { slot.src.into() };
            unused([slot.dst.into(), spare, slot.offset.into()])?;
            Ok(Insn::LoadPacket { size, index, offset: slot.imm })
        }
        (class::LDX, mode @ mode::MEM, _)
        | (class::LDX, mode @ mode::MEMSX, Size::B1 | Size::B2 | Size::B4) => {
            unused([slot.imm])?;
            let signed = mode == mode::MEMSX;
            Ok(Insn::Load { size, signed, dst: reg(slot.dst)?, address: at(slot.src)? })
        }
        (class::ST, mode::MEM, _) => {
            unused([slot.src.into()])?;
            Ok(Insn::Store { size, address: at(slot.dst)?, src: Operand::Imm(slot.imm) })
        }
        (class::STX, mode::MEM, _) => {
            unused([slot.imm])?;
            Ok(Insn::Store { size, address: at(slot.dst)?, src: Operand::Reg(reg(slot.src)?) })
        }
        (class::STX, mode::ATOMIC, _)
            if matches!(slot.imm, atomic::LOAD_ACQUIRE | atomic::STORE_RELEASE) =>
        {
            Ok(Insn::Unmodelled(Unmodelled::OrderedAccess))
        }
        (class::STX, mode::ATOMIC, Size::B4 | Size::B8) => {
            let width = if size == Size::B4 { Width::W32 } else { Width::W64 };
            let op = atomic_op(slot.imm)?;
            Ok(Insn::Atomic { op, width, address: at(slot.dst)?, src: reg(slot.src)? })
        }
        _ => Err(UnknownOpcode(slot.opcode)),
    }
}

fn atomic_op(imm: i32) -> Result<AtomicOp> {
    match imm {
        atomic::EXCHANGE => Ok(AtomicOp::Exchange),
        atomic::COMPARE_EXCHANGE => Ok(AtomicOp::CompareExchange),
        _ => {
            let row = ATOMIC_OPS.iter().find(|row| row.1 == imm & !atomic::FETCH);
            Ok(AtomicOp::Modify {
                op: row.ok_or(ReservedField)?.0,
                fetch: imm & atomic::FETCH != 0,
            })
        }
    }
}
