//! The ways in which native code holds an address.

use kopsc_platform::Arch;
use object::elf;

/// How a relocation is written. Its value is the target's address plus the addend, and it starts
/// at the first byte that it changes (x86-64) or of its instruction (ARM64).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelocKind {
    /// x86-64: the four bytes get the value minus their own address.
    Relative32,
    /// ARM64: a `bl` to the value.
    Call26,
    /// ARM64: an `adrp` of the value's page.
    Page21,
    /// ARM64: an `add` of the value's low 12 bits.
    AddLow12,
    /// ARM64: a load of `1 << shift` bytes, 8 at most, whose offset is the value's low 12 bits.
    /// The value is a multiple of the size.
    #[allow(missing_docs)]
    LoadLow12 { shift: u8 },
}

const ARM64_TYPES: [(RelocKind, u32); 7] = [
    (RelocKind::Call26, elf::R_AARCH64_CALL26),
    (RelocKind::Page21, elf::R_AARCH64_ADR_PREL_PG_HI21),
    (RelocKind::AddLow12, elf::R_AARCH64_ADD_ABS_LO12_NC),
    (RelocKind::LoadLow12 { shift: 0 }, elf::R_AARCH64_LDST8_ABS_LO12_NC),
    (RelocKind::LoadLow12 { shift: 1 }, elf::R_AARCH64_LDST16_ABS_LO12_NC),
    (RelocKind::LoadLow12 { shift: 2 }, elf::R_AARCH64_LDST32_ABS_LO12_NC),
    (RelocKind::LoadLow12 { shift: 3 }, elf::R_AARCH64_LDST64_ABS_LO12_NC),
];

impl RelocKind {
    /// The kind that an ELF type stands for.
    pub fn from_elf(arch: Arch, r_type: u32) -> Option<Self> {
        match arch {
            Arch::X86_64 => matches!(r_type, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32)
                .then_some(Self::Relative32),
            Arch::Aarch64 => ARM64_TYPES.iter().find(|row| row.1 == r_type).map(|row| row.0),
        }
    }

    /// Its ELF type.
    pub fn to_elf(self) -> u32 {
        if self == Self::Relative32 {
            return elf::R_X86_64_PC32;
        }
        ARM64_TYPES.iter().find(|row| row.0 == self).expect("no load has more than 8 bytes").1
    }

    /// What the four bytes at the address `at` become, which hold `word`. `None` if the value is out
    /// of reach, or not aligned.
    pub fn apply(self, word: u32, at: u64, value: u64) -> Option<u32> {
        let distance = value.wrapping_sub(at) as i64;
        let signed = |number: i64, bits: u32| {
            let fits = matches!(number >> (bits - 1), 0 | -1);
            fits.then_some(number as u32 & (u32::MAX >> (32 - bits)))
        };
        let low = value as u32 & 0xfff;
        let field = match self {
            Self::Relative32 => signed(distance, 32)?,
            Self::Call26 => signed(distance >> 2, 26).filter(|_| distance & 3 == 0)?,
            Self::Page21 => {
                let pages = signed((value >> 12) as i64 - (at >> 12) as i64, 21)?;
                (pages & 3) << 29 | (pages >> 2) << 5
            }
            Self::AddLow12 => low << 10,
            Self::LoadLow12 { shift } if low.trailing_zeros() < shift.into() => return None,
            Self::LoadLow12 { shift } => low >> shift << 10,
        };
        Some(word | field)
    }
}

#[cfg(test)]
mod tests {
    use super::RelocKind::*;

    /// The words are those of `llvm-mc`.
    #[test]
    fn values_are_encoded_or_refused() {
        const BL: u32 = 0x9400_0000;
        assert_eq!(Call26.apply(BL, 0x1008, 0x1000), Some(0x97ff_fffe));
        assert_eq!(Call26.apply(BL, 0, (1 << 27) - 4), Some(0x95ff_ffff));
        assert_eq!(Call26.apply(BL, 0, 1 << 27), None);
        assert_eq!(Call26.apply(BL, 0, 2), None);
        assert_eq!(Page21.apply(0x9000_0001, 0xffc, 0x5008), Some(0xb000_0021));
        assert_eq!(Page21.apply(0x9000_0001, 0x1000, 0xfff), Some(0xf0ff_ffe1));
        assert_eq!(AddLow12.apply(0x9100_0021, 0, 0x5123), Some(0x9104_8c21));
        assert_eq!(LoadLow12 { shift: 3 }.apply(0xf940_0021, 0, 0x5010), Some(0xf940_0821));
        assert_eq!(LoadLow12 { shift: 3 }.apply(0xf940_0021, 0, 0x5014), None);
        assert_eq!(Relative32.apply(0, 8, 4), Some(-4i32 as u32));
        assert_eq!(Relative32.apply(0, 0, 1 << 31), None);
    }
}
