//! The fixed map from a plan's registers to the machine's.
//!
//! | Plan | Machine | Why |
//! | --- | --- | --- |
//! | `r0` | `x0` | A result needs no move, neither after a call nor before a return. |
//! | `r1` | `x5` | It is moved to `x0` for an import, unless it can be computed there. |
//! | `r2` to `r5` | `x1` to `x4` | They are where C wants them. |
//! | `r6` to `r9` | `x19` to `x22` | C keeps them. |
//! | `r10` | `sp` | |
//! | Spares | `x6` to `x13`, and `x23` to `x28` | |

use std::ops::Range;

use kopsc_isa::{Reg, RegSet};
use kopsc_lower::direct::Pinned;

/// A general register, the stack pointer or the zero register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct X(pub(crate) u8);

impl X {
    pub(crate) const FP: Self = Self(29);
    pub(crate) const LR: Self = Self(30);
    pub(crate) const SP: Self = Self(31);
    /// It is encoded as `SP` is. Each field of an instruction takes only one of the two.
    pub(crate) const ZR: Self = Self(32);

    /// Its number, which is 31 for the stack pointer.
    pub const fn number(self) -> u8 {
        self.0
    }
}

/// For an immediate that no instruction holds, or a value on its way.
pub(crate) const VALUE: X = X(16);
/// For an offset that no instruction holds, or a second value.
pub(crate) const OTHER: X = X(17);
/// For the address of an atomic operation, or the destination of a copy.
pub(crate) const TO: X = X(14);
/// For the source of a copy.
pub(crate) const FROM: X = X(15);
/// For the outcome of an exclusive store.
pub(crate) const STATUS: X = FROM;

/// What the code of any operation may spoil, besides the flags.
pub const SCRATCH: [X; 4] = [TO, FROM, VALUE, OTHER];

const MAP: [u8; Reg::COUNT + SAVED_SPARES.end] =
    [0, 5, 1, 2, 3, 4, 19, 20, 21, 22, 31, 6, 7, 8, 9, 10, 11, 12, 13, 23, 24, 25, 26, 27, 28];
const VOLATILE_SPARES: Range<usize> = 0..8;
const SAVED_SPARES: Range<usize> = 8..14;

/// `x27` and `x28`.
pub(crate) const PINNED: Pinned =
    Pinned { heap: Reg::spare(SAVED_SPARES.end - 2), record: Reg::spare(SAVED_SPARES.end - 1) };

/// Where one of [`registers`] lives.
pub fn machine_register(reg: Reg) -> X {
    X(MAP[reg.index()])
}

/// Every register that a plan may use.
pub fn registers() -> RegSet {
    RegSet::ALL.union(volatile_spares()).union(saved_spares())
}

pub(crate) fn volatile_spares() -> RegSet {
    VOLATILE_SPARES.map(Reg::spare).collect()
}

pub(crate) fn saved_spares() -> RegSet {
    SAVED_SPARES.map(Reg::spare).collect()
}
