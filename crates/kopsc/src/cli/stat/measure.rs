//! Verifies objects, and makes a row of each program.

use std::sync::Arc;

use anyhow::Result;
use kopsc::kernel::LazyKernel;
use kopsc::{InputError, LinuxReport, ProgramReport, Verdict};
use kopsc_elf::Program;
use kopsc_platform::Attach;
use serde::Serialize;

use super::Args;
use super::column::Column;
use super::filter::Filters;
use super::row::{Cell, Row};
use crate::cli::common::note;
use crate::cli::common::{Outcome, ensure_read};
use crate::cli::inputs::{self, Input};
use crate::cli::verdicts::{self, ObjectReport};

/// What came of one file or of all.
#[derive(Default)]
pub struct Measured {
    pub rows: Vec<Row>,
    files: usize,
    skipped_files: usize,
    skipped_programs: usize,
}

impl Measured {
    /// The line that ends veristat's table.
    pub fn summary(&self) -> String {
        format!(
            "Done. Processed {} files, {} programs. Skipped {} files, {} programs.",
            self.files,
            self.rows.len(),
            self.skipped_files,
            self.skipped_programs
        )
    }
}

pub fn measure(args: &Args, filters: &Filters) -> Result<(Measured, Outcome)> {
    let inputs = inputs::expand(&args.paths, args.object.config()?);
    let kernel = Arc::new(args.object.kernel()?);
    let (mut all, mut outcome, mut is_noted) = (Measured::default(), Outcome::Fine, args.quiet);
    let work = |input: &Input| measure_file(args, filters, &kernel, input);
    args.jobs.run(&inputs, args.quiet, work, |(one, report)| {
        ensure_read(&kernel)?;
        all.rows.extend(one.rows);
        all.files += one.files;
        all.skipped_files += 1 - one.files;
        all.skipped_programs += one.skipped_programs;
        let Some(report) = report else { return Ok(()) };
        if report.own_types && !std::mem::replace(&mut is_noted, true) {
            verdicts::note_own_types();
        }
        outcome = outcome.max(report.outcome());
        report.print_error()?;
        if !args.quiet {
            note_refusals(&report);
        }
        Ok(())
    })?;
    Ok((all, outcome))
}

/// A file that is skipped for no fault of its own has no report.
fn measure_file(
    args: &Args,
    filters: &Filters,
    kernel: &Arc<LazyKernel>,
    Input { path, problem }: &Input,
) -> (Measured, Option<ObjectReport>) {
    let unreadable = |error| (Measured::default(), Some(ObjectReport::unreadable(path, error)));
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    if let Some(problem) = problem {
        return unreadable(problem.clone());
    }
    if !filters.pass_name(&file, None) || inputs::is_for_another_machine(path) {
        return Default::default();
    }
    let mut object = match args.object.read(path, kernel) {
        Ok(object) => object,
        Err(error) if matches!(error.downcast_ref(), Some(InputError::NoPrograms)) => {
            return Default::default();
        }
        Err(error) => return unreadable(error.to_string()),
    };
    let before = object.programs.len();
    object.programs.retain(|program| filters.pass_name(&file, Some(&program.name)));
    let mut options = kopsc::CheckOptions::default();
    options.as_linux = args.as_linux;
    let reports = kopsc::check_with(&object, &options);
    let rows = object.programs.iter().zip(&reports).map(|(it, report)| row(&file, it, report));
    let skipped_programs = before - reports.len();
    let measured = Measured { rows: rows.collect(), files: 1, skipped_files: 0, skipped_programs };
    (measured, Some(ObjectReport::new(path, &object, reports)))
}

fn row(file: &str, program: &Program, report: &ProgramReport) -> Row {
    let number =
        |n: Option<u64>| n.and_then(|n| n.try_into().ok()).map_or(Cell::Absent, Cell::Number);
    let linux = |field: fn(&LinuxReport) -> u32| report.linux.as_ref().map(|it| field(it).into());
    let mut row = Row::default();
    row[Column::File] = Cell::Text(file.into());
    row[Column::Program] = Cell::Text(report.name.clone());
    row[Column::Verdict] = Cell::Verdict(report.verdict == Verdict::Accepted);
    row[Column::Duration] = number(Some(report.time_us));
    row[Column::Insns] = number(linux(|it| it.insns_processed).or(report.work));
    row[Column::States] = number(linux(|it| it.total_states));
    row[Column::PeakStates] = number(linux(|it| it.peak_states));
    row[Column::MaxStatesPerInsn] = number(linux(|it| it.max_states_per_insn));
    row[Column::Stack] = number(linux(|it| it.stack_depth));
    row[Column::Size] = number(Some(program.slots.len() as u64));
    row[Column::ProgramType] = name(program.hook.map(|hook| hook.program_type));
    row[Column::AttachType] =
        name(program.hook.map(|it| it.attach).filter(|&it| it != Attach::None));
    row
}

/// The serialised names of types are libbpf's.
fn name(value: impl Serialize) -> Cell {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => Cell::Text(name),
        _ => Cell::Absent,
    }
}

/// A table has no room for the reason, nor for `unsupported` beside `failure`.
fn note_refusals(report: &ObjectReport) {
    for program in report.programs.iter().filter(|it| it.verdict != Verdict::Accepted) {
        let Some(cause) = program.diagnostics.first() else { continue };
        let (path, name) = (report.path.display(), &program.name);
        note(format!("{path}: {name}: {} ({})", cause.message, cause.code));
    }
}
