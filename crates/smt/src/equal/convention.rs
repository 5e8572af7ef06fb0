//! Where arguments are, and which registers a call keeps.

use kopsc_isa::Reg;
use kopsc_platform::Arch;

use crate::prove::Number;

/// A function returns its result in register 0.
pub(super) const RESULT: usize = 0;
/// ARM64's `x30`.
const LINK: Number = 30;

#[derive(Clone, Copy)]
pub(super) struct Convention(pub Arch);

impl Convention {
    pub fn registers(self) -> usize {
        if self.0 == Arch::X86_64 { 16 } else { 32 }
    }

    pub fn stack_pointer(self) -> usize {
        crate::prove::lift::stack_pointer(self.0).into()
    }

    /// Where `-O1` keeps a register, and so passes arguments to its own functions.
    pub fn home(self, reg: Reg) -> usize {
        match self.0 {
            Arch::X86_64 => kopsc_jit_x86::machine_register(reg).number(),
            Arch::Aarch64 => kopsc_jit_arm64::machine_register(reg).number().into(),
        }
    }

    pub fn argument(self, place: usize, is_c: bool) -> usize {
        match self.0 {
            _ if !is_c => self.home(Reg::ARGS[place]),
            Arch::X86_64 => [7, 6, 2, 1, 8][place],
            Arch::Aarch64 => place,
        }
    }

    /// Whether a register holds after a call what it did before.
    pub fn keeps(self, reg: Number) -> bool {
        match self.0 {
            Arch::X86_64 => matches!(reg, 3..=5 | 12..=15),
            Arch::Aarch64 => matches!(reg, 18..=29 | 31),
        }
    }

    /// Whether a function must return with what it was entered with in a register.
    pub fn restores(self, reg: Number) -> bool {
        self.keeps(reg) || reg == LINK
    }
}
