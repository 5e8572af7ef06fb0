//! The audit of a module's file. It knows the format from `docs/module-format.md`, and shares with
//! the writer only the types of the two sections that are JSON.

mod code;
mod file;
mod kernel;
mod loader;

use kopsc_elf::{Claims, ClaimsSection, Description, Module, Native, NotAModule};

use self::file::File;
use crate::{Report, Violation};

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
    let mut native = code::read(&file, &description, claims(&file)?)?;
    let report = crate::audit(&native)?;
    check_needs(&description, &native, &report)?;
    kernel::check(&file, &native, &report)?;
    loader::check(&file, &description)?;
    native.stubs = description.programs.iter().map(|program| program.needs.clone()).collect();
    (native.frames, native.only_called) = (report.frames.clone(), report.only_called.clone());
    Ok(Audited { description, native, report })
}

fn claims(file: &File) -> Result<ClaimsSection, NotAModule> {
    let damaged = |why: String| NotAModule::Damaged(format!("`{}` {why}", Claims::SECTION));
    let unreadable = |error| damaged(format!("is unreadable: {error}"));
    let json = file.claims.ok_or_else(|| damaged("is missing".into()))?;
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice(json).map_err(unreadable)? {
        Versioned { version: Claims::VERSION } => serde_json::from_slice(json).map_err(unreadable),
        Versioned { version } => Err(damaged(format!(
            "has version {version}, and only version {} is known",
            Claims::VERSION
        ))),
    }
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
