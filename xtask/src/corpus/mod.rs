//! `cargo xtask corpus`: kopsc's verdicts and times beside the kernel's and PREVAIL's.
//! docs/benchmarks.md has the method.

pub mod agreement;
pub mod find;
mod in_kernel;
pub mod lift;
mod prevail;
pub mod record;
mod report;
pub mod table;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kopsc::kernel::LazyKernel;
use kopsc::{Object, ProgramReport, Verdict, printable};
use kopsc_elf::Kernel;

use self::find::Found;
use self::prevail::Prevail;
use self::table::Table;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Folders to search for eBPF objects named `*.o`
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,

    /// The root of the kernel that kopsc checks for [default: the running kernel]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,

    /// That kernel's BTF
    #[arg(long, value_name = "FILE")]
    btf: Option<PathBuf>,

    /// Leave out this machine's kernel, which needs root
    #[arg(long)]
    no_kernel: bool,

    /// Leave out PREVAIL
    #[arg(long)]
    no_prevail: bool,

    /// PREVAIL's command [default: `prevail` on the PATH]
    #[arg(long, value_name = "FILE", conflicts_with = "no_prevail")]
    prevail: Option<PathBuf>,

    /// Print a line for each program
    #[arg(long)]
    list: bool,

    /// A table of verdicts; fail if it accepts a program that kopsc does not
    #[arg(long, value_name = "FILE")]
    verdicts: Vec<PathBuf>,

    /// How often kopsc and the kernel verify each program; the least time counts
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// What another verifier made of a program.
#[derive(Clone, Debug, PartialEq)]
enum Answer {
    Accepted(Duration),
    Rejected(Duration),
    OutOfTime(Duration),
    /// It has no time that counts, for this reason.
    Absent(String),
}

impl Answer {
    fn time(&self) -> Option<Duration> {
        match *self {
            Self::Accepted(time) | Self::Rejected(time) | Self::OutOfTime(time) => Some(time),
            Self::Absent(_) => None,
        }
    }
}

struct ProgramRow {
    kopsc: ProgramReport,
    /// None if it was not asked.
    kernel: Option<Answer>,
    prevail: Option<Answer>,
}

impl ProgramRow {
    fn is_accepted(&self) -> bool {
        self.kopsc.verdict == Verdict::Accepted
    }

    fn time(&self) -> Duration {
        Duration::from_micros(self.kopsc.time_us)
    }
}

struct ObjectRow {
    found: Found,
    /// From the file's bytes to linked programs, with CO-RE.
    reading: Duration,
    /// Why kopsc cannot read it.
    error: Option<String>,
    programs: Vec<ProgramRow>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let named = |path: &Path| printable(&path.to_string_lossy()).to_string();
    let tables = args.verdicts.iter().map(|path| Table::read(path).with_context(|| named(path)));
    let tables = tables.collect::<Result<Vec<_>>>()?;
    let found = args.dirs.iter().map(|dir| find::objects(dir).with_context(|| named(dir)));
    let found = found.collect::<Result<Vec<_>>>()?;
    let prevail = if args.no_prevail { None } else { Prevail::find(args.prevail.as_deref())? };
    if !args.no_kernel {
        in_kernel::prepare().context("`--no-kernel` leaves the kernel out")?;
        println!("The kernel is Linux {}.", kopsc::kernel::running_release()?);
    }
    let corpus = Corpus { args, prevail, target: target(args)? };

    let mut objects = Vec::new();
    for found in found.into_iter().flatten() {
        let name = named(&found.path);
        let object = corpus.measure(found).context(name)?;
        report::print_object(&object, args.list);
        objects.push(object);
    }
    report::print_totals(&objects);
    let mut refused = 0;
    for (table, path) in tables.iter().zip(&args.verdicts) {
        let comparison = table.compare(&objects).with_context(|| named(path))?;
        println!("\n{}\n{comparison}", named(path));
        refused += comparison.refused.len();
    }
    Ok(if refused == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The kernel that kopsc checks for, read and indexed, so that no one object is charged for it.
fn target(args: &Args) -> Result<Arc<LazyKernel>> {
    let start = Instant::now();
    let kernel = LazyKernel::new(args.kernel.as_deref(), args.btf.as_deref())?;
    kernel.config();
    match kernel.types() {
        Some(types) => {
            types.find_struct("task_struct");
            println!("kopsc reads its kernel once, in {:.1?}.", start.elapsed());
        }
        None => match kernel.failure() {
            Some(error) => bail!("{error}"),
            None => println!("kopsc has no kernel's BTF, and takes each object's own types."),
        },
    }
    Ok(Arc::new(kernel))
}

struct Corpus<'a> {
    args: &'a Args,
    prevail: Option<Prevail>,
    target: Arc<LazyKernel>,
}

impl Corpus<'_> {
    fn measure(&self, found: Found) -> Result<ObjectRow> {
        let read = kopsc::read_file(&found.path).map_err(anyhow::Error::from);
        let (reading, reports, bytes) = match read.and_then(|bytes| self.check(bytes)) {
            Ok(checked) => checked,
            Err(error) => {
                let (reading, error) = (Duration::ZERO, Some(error.to_string()));
                return Ok(ObjectRow { found, reading, error, programs: Vec::new() });
            }
        };
        let lifted = (!self.args.no_kernel && found.may_load).then(|| lift::refusals(bytes));
        let mut programs = Vec::new();
        for kopsc in reports {
            let file = lifted.as_ref().filter(|_| kopsc.verdict == Verdict::Accepted);
            let kernel = file.map(|file| in_kernel::verify(file, &kopsc, self.args.rounds));
            let prevail = self.prevail.as_ref().map(|prevail| prevail.verify(&found.path, &kopsc));
            programs.push(ProgramRow { kernel, prevail: prevail.transpose()?, kopsc });
        }
        Ok(ObjectRow { found, reading, error: None, programs })
    }

    /// Each round reads the object anew, so that none gains from what another has worked out.
    fn check(&self, bytes: Vec<u8>) -> Result<(Duration, Vec<ProgramReport>, Vec<u8>)> {
        let round = || -> Result<_> {
            let start = Instant::now();
            let object = Object::read_for(&bytes, self.target.clone())?;
            Ok((start.elapsed(), kopsc::check(&object)))
        };
        let (mut reading, mut reports) = round()?;
        for _ in 1..self.args.rounds {
            let (time, again) = round()?;
            reading = reading.min(time);
            for (report, again) in reports.iter_mut().zip(again) {
                report.time_us = report.time_us.min(again.time_us);
            }
        }
        Ok((reading, reports, bytes))
    }
}
