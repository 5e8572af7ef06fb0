//! Where arguments are, and which registers a call keeps.

use kopsc_isa::Reg;
use kopsc_platform::Arch;

use crate::prove::Number;

/// A function returns its result in register 0.
pub(super) const RESULT: usize = 0;
/// ARM64's `x30`.
pub(super) const LINK: Number = 30;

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

    /// The register with the heap's address behind a gate.
    pub fn heap(self) -> usize {
        if self.0 == Arch::X86_64 { 12 } else { 27 }
    }

    /// That with the address of the run's record.
    pub fn record(self) -> usize {
        if self.0 == Arch::X86_64 { 13 } else { 28 }
    }

    /// That in which unwinding brings the point to a gate.
    pub fn point(self) -> usize {
        if self.0 == Arch::X86_64 { 0 } else { 16 }
    }

    /// Those that a call of the poll does not keep.
    pub fn spoiled_by_poll(self) -> &'static [Number] {
        if self.0 == Arch::X86_64 { &[] } else { &[16, 17, LINK] }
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

    /// The registers that a function must return as it got them.
    pub fn restored(self) -> impl Iterator<Item = Number> {
        (0..self.registers() as Number).filter(move |&reg| self.keeps(reg) || reg == LINK)
    }
}
