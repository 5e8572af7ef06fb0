//! A load or a store, and the reversal of its bytes.

use std::fmt;

use kopsc_isa::{Address, Insn, Operand, Reg, RegSet, Size, UnaryOp};
use kopsc_platform::{Arch, Cpu, Feature};

use super::proof::{Proof, REGS, edge_addresses, pick};
use super::{Operation, Part};

/// Moves a big-endian number of 2, 4 or 8 bytes between `reg` and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Swap {
    pub transfer: Transfer,
    pub size: Size,
    pub reg: Reg,
    pub address: Address,
}

/// Which way a number moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Transfer {
    Load,
    Store,
}

impl Transfer {
    pub(super) fn visit(self, size: Size, reg: &mut Reg, address: &mut Address, each: &mut impl FnMut(Part)) {
        let is_written = self == Self::Store;
        each(Part::Memory { address, bytes: size.bytes(), is_written });
        each(if is_written { Part::Input(reg) } else { Part::Result(reg) });
    }
}

impl Operation for Swap {
    fn visit(&mut self, each: &mut impl FnMut(Part)) {
        self.transfer.visit(self.size, &mut self.reg, &mut self.address, each);
    }

    fn proof(&self, free: RegSet) -> Option<Vec<Insn>> {
        let Self { transfer, size, reg, address } = *self;
        let mut proof = Proof::default();
        match transfer {
            _ if size == Size::B1 => return None,
            Transfer::Load => {
                proof.load(size, reg, address);
                proof.unary(UnaryOp::Swap(size), reg);
            }
            Transfer::Store => {
                let swapped = pick(free, &[address.base])?;
                proof.copy(swapped, reg);
                proof.unary(UnaryOp::Swap(size), swapped);
                proof.store(size, address, Operand::Reg(swapped));
            }
        }
        Some(proof.0)
    }

    fn has_emit(&self, cpu: Cpu) -> bool {
        cpu.arch() == Arch::Aarch64 || cpu.has(Feature::Movbe)
    }

    fn samples() -> Vec<Self> {
        let [reg, base, ..] = REGS;
        let mut samples = Vec::new();
        for transfer in [Transfer::Load, Transfer::Store] {
            for size in [Size::B2, Size::B4, Size::B8] {
                samples.extend(edge_addresses(base).map(|address| Self { transfer, size, reg, address }));
            }
        }
        samples
    }
}

impl fmt::Display for Swap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { transfer, size, reg, address } = *self;
        match transfer {
            Transfer::Load => write!(f, "ldbe{} %{reg}, {address}", size.bits()),
            Transfer::Store => write!(f, "stbe{} {address}, %{reg}", size.bits()),
        }
    }
}
