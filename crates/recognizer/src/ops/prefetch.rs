//! A hint that memory will soon be read. Bytecode cannot say this, so it is inserted.

use std::fmt;

use kopsc_isa::{Address, Insn, InsnId, RegSet};
use kopsc_platform::Cpu;

use super::proof::{REGS, edge_addresses};
use super::{Operation, Part};

/// Has no effect, and never faults, whatever the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Prefetch {
    pub address: Address,
}

impl Operation for Prefetch {
    fn visit(&mut self, each: &mut impl FnMut(Part)) {
        each(Part::Memory { address: &mut self.address, bytes: 0, is_written: false });
    }

    fn proof(&self, _: RegSet) -> Option<Vec<Insn>> {
        Some(vec![Insn::Jump { target: InsnId(1) }])
    }

    fn has_emit(&self, _: Cpu) -> bool {
        true
    }

    fn samples() -> Vec<Self> {
        edge_addresses(REGS[0]).map(|address| Self { address }).collect()
    }
}

impl fmt::Display for Prefetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "prefetch {}", self.address)
    }
}
