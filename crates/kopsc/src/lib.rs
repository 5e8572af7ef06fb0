#![doc = include_str!("../README.md")]

mod as_linux;
mod branch_profile;
pub mod cfi;
mod clang;
mod compile;
mod cpu;
#[cfg(feature = "z3")]
pub mod equivalence;
mod features;
mod header;
mod input;
pub mod inspect;
pub mod kernel;
mod lint;
pub mod load;
mod locate;
mod page;
mod path;
pub mod probe;
mod render;
mod report;
mod run;
mod runnable;
pub mod sandbox;
mod seal;
mod sign;
mod text;
mod verify;
mod vouch;
mod witness;

pub use as_linux::LinuxReport;
pub use branch_profile::{BadProfile, BranchProfile, StaleProfile};
pub use clang::Clang;
pub use compile::{
    CompileError, Compiled, Emit, Level, Options, Progress, codegen, compile, llvm_version,
};
pub use features::{Feature, MissingFeature};
pub use header::Header;
pub use input::{InputError, Selection, read_file, read_object, read_object_for, read_object_with};
pub use kopsc_elf::Object;
pub use kopsc_platform::{Arch, Cpu, Linux, Profile};
pub use kopsc_recognizer::{Choice, Idiom, Policy};
pub use kopsc_runtime::Map;
pub use kopsc_sfi::{GuardCounts, Sandbox};
pub use lint::Lint;
pub use page::Page;
pub use path::{Branch, PathEntry, PathLine, PathValue, explain};
pub use report::{Diagnostic, InlinedCall, Location, Note, ProgramReport, Severity, Verdict};
pub use run::{Run, RunError, Runner};
pub use runnable::Unrunnable;
pub use sign::{SignError, Signer};
pub use text::{printable, printable_json};
pub use verify::{CheckOptions, Refusal, Verified, check, check_with, verify};
pub use witness::Witness;
#[cfg(feature = "z3")]
pub use witness::{WitnessError, ensure_solver, find_witnesses};
