//! `kopsc check`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::ci::baseline::Baseline;
use super::ci::{github, sarif};
use super::common::{ObjectArgs, Outcome, ensure_read, ensure_witnesses, note};
use super::inputs::{self, Input, Shard};
use super::levels::{LevelArgs, Levels};
use super::parallel::Jobs;
use super::verdicts::{self, ObjectReport};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// For people
    #[default]
    Human,
    /// For programs
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// Annotations, for GitHub Actions
    Github,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// eBPF objects, C files, folders to search for objects named `*.o`, or `@FILE` with one a line
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    object: ObjectArgs,

    /// Give the verdict of this release of Linux (6.1 or 6.12) instead of kopsc's own
    #[arg(long, value_name = "VERSION")]
    as_linux: Option<kopsc::Linux>,

    /// Search for an input that triggers each fault, and print the command that shows it
    #[arg(long)]
    witness: bool,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    jobs: Jobs,

    /// Check only one of N parts of the files, such as 2/4
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,

    /// Fail only on findings that this file does not list
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Make the baseline list the findings of this run, instead of failing on them
    #[arg(long, requires = "baseline")]
    update_baseline: bool,

    #[command(flatten)]
    levels: LevelArgs,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let config = args.object.config()?;
    let levels = Levels::new(&args.levels, &config.lints)?;
    let read = |path| Baseline::read(path, config.root(), args.object.program.as_deref());
    let mut baseline = args.baseline.as_deref().map(read).transpose()?;
    let kernel = Arc::new(args.object.kernel()?);
    let mut options = kopsc::CheckOptions::default();
    options.as_linux = args.as_linux;
    if args.witness {
        ensure_witnesses()?;
    }
    let mut inputs = inputs::expand(&args.paths, config);
    // A list or a folder that cannot be read may have held files of any shard.
    inputs.retain(|input| input.problem.is_some() || args.shard.is_none_or(|it| it.holds(input)));

    let check = |Input { path, problem }: &Input| {
        let read = || args.object.read(path, &kernel).map_err(|error| error.to_string());
        let object = match problem.clone().map_or_else(read, Err) {
            Ok(object) => object,
            Err(error) => return ObjectReport::unreadable(path, error),
        };
        let report = ObjectReport::new(path, &object, kopsc::check_with(&object, &options));
        #[cfg(feature = "z3")]
        if args.witness {
            let (mut programs, words) = (report.programs, args.object.words(path));
            let error = kopsc::find_witnesses(&object, &mut programs, &words).err();
            return ObjectReport { programs, error: error.map(|it| it.to_string()), ..report };
        }
        report
    };
    let (mut reports, mut is_noted) = (Vec::new(), false);
    args.jobs.run(&inputs, false, check, |mut report| {
        ensure_read(&kernel)?;
        if report.own_types && !std::mem::replace(&mut is_noted, true) {
            verdicts::note_own_types();
        }
        report.programs.iter_mut().for_each(|program| levels.apply(program));
        baseline.iter_mut().for_each(|baseline| baseline.mark(&mut report));
        args.format.print_one(&report)?;
        reports.push(report);
        Ok(())
    })?;
    args.format.print_all(&reports, baseline.is_some())?;

    let outcome = reports.iter().map(ObjectReport::outcome).max().unwrap_or(Outcome::Fine);
    let Some(baseline) = baseline else { return Ok(outcome) };
    note(baseline.summary());
    if args.update_baseline {
        baseline.write()?;
    }
    Ok(if args.update_baseline && outcome == Outcome::Refused { Outcome::Fine } else { outcome })
}

impl Format {
    /// Prints what need not wait for the other files.
    fn print_one(self, report: &ObjectReport) -> io::Result<()> {
        match self {
            Self::Human => report.print(),
            Self::Github => github::print(report),
            Self::Sarif => report.print_error(),
            Self::Json => Ok(()),
        }
    }

    fn print_all(self, reports: &[ObjectReport], has_baseline: bool) -> io::Result<()> {
        match self {
            Self::Human if reports.len() == 1 => Ok(()),
            Self::Human | Self::Github => verdicts::note_totals(reports),
            Self::Json => verdicts::print_json(reports),
            Self::Sarif => verdicts::print_document(&sarif::log(reports, has_baseline)),
        }
    }
}
