//! `cargo xtask hunt`: holds every engine to the interpreter on generated programs, and shrinks
//! what fails. docs/hunting.md has the method.

mod addresses;
mod case;
mod difference;
mod engines;
mod fixture;
mod guest;
mod hunter;
mod join;
mod linux;
mod native;
mod script;
mod shrink;
mod subject;
mod tally;

use std::num::NonZero;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use case::Case;
use engines::{Name, Symptom, Verdict};
use fastrand::Rng;
use hunter::{Batch, Field, Hunter, Judge, Trial};
use kopsc::printable;
use subject::Plant;
use tally::Tally;

/// The seeds from one multiple of this to the next share their flags, and mostly a module.
const BATCH: u64 = 32;
/// The same for the seeds that share the boots of guests, and after which the record is written.
const ROUND: u64 = 4096;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Try these fixtures with every choice of flags, in the place of seeds
    #[arg(value_name = "FILE", conflicts_with_all = ["seeds", "record", "out", "max_failures"])]
    files: Vec<PathBuf>,

    /// The seeds to try, without the last
    #[arg(long, value_name = "FIRST..END", default_value = "0..1024", value_parser = range)]
    seeds: Range<u64>,

    /// What to compare with the interpreter. There are also x86_64-jit and aarch64-jit
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(default_value = "x86_64-O1,x86_64-O2,aarch64-O1,aarch64-O2")]
    engines: Vec<Name>,

    /// Keep the summary in this file, and go on after the seeds that it has
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Where fixtures go [default: fixtures/hunt]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Shrink this many failures, and then stop at the end of the round
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    max_failures: usize,

    /// Compile one operation as another, to see whether the hunt notices
    #[arg(long, value_name = "FROM=TO", conflicts_with = "record")]
    plant: Option<Plant>,

    /// Say why each program is skipped
    #[arg(long)]
    list: bool,

    /// Only print the program of this seed, as a fixture
    #[arg(long, value_name = "SEED", exclusive = true)]
    print: Option<u64>,

    /// The number of threads [default: one for each CPU]
    #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..))]
    jobs: Option<u8>,
}

fn range(text: &str) -> Result<Range<u64>, &'static str> {
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.filter(|it| !it.is_empty()).ok_or("give a number and a larger one, such as `0..1000`")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if let Some(case) = args.print.map(Case::of_seed).transpose()? {
        print!("{}", case.fixture(&[&case.name])?);
        return Ok(ExitCode::SUCCESS);
    }
    let engines = Vec::from_iter(Name::all().filter(|name| args.engines.contains(name)));
    let mut tally = Tally::new(args.seeds.start, engines.iter().map(Name::to_string));
    if let Some(path) = &args.record {
        tally = tally.resumed(path).with_context(|| path.display().to_string())?;
    }
    let fixtures = args.files.iter().map(|path| Case::read(path)).collect::<Result<Vec<_>>>()?;
    let field = Field::new(&engines, args.plant.clone())?;
    let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
    let mut hunter = Hunter::new(&field, args.jobs.map_or(cpus, usize::from))?;
    if fixtures.is_empty() {
        search(args, &mut hunter, &mut tally)?;
    } else {
        replay(&fixtures, &mut hunter, &mut tally)?;
    }
    println!("{tally}");
    match tally.idle_engine() {
        _ if !tally.failures.is_empty() => Ok(ExitCode::FAILURE),
        Some(engine) => bail!("no program has run on {}", printable(engine)),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// Cuts a range at the multiples of `size`.
fn cut(seeds: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    let from = move |start: u64| {
        let end = (start - start % size).saturating_add(size).min(seeds.end);
        (start < end).then_some(start..end)
    };
    std::iter::successors(from(seeds.start), move |last| from(last.end))
}

/// A seed gets the same flags whatever range it is in.
fn batch<'a>(field: &'a Field, seeds: &Range<u64>) -> Result<Batch<'a>> {
    let mut rng = Rng::with_seed(seeds.start / BATCH);
    // Some choices of `-O2` hold for a whole module, and any one program can force them.
    let module_size = if rng.u8(..8) == 0 { 1 } else { BATCH as usize };
    let pick = |all: &'a Vec<_>| &all[rng.clone().usize(..all.len())];
    let cases = seeds.clone().map(Case::of_seed).collect::<Result<_>>()?;
    Ok(Batch { cases, compilers: field.compilers.iter().map(pick).collect(), module_size })
}

fn search(args: &Args, hunter: &mut Hunter, tally: &mut Tally) -> Result<()> {
    let folder = args.out.clone().unwrap_or(crate::host::workspace().join("fixtures/hunt"));
    let (field, mut failures) = (hunter.field, 0);
    tally.failures.iter().for_each(|line| println!("{}", printable(line)));
    for round in cut(tally.seeds.end..args.seeds.end, ROUND) {
        eprintln!("trying seeds {round:?}");
        let (start, batches) = (Instant::now(), Vec::from_iter(cut(round.clone(), BATCH)));
        let trials = hunter.try_all(&batches, |seeds| batch(field, seeds))?;
        (tally.seeds.end, tally.seconds) =
            (round.end, tally.seconds + start.elapsed().as_secs_f64());
        for trial in &trials {
            let Some(failure) = note(trial, args.list, tally) else { continue };
            failures += 1;
            if failures <= args.max_failures && failure.1 != Symptom::InCompany {
                match fixture::make(hunter, &trial.case, failure, &folder)? {
                    Some(path) => println!("  shrunk to {}", printable(&path.to_string_lossy())),
                    None => println!("  it does not fail again"),
                }
            }
        }
        if let Some(path) = &args.record {
            tally.save(path).with_context(|| path.display().to_string())?;
        }
        if failures >= args.max_failures.max(1) {
            break;
        }
    }
    Ok(())
}

fn replay(fixtures: &[Case], hunter: &mut Hunter, tally: &mut Tally) -> Result<()> {
    let field = hunter.field;
    let batch = |case: &Case| {
        let compilers = field.compilers.iter().flatten().collect();
        Ok(Batch { cases: vec![case.clone()], compilers, module_size: 1 })
    };
    for mut trial in hunter.try_all(fixtures, batch)? {
        // A fixture that does not run would pass for ever. Only Linux may pass one over.
        for (_, verdict) in trial.verdicts.iter_mut().filter(|it| !matches!(it.0, Judge::Jit(_))) {
            if let Verdict::Skipped(reason, detail) = verdict {
                *verdict = Verdict::Fails(Symptom::Uncompiled, format!("{reason}: {detail}"));
            }
        }
        note(&trial, true, tally);
    }
    Ok(())
}

/// Counts a trial's verdicts. Prints and gives the first that is a failure.
fn note<'a>(trial: &Trial<'a>, lists: bool, tally: &mut Tally) -> Option<(Judge<'a>, Symptom)> {
    let (Case { name, family, .. }, mut first) = (&trial.case, None);
    for &(judge, ref verdict) in &trial.verdicts {
        tally.count(&judge.name(), family, verdict);
        let line = |word, detail: &str| format!("{word} {name} on {}: {detail}", judge.describe());
        match verdict {
            Verdict::Skipped(reason, detail) if lists => {
                let line = line("skipped", &format!("{reason}: {detail}"));
                println!("{}", printable(line.trim_end_matches([':', ' '])));
            }
            Verdict::Fails(symptom, detail) if first.is_none() => {
                println!("{}", printable(&line("FAILED", detail)));
                tally.failures.push(line("FAILED", detail));
                first = Some((judge, *symptom));
            }
            _ => {}
        }
    }
    first
}
