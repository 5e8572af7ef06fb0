//! The numbers that an instruction can hold. Each type has only values that fit.

use kopsc_isa::{Size, Width};

/// The immediate of an addition: 12 bits, perhaps shifted left by 12.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Addend(u32);

impl Addend {
    pub const ZERO: Self = Self(0);

    pub fn new(value: u64) -> Option<Self> {
        match value {
            0..0x1000 => Some(Self(value as u32)),
            _ => (value & !0xff_f000 == 0).then_some(Self(1 << 12 | (value >> 12) as u32)),
        }
    }

    /// `sh:imm12`.
    pub(super) fn field(self) -> u32 {
        self.0
    }
}

/// The immediate of a logical operation: a rotated run of ones in an element of 2 to 64 bits, which
/// repeats to fill the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bitmask(u32);

impl Bitmask {
    /// Only the bits inside the width count.
    pub fn new(width: Width, value: u64) -> Option<Self> {
        let value = match width {
            Width::W32 => Size::B4.truncate(value) * 0x1_0000_0001,
            Width::W64 => value,
        };
        let run_starts = value & !value.rotate_left(1);
        let start = (run_starts != 0).then(|| run_starts.trailing_zeros())?;
        // There is one run in each element.
        let element = 64 / run_starts.count_ones();
        let ones = value.rotate_right(start).trailing_ones();
        let (rotation, size) = (start.wrapping_neg() % element, !(2 * element - 1) & 0x3f);
        let field = u32::from(element == 64) << 12 | rotation << 6 | size | (ones - 1);
        (element.is_power_of_two() && value.rotate_right(element) == value).then_some(Self(field))
    }

    /// `N:immr:imms`.
    pub(super) fn field(self) -> u32 {
        self.0
    }
}

/// The offset of a load or store of one register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offset {
    bits: u32,
    is_scaled: bool,
}

impl Offset {
    pub const ZERO: Self = Self { bits: 0, is_scaled: true };

    /// Up to 4095 times the size, or else anything from -256 to 255.
    pub fn new(size: Size, offset: i64) -> Option<Self> {
        let bytes = i64::from(size.bytes());
        if offset % bytes == 0 && (0..4096).contains(&(offset / bytes)) {
            return Some(Self { bits: (offset / bytes) as u32, is_scaled: true });
        }
        (-256..256)
            .contains(&offset)
            .then_some(Self { bits: offset as u32 & 0x1ff, is_scaled: false })
    }

    /// In its place, with the bit that tells the two forms apart.
    pub(super) fn field(self) -> u32 {
        if self.is_scaled { 1 << 24 | self.bits << 10 } else { self.bits << 12 }
    }
}

/// The offset of a load or store of two registers: -64 to 63 times the size of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PairOffset(u32);

impl PairOffset {
    pub const ZERO: Self = Self(0);

    pub fn new(width: Width, offset: i64) -> Option<Self> {
        let bytes = i64::from(width.size().bytes());
        let fits = offset % bytes == 0 && (-64..64).contains(&(offset / bytes));
        fits.then_some(Self((offset / bytes) as u32 & 0x7f))
    }

    /// `imm7`.
    pub(super) fn field(self) -> u32 {
        self.0
    }
}
