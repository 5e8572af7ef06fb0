//! The faults that have been reported, and whether another has the same cause.

use std::cell::RefCell;

use kopsc_elf::Program;
use kopsc_isa::InsnId;

use crate::finding::Cause;
use crate::{ErrorCode, Finding};

/// How many other places with its cause a finding shows.
const MAX_ECHOES: usize = 2;

#[derive(Debug, Default)]
pub(crate) struct Reported {
    faults: Vec<(ErrorCode, InsnId, Cause)>,
    /// For each, the other lines at which its cause was met, with what went wrong there.
    echoes: RefCell<Vec<Vec<(InsnId, String)>>>,
}

fn same_line(program: &Program, a: InsnId, b: InsnId) -> bool {
    let line = |at| program.sources.source(at).map(|source| (source.line, &source.file));
    a == b || line(a).is_some() && line(a) == line(b)
}

impl Reported {
    pub fn is_empty(&self) -> bool {
        self.faults.is_empty()
    }

    pub fn add(&mut self, finding: &Finding) {
        self.faults.push((finding.code, finding.at, finding.cause.clone()));
        self.echoes.get_mut().push(Vec::new());
    }

    /// Whether a fault is one of these again. Copies of one line, as unrolling and inlining make
    /// them, are one fault. If it `is_certain`, it is kept as an echo.
    pub fn excuses(&self, program: &Program, finding: &Finding, is_certain: bool) -> bool {
        let shares_cause = |cause: &Cause| match (cause, &finding.cause) {
            (Cause::Insn(a), Cause::Insn(b)) => same_line(program, *a, *b),
            (Cause::Named(a), Cause::Named(b)) => a == b,
            _ => false,
        };
        let is_same = |(code, at, cause): &(ErrorCode, InsnId, Cause)| {
            *code == finding.code && (same_line(program, *at, finding.at) || shares_cause(cause))
        };
        let Some(index) = self.faults.iter().position(is_same) else { return false };
        let echoes = &mut self.echoes.borrow_mut()[index];
        let mut shown = echoes.iter().map(|echo| echo.0).chain([self.faults[index].1]);
        if is_certain && !shown.any(|at| same_line(program, at, finding.at)) {
            // The last is kept, since in a header it tends to reach furthest.
            echoes.truncate(MAX_ECHOES - 1);
            echoes.push((finding.at, finding.message.clone()));
        }
        true
    }

    pub fn add_echoes(&self, findings: &mut [Finding]) {
        for (finding, echoes) in findings.iter_mut().zip(self.echoes.take()) {
            for (at, message) in echoes {
                let same = message == finding.message;
                let message =
                    if same { "the same goes for this".into() } else { format!("and {message}") };
                finding.add_note(at, message, None);
            }
        }
    }
}
