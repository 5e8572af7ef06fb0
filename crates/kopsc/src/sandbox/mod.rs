//! Runs a command under a system-call filter, with a supervisor in this process or in the kernel.
//!
//! A run takes over the process while it lasts: it reaps every child, adopts orphans, and passes
//! the common signals on to the command.
#![allow(unsafe_code)]

mod classic;
mod constant;
mod family;
mod kernel;
mod launch;
mod notifier;
mod threads;
mod turns;

use std::ffi::OsString;
use std::io;

pub use kernel::InKernel;
pub use notifier::Supervised;

use crate::load::LoadError;
use crate::{CompileError, Object};

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ended {
    /// As a shell gives it: the exit status, or 128 plus a signal. A filter kills with `SIGSYS`.
    pub status: u8,
    /// Whether a signal has ended the wait for descendants that outlive the command.
    pub has_survivors: bool,
}

/// What a supervisor tells of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The calling thread.
    pub thread: u32,
    /// The call's number.
    pub call: u32,
    /// Whether the filter has killed its process. Otherwise the verdict was `SECCOMP_RET_LOG`.
    pub is_fatal: bool,
}

/// Why a command was not run, or not watched to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum SandboxError {
    #[error("it has no program in the section `seccomp`")]
    NoFilter,
    #[error("it has several filters; pick one with `--program`: {}", .0.join(", "))]
    SeveralFilters(Vec<String>),
    #[error("cannot run `{}`: {error}", command.display())]
    Command { command: OsString, error: io::Error },
    #[error("cannot {action}: {error}")]
    System { action: &'static str, error: io::Error },
    #[error("another supervisor watches this process, and seccomp allows only one")]
    Supervised,
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error(transparent)]
    Runtime(#[from] kopsc_runtime::Error),
    #[error(transparent)]
    Load(#[from] Box<LoadError>),
}

impl From<LoadError> for SandboxError {
    fn from(error: LoadError) -> Self {
        Self::Load(error.into())
    }
}

/// Takes every program out of an object but its one filter.
pub fn keep_filter(object: &mut Object) -> Result<(), SandboxError> {
    object.programs.retain(|program| program.hook.is_some_and(is_filter));
    only(object.programs.iter().map(|program| &program.name)).map(drop)
}

fn is_filter(hook: kopsc_platform::Hook) -> bool {
    hook.program_type == kopsc_platform::ProgramType::Seccomp
}

fn only<'a>(filters: impl Iterator<Item = &'a String>) -> Result<String, SandboxError> {
    let mut all = Vec::from_iter(filters.cloned());
    match all.len() {
        0 => Err(SandboxError::NoFilter),
        1 => Ok(all.remove(0)),
        _ => Err(SandboxError::SeveralFilters(all)),
    }
}

fn failed(action: &'static str) -> impl Fn(io::Error) -> SandboxError {
    move |error| SandboxError::System { action, error }
}

/// The result of a system call.
fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
