//! The `-O1` emitter for ARM64. It turns each operation of a [`Plan`] into a few instructions,
//! with a fixed register for each of the plan's.
//!
//! The code keeps the rules of [`Import`](kopsc_platform::Import).

mod alu;
mod asm;
mod atomic;
mod compare;
mod constant;
mod einsn;
mod frame;
mod inst;
mod memory;
mod neighbours;
mod registers;
mod routine;
mod seal;
pub mod text;

use kopsc_elf::{Native, NativeFunction};
use kopsc_isa::{AluOp, RegSet, Size, Width};
use kopsc_lower::direct::{Machine, Pinned, Place, Plan, Source};
use kopsc_platform::{Arch, Cpu};
use kopsc_recognizer::EInsn;

use crate::asm::Asm;
pub use crate::registers::{SCRATCH, X, machine_register, registers};
pub use crate::seal::seal;

/// An ARM64 processor, as a plan's target.
#[derive(Clone, Copy, Debug)]
pub struct Arm64(pub Cpu);

impl Machine for Arm64 {
    fn cpu(&self) -> Cpu {
        self.0
    }

    fn volatile_spares(&self) -> RegSet {
        registers::volatile_spares()
    }

    fn saved_spares(&self) -> RegSet {
        registers::saved_spares()
    }

    fn pinned(&self) -> Pinned {
        registers::PINNED
    }

    fn has_source(&self, op: AluOp, width: Width, source: Source) -> bool {
        alu::has_source(op, width, source)
    }

    fn has_place(&self, size: Size, place: Place) -> bool {
        memory::mode(size, place).is_some()
    }
}

/// The code is too long for a branch to cross.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ARM64 code takes 128 MiB or more, which no branch can cross")]
pub struct TooLarge;

/// The machine code of a plan that was made for [`Arm64`] with this CPU.
pub fn compile(plan: &Plan, cpu: Cpu) -> Result<Native, TooLarge> {
    let mut asm = Asm::default();
    let starts: Vec<_> = plan.routines.iter().map(|_| asm.label()).collect();
    let mut ends = Vec::new();
    for (routine, &start) in plan.routines.iter().zip(&starts) {
        asm.bind(start);
        routine::emit(&mut asm, routine, cpu, &starts);
        ends.push(asm.here());
    }
    let code = asm.finish()?;
    let functions = plan.routines.iter().zip(starts).zip(ends).map(|((routine, start), end)| {
        let (name, entry_of) = (routine.symbol.clone(), routine.entry_of.clone());
        let offset = code.offset(start);
        NativeFunction { name, offset, size: code.offset(end) - offset, entry_of }
    });
    let (functions, rodata) = (functions.collect(), plan.rodata.clone());
    Ok(Native { arch: Arch::Aarch64, functions, rodata, ..code.native })
}

/// The code that [`compile`] uses for an operation, if the CPU has an emit for it.
pub fn emit_einsn(einsn: EInsn, cpu: Cpu) -> Option<Vec<u8>> {
    einsn.has_emit(cpu).then_some(())?;
    let mut asm = Asm::default();
    asm.einsn(einsn);
    Some(asm.finish().ok()?.native.text)
}
