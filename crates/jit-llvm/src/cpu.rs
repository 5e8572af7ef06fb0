//! The processors that can be asked for.

use kopsc_platform::Cpu;

use crate::{Error, llvm};

/// Kernel code has no vector or floating-point registers. Asking for retpolines keeps LLVM from
/// making jump tables, and so from making any indirect branch at all. Bytecode often leaves a rotate
/// as a shift of two registers, for which `shld` takes longer than the plain shifts.
pub(crate) const KERNEL_FEATURES: &str = "-mmx,-sse,-x87,+soft-float,+slow-shld,\
    +retpoline-external-thunk,+retpoline-indirect-branches,+retpoline-indirect-calls";

/// The name to give LLVM, which ends the process on one that it does not know.
pub(crate) fn name(cpu: Cpu) -> Result<&'static str, Error> {
    if cpu.name() != Cpu::NATIVE {
        return Ok(cpu.name());
    }
    Ok(Cpu::named(cpu.arch(), &llvm::host_cpu()?).unwrap_or(Cpu::baseline(cpu.arch())).name())
}
