//! `memcpy` and `memset` of a constant length.

mod find;

use std::fmt;

use kopsc_isa::{Address, Insn, Operand, RegSet, Size, Wide};
use kopsc_platform::{Arch, Cpu};

use super::proof::{Proof, REGS, pick};
use super::{Operation, Part};
use crate::cost::{ACCESS, ALU};
use crate::scene::{Match, Scene};

/// Sets a stretch of memory. An emit may take its [pieces](Self::pieces) in any order, and several
/// at once, but touches each byte once and splits no piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Bulk {
    pub to: Address,
    pub contents: Contents,
    pub bytes: u32,
}

/// What a [`Bulk`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Contents {
    /// A copy of other memory, which does not overlap it.
    Copy(Address),
    /// One byte, over and over.
    Fill(u8),
}

impl Bulk {
    /// The most bytes that one has.
    pub const MAX_BYTES: u32 = 4096;

    /// The offset and size of each piece: words, and then ever smaller ones for the rest.
    pub fn pieces(&self) -> impl Iterator<Item = (u32, Size)> + use<> {
        let (bytes, mut done) = (self.bytes, 0);
        std::iter::from_fn(move || {
            let size = Size::ALL.into_iter().rfind(|size| done + size.bytes() <= bytes)?;
            done += size.bytes();
            Some((done - size.bytes(), size))
        })
    }
}

impl Operation for Bulk {
    const HELPS_LLVM: bool = true;

    fn visit(&mut self, each: &mut impl FnMut(Part)) {
        if let Contents::Copy(address) = &mut self.contents {
            each(Part::Memory { address, bytes: self.bytes, is_written: false });
        }
        each(Part::Memory { address: &mut self.to, bytes: self.bytes, is_written: true });
    }

    fn proof(&self, free: RegSet) -> Option<Vec<Insn>> {
        (1..=Self::MAX_BYTES).contains(&self.bytes).then_some(())?;
        let moved = |address: Address, by: u32| {
            Some(Address { offset: address.offset.checked_add(by as i16)?, ..address })
        };
        let mut proof = Proof::default();
        let value = match self.contents {
            Contents::Copy(from) => Operand::Reg(pick(free, &[from.base, self.to.base])?),
            Contents::Fill(byte @ (0 | 0xff)) => Operand::Imm((byte as i8).into()),
            Contents::Fill(byte) => {
                let dst = pick(free, &[self.to.base])?;
                proof.0.push(Insn::Set { dst, value: Wide::Const(u64::from_le_bytes([byte; 8])) });
                Operand::Reg(dst)
            }
        };
        for (offset, size) in self.pieces() {
            if let (Contents::Copy(from), Operand::Reg(carrier)) = (self.contents, value) {
                proof.load(size, carrier, moved(from, offset)?);
            }
            proof.store(size, moved(self.to, offset)?, value);
        }
        Some(proof.0)
    }

    fn has_emit(&self, _: Cpu) -> bool {
        true
    }

    /// ARM64 moves two words at once.
    fn cost(&self, cpu: Cpu) -> u32 {
        let pairs = if cpu.arch() == Arch::Aarch64 { self.bytes / 16 } else { 0 };
        let stores = (self.pieces().count() as u32 - pairs) * ACCESS;
        match self.contents {
            Contents::Copy(_) => 2 * stores,
            Contents::Fill(0) => stores,
            Contents::Fill(_) => ALU + stores,
        }
    }

    fn find(scene: &Scene) -> Option<Match> {
        find::find(scene)
    }

    fn samples() -> Vec<Self> {
        let [to, from, ..] = REGS;
        let mut samples = Vec::new();
        let shapes = [
            (1, 0, 0),
            (6, 6, -300),
            (15, -1, 255),
            (16, 504, -512),
            (31, 3, 16),
            (40, 120, 496),
            (64, -520, 4090),
            (24, i16::MAX - 24, i16::MIN),
            (263, -264, 8),
            (512, 0, 512),
            (543, 1, 1024),
        ];
        for (bytes, to_offset, from_offset) in shapes {
            let to = Address { base: to, offset: to_offset };
            let copy = Contents::Copy(Address { base: from, offset: from_offset });
            let all = [copy, Contents::Fill(0), Contents::Fill(0xff), Contents::Fill(0x5a)];
            samples.extend(all.map(|contents| Self { to, contents, bytes }));
        }
        samples
    }
}

impl fmt::Display for Bulk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { to, contents, bytes } = *self;
        match contents {
            Contents::Copy(from) => write!(f, "copy {to}, {from}, {bytes} bytes"),
            Contents::Fill(byte) => write!(f, "fill {to}, {byte:#x}, {bytes} bytes"),
        }
    }
}
