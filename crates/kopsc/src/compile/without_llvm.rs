//! What stands for `optimised` in a build without LLVM.

use kopsc_elf::Native;
use kopsc_sfi::Confined;

use super::{CompileError, Emit, Options, Restraint};
use crate::Feature;

fn missing<T>() -> Result<T, CompileError> {
    Err(Feature::Llvm.missing_for("-O2").into())
}

pub(super) fn emit(_: &[Confined], _: &Options, _: Restraint) -> Result<Native, CompileError> {
    missing()
}

pub(super) fn text(
    _: &[Confined],
    _: &Options,
    _: Restraint,
    _: Emit,
) -> Result<String, CompileError> {
    missing()
}

/// Fails, since this build has no `-O2`.
pub fn llvm_version() -> Result<String, CompileError> {
    missing()
}
