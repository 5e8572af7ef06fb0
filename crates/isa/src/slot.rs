//! The 64-bit encoding, and the opcode tables that the decoder and the text form share.

use crate::{AluOp, Cond, Reg, Size};

/// The fields of one 64-bit instruction slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Slot {
    pub opcode: u8,
    pub dst: u8,
    pub src: u8,
    pub offset: i16,
    pub imm: i32,
}

impl Slot {
    /// The size of a slot in bytes.
    pub const BYTES: usize = 8;
    /// The opcode of the 64-bit immediate load, which takes two slots.
    pub const LOAD_WIDE: u8 = 0x18;
    /// The opcode of a call.
    pub const CALL: u8 = 0x85;
    /// The opcode of a jump whose distance is its offset.
    pub const JUMP: u8 = 0x05;
    /// The opcode of a jump whose distance is its immediate.
    pub const LONG_JUMP: u8 = 0x06;
    /// The opcode of a return.
    pub const EXIT: u8 = 0x95;
    /// The `src` of a call to a function of the program.
    pub const SRC_LOCAL_CALL: u8 = 1;
    /// The `src` of a call to a kernel function, by its [`ExternId`](crate::ExternId).
    pub const SRC_KERNEL_CALL: u8 = 2;
    /// The `src` of a wide load of a kernel symbol's address, by its [`ExternId`](crate::ExternId).
    pub const SRC_EXTERN: u8 = 3;
    /// The `src` of a wide load of a function's address, by its distance as in a call.
    pub const SRC_FUNCTION: u8 = 4;
    /// The `src` of a wide load of a map by index.
    pub const SRC_MAP: u8 = 5;
    /// The `src` of a wide load of an address in a map's value, by the map's index.
    pub const SRC_MAP_VALUE: u8 = 6;
    /// The `src` of a wide load of [`Wide::Replaced`](crate::Wide::Replaced). RFC 9669 has none.
    pub const SRC_REPLACED: u8 = 15;

    /// Reads a little-endian slot.
    pub fn from_le_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let [opcode, regs, o0, o1, imm @ ..] = bytes;
        Self {
            opcode,
            dst: regs & 15,
            src: regs >> 4,
            offset: i16::from_le_bytes([o0, o1]),
            imm: i32::from_le_bytes(imm),
        }
    }

    /// Writes a little-endian slot.
    pub fn to_le_bytes(self) -> [u8; Self::BYTES] {
        let [o0, o1] = self.offset.to_le_bytes();
        let [i0, i1, i2, i3] = self.imm.to_le_bytes();
        [self.opcode, self.src << 4 | self.dst & 15, o0, o1, i0, i1, i2, i3]
    }

    /// Whether this calls a function of the program.
    pub fn is_local_call(self) -> bool {
        self.opcode == Self::CALL && self.src == Self::SRC_LOCAL_CALL
    }

    /// Whether this loads the address of a function of the program.
    pub fn is_function_address(self) -> bool {
        self.opcode == Self::LOAD_WIDE && self.src == Self::SRC_FUNCTION
    }

    /// A jump over so many slots.
    pub fn jump(distance: i32) -> Self {
        match distance.try_into() {
            Ok(offset) => Self { opcode: Self::JUMP, offset, ..Self::default() },
            Err(_) => Self { opcode: Self::LONG_JUMP, imm: distance, ..Self::default() },
        }
    }

    /// What it does, as far as a linker must know. It may yet be malformed.
    pub fn shape(self) -> Shape {
        let is_plain = self.opcode & mode::MASK == mode::MEM;
        match (self.opcode, self.opcode & class::MASK) {
            (Self::JUMP, _) => Shape::Jump(self.offset.into()),
            (Self::LONG_JUMP, _) => Shape::Jump(self.imm),
            (Self::EXIT, _) => Shape::Exit,
            (opcode, class::JMP64 | class::JMP32) if opcode & code::MASK != code::CALL => {
                Shape::Branch(self.offset.into())
            }
            (0 | Self::LOAD_WIDE, _) | (_, class::ALU32 | class::ALU64 | class::LDX) => {
                Shape::Private
            }
            (_, class::ST | class::STX) if is_plain && usize::from(self.dst) == Reg::FP.index() => {
                Shape::Private
            }
            _ => Shape::Other,
        }
    }
}

/// What a [`Slot`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It changes only registers or its own frame, and goes on.
    Private,
    /// It jumps over so many slots.
    Jump(i32),
    /// It does so, or goes on.
    Branch(i32),
    /// It returns.
    Exit,
    /// It calls, or may write to other memory.
    Other,
}

pub(crate) mod class {
    pub const MASK: u8 = 7;
    pub const LD: u8 = 0;
    pub const LDX: u8 = 1;
    pub const ST: u8 = 2;
    pub const STX: u8 = 3;
    pub const ALU32: u8 = 4;
    pub const JMP64: u8 = 5;
    pub const JMP32: u8 = 6;
    pub const ALU64: u8 = 7;
}

pub(crate) mod mode {
    pub const MASK: u8 = 0xe0;
    pub const ABS: u8 = 0x20;
    pub const IND: u8 = 0x40;
    pub const MEM: u8 = 0x60;
    pub const MEMSX: u8 = 0x80;
    pub const ATOMIC: u8 = 0xc0;
}

pub(crate) mod code {
    pub const MASK: u8 = 0xf0;
    pub const NEG: u8 = 0x80;
    pub const MOV: u8 = 0xb0;
    pub const END: u8 = 0xd0;
    pub const JA: u8 = 0x00;
    pub const CALL: u8 = 0x80;
    pub const EXIT: u8 = 0x90;
    pub const MAY_GOTO: u8 = 0xe0;
}

/// Linux's `addr_space_cast`: a 64-bit move with this offset, and a direction as its immediate.
pub(crate) mod cast {
    pub const OPCODE: u8 = super::class::ALU64 | super::code::MOV | super::FROM_REG;
    pub const OFFSET: i16 = 1;
    pub const TO_KERNEL: i32 = 1;
    pub const TO_USER: i32 = 1 << 16;
}

pub(crate) mod atomic {
    pub const FETCH: i32 = 0x01;
    pub const EXCHANGE: i32 = 0xe1;
    pub const COMPARE_EXCHANGE: i32 = 0xf1;
    pub const LOAD_ACQUIRE: i32 = 0x100;
    pub const STORE_RELEASE: i32 = 0x110;
}

/// The opcode bit that makes the source a register. On a byte swap it means "to big-endian".
pub(crate) const FROM_REG: u8 = 0x08;
pub(crate) const SIZE_MASK: u8 = 0x18;

/// Each operation with its opcode bits, `offset` field and mnemonic.
pub(crate) const ALU_OPS: [(AluOp, u8, i16, &str); 13] = [
    (AluOp::Add, 0x00, 0, "add"),
    (AluOp::Sub, 0x10, 0, "sub"),
    (AluOp::Mul, 0x20, 0, "mul"),
    (AluOp::Div, 0x30, 0, "div"),
    (AluOp::SDiv, 0x30, 1, "sdiv"),
    (AluOp::Or, 0x40, 0, "or"),
    (AluOp::And, 0x50, 0, "and"),
    (AluOp::Lsh, 0x60, 0, "lsh"),
    (AluOp::Rsh, 0x70, 0, "rsh"),
    (AluOp::Mod, 0x90, 0, "mod"),
    (AluOp::SMod, 0x90, 1, "smod"),
    (AluOp::Xor, 0xa0, 0, "xor"),
    (AluOp::Arsh, 0xc0, 0, "arsh"),
];

/// Each operation that has an atomic form, with its `imm` field.
pub(crate) const ATOMIC_OPS: [(AluOp, i32); 4] =
    [(AluOp::Add, 0x00), (AluOp::Or, 0x40), (AluOp::And, 0x50), (AluOp::Xor, 0xa0)];

/// Each comparison with its opcode bits and mnemonic.
pub(crate) const CONDS: [(Cond, u8, &str); 11] = [
    (Cond::Eq, 0x10, "jeq"),
    (Cond::Gt, 0x20, "jgt"),
    (Cond::Ge, 0x30, "jge"),
    (Cond::Set, 0x40, "jset"),
    (Cond::Ne, 0x50, "jne"),
    (Cond::SGt, 0x60, "jsgt"),
    (Cond::SGe, 0x70, "jsge"),
    (Cond::Lt, 0xa0, "jlt"),
    (Cond::Le, 0xb0, "jle"),
    (Cond::SLt, 0xc0, "jslt"),
    (Cond::SLe, 0xd0, "jsle"),
];

/// Each size with its opcode bits and mnemonic suffix, in the order of the bits.
pub(crate) const SIZES: [(Size, u8, &str); 4] =
    [(Size::B4, 0x00, "w"), (Size::B2, 0x08, "h"), (Size::B1, 0x10, "b"), (Size::B8, 0x18, "dw")];

impl AluOp {
    /// Every operation.
    pub fn all() -> impl Iterator<Item = Self> {
        ALU_OPS.iter().map(|row| row.0)
    }
}

impl Cond {
    /// Every comparison.
    pub fn all() -> impl Iterator<Item = Self> {
        CONDS.iter().map(|row| row.0)
    }
}
