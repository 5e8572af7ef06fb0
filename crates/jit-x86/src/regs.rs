//! The register map.
//!
//! It is the C convention's, but that `r4` is not in `rcx`. Shifts need that register, so it is the
//! scratch, and only a call of the host with four arguments or more pays a move.

use iced_x86::Register::{self, *};
use kopsc_isa::{Reg, RegSet, Size};
use kopsc_lower::direct::Pinned;

/// What the code of any operation may spoil, besides the flags.
pub const SCRATCH: Register = RCX;

pub(crate) const VOLATILE_SPARES: [Reg; 2] = [Reg::spare(0), Reg::spare(1)];
pub(crate) const SAVED_SPARES: [Reg; 2] = [Reg::spare(2), Reg::spare(3)];

/// `r12` and `r13`.
pub(crate) const PINNED: Pinned = Pinned { heap: SAVED_SPARES[0], record: SAVED_SPARES[1] };

const MAP: [Register; 15] =
    [RAX, RDI, RSI, RDX, R9, R8, RBX, RBP, R14, R15, RSP, R10, R11, R12, R13];

/// Every register that a plan may use.
pub fn registers() -> RegSet {
    RegSet::ALL.union(VOLATILE_SPARES.into_iter().chain(SAVED_SPARES).collect())
}

/// Where one of the [`registers`] is.
pub fn machine_register(reg: Reg) -> Register {
    MAP[reg.index()]
}

/// The registers that a function need not restore.
pub(crate) fn volatile() -> RegSet {
    Reg::ARGS.into_iter().chain(VOLATILE_SPARES).chain([Reg::R0]).collect()
}

/// The low bytes of a 64-bit register.
pub(crate) fn sized(register: Register, size: Size) -> Register {
    let number = register.number() as u32;
    match size {
        Size::B1 if number < 4 => AL + number,
        Size::B1 => SPL + (number - 4),
        Size::B2 => AX + number,
        Size::B4 => EAX + number,
        Size::B8 => register,
    }
}
