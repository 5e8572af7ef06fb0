//! Checks finished machine code from its bytes alone, sharing nothing with what emitted it.
//!
//! Following every path from each function's start, it shows that the code decodes, stays inside
//! its function, uses only general-purpose unprivileged instructions, branches only directly, calls
//! only its own functions and imports, returns as the kernel asks, and keeps its stack balanced
//! with nothing below the stack pointer. It measures the stack that each entry can take.
//! [`Import`](kopsc_platform::Import) states the rules for each architecture.
//!
//! Gates, polls and pads do leave their functions. They have rules of their own, in `sealed`.
//! [`audit_values`] adds what needs the values of registers, in `flow`.
//! [`audit_module`] starts from a file, and also checks what that tells the kernel and the loader.

mod arm64;
mod auditor;
mod flow;
mod module;
mod sealed;
mod summary;
mod x86;

use std::collections::{BTreeMap, BTreeSet};

use kopsc_elf::{Native, NativeFunction, Target};
use kopsc_platform::Import;

use crate::auditor::Auditor;
pub use crate::flow::{Evidence, Heap};
pub use crate::module::{Audited, Refusal, audit_module};
pub use crate::summary::{Site, SiteKind, Summary, reached};

/// What is wrong with an instruction, as the end of a sentence about it.
type Problem = &'static str;

const BAD_TRANSFER: Problem = "transfers control in a way that kernel code may not";
const OUTSIDE: Problem = "is outside the function, yet can be reached";
const NO_LANDING_PAD: Problem = "is an entry without a landing pad";

/// What the code needs of the machine that runs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// For each program, the most stack that its own functions take, with their return addresses
    /// and with the callbacks that they hand to helpers.
    pub stack: BTreeMap<String, u32>,
    /// The CPU features beyond the baseline, by their names in `/proc/cpuinfo`.
    pub cpu_features: BTreeSet<&'static str>,
    /// For [`Native::frames`].
    pub frames: Vec<kopsc_elf::FrameRun>,
    /// For [`Native::only_called`].
    pub only_called: Vec<u32>,
}

/// Code that must not run in a kernel.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, thiserror::Error)]
#[error("{function}+{offset:#x} {problem}")]
pub struct Violation {
    /// The function's symbol, or the name of a section.
    pub function: String,
    /// The instruction's offset in it.
    pub offset: u32,
    /// What is wrong.
    pub problem: &'static str,
}

impl Violation {
    fn new(function: &NativeFunction, offset: u32, problem: Problem) -> Self {
        Self { function: function.name.clone(), offset, problem }
    }

    /// In a section, or at a symbol that is no function's.
    fn outside(name: &str, offset: u32, problem: Problem) -> Self {
        Self { function: name.into(), offset, problem }
    }

    /// At an offset in the text.
    pub fn at(native: &Native, offset: u32, problem: Problem) -> Self {
        match holder(native, offset.into()).map(|index| &native.functions[index]) {
            Some(function) => Self::new(function, offset - function.offset, problem),
            None => Self::outside(".text", offset, problem),
        }
    }
}

/// Why the visit of an instruction failed.
enum Failure {
    Here(Problem),
    /// In a function that it refers to.
    Elsewhere(Violation),
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Here(problem)
    }
}

impl Failure {
    fn at(self, function: &NativeFunction, offset: u32) -> Violation {
        match self {
            Self::Here(problem) => Violation::new(function, offset, problem),
            Self::Elsewhere(violation) => violation,
        }
    }
}

/// The index of the function that has the byte at this offset in the text.
fn holder(native: &Native, at: i64) -> Option<usize> {
    let index = native.functions.partition_point(|it| i64::from(it.offset) <= at).checked_sub(1)?;
    let function = &native.functions[index];
    (at - i64::from(function.offset) < function.size.into()).then_some(index)
}

/// Checks the structure of all of the code.
pub fn audit(native: &Native) -> Result<Report, Violation> {
    Ok(report(&walk_sealed(native)?))
}

/// As [`audit`], and follows the values of all that an entry can reach. The code is safe only if the
/// claims of the evidence are true. `native` has an object table for each entry's gate.
pub fn audit_values(native: &Native, heap: Option<Heap>) -> Result<(Report, Evidence), Violation> {
    let auditor = walk_sealed(native)?;
    Ok((report(&auditor), flow::check(&auditor, heap)?))
}

fn walk_sealed(native: &Native) -> Result<Auditor<'_>, Violation> {
    let mut relocs = native.relocs.iter();
    if let Some(reloc) = relocs.find(|it| matches!(it.target, Target::Import(Import::Pad(_)))) {
        return Err(Violation::at(native, reloc.offset, "refers to a pad, and was not sealed"));
    }
    let auditor = Auditor::walk_all(native)?;
    sealed::check_whole(&auditor).map(|()| auditor)
}

fn report(auditor: &Auditor) -> Report {
    let native = auditor.native;
    let entries = native.functions.iter().enumerate().filter_map(|(index, function)| {
        Some((function.entry_of.clone()?, auditor.summary(index).stack))
    });
    let is_x86 = native.arch == kopsc_platform::Arch::X86_64;
    let frames = if is_x86 { x86::frames(auditor) } else { Vec::new() };
    let starts = native.functions.iter().map(|function| function.offset);
    let only_called = starts.filter(|&start| !auditor.taken.contains(&start.into())).collect();
    let cpu_features = auditor.cpu_features.clone();
    Report { stack: entries.collect(), cpu_features, frames, only_called }
}

/// Checks code that is yet to be sealed, and tells what each of [`Native::functions`] does.
pub fn survey(native: &Native) -> Result<Vec<Summary>, Violation> {
    Ok(Auditor::walk_all(native)?.into_summaries())
}
