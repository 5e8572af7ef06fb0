//! Sealing: from bodies to code that can be entered and cancelled.

use kopsc_elf::Native;
use kopsc_platform::Cpu;
use kopsc_platform::cancel::Gate;

use crate::CompileError;

/// Adds the gates, pads and exception entries of the programs that have `gates`. Any access of
/// theirs `may_fault` if the object has a heap.
pub(crate) fn seal(
    native: Native,
    gates: &[Gate],
    _may_fault: bool,
    _cpu: Cpu,
) -> Result<Native, CompileError> {
    match gates.first() {
        None => Ok(native),
        Some(gate) => Err(CompileError::Seal(format!("`{}` needs a gate", gate.name))),
    }
}
