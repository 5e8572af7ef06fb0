//! Finds every independent fault of a program, and the story of each.

mod path;
mod remedy;
mod reported;
mod story;

use kopsc_elf::{Object, Program};

pub use self::path::PathStep;
pub(crate) use self::path::range_words;
pub(crate) use self::reported::Reported;
use crate::engine::Event;
use crate::strategy::{self, Refuted};
use crate::subject::Subject;
use crate::{ErrorCode, Finding, Verified, limits};

/// The most faults that are reported for one program.
pub const MAX_FINDINGS: usize = 20;

/// The most faults that are met, with those that turn out to share a cause.
const MAX_TRIES: usize = 3 * MAX_FINDINGS;

/// As [`verify`](crate::verify), but a refusal has every independent fault, each with its story.
/// Faults of the program come first, in the order in which they are met, and then what is
/// unsupported.
pub fn diagnose<'a>(
    object: &'a Object,
    program: &'a Program,
) -> Result<Verified<'a>, Vec<Finding>> {
    diagnose_within(object, program, limits::BASE_BUDGET)
}

/// As [`diagnose`], with another [base budget](limits::BASE_BUDGET).
pub fn diagnose_within<'a>(
    object: &'a Object,
    program: &'a Program,
    base_budget: u64,
) -> Result<Verified<'a>, Vec<Finding>> {
    let subject = Subject::new(object, program).map_err(|mut finding| {
        remedy::advise(&mut finding);
        vec![finding]
    })?;
    match strategy::prove(&subject, limits::budget(program, base_budget)) {
        Ok(proof) => Ok(Verified { subject, proof }),
        Err(first) => {
            let mut findings: Vec<_> = faults(subject, first, base_budget, |_, _, _| {});
            findings.sort_by_key(|finding| finding.code.is_unsupported());
            Err(findings)
        }
    }
}

/// The findings of [`diagnose`], each with a path to it from the entry. The path is empty if the
/// fault is not met on one.
pub fn paths(object: &Object, program: &Program) -> Vec<(Finding, Vec<PathStep>)> {
    let subject = match Subject::new(object, program) {
        Ok(subject) => subject,
        Err(finding) => return vec![(finding, Vec::new())],
    };
    let budget = limits::budget(program, limits::BASE_BUDGET);
    let Err(first) = strategy::prove(&subject, budget) else { return Vec::new() };
    let mut paths = Vec::new();
    let findings = faults(subject, first, limits::BASE_BUDGET, |subject, finding, events| {
        paths.push(path::steps(subject, events, finding))
    });
    let mut found: Vec<_> = findings.into_iter().zip(paths).collect();
    found.sort_by_key(|(finding, _)| finding.code.is_unsupported());
    found
}

/// Tries again with each fault excused, until there is none. Those tries share one budget.
fn faults(
    mut subject: Subject,
    first: Box<Refuted>,
    base_budget: u64,
    mut watch: impl FnMut(&Subject, &Finding, &[Event]),
) -> Vec<Finding> {
    let mut budget = limits::budget(subject.program, base_budget / 4);
    let mut next = Some(first);
    for tries in 0..MAX_TRIES {
        let Some(Refuted { mut finding, plan, work }) = next.take().map(|refuted| *refuted) else {
            break;
        };
        let is_limit = finding.code == ErrorCode::Limit;
        // A fault that could not be passed comes back, and a spent budget says nothing new.
        if tries > 0 && (is_limit || subject.reported.excuses(subject.program, &finding, false)) {
            break;
        }
        let events = if is_limit { Vec::new() } else { plan.path(&subject) };
        story::tell(&subject, &events, &mut finding);
        remedy::advise(&mut finding);
        watch(&subject, &finding, &events);
        subject.reported.add(subject.program, finding);
        budget = budget.saturating_sub(if tries > 0 { work } else { 0 });
        if !is_limit && budget > 0 && subject.reported.len() < MAX_FINDINGS {
            next = strategy::prove(&subject, budget).err();
        }
    }
    subject.reported.into_findings()
}
