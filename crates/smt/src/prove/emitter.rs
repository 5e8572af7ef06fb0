//! What a proof needs to know of a direct emitter.

use kopsc_isa::{Reg, RegSet};
use kopsc_platform::{Arch, Cpu, Feature};
use kopsc_recognizer::EInsn;

use super::state::{Number, State};
use super::{Unmodelled, arm64, x86};

/// The emitter of one architecture.
#[derive(Clone, Debug)]
pub struct Emitter {
    /// Gives the code that is proven.
    pub emit: fn(EInsn, Cpu) -> Option<Vec<u8>>,
    pub(super) arch: Arch,
    pub(super) register: fn(Reg) -> Number,
    pub(super) registers: RegSet,
    pub(super) scratch: Vec<Number>,
}

impl Emitter {
    /// The one that `-O1` uses.
    pub fn of(arch: Arch) -> Self {
        match arch {
            Arch::X86_64 => Self {
                emit: kopsc_jit_x86::emit_einsn,
                arch,
                register: |reg| kopsc_jit_x86::machine_register(reg).number() as Number,
                registers: kopsc_jit_x86::registers(),
                scratch: vec![kopsc_jit_x86::SCRATCH.number() as Number],
            },
            Arch::Aarch64 => Self {
                emit: kopsc_jit_arm64::emit_einsn,
                arch,
                register: |reg| kopsc_jit_arm64::machine_register(reg).number(),
                registers: kopsc_jit_arm64::registers(),
                scratch: kopsc_jit_arm64::SCRATCH.map(|reg| reg.number()).into(),
            },
        }
    }

    /// One processor for each set of features that some processor has.
    pub fn cpus(&self) -> Vec<Cpu> {
        use Feature::{Bmi1, Bmi2, FastBextr, Lse, Movbe};
        let features =
            |cpu: Cpu| [Bmi1, Bmi2, Movbe, FastBextr, Lse].map(|feature| cpu.has(feature));
        Cpu::all(self.arch).fold(Vec::new(), |mut cpus, cpu| {
            if cpus.iter().all(|&other| features(other) != features(cpu)) {
                cpus.push(cpu);
            }
            cpus
        })
    }

    pub(super) fn disassemble(&self, code: &[u8]) -> Vec<String> {
        let instructions = match self.arch {
            Arch::X86_64 => kopsc_jit_x86::text::disassemble(code, 0, &[]),
            Arch::Aarch64 => kopsc_jit_arm64::text::disassemble(code, 0, &[]),
        };
        instructions.into_iter().map(|instruction| instruction.text).collect()
    }

    pub(super) fn name(&self, reg: Number) -> String {
        match self.arch {
            Arch::X86_64 => x86::register_name(reg),
            Arch::Aarch64 => arm64::register_name(reg),
        }
    }

    /// Whether some instructions want registers of their own, so that pairs matter.
    pub(super) fn has_special_registers(&self) -> bool {
        self.arch == Arch::X86_64
    }

    pub(super) fn run(
        &self,
        state: &mut State,
        code: &[u8],
        cpus: &[Cpu],
    ) -> Result<(), Unmodelled> {
        match self.arch {
            Arch::X86_64 => x86::run(state, code, cpus),
            Arch::Aarch64 => arm64::run(state, code),
        }
    }
}
