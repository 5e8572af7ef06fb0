//! A verifying compiler from eBPF objects to native kernel modules.
//!
//! [`read_object`] reads a file, [`check`] gives a verdict on each of its programs, and [`verify`]
//! followed by [`compile`] makes a module.
//!
//! ```
//! let text = "ldxw %r2, [%r1+0]\n ldxb %r0, [%r2+0]\n exit";
//! let object = kopsc::Object::from_text("unchecked.s", text)?;
//! let report = &kopsc::check(&object)[0];
//! assert_eq!(report.verdict, kopsc::Verdict::Rejected);
//! assert_eq!(report.diagnostics[0].location.line, Some(2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod as_linux;
mod branch_profile;
mod compile;
mod cpu;
pub mod equivalence;
mod header;
mod input;
pub mod inspect;
pub mod kernel;
mod lint;
pub mod load;
mod locate;
mod page;
mod path;
mod render;
mod report;
mod runnable;
mod seal;
mod sign;
mod text;
mod verify;
mod vouch;
mod witness;

pub use as_linux::LinuxReport;
pub use branch_profile::{BadProfile, BranchProfile, StaleProfile};
pub use compile::{CompileError, Compiled, Emit, Level, Options, Progress, codegen, compile};
pub use header::Header;
pub use input::{InputError, Selection, read_file, read_object, read_object_for};
pub use kopsc_elf::Object;
pub use kopsc_platform::{Arch, Cpu, Linux};
pub use kopsc_recognizer::{Choice, Idiom, Policy};
pub use kopsc_sfi::{GuardCounts, Sandbox};
pub use lint::Lint;
pub use page::Page;
pub use path::{Branch, PathEntry, PathLine, PathValue, explain};
pub use report::{Diagnostic, InlinedCall, Location, Note, ProgramReport, Severity, Verdict};
pub use runnable::Unrunnable;
pub use sign::{SignError, Signer};
pub use text::{printable, printable_json};
pub use verify::{CheckOptions, Refusal, Verified, check, check_with, verify};
pub use witness::{Witness, WitnessError, ensure_solver, find_witnesses};
