//! `cargo xtask agreement`: how well `--as-linux` predicts tables of a kernel's verdicts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kopsc::kernel::LazyKernel;
use kopsc::{CheckOptions, Object, ProgramReport, Verdict, printable};

use super::find;
use super::table::{Row, Table};
use crate::kernel::{self, Kernel};

/// The percentage of verdicts that must agree.
const TARGET: usize = 99;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Folders to search for eBPF objects named `*.o`
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,

    #[command(flatten)]
    kernel: kernel::Args,

    /// A table of that kernel's verdicts, such as `cargo xtask verdicts` prints
    #[arg(long, required = true, value_name = "FILE")]
    verdicts: Vec<PathBuf>,
}

#[derive(Debug, Default)]
struct Score {
    agreed: usize,
    /// Programs that kopsc says will load, and do not.
    wrongly_loads: usize,
    /// Programs that load, though kopsc says that they will not.
    wrongly_refused: usize,
    unanswered: usize,
    /// For each program that both accept, kopsc's count of instructions over the kernel's.
    ratios: Vec<f64>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let kernel = Arc::new(LazyKernel::new(Some(&Kernel::get(&args.kernel)?.root), None)?);
    let mut options = CheckOptions::default();
    options.as_linux = Some(args.kernel.linux);
    let mut paths = Vec::new();
    for dir in &args.dirs {
        let found = find::objects(&std::path::absolute(dir)?);
        paths.extend(found.with_context(|| dir.display().to_string())?.into_iter().map(|f| f.path));
    }
    let (mut score, mut reports) = (Score::default(), BTreeMap::new());
    for table in &args.verdicts {
        for row in Table::read(table).with_context(|| table.display().to_string())?.0 {
            let path = paths.iter().find(|path| row.is_of(path));
            let path = path.with_context(|| format!("no folder has {}", printable(&row.object)))?;
            let reports = reports.entry(path).or_insert_with(|| {
                let object =
                    Object::read_for(&kopsc::read_file(path).ok()?, kernel.clone()).ok()?;
                Some(kopsc::check_with(&object, &options))
            });
            score.add(&row, reports.iter().flatten().find(|report| report.name == row.program));
        }
    }
    ensure!(score.total() > 0, "the tables have no verdicts");
    score.print();
    Ok(if score.agreed * 100 >= score.total() * TARGET {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

impl Score {
    fn total(&self) -> usize {
        self.agreed + self.wrongly_loads + self.wrongly_refused + self.unanswered
    }

    fn add(&mut self, row: &Row, report: Option<&ProgramReport>) {
        let (count, label) = match (report.map(|report| report.verdict), row.is_accepted) {
            (Some(Verdict::Accepted), true) | (Some(Verdict::Rejected), false) => {
                let own =
                    report.and_then(|report| report.linux.as_ref()).filter(|_| row.is_accepted);
                let both = own.zip(row.insns_processed);
                self.ratios.extend(
                    both.map(|(own, real)| f64::from(own.insns_processed) / f64::from(real)),
                );
                self.agreed += 1;
                return;
            }
            (Some(Verdict::Accepted), false) => (&mut self.wrongly_loads, "wrong \"will load\""),
            (Some(Verdict::Rejected), true) => {
                (&mut self.wrongly_refused, "wrong \"will not load\"")
            }
            (Some(Verdict::Unsupported) | None, _) => (&mut self.unanswered, "no answer"),
        };
        *count += 1;
        let cause = report.and_then(|report| report.diagnostics.first());
        let cause = cause.map(|cause| format!(": {}", cause.message)).unwrap_or_default();
        println!("{}", printable(&format!("{label}: {} {}{cause}", row.object, row.program)));
    }

    fn print(&self) {
        let Self { agreed, wrongly_loads, wrongly_refused, unanswered, ratios } = self;
        let (total, share) = (self.total(), 100.0 * *agreed as f64 / self.total() as f64);
        println!(
            "{agreed} of {total} agree ({share:.1}%); {wrongly_loads} wrong \"will load\", \
             {wrongly_refused} wrong \"will not load\", {unanswered} with no answer"
        );
        let within =
            |error: f64| ratios.iter().filter(|ratio| (*ratio - 1.0).abs() <= error).count();
        let (least, most) = ratios
            .iter()
            .fold((1.0, 1.0), |(least, most), ratio| (ratio.min(least), ratio.max(most)));
        println!(
            "instructions of {} accepted programs: {} exact, {} within 10%, all from {least:.2} to \
             {most:.2} times the kernel's",
            ratios.len(),
            within(0.0),
            within(0.1)
        );
    }
}
