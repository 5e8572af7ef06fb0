//! `kopsc doctor`.

mod probes;

use std::io::{self, Write};
use std::path::PathBuf;

use kopsc::kernel::LazyKernel;
use kopsc::printable;
use serde::Serialize;

use super::common::{Format, Outcome};
use super::verdicts;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A root with the target kernel's boot/ and lib/modules/ [default: the running kernel]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// What is at hand for a job, or else what is missing.
type Finding = Result<String, Lack>;

struct Lack {
    what: String,
    remedy: String,
}

#[derive(Serialize)]
struct Ability {
    name: &'static str,
    ready: bool,
    detail: String,
    remedy: Option<String>,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    kopsc: &'static str,
    abilities: Vec<Ability>,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let kernel = LazyKernel::new(args.kernel.as_deref(), None)?.for_arch(None)?.for_modules();
    let findings = [
        ("check", Ok("it needs nothing more, nor does -O1".into())),
        ("compile", probes::optimiser()),
        ("c", probes::c_input()),
        ("prove", probes::solver()),
        ("target", probes::target(&kernel)),
        ("load", probes::loading()),
        ("sign", probes::signing(&kernel)),
    ];
    let ability = |(name, finding): (_, Finding)| match finding {
        Ok(detail) => Ability { name, ready: true, detail, remedy: None },
        Err(lack) => Ability { name, ready: false, detail: lack.what, remedy: Some(lack.remedy) },
    };
    let abilities = findings.map(ability).into();
    let report = Report { version: 1, kopsc: env!("CARGO_PKG_VERSION"), abilities };
    match args.format {
        Format::Human => report.print(&mut io::stdout().lock())?,
        Format::Json => verdicts::print_document(&report)?,
    }
    Ok(Outcome::Fine)
}

impl Report {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "kopsc {}", self.kopsc)?;
        for Ability { name, ready, detail, remedy } in &self.abilities {
            writeln!(
                out,
                "{name:8} {:4} {}",
                if *ready { "yes" } else { "no" },
                printable(detail)
            )?;
            remedy.iter().try_for_each(|it| writeln!(out, "{:13} help: {}", "", printable(it)))?;
        }
        Ok(())
    }
}
