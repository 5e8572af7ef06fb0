//! Verifies all the programs of an object.

use std::fmt;
use std::time::Instant;

use kopsc_verifier::Finding;

use crate::{Object, ProgramReport, Verdict, printable};

/// An object whose programs are all proven safe.
#[derive(Debug)]
pub struct Verified<'a> {
    pub(crate) object: &'a Object,
    pub(crate) programs: Vec<kopsc_verifier::Verified<'a>>,
    reports: Vec<ProgramReport>,
}

impl Verified<'_> {
    /// The report on each program.
    pub fn reports(&self) -> &[ProgramReport] {
        &self.reports
    }

    /// The object with its tail calls direct, unless none can be. That needs a proof of its own.
    pub(crate) fn with_direct_calls(&self) -> Option<Object> {
        kopsc_lower::with_direct_calls(self.object, &self.programs)
    }
}

/// An object with a program that is rejected or unsupported.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Refusal {
    /// The report on each program, accepted or not.
    pub reports: Vec<ProgramReport>,
}

/// The first reason, in one line.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first =
            self.reports.iter().find_map(|report| Some((report, report.diagnostics.first()?)));
        first.map_or(Ok(()), |(report, diagnostic)| {
            let (name, message) = (printable(&report.name), printable(&diagnostic.message));
            write!(
                f,
                "`{name}`, instruction {}: {message} ({})",
                diagnostic.location.insn, diagnostic.code
            )
        })
    }
}

impl std::error::Error for Refusal {}

/// Proves every program of an object safe, and checks that it can be compiled and run.
pub fn verify(object: &Object) -> Result<Verified<'_>, Refusal> {
    let mut programs = Vec::new();
    let reports =
        judge(object, |proof| kopsc_lower::check_native(&proof).map(|()| programs.push(proof)));
    if reports.iter().all(|report| report.verdict == Verdict::Accepted) {
        Ok(Verified { object, programs, reports })
    } else {
        Err(Refusal { reports })
    }
}

/// The verdict on each program of an object. It may accept what [`verify`] cannot compile.
pub fn check(object: &Object) -> Vec<ProgramReport> {
    check_with(object, &CheckOptions::default())
}

/// What [`check_with`] does beyond giving kopsc's own verdict.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckOptions {
    /// Gives the verdict of this release of Linux instead.
    pub as_linux: Option<crate::Linux>,
}

/// As [`check`], with options.
pub fn check_with(object: &Object, options: &CheckOptions) -> Vec<ProgramReport> {
    if let Some(linux) = options.as_linux {
        let report = |program: &kopsc_elf::Program| {
            let program = program.as_written.as_deref().unwrap_or(program);
            let mut report = crate::as_linux::report(object, program, linux);
            crate::lint::add_for_linux(object, program, &mut report);
            report
        };
        return object.programs.iter().map(report).collect();
    }
    let mut extras = Vec::new();
    let mut reports = judge(object, |proof| {
        extras.push((crate::lint::costs(&proof), Some(proof.work())));
        Ok(())
    });
    let accepted = reports.iter_mut().filter(|report| report.verdict == Verdict::Accepted);
    accepted.zip(extras).for_each(|(report, extra)| (report.diagnostics, report.work) = extra);
    reports
}

fn judge<'a>(
    object: &'a Object,
    mut take: impl FnMut(kopsc_verifier::Verified<'a>) -> Result<(), Finding>,
) -> Vec<ProgramReport> {
    let reports = object.programs.iter().map(|program| {
        let start = Instant::now();
        let proof = kopsc_verifier::diagnose(object, program);
        let take = |proof| crate::cfi::check_policy(&proof).and_then(|()| take(proof));
        let findings = proof.map(take).and_then(|it| it.map_err(|finding| vec![finding])).err();
        ProgramReport::new(program, findings.unwrap_or_default(), start.elapsed())
    });
    reports.collect()
}
