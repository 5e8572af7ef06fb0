//! The audit of a module's file. It knows the format from `docs/module-format.md`, and shares with
//! the writer only the types of the two sections that are JSON.

mod claims;
mod code;
mod file;
mod kernel;
mod loader;
mod probes;

use kopsc_elf::{Description, Module, Native, NotAModule};
use kopsc_platform::Import;
use kopsc_platform::heap::MIN_SPAN;

use self::file::File;
use crate::{Evidence, Heap, Report, Violation};

/// A module that has passed.
#[derive(Clone, Debug)]
pub struct Audited {
    /// What it says of itself.
    pub description: Description,
    /// Its code, as the kernel and the loader would link it. A function has the name of its symbol,
    /// less the module's. There are no origins.
    pub native: Native,
    /// What the audit has found.
    pub report: Report,
    /// What it has shown of accesses and cycles, and which of the module's claims it needed.
    pub evidence: Evidence,
}

/// Why a file has not passed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It could not be audited.
    #[error(transparent)]
    Unreadable(#[from] NotAModule),
    /// It must not be loaded.
    #[error(transparent)]
    Violation(#[from] Violation),
}

/// Checks the code of a module, and all that the kernel and the loader are told of that code.
pub fn audit_module(bytes: &[u8]) -> Result<Audited, Refusal> {
    let description = Module::read(bytes)?.description;
    let file = File::parse(bytes, description.arch)?;
    let mut native = code::read(&file, &description, claims::read(&file)?)?;
    // The loader reserves this much for any heap.
    let heap = description
        .heap
        .as_ref()
        .map(|it| Heap { storage: Import::Storage(it.map), span: MIN_SPAN });
    let auditor = crate::walk_sealed(&native)?;
    let report = crate::report(&auditor);
    // This bounds the frames, and with them the work of following values.
    check_needs(&description, &native, &report)?;
    let evidence = crate::flow::check(&auditor, heap)?;
    claims::check(&native, &evidence.claims)?;
    kernel::check(&file, &native, &report)?;
    loader::check(&file, &description)?;
    probes::check(&auditor, &description)?;
    native.stubs = description.programs.iter().map(|program| program.needs.clone()).collect();
    (native.frames, native.only_called) = (report.frames.clone(), report.only_called.clone());
    Ok(Audited { description, native, report, evidence })
}

/// Checks the stack of each entry against its hook, and the CPU against the description.
fn check_needs(module: &Description, native: &Native, report: &Report) -> Result<(), Violation> {
    for function in &native.functions {
        let Some(name) = &function.entry_of else { continue };
        let here = |problem| Violation::new(function, 0, problem);
        let program = function.program().and_then(|index| module.programs.get(index));
        let program = program.ok_or_else(|| here("is an entry of no program"))?;
        if report.stack[name] > program.hook.max_native_stack() {
            return Err(here("takes more stack than its hook allows"));
        }
    }
    let is_listed = |flag: &&str| module.cpu_features.iter().any(|listed| listed == flag);
    match report.cpu_features.iter().all(is_listed) {
        true => Ok(()),
        false => Err(Violation::outside(".text", 0, "needs more of a CPU than the module says")),
    }
}
