//! Why machine code cannot be shown or compared.

use std::io;

use crate::CompileError;

/// Why machine code cannot be shown or compared. Only those of a comparison name their input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum InspectError {
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error("this is not a module that kopsc wrote")]
    Foreign,
    #[error("this is an eBPF object, and only a module or bpftool's output can come this way")]
    Bytecode,
    #[error("the module is damaged: {0}")]
    Damaged(String),
    #[error("the module's listing has version {0}, which needs a later kopsc")]
    Version(u32),
    #[error("there is no program `{wanted}`; there is {}", .present.join(", "))]
    NoSuchProgram { wanted: String, present: Vec<String> },
    #[error("this is neither an ELF file nor the output of `bpftool prog dump jited`")]
    NotJited,
    #[error("bad output of `bpftool prog dump jited`: {0}")]
    BadJited(String),
    #[error("no such program is loaded; `bpftool prog` lists those that are")]
    NotLoaded,
    #[error("the kernel does not show the program's machine code: {0}")]
    Hidden(&'static str),
    #[error("cannot read the program from the kernel: {0}")]
    Kernel(io::Error),
    #[error("{side}: `{program}` has no machine code to compare: {reason}")]
    NoCode { side: String, program: String, reason: String },
    #[error("{side} has no program named as the kernel's `{wanted}`; pick one with `--program`")]
    NoCounterpart { side: String, wanted: String },
}
