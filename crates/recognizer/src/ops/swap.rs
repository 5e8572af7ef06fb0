//! A load or a store, and the reversal of its bytes.

use std::fmt;

use kopsc_isa::{Address, Insn, Operand, Reg, RegSet, Size, UnaryOp};
use kopsc_platform::{Arch, Cpu, Feature};

use super::proof::{Proof, REGS, edge_addresses, pick};
use super::{Operation, Part};
use crate::cost::{ACCESS, ALU, MOVE};
use crate::ops::wide::Assembly;
use crate::scene::{Load, Match, Scene, Step, Want};
use crate::values::{Def, low_bits};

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

    /// ARM64 still takes two instructions, and so does a load of 16 bits, which must clear the rest.
    fn cost(&self, cpu: Cpu) -> u32 {
        let is_single = self.size > Size::B2 || self.transfer == Transfer::Store;
        ACCESS + if cpu.arch() == Arch::X86_64 && is_single { MOVE } else { ALU }
    }

    fn find(scene: &Scene) -> Option<Match> {
        find_load(scene).or_else(|| find_store(scene))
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

/// The bytes of one load in reverse, by a swap or by shifts. The load keeps its place and its size,
/// so it may be volatile.
fn find_load(scene: &Scene) -> Option<Match> {
    let (dst, _) = scene.result?;
    let Assembly { stretch, big_endian, mask, loads } = Assembly::of_result(scene)?;
    let [at] = loads[..] else { return None };
    let size = scene.accesses.get(at).filter(|load| load.stretch == stretch)?.size()?;
    (big_endian && mask == low_bits(size.bits())).then_some(())?;
    let einsn = |size, reg, address, _| Swap { transfer: Transfer::Load, size, reg, address }.into();
    let load = Load { from: stretch.start, size, big_endian, earliest: at, latest: at, einsn };
    let found = Match::new(at, vec![Want::Loaded(load)], move |held| {
        let mut steps = Proof::default();
        steps.copy(dst, held[0].base);
        steps.0.into_iter().map(Step::Plain).collect()
    });
    Some(Match { absorbed: vec![at], ..found })
}

fn find_store(scene: &Scene) -> Option<Match> {
    let (store, value) = scene.store()?;
    let Def::Unary(UnaryOp::Swap(size), plain) = scene.values[value].def else { return None };
    (store.size() == Some(size) && scene.near(value).is_some()).then_some(())?;
    let mut found = Match::of(scene, [value], [plain.id], move |held| {
        Swap { transfer: Transfer::Store, size, reg: held[0].base, address: held[1] }
    });
    found.wants.push(Want::Pointer(store.stretch.start, size.bytes()));
    Some(found)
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
