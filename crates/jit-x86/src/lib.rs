//! The direct emitter for x86-64: each operation of a [`Plan`] becomes a few instructions.

mod alu;
mod asm;
mod divide;
mod einsn;
mod link;
mod memory;
pub mod probes;
mod regs;
mod routine;
mod seal;
pub mod text;

use kopsc_elf::Native;
use kopsc_isa::{AluOp, Reg, RegSet, Size, Width};
use kopsc_lower::direct::{Machine, Pinned, Place, Plan, Source};
use kopsc_platform::Cpu;
use kopsc_recognizer::EInsn;

use crate::asm::Asm;
pub use crate::regs::{SCRATCH, machine_register, registers};
pub use crate::seal::seal;

/// What an x86-64 processor offers to the planner.
#[derive(Clone, Copy, Debug)]
pub struct X86(pub Cpu);

impl Machine for X86 {
    fn cpu(&self) -> Cpu {
        self.0
    }

    fn volatile_spares(&self) -> RegSet {
        RegSet::from_iter(regs::VOLATILE_SPARES)
    }

    fn saved_spares(&self) -> RegSet {
        RegSet::from_iter(regs::SAVED_SPARES)
    }

    fn pinned(&self) -> Pinned {
        regs::PINNED
    }

    fn has_source(&self, op: AluOp, _: Width, source: Source) -> bool {
        match source {
            Source::Imm(imm) => i32::try_from(imm).is_ok(),
            Source::Reg(_) => true,
            Source::Shifted(..) => false,
            Source::Memory(_) => !matches!(op, AluOp::Lsh | AluOp::Rsh | AluOp::Arsh),
        }
    }

    fn has_place(&self, _: Size, place: Place) -> bool {
        place.index.is_none_or(|(index, shift)| index != Reg::FP && shift <= 3)
    }
}

/// The machine code of a plan that was made for [`X86`] with this CPU.
pub fn compile(plan: &Plan, cpu: Cpu) -> Native {
    link::link(plan, plan.routines.iter().map(|routine| routine::emit(routine, cpu)))
}

/// The code that [`compile`] has for an operation, if the CPU has an emit for it.
pub fn emit_einsn(einsn: EInsn, cpu: Cpu) -> Option<Vec<u8>> {
    einsn.has_emit(cpu).then(|| {
        let mut asm = Asm::new(cpu);
        asm.einsn(einsn);
        asm.bytes
    })
}
