//! `kopsc audit`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use kopsc::printable;
use kopsc_audit::{Audited, Refusal, Violation};
use serde::Serialize;

use super::common::{Format, Outcome};
use super::verdicts;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A module that kopsc wrote
    #[arg(value_name = "MODULE")]
    path: PathBuf,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let path = args.path.display().to_string();
    let bytes = kopsc::read_file(&args.path).with_context(|| path.clone())?;
    let audited = match kopsc_audit::audit_module(&bytes) {
        Ok(audited) => Ok(audited),
        Err(Refusal::Violation(violation)) => Err(violation),
        Err(Refusal::Unreadable(error)) => return Err(error).context(path),
    };
    let report = Report {
        version: 1,
        path,
        verdict: if audited.is_ok() { "passed" } else { "failed" },
        violation: audited.as_ref().err(),
        module: audited.as_ref().ok().map(Module::new),
    };
    match args.format {
        Format::Human => report.print(&mut io::stdout().lock())?,
        Format::Json => verdicts::print_document(&report)?,
    }
    Ok(if audited.is_ok() { Outcome::Fine } else { Outcome::Refused })
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    path: String,
    verdict: &'static str,
    violation: Option<&'a Violation>,
    module: Option<Module<'a>>,
}

/// What is known of a module that has passed.
#[derive(Serialize)]
struct Module<'a> {
    arch: &'static str,
    cpu_features: Vec<&'static str>,
    functions: usize,
    code_bytes: usize,
    entries: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    stack_bytes: u32,
}

impl<'a> Module<'a> {
    fn new(Audited { native, report, .. }: &'a Audited) -> Self {
        let entries = report.stack.iter().map(|(name, &stack_bytes)| Entry { name, stack_bytes });
        Self {
            arch: native.arch.name(),
            cpu_features: report.cpu_features.iter().copied().collect(),
            functions: native.functions.len(),
            code_bytes: native.text.len(),
            entries: entries.collect(),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { arch, functions, code_bytes, .. } = self;
        let cpu = [&[*arch], &self.cpu_features[..]].concat().join(", ");
        writeln!(out, "code: {code_bytes} bytes for {cpu}; functions: {functions}")?;
        for Entry { name, stack_bytes } in &self.entries {
            writeln!(out, "stack: {stack_bytes} bytes in {}", printable(name))?;
        }
        Ok(())
    }
}

impl Report<'_> {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        self.module.iter().try_for_each(|module| module.print(out))?;
        if let Some(violation) = self.violation {
            writeln!(out, "error: {}", printable(&violation.to_string()))?;
        }
        writeln!(out, "{}: audit {}", printable(&self.path), self.verdict)
    }
}
