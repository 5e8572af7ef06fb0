//! A number that is loaded or stored in pieces.

mod load;
mod store;

use std::fmt;

use kopsc_isa::{Address, Insn, Operand, Reg, RegSet, Size};
use kopsc_platform::Cpu;

pub(super) use self::load::{Assembly, bytes};
use super::proof::Proof;
use super::{Operation, Part, Swap, Transfer};
use crate::cost::ACCESS;
use crate::scene::{Match, Scene};

/// Moves a number between `reg` and memory at once, however it is aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Wide {
    pub transfer: Transfer,
    pub size: Size,
    pub reg: Reg,
    pub address: Address,
    pub big_endian: bool,
}

impl Wide {
    /// The same as a [`Swap`], if it is big-endian.
    pub fn as_swap(&self) -> Option<Swap> {
        let Self { transfer, size, reg, address, big_endian } = *self;
        big_endian.then_some(Swap { transfer, size, reg, address })
    }
}

impl Operation for Wide {
    const HELPS_LLVM: bool = true;

    fn visit(&mut self, each: &mut impl FnMut(Part)) {
        self.transfer.visit(self.size, &mut self.reg, &mut self.address, each);
    }

    fn proof(&self, free: RegSet) -> Option<Vec<Insn>> {
        let mut proof = Proof::default();
        match (self.as_swap(), self.transfer) {
            (Some(swap), _) => return swap.proof(free),
            (None, Transfer::Load) => proof.load(self.size, self.reg, self.address),
            (None, Transfer::Store) => proof.store(self.size, self.address, Operand::Reg(self.reg)),
        }
        Some(proof.0)
    }

    fn has_emit(&self, cpu: Cpu) -> bool {
        self.as_swap().is_none_or(|swap| swap.has_emit(cpu))
    }

    fn cost(&self, cpu: Cpu) -> u32 {
        self.as_swap().map_or(ACCESS, |swap| swap.cost(cpu))
    }

    fn find(scene: &Scene) -> Option<Match> {
        load::find(scene).or_else(|| store::find(scene))
    }

    fn samples() -> Vec<Self> {
        let both = |Swap { transfer, size, reg, address }| {
            [false, true].map(|big_endian| Self { transfer, size, reg, address, big_endian })
        };
        Swap::samples().into_iter().flat_map(both).collect()
    }
}

impl fmt::Display for Wide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { transfer, size, reg, address, .. } = *self;
        match (self.as_swap(), transfer) {
            (Some(swap), _) => swap.fmt(f),
            (None, Transfer::Load) => write!(f, "ldle{} %{reg}, {address}", size.bits()),
            (None, Transfer::Store) => write!(f, "stle{} {address}, %{reg}", size.bits()),
        }
    }
}
