//! `kopsc prove --domain`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::anyhow;
use kopsc_smt::Solver;
use kopsc_smt::domain::{self, Domain};
use serde::Serialize;

use crate::cli::common::{Format, Outcome};
use crate::cli::parallel::Jobs;

pub fn run(format: Format, jobs: &Jobs) -> anyhow::Result<Outcome> {
    Solver::ensure_available()?;
    let domain = Domain::shipped();
    let names = domain.claims().map_err(|failure| anyhow!("{failure}"))?;
    let work = |name: &String| domain.prove(name).map(|outcome| (name.clone(), outcome));
    let (mut out, mut claims) = (io::stdout().lock(), Vec::new());
    jobs.run(&names, true, work, |done| {
        let (name, outcome) = done?;
        let claim = Claim::new(name, &outcome);
        if format == Format::Human {
            let Claim { name, verdict, cases, .. } = &claim;
            write!(out, "{name:30} {verdict}")?;
            match &outcome.failure {
                None => writeln!(out, " {cases:4} {}", if *cases == 1 { "case" } else { "cases" })?,
                Some(failure) => {
                    writeln!(out, "\n  {}", failure.to_string().replace('\n', "\n  "))?
                }
            }
        }
        claims.push(claim);
        Ok(())
    })?;
    let failed = claims.iter().filter(|claim| claim.failure.is_some()).count();
    match format {
        Format::Human => writeln!(out, "{} proven, {failed} failed", claims.len() - failed)?,
        Format::Json => {
            writeln!(out, "{}", serde_json::to_string(&Report { version: 1, claims })?)?
        }
    }
    Ok(if failed == 0 { Outcome::Fine } else { Outcome::Refused })
}

#[derive(Serialize)]
struct Report {
    version: u32,
    claims: Vec<Claim>,
}

#[derive(Serialize)]
struct Claim {
    name: String,
    verdict: &'static str,
    cases: usize,
    questions: usize,
    work: u64,
    failure: Option<Failure>,
}

#[derive(Serialize)]
struct Failure {
    message: String,
    inputs: BTreeMap<String, String>,
}

impl Claim {
    fn new(name: String, outcome: &domain::Outcome) -> Self {
        let domain::Outcome { cases, questions, work, ref failure } = *outcome;
        let verdict = failure.as_ref().map_or("proven", |failure| failure.kind.name());
        let failure = failure.clone().map(|failure| Failure {
            message: failure.message,
            inputs: failure.inputs.into_iter().collect(),
        });
        Self { name, verdict, cases, questions, work, failure }
    }
}
