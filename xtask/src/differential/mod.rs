//! `cargo xtask differential`: how many of the programs that Linux accepts compile and load, and
//! whether they do what the kernel's JIT does. docs/examples.md has the method.

mod build;
mod guest;
mod report;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kopsc::{Arch, Linux};

use crate::corpus::find;
use crate::corpus::table::{Row, Table};
use crate::kernel::{self, Kernel};
use build::Builder;
use report::{Outcome, Report};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Folders to search for eBPF objects named `*.o`
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,

    /// A table of Linux's verdicts. Only the programs that it accepts count [default: all count]
    #[arg(long, value_name = "FILE")]
    verdicts: Vec<PathBuf>,

    /// The guest's architecture: x86_64 or aarch64
    #[arg(long, default_value = "x86_64")]
    arch: Arch,

    /// kopsc's level
    #[arg(short = 'O', value_name = "LEVEL", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=2))]
    level: u8,

    /// How many inputs each program gets
    #[arg(long, value_name = "COUNT", default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..=1_000_000))]
    inputs: u32,

    /// Print a line for every program, and not only for those that fail
    #[arg(long)]
    list: bool,

    /// Stop a guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    timeout: u64,

    /// More flags for kopsc, such as `--cpu x86-64-v3`
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

/// An object, with those of its programs that count. Files with the same bytes are one subject.
struct Subject {
    paths: Vec<PathBuf>,
    bytes: Vec<u8>,
    programs: Vec<String>,
}

/// A module, with those of its subject's programs that it holds.
struct Unit<'a> {
    subject: &'a Subject,
    programs: &'a [String],
    module: PathBuf,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let subjects = subjects(args)?;
    ensure!(!subjects.is_empty(), "no program of these objects is one that Linux accepts");
    let kernel = Kernel::get(&kernel::Args { arch: args.arch, linux: Linux::V6_12 })?;
    let builder = Builder::new(&kernel, args)?;
    let (mut report, mut units) = (Report::new(args.list), Vec::new());
    for subject in &subjects {
        // One program that kopsc refuses must not count against the others.
        if let Ok(module) = builder.build(subject, None)? {
            units.push(Unit { subject, programs: &subject.programs, module });
            continue;
        }
        for programs @ [program] in subject.programs.as_chunks().0 {
            match builder.build(subject, Some(program))? {
                Ok(module) => units.push(Unit { subject, programs, module }),
                Err(reason) => report.add(subject, program, Outcome::Uncompiled, &reason),
            }
        }
    }
    guest::try_all(&kernel, &units, args, &mut report)?;
    println!("{report}");
    Ok(if report.is_good() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn subjects(args: &Args) -> Result<Vec<Subject>> {
    let (mut rows, mut subjects) = (Vec::new(), Vec::<Subject>::new());
    for table in &args.verdicts {
        rows.extend(Table::read(table).with_context(|| table.display().to_string())?.0);
    }
    for dir in &args.dirs {
        for found in find::objects(dir).with_context(|| dir.display().to_string())? {
            let name = || found.path.display().to_string();
            let rows = (!args.verdicts.is_empty()).then_some(&rows[..]);
            let programs = counted(&found.path, rows).with_context(name)?;
            let bytes = kopsc::read_file(&found.path).with_context(name)?;
            match subjects.iter_mut().find(|it| it.bytes == bytes && it.programs == programs) {
                Some(same) => same.paths.push(found.path),
                None if programs.is_empty() => {}
                None => subjects.push(Subject { paths: vec![found.path], bytes, programs }),
            }
        }
    }
    Ok(subjects)
}

fn counted(path: &Path, verdicts: Option<&[Row]>) -> Result<Vec<String>> {
    let Some(rows) = verdicts else {
        return Ok(kopsc::read_object(path)?.programs.into_iter().map(|it| it.name).collect());
    };
    let path = std::path::absolute(path)?;
    let accepted = rows.iter().filter(|row| row.is_accepted && row.is_of(&path));
    Ok(accepted.map(|row| row.program.clone()).collect())
}
