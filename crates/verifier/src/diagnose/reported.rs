//! The faults that have been reported, and whether another has the same cause.

use std::cell::RefCell;

use kopsc_elf::Program;
use kopsc_isa::InsnId;

use crate::Finding;
use crate::finding::Cause;

/// How many other places with its cause a finding shows.
const MAX_ECHOES: usize = 2;

#[derive(Debug, Default)]
pub(crate) struct Reported(Vec<Fault>);

#[derive(Debug)]
struct Fault {
    finding: Finding,
    /// Other instructions whose story has shown them to have its cause.
    kin: Vec<InsnId>,
    /// What goes wrong on other lines for its cause, furthest first.
    echoes: RefCell<Vec<Finding>>,
}

fn same_line(program: &Program, a: InsnId, b: InsnId) -> bool {
    let line = |at| program.sources.source(at).map(|source| (source.line, &source.file));
    a == b || line(a).is_some() && line(a) == line(b)
}

impl Fault {
    /// Copies of one line, as unrolling and inlining make them, are one fault.
    fn is_cause_of(&self, program: &Program, other: &Finding) -> bool {
        let shares_cause = match (&self.finding.cause, &other.cause) {
            (Cause::Insn(a), Cause::Insn(b)) => same_line(program, *a, *b),
            (Cause::Named(a), Cause::Named(b)) => a == b,
            _ => false,
        };
        let mut places = self.kin.iter().chain([&self.finding.at]);
        self.finding.code == other.code
            && (shares_cause || places.any(|&at| same_line(program, at, other.at)))
    }

    fn echo(&self, program: &Program, other: &Finding) {
        let mut echoes = self.echoes.borrow_mut();
        let is_outdone =
            |old: &Finding| same_line(program, old.at, other.at) && old.reach >= other.reach;
        if !echoes.iter().chain([&self.finding]).any(is_outdone) {
            echoes.retain(|old| !same_line(program, old.at, other.at));
            echoes.push(other.clone());
            echoes.sort_by_key(|echo| -echo.reach);
            echoes.truncate(MAX_ECHOES);
        }
    }

    fn into_finding(self) -> Finding {
        let mut finding = self.finding;
        for echo in self.echoes.into_inner() {
            let is_same = echo.message == finding.message;
            let message = if is_same {
                "the same goes for this".into()
            } else {
                format!("and {}", echo.message)
            };
            finding.add_note(echo.at, message, None);
            if echo.reach > finding.reach {
                (finding.help, finding.reach) = (echo.help, echo.reach);
            }
        }
        finding
    }
}

impl Reported {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, program: &Program, finding: Finding) {
        match self.0.iter_mut().find(|fault| fault.is_cause_of(program, &finding)) {
            Some(fault) => {
                fault.echo(program, &finding);
                fault.kin.push(finding.at);
            }
            None => self.0.push(Fault { finding, kin: Vec::new(), echoes: RefCell::default() }),
        }
    }

    /// Whether a fault is one of these again. If it `is_certain`, it is kept as an echo.
    pub fn excuses(&self, program: &Program, finding: &Finding, is_certain: bool) -> bool {
        let fault = self.0.iter().find(|fault| fault.is_cause_of(program, finding));
        fault.filter(|_| is_certain).into_iter().for_each(|fault| fault.echo(program, finding));
        fault.is_some()
    }

    pub fn into_findings(self) -> Vec<Finding> {
        self.0.into_iter().map(Fault::into_finding).collect()
    }
}
