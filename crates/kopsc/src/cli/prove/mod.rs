//! `kopsc prove`.

mod domain;

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::ensure;
use kopsc::{Arch, Choice, Idiom, Policy};
use kopsc_smt::Solver;
use kopsc_smt::prove::{self, Emitter, Failure, Fault};
use serde::Serialize;

use super::common::{Format, Outcome};
use super::parallel::Jobs;

#[derive(Debug, clap::Args)]
#[command(mut_arg("jobs", |arg| arg.help("Prove this many idioms or claims at once [default: one for each CPU]")))]
pub struct Args {
    /// Prove only the emits for x86_64 or aarch64 [default: both]
    #[arg(long, value_name = "ARCH")]
    target: Option<Arch>,

    /// The idioms to prove: all, or a list such as `rotate,select` or `all,-bulk`
    #[arg(long, value_name = "LIST", default_value = "all", allow_hyphen_values = true)]
    einsn: Policy,

    /// Prove the verifier's arithmetic and branches sound, in the place of the emits
    #[arg(long, conflicts_with_all = ["target", "einsn"])]
    domain: bool,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    jobs: Jobs,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    if args.domain {
        return domain::run(args.format, &args.jobs);
    }
    let idioms = Idiom::ALL.into_iter().filter(|&idiom| args.einsn.choice(idiom) != Choice::Never);
    let targets = Arch::ALL.into_iter().filter(|&arch| args.target.is_none_or(|only| only == arch));
    let tasks: Vec<_> =
        targets.flat_map(|arch| idioms.clone().map(move |idiom| (arch, idiom))).collect();
    ensure!(!tasks.is_empty(), "`--einsn` leaves no idiom to prove");
    Solver::ensure_available()?;
    let work = |&(target, idiom): &(Arch, Idiom)| {
        prove::prove(&Emitter::of(target), &idiom.samples()).map(|outcome| (target, idiom, outcome))
    };
    let (mut out, mut proofs) = (io::stdout().lock(), Vec::new());
    args.jobs.run(&tasks, true, work, |done| {
        let (target, idiom, outcome) = done?;
        let proof = Proof::new(target, idiom, &outcome);
        if args.format == Format::Human {
            proof.print(&mut out, outcome.failure.as_ref())?;
        }
        proofs.push(proof);
        Ok(())
    })?;
    let failed = proofs.iter().filter(|proof| proof.failure.is_some()).count();
    match args.format {
        Format::Human => writeln!(out, "{} proven, {failed} failed", proofs.len() - failed)?,
        Format::Json => {
            writeln!(out, "{}", serde_json::to_string(&Report { version: 1, proofs })?)?
        }
    }
    Ok(if failed == 0 { Outcome::Fine } else { Outcome::Refused })
}

#[derive(Serialize)]
struct Report {
    version: u32,
    proofs: Vec<Proof>,
}

#[derive(Serialize)]
struct Proof {
    target: &'static str,
    idiom: &'static str,
    verdict: &'static str,
    samples: usize,
    cases: usize,
    questions: usize,
    failure: Option<FailedCase>,
}

#[derive(Serialize)]
struct FailedCase {
    operation: String,
    registers: BTreeMap<String, String>,
    cpu: &'static str,
    code: String,
    assembly: Vec<String>,
    message: String,
    counterexample: Option<Counterexample>,
}

/// Values are text, since JSON's readers round numbers of 64 bits.
#[derive(Serialize)]
struct Counterexample {
    inputs: BTreeMap<String, String>,
    place: String,
    expected: String,
    actual: String,
}

impl Proof {
    fn new(target: Arch, idiom: Idiom, outcome: &prove::Outcome) -> Self {
        let prove::Outcome { samples, cases, questions, ref failure } = *outcome;
        let verdict = if failure.is_some() { "failed" } else { "proven" };
        let (target, idiom, failure) =
            (target.name(), idiom.name(), failure.as_ref().map(FailedCase::new));
        Self { target, idiom, verdict, samples, cases, questions, failure }
    }

    fn print(&self, out: &mut impl Write, failure: Option<&Failure>) -> io::Result<()> {
        let Self { target, idiom, verdict, samples, cases, .. } = self;
        write!(out, "{target:7} {idiom:8} {verdict}")?;
        match failure {
            None => writeln!(out, " {samples:4} samples {cases:7} cases"),
            Some(failure) => writeln!(out, "\n  {}", failure.to_string().replace('\n', "\n  ")),
        }
    }
}

impl FailedCase {
    fn new(failure: &Failure) -> Self {
        let hex = |value: u64| format!("{value:#x}");
        let counterexample = match &failure.fault {
            Fault::Differs(example) => Some(Counterexample {
                inputs: example
                    .inputs
                    .iter()
                    .map(|(place, value)| (place.clone(), hex(*value)))
                    .collect(),
                place: example.place.clone(),
                expected: hex(example.expected),
                actual: hex(example.actual),
            }),
            _ => None,
        };
        Self {
            operation: failure.einsn.to_string(),
            registers: failure
                .registers
                .iter()
                .map(|(reg, name)| (reg.to_string(), name.clone()))
                .collect(),
            cpu: failure.cpu.name(),
            code: failure.code.iter().map(|byte| format!("{byte:02x}")).collect(),
            assembly: failure.assembly.clone(),
            message: failure.fault.to_string(),
            counterexample,
        }
    }
}
