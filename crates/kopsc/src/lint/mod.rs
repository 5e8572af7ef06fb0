//! Warnings: what a safe program pays for under Linux's verifier and JIT.

mod copies;
mod headroom;
mod tail_calls;

use std::collections::HashSet;

use kopsc_elf::{HeapKind, Program};
use kopsc_isa::InsnId;
use kopsc_verifier::Verified;

use crate::{Diagnostic, Object, ProgramReport, Verdict};

/// A kind of warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Lint {
    /// A large copy that is made of single loads and stores.
    WordCopy,
    /// A tail call that Linux cannot turn into a direct jump.
    VariableTailCall,
    /// A program that is close to a limit of Linux.
    LittleHeadroom,
}

impl Lint {
    /// Every kind, by code.
    pub const ALL: &[Self] = &[Self::WordCopy, Self::VariableTailCall, Self::LittleHeadroom];

    fn spellings(self) -> (&'static str, &'static str) {
        match self {
            Self::WordCopy => ("W0001", "word-copy"),
            Self::VariableTailCall => ("W0002", "variable-tail-call"),
            Self::LittleHeadroom => ("W0003", "little-headroom"),
        }
    }

    /// Its stable code, such as `W0001`.
    pub fn code(self) -> &'static str {
        self.spellings().0
    }

    /// Its stable name, such as `word-copy`.
    pub fn name(self) -> &'static str {
        self.spellings().1
    }

    /// The kind with this code or name, in either case, and with `-` or `_`.
    pub fn find(text: &str) -> Option<Self> {
        let text = text.replace('_', "-");
        let is_named = |lint: &Self| {
            [lint.code(), lint.name()].iter().any(|name| name.eq_ignore_ascii_case(&text))
        };
        Self::ALL.iter().copied().find(is_named)
    }
}

pub(crate) struct Warning {
    pub lint: Lint,
    pub at: InsnId,
    pub message: String,
    pub help: &'static str,
}

/// The warnings on what a program does at run time. Inlining and unrolling repeat a line of
/// source, which is still reported once.
pub(crate) fn costs(proof: &Verified) -> Vec<Diagnostic> {
    // Linux's JIT never sees such a program.
    if proof.object().heap.as_ref().is_some_and(|heap| heap.kind == HeapKind::Kflex) {
        return Vec::new();
    }
    let program = proof.program();
    let mut warnings = copies::find(proof);
    warnings.extend(tail_calls::find(proof));
    warnings.sort_by_key(|warning| warning.at);
    let mut seen = HashSet::new();
    warnings.retain(|warning| {
        let source = program.sources.source(warning.at);
        source.is_none_or(|source| seen.insert((warning.lint, &source.file, source.line)))
    });
    warnings.into_iter().map(|warning| Diagnostic::warning(program, warning)).collect()
}

/// Adds the warnings to the verdict of a release of Linux, if that accepts the program.
pub(crate) fn add_for_linux(object: &Object, program: &Program, report: &mut ProgramReport) {
    let (Verdict::Accepted, Some(usage)) = (report.verdict, &report.linux) else { return };
    let limits = headroom::find(usage).map(|warning| Diagnostic::warning(program, warning));
    report.diagnostics.extend(limits);
    if let Ok(proof) = kopsc_verifier::verify(object, program) {
        report.diagnostics.extend(costs(&proof));
    }
}
