//! `kopsc dump`.

use std::io::{self, Write};
use std::path::PathBuf;

use kopsc::inspect::{Dump, Totals};
use kopsc::{Verdict, printable};
use serde::Serialize;

use super::common::{Format, Outcome, use_color};
use super::dumps::{BuildArgs, Builder};
use super::failure::with_causes;
use super::inputs::{self, Input};
use super::parallel::Jobs;
use super::verdicts;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// eBPF objects, modules, C files, folders to search for objects, or `@FILE` with one a line
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Print only the sizes and the totals by idiom
    #[arg(long)]
    totals: bool,

    #[command(flatten)]
    build: BuildArgs,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    jobs: Jobs,
}

#[derive(Serialize)]
struct Document {
    version: u32,
    objects: Vec<Entry>,
    totals: Totals,
}

/// The dump of one file, or why it has none.
#[derive(Serialize)]
struct Entry {
    path: String,
    error: Option<String>,
    #[serde(flatten)]
    dump: Option<Dump>,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let builder = Builder::new(&args.build, None)?;
    let inputs = inputs::expand(&args.paths, args.build.object.config()?);
    let work = |Input { path, problem }: &Input| {
        let dump = || builder.dump(path).map_err(|error| with_causes(&error));
        let dump = problem.clone().map_or_else(dump, Err);
        let error = dump.as_ref().err().cloned();
        Entry { path: path.display().to_string(), error, dump: dump.ok() }
    };
    let mut objects = Vec::new();
    args.jobs.run(&inputs, false, work, |mut entry| {
        builder.ensure_kernel()?;
        if args.format == Format::Human {
            entry.print(args.totals)?;
        }
        if args.totals || args.format == Format::Human {
            let programs = entry.dump.iter_mut().flat_map(|dump| &mut dump.programs);
            programs.for_each(|program| program.functions.clear());
        }
        objects.push(entry);
        Ok(())
    })?;
    builder.print_notes();

    let outcome = objects.iter().map(Entry::outcome).max().unwrap_or(Outcome::Fine);
    let dumps = || objects.iter().filter_map(|entry| entry.dump.as_ref());
    let totals: Totals = dumps().map(|dump| &dump.totals).sum();
    match args.format {
        Format::Json => verdicts::print_document(&Document { version: 1, objects, totals })?,
        Format::Human if dumps().next().is_none() => {}
        Format::Human => {
            let gap = if args.totals { "\n" } else { "" };
            write!(io::stdout(), "{gap}{}", totals.render(use_color()))?;
        }
    }
    Ok(outcome)
}

impl Entry {
    fn outcome(&self) -> Outcome {
        match &self.dump {
            None => Outcome::Failed,
            Some(dump) if dump.programs.iter().all(|it| it.verdict == Verdict::Accepted) => {
                Outcome::Fine
            }
            Some(_) => Outcome::Refused,
        }
    }

    fn print(&self, is_brief: bool) -> io::Result<()> {
        let say = |kind, text| {
            writeln!(io::stderr(), "{kind}: {}", printable(&format!("{}: {text}", self.path)))
        };
        self.error.iter().try_for_each(|error| say("error", error))?;
        let Some(dump) = &self.dump else { return Ok(()) };
        dump.notes.iter().try_for_each(|note| say("note", note))?;
        let render = if is_brief { Dump::render_summary } else { Dump::render };
        io::stdout().write_all(render(dump, &self.path, use_color()).as_bytes())
    }
}
