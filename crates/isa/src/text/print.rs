//! The disassembler. A jump to slot 7 prints as `L7`, and a call to function 2 as `F2`.

use std::fmt::{Display, Formatter, Result};

use crate::slot::{ALU_OPS, CONDS, SIZES};
use crate::{
    Address, AluOp, AtomicOp, Code, Cond, Insn, Operand, Reg, Size, UnaryOp, Unmodelled, Wide,
    Width,
};

impl AluOp {
    /// The name of its 64-bit form.
    pub fn mnemonic(self) -> &'static str {
        ALU_OPS.iter().find(|row| row.0 == self).map_or("", |row| row.3)
    }
}

impl Cond {
    /// The name of its 64-bit branch.
    pub fn mnemonic(self) -> &'static str {
        CONDS.iter().find(|row| row.0 == self).map_or("", |row| row.2)
    }
}

fn size_suffix(size: Size) -> &'static str {
    SIZES.iter().find(|row| row.0 == size).map_or("", |row| row.2)
}

fn width_suffix(width: Width) -> &'static str {
    if width == Width::W32 { "32" } else { "" }
}

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "r{}", self.index())
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Reg(reg) => write!(f, "%{reg}"),
            Self::Imm(imm) => write!(f, "{imm}"),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "[%{}{:+}]", self.base, self.offset)
    }
}

impl Display for Unmodelled {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self {
            Self::Unlinked => "an unresolved reference",
            Self::MapByDescriptor => "a map given by file descriptor",
            Self::IndirectCall => "a call through a register",
            Self::AddressSpaceCast => "a cast between address spaces in an object with no arena",
            Self::OrderedAccess => "a load-acquire or store-release",
        })
    }
}

fn unary(f: &mut Formatter<'_>, op: UnaryOp, dst: Reg, src: Reg) -> Result {
    match op {
        UnaryOp::Neg(width) => write!(f, "neg{} %{dst}", width_suffix(width)),
        UnaryOp::ZeroExtend(Size::B8) => write!(f, "mov %{dst}, %{src}"),
        UnaryOp::ZeroExtend(Size::B4) => write!(f, "mov32 %{dst}, %{src}"),
        UnaryOp::ZeroExtend(size) => write!(f, "le{} %{dst}", size.bits()),
        UnaryOp::SignExtend(from, to) => {
            write!(f, "movsx{}{} %{dst}, %{src}", from.bits(), to.bits())
        }
        UnaryOp::Swap(size) => write!(f, "bswap{} %{dst}", size.bits()),
        UnaryOp::Rebase(_) => write!(f, "cast_user %{dst}, %{src}"),
    }
}

impl Display for Insn {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match *self {
            Self::Alu { op, width, dst, src } => {
                write!(f, "{}{} %{dst}, {src}", op.mnemonic(), width_suffix(width))
            }
            Self::Unary { op, dst, src } => unary(f, op, dst, src),
            Self::Set { dst, value: Wide::Const(value) } => match i32::try_from(value as i64) {
                Ok(small) => write!(f, "mov %{dst}, {small}"),
                Err(_) if value >> 32 == 0 => write!(f, "mov32 %{dst}, {value:#x}"),
                Err(_) => write!(f, "lddw %{dst}, {value:#x}"),
            },
            Self::Set { dst, value: Wide::Map(map) } => write!(f, "lddw %{dst}, map {map}"),
            Self::Set { dst, value: Wide::MapValue(map, offset) } => {
                write!(f, "lddw %{dst}, value {map}+{offset}")
            }
            Self::Set { dst, value: Wide::Extern(id) } => write!(f, "lddw %{dst}, extern {id}"),
            Self::Set { dst, value: Wide::Function(id) } => {
                write!(f, "lddw %{dst}, function F{id}")
            }
            Self::Set { dst, value: Wide::Replaced(map, key) } => {
                write!(f, "lddw %{dst}, replaced {map}[{key}]")
            }
            Self::Filler => Ok(()),
            Self::LoadPacket { size, index: None, offset } => {
                write!(f, "ldabs{} {offset}", size_suffix(size))
            }
            Self::LoadPacket { size, index: Some(index), offset } => {
                write!(f, "ldind{} %{index}, {offset}", size_suffix(size))
            }
            Self::Load { size, signed, dst, address } => {
                let sign = if signed { "s" } else { "" };
                write!(f, "ldx{sign}{} %{dst}, {address}", size_suffix(size))
            }
            Self::Store { size, address, src } => {
                let from_reg = if src.reg().is_some() { "x" } else { "" };
                write!(f, "st{from_reg}{} {address}, {src}", size_suffix(size))
            }
            Self::Atomic { op, width, address, src } => {
                let (fetch, name) = match op {
                    AtomicOp::Modify { op, fetch } => {
                        (if fetch { "fetch " } else { "" }, op.mnemonic())
                    }
                    AtomicOp::Exchange => ("", "xchg"),
                    AtomicOp::CompareExchange => ("", "cmpxchg"),
                };
                write!(f, "lock {fetch}{name}{} {address}, %{src}", width_suffix(width))
            }
            Self::Jump { target } => write!(f, "ja L{target}"),
            Self::Branch { cond, width, lhs, rhs, target } => {
                write!(f, "{}{} %{lhs}, {rhs}, L{target}", cond.mnemonic(), width_suffix(width))
            }
            Self::MayGoto { target } => write!(f, "may_goto L{target}"),
            Self::CallHelper(helper) => write!(f, "call {helper}"),
            Self::CallKernel(id) => write!(f, "call kfunc {id}"),
            Self::CallLocal(function) => write!(f, "call local F{function}"),
            Self::Exit => f.write_str("exit"),
            Self::Unmodelled(what) => write!(f, "<{what}>"),
        }
    }
}

impl Display for Code {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let targets: std::collections::HashSet<_> =
            self.insns().values().iter().filter_map(Insn::target).collect();
        for (id, function) in self.functions().iter() {
            writeln!(f, "F{id}:")?;
            for at in function.insns().filter(|&at| self[at] != Insn::Filler) {
                if targets.contains(&at) {
                    writeln!(f, "L{at}:")?;
                }
                writeln!(f, "    {}", self[at])?;
            }
        }
        Ok(())
    }
}
