//! The path from a program's entry to a fault, by source line.

mod fold;

use std::collections::HashMap;
use std::time::Instant;

use kopsc_elf::Program;
use kopsc_isa::{Insn, InsnId, Reg};
use kopsc_verifier::PathStep;
use serde::Serialize;

use self::fold::Run;
use crate::locate::Locator;
use crate::{Location, Object, ProgramReport};

/// One part of a path.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum PathEntry {
    /// The program runs a line.
    Line(Box<PathLine>),
    /// It repeats the lines just before, this many times, which are left out.
    Rounds {
        /// How many times.
        count: usize,
    },
    /// It runs lines that are left out, to keep the path short.
    Skipped {
        /// How many.
        count: usize,
    },
}

/// A line on a path, up to its first branch that could go either way.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PathLine {
    /// The line, and the first of the instructions.
    #[serde(flatten)]
    pub location: Location,
    /// How many calls deep it runs, with those that are inlined.
    pub depth: usize,
    /// The branch that ends it.
    pub branch: Option<Branch>,
    /// What it sets or learns.
    pub values: Vec<PathValue>,
}

/// The way that a branch goes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Branch {
    /// Whether the instruction jumps. The compiler may have reversed the source's condition.
    pub taken: bool,
    /// Where the path goes on.
    pub to: Location,
}

/// What a variable, an expression or a register may hold after a line.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PathValue {
    /// Its name.
    pub name: String,
    /// Its values, in words.
    pub value: String,
}

/// As [`check`](crate::check), but each error has its [`path`](crate::Diagnostic::path).
pub fn explain(object: &Object) -> Vec<ProgramReport> {
    let report = |program| {
        let start = Instant::now();
        let faults = kopsc_verifier::paths(object, program);
        let findings = faults.iter().map(|(finding, _)| finding.clone());
        let mut report = ProgramReport::new(program, findings, start.elapsed());
        for (diagnostic, (_, steps)) in report.diagnostics.iter_mut().zip(&faults) {
            diagnostic.path = Some(entries(program, steps));
        }
        report
    };
    object.programs.iter().map(report).collect()
}

fn entries(program: &Program, steps: &[PathStep]) -> Vec<PathEntry> {
    let mut locator = Locator::new(program);
    let mut sources = HashMap::new();
    let mut line = |step: &PathStep| {
        let nearest = || program.sources.source(locator.nearest_with_line(step.at));
        let source = *sources.entry(step.at).or_insert_with(nearest);
        (step.depth, source.map(|source| (&source.file, source.line)).ok_or(step.at))
    };
    let lines: Vec<_> = steps.chunk_by(|a, b| !a.is_fork && line(a) == line(b)).collect();
    let starts: Vec<_> = lines.iter().map(|steps| (steps[0].at, steps[0].depth)).collect();
    let entry = |run| match run {
        Run::One(index) => {
            let next = starts.get(index + 1).map(|start| start.0);
            PathEntry::Line(PathLine::new(&mut locator, lines[index], next).into())
        }
        Run::Rounds(count) => PathEntry::Rounds { count },
        Run::Skipped(count) => PathEntry::Skipped { count },
    };
    let mut entries: Vec<_> = fold::fold(&starts).into_iter().map(entry).collect();
    skip_landings(&mut entries);
    entries
}

/// A branch often lands on instructions of its own line that do nothing to show. It is then said to
/// go to the line after those.
fn skip_landings(entries: &mut Vec<PathEntry>) {
    for at in (0..entries.len()).rev() {
        if let [PathEntry::Line(fork), PathEntry::Line(landing), PathEntry::Line(next), ..] =
            &mut entries[at..]
            && let Some(branch) = &mut fork.branch
            && landing.location.place() == fork.location.place()
            && landing.branch.is_none()
            && landing.values.is_empty()
        {
            branch.to = next.location.clone();
            entries.remove(at + 1);
        }
    }
}

impl PathLine {
    fn new(locator: &mut Locator, steps: &[PathStep], next: Option<InsnId>) -> Self {
        let location = locator.locate(steps[0].at);
        let mut values: Vec<PathValue> = Vec::new();
        for step in steps {
            for (reg, value) in &step.changed {
                let Some(name) = name(locator, step, *reg) else { continue };
                // The address of a variable says more than its offset.
                let address = locator.stack_address(step.at.next(), *reg);
                values.retain(|earlier| earlier.name != name);
                values.push(PathValue { name, value: address.unwrap_or_else(|| value.clone()) });
            }
        }
        let taken = steps.last().filter(|step| step.is_fork).and_then(|step| step.taken);
        let branch = taken.zip(next).map(|(taken, to)| Branch { taken, to: locator.locate(to) });
        Self { depth: steps[0].depth + location.inlined.len(), location, branch, values }
    }
}

/// A value with no name is a step in a calculation, and is left out where there is source to show.
fn name(locator: &mut Locator, step: &PathStep, reg: Reg) -> Option<String> {
    let (location, insn) = (locator.locate(step.at), locator.insn(step.at)?);
    let Some(line) = location.source_text() else { return Some(reg.to_string()) };
    let after = match insn {
        Insn::Branch { .. } => step.at,
        _ if locator.insn(step.at.next()) == Some(Insn::Filler) => step.at.next().next(),
        _ => step.at.next(),
    };
    let result = match insn {
        Insn::Load { address, .. } if address.base != Reg::FP && location.is_exact => {
            location.expression().map(Into::into)
        }
        Insn::CallHelper(_) | Insn::CallKernel(_) => {
            location.expression().and_then(|call| Some(format!("{}()", call.split_once('(')?.0)))
        }
        _ => None,
    };
    locator.variable(after, reg, line).or(result)
}
