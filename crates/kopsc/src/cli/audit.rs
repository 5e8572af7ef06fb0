//! `kopsc audit`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use kopsc::printable;
use kopsc_audit::{Audited, Refusal, Violation};
use kopsc_elf::CodeClaims;
use serde::Serialize;

use super::common::{Format, Outcome};
use super::equivalence::{self, AgainstArgs, Equivalence};
use super::verdicts;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A module that kopsc wrote
    #[arg(value_name = "MODULE")]
    path: PathBuf,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    against: AgainstArgs,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let path = args.path.display().to_string();
    let bytes = kopsc::read_file(&args.path).with_context(|| path.clone())?;
    let audited = match kopsc_audit::audit_module(&bytes) {
        Ok(audited) => Ok(audited),
        Err(Refusal::Violation(violation)) => Err(violation),
        Err(Refusal::Unreadable(error)) => return Err(error).context(path),
    };
    let equivalence = audited.as_ref().map_or(Ok(None), |it| args.against.compare(&bytes, it))?;
    let verdict = match &equivalence {
        _ if audited.is_err() => "failed",
        Some(found) => equivalence::verdict(found),
        None => "passed",
    };
    let report = Report {
        version: 1,
        path,
        verdict,
        violation: audited.as_ref().err(),
        module: audited.as_ref().ok().map(Module::new),
        equivalence,
    };
    match args.format {
        Format::Human => report.print(&mut io::stdout().lock())?,
        Format::Json => verdicts::print_document(&report)?,
    }
    Ok(if verdict == "passed" { Outcome::Fine } else { Outcome::Refused })
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    path: String,
    verdict: &'static str,
    violation: Option<&'a Violation>,
    module: Option<Module<'a>>,
    equivalence: Option<Equivalence>,
}

/// What is known of a module that has passed.
#[derive(Serialize)]
struct Module<'a> {
    arch: &'static str,
    cpu_features: Vec<&'static str>,
    functions: usize,
    code_bytes: usize,
    entries: Vec<Entry<'a>>,
    shown: Shown,
    claimed: Claimed,
}

/// What the code itself shows.
#[derive(Serialize)]
struct Shown {
    confined_accesses: u32,
    polls: usize,
    slots: usize,
}

/// What the audit has taken on the compiler's word.
#[derive(Serialize)]
struct Claimed {
    pointers: usize,
    probes: usize,
    bounded: usize,
    spilled: usize,
    loops: usize,
    slot_stores: usize,
}

impl Claimed {
    fn new(claims: &CodeClaims) -> Self {
        let pointers = claims.pointer_loads.iter().chain(&claims.pointer_stores);
        Self {
            pointers: BTreeSet::from_iter(pointers).len(),
            probes: claims.probes.len(),
            bounded: BTreeSet::from_iter(claims.bounded.iter().map(|it| it.0)).len(),
            spilled: claims.spilled.len(),
            loops: claims.loops.len(),
            slot_stores: claims.slot_stores.len(),
        }
    }
}

/// It leaves out the rows that count nothing.
fn print_counts(out: &mut impl Write, title: &str, rows: &[(usize, &str)]) -> io::Result<()> {
    let mut rows = rows.iter().filter(|row| row.0 > 0).peekable();
    if rows.peek().is_some() {
        writeln!(out, "{title}:")?;
    }
    rows.try_for_each(|(count, what)| writeln!(out, "  {what}: {count}"))
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    stack_bytes: u32,
}

impl<'a> Module<'a> {
    fn new(Audited { native, report, evidence, .. }: &'a Audited) -> Self {
        let entries = report.stack.iter().map(|(name, &stack_bytes)| Entry { name, stack_bytes });
        Self {
            arch: native.arch.name(),
            cpu_features: report.cpu_features.iter().copied().collect(),
            functions: native.functions.len(),
            code_bytes: native.text.len(),
            entries: entries.collect(),
            shown: Shown {
                confined_accesses: evidence.confined,
                polls: evidence.claims.polls.len(),
                slots: native.claims.tables.iter().map(|table| table.slots.len()).sum(),
            },
            claimed: Claimed::new(&evidence.claims),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { arch, functions, code_bytes, .. } = self;
        let cpu = [&[*arch], &self.cpu_features[..]].concat().join(", ");
        writeln!(out, "code: {code_bytes} bytes for {cpu}; functions: {functions}")?;
        for Entry { name, stack_bytes } in &self.entries {
            writeln!(out, "stack: {stack_bytes} bytes in {}", printable(name))?;
        }
        let Self { shown, claimed, .. } = self;
        let shown = [
            (shown.confined_accesses as usize, "confined heap accesses"),
            (shown.polls, "polls that a countdown leads to"),
            (shown.slots, "slots that unwinding releases"),
        ];
        print_counts(out, "shown from the code", &shown)?;
        let claimed = [
            (claimed.pointers, "accesses through a verified pointer"),
            (claimed.probes, "loads that a fault skips"),
            (claimed.bounded, "heap accesses at a bounded offset"),
            (claimed.spilled, "heap accesses whose guard was spilled"),
            (claimed.loops, "bounded loops"),
            (claimed.slot_stores, "stores that keep a slot up to date"),
        ];
        print_counts(out, "taken on the compiler's word", &claimed)
    }
}

impl Report<'_> {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        self.module.iter().try_for_each(|module| module.print(out))?;
        self.equivalence.iter().try_for_each(|it| equivalence::print(it, out))?;
        if let Some(violation) = self.violation {
            writeln!(out, "error: {}", printable(&violation.to_string()))?;
        }
        writeln!(out, "{}: audit {}", printable(&self.path), self.verdict)
    }
}
