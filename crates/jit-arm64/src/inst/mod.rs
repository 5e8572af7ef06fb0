//! The A64 instructions that are emitted. Fields have the names that Arm's manual gives them, and
//! the value of an operation is its bits in the instruction.

mod encode;
mod immediate;
#[cfg(test)]
mod tests;

use kopsc_isa::{Size, Width};

pub(crate) use self::immediate::{Addend, Bitmask, Offset, PairOffset};
use crate::X;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inst {
    /// `rn` may be `sp`, and so may `rd` unless the flags are set.
    ArithImm {
        op: Arith,
        width: Width,
        rd: X,
        rn: X,
        imm: Addend,
    },
    ArithReg {
        op: Arith,
        width: Width,
        rd: X,
        rn: X,
        rm: Shifted,
    },
    /// The addition of a register to what may be `sp`.
    AddExtended {
        rd: X,
        rn: X,
        rm: X,
    },
    LogicImm {
        op: Logic,
        width: Width,
        rd: X,
        rn: X,
        imm: Bitmask,
    },
    LogicReg {
        op: Logic,
        width: Width,
        rd: X,
        rn: X,
        rm: Shifted,
    },
    Mvn {
        width: Width,
        rd: X,
        rm: X,
    },
    /// `imm` goes into the `half`th 16 bits.
    MoveWide {
        op: MoveWide,
        width: Width,
        rd: X,
        imm: u16,
        half: u32,
    },
    /// `sbfm` or `ubfm`.
    Bitfield {
        signed: bool,
        width: Width,
        rd: X,
        rn: X,
        immr: u32,
        imms: u32,
    },
    Ror {
        width: Width,
        rd: X,
        rn: X,
        count: u32,
    },
    Variable {
        op: Variable,
        width: Width,
        rd: X,
        rn: X,
        rm: X,
    },
    /// Reverses each group of 2, 4 or 8 bytes. For the first two, it works on 32 bits.
    Rev {
        size: Size,
        rd: X,
        rn: X,
    },
    /// `rd = ra ± rn * rm`.
    MulAdd {
        subtracts: bool,
        width: Width,
        rd: X,
        rn: X,
        rm: X,
        ra: X,
    },
    /// `rd = cond ? rn : op(rm)`.
    Select {
        op: Select,
        width: Width,
        rd: X,
        rn: X,
        rm: X,
        cond: Condition,
    },
    Single {
        access: Access,
        size: Size,
        rt: X,
        rn: X,
        mode: Mode,
    },
    /// A single store that first lowers `sp`, or a load that then raises it, by less than 256.
    Stacked {
        loads: bool,
        rt: X,
        bytes: u32,
    },
    Pair {
        loads: bool,
        width: Width,
        rt: [X; 2],
        rn: X,
        offset: PairOffset,
        indexing: Indexing,
    },
    Ldxr {
        width: Width,
        rt: X,
        rn: X,
    },
    /// `stxr`, or `stlxr` if it releases.
    Stxr {
        releases: bool,
        width: Width,
        rs: X,
        rt: X,
        rn: X,
    },
    /// An ordered one both acquires and releases.
    Lse {
        op: Lse,
        is_ordered: bool,
        width: Width,
        rs: X,
        rt: X,
        rn: X,
    },
    Casal {
        width: Width,
        rs: X,
        rt: X,
        rn: X,
    },
    /// Of its own page, until it is relocated.
    Adrp {
        rd: X,
    },
    /// `mrs rt, tpidr_el1`.
    CpuOffset {
        rt: X,
    },
    /// `b` or `bl`. Distances count instructions.
    Jump {
        links: bool,
        distance: i32,
    },
    Branch {
        test: Test,
        distance: i32,
    },
    Ret,
    Yield,
    Paciasp,
    Autiasp,
    BtiC,
    DmbIsh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arith {
    Add = 0,
    Adds = 1,
    Sub = 2,
    Subs = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Logic {
    And = 0,
    Orr = 1,
    Eor = 2,
    Ands = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shift {
    Lsl = 0,
    Lsr = 1,
    Asr = 2,
}

/// A register that is shifted on its way, by less than the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shifted(pub X, pub Shift, pub u32);

impl From<X> for Shifted {
    fn from(reg: X) -> Self {
        Self(reg, Shift::Lsl, 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MoveWide {
    Movn = 0,
    Movz = 2,
    Movk = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variable {
    Udiv = 2,
    Sdiv = 3,
    Lslv = 8,
    Lsrv = 9,
    Asrv = 10,
    Rorv = 11,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Select {
    Csel = 0,
    Csinc = 1 << 10,
    Csinv = 1 << 30,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Store = 0,
    Load = 1,
    /// To 64 bits. With 8 bytes, this is `prfm`, and `rt` says of which kind.
    LoadSigned = 2,
}

/// What is added to the base of a [`Inst::Single`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Offset(Offset),
    /// A register, perhaps times the size.
    Index {
        rm: X,
        is_scaled: bool,
    },
}

/// Whether the address is written back, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Indexing {
    After = 1,
    Never = 2,
    Before = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lse {
    Ldadd = 0,
    Ldclr = 1,
    Ldeor = 2,
    Ldset = 3,
    Swp = 8,
}

/// A condition on the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Condition(u32);

impl Condition {
    pub const EQ: Self = Self(0);
    pub const HS: Self = Self(2);
    pub const HI: Self = Self(8);
    pub const GE: Self = Self(10);
    pub const GT: Self = Self(12);

    pub fn inverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// When a branch is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Test {
    Flags(Condition),
    /// `cbz`, or `cbnz` if some bit must be set.
    Register {
        width: Width,
        rt: X,
        is_set: bool,
    },
    /// `tbz` or `tbnz`.
    Bit {
        rt: X,
        bit: u32,
        is_set: bool,
    },
}

impl Test {
    pub fn inverse(self) -> Self {
        match self {
            Self::Flags(cond) => Self::Flags(cond.inverse()),
            Self::Register { width, rt, is_set } => Self::Register { width, rt, is_set: !is_set },
            Self::Bit { rt, bit, is_set } => Self::Bit { rt, bit, is_set: !is_set },
        }
    }

    /// The size of its field for the distance.
    pub fn distance_bits(self) -> u32 {
        if matches!(self, Self::Bit { .. }) { 14 } else { 19 }
    }
}

/// The size of the field for a [`Inst::Jump`]'s distance.
pub(crate) const JUMP_BITS: u32 = 26;

/// Whether a signed field of this size holds the number.
pub(crate) fn fits(number: i64, bits: u32) -> bool {
    matches!(number >> (bits - 1), 0 | -1)
}
