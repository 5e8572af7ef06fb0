//! Verdicts and diagnostics, in the shape that the JSON has.

use std::time::Duration;

use kopsc_elf::Program;
use kopsc_isa::InsnId;
use kopsc_verifier::Finding;
use serde::Serialize;

/// What kopsc makes of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It is proven safe.
    Accepted,
    /// It may be unsafe.
    Rejected,
    /// It needs something that kopsc has no model for, or is past a limit.
    Unsupported,
}

/// How much a diagnostic matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// It decides the verdict, or is a warning that was denied.
    Error,
    /// The program is safe, but pays for something.
    Warning,
}

/// The verdict on one program.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProgramReport {
    /// The program's name.
    pub name: String,
    /// Its section's name.
    pub section: String,
    /// The verdict.
    pub verdict: Verdict,
    /// How long it took to reach, in microseconds.
    pub time_us: u64,
    /// The reasons. The first is the root cause.
    pub diagnostics: Vec<Diagnostic>,
    /// What it would use of Linux's limits, if the verdict is a release's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub linux: Option<crate::LinuxReport>,
}

/// An instruction, and its source if the object has lines.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The source file, as the compiler named it.
    pub file: Option<String>,
    /// The line, from 1.
    pub line: Option<u32>,
    /// The column in bytes, from 1.
    pub column: Option<u32>,
    /// The instruction's index in the linked program.
    pub insn: u32,
    /// The line's text, or else the instruction's.
    #[serde(skip)]
    pub(crate) text: String,
}

/// Another place that has a part in a diagnostic.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Note {
    /// Its part.
    pub message: String,
    /// The place.
    #[serde(flatten)]
    pub location: Location,
}

/// One reason for a verdict.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// How much it matters.
    pub severity: Severity,
    /// Its stable code, such as `K0101`.
    pub code: String,
    /// What is wrong.
    pub message: String,
    /// Where.
    #[serde(flatten)]
    pub location: Location,
    /// Other places that have a part in it.
    pub notes: Vec<Note>,
    /// How to mend it.
    pub help: Option<String>,
    /// Whether a baseline lists it, so that it fails nothing.
    pub known: bool,
    /// An input that triggers the fault. kopsc does not search for one, so there never is one.
    pub witness: Option<Witness>,
}

/// An input that triggers a fault.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub enum Witness {}

impl Diagnostic {
    pub(crate) fn warning(program: &Program, warning: crate::lint::Warning) -> Self {
        Self {
            severity: Severity::Warning,
            code: warning.lint.code().into(),
            message: warning.message,
            location: Location::new(program, warning.at),
            notes: Vec::new(),
            help: Some(warning.help.into()),
            known: false,
            witness: None,
        }
    }
}

impl Location {
    /// The text of its line of source, if that is known.
    pub fn source_text(&self) -> Option<&str> {
        self.column.map(|_| self.text.as_str())
    }

    fn new(program: &Program, at: InsnId) -> Self {
        let source = program.sources.source(at);
        let line_text =
            source.map(|source| source.text.to_string()).filter(|text| !text.is_empty());
        let bytecode = || program.code().ok()?.insns().get(at).map(ToString::to_string);
        Self {
            file: source.map(|source| source.file.to_string()),
            line: source.map(|source| source.line),
            column: source
                .map(|source| source.column)
                .filter(|&column| column != 0 && line_text.is_some()),
            insn: at.0,
            text: line_text.or_else(bytecode).unwrap_or_default(),
        }
    }
}

impl ProgramReport {
    pub(crate) fn new(
        program: &Program,
        findings: impl IntoIterator<Item = Finding>,
        time: Duration,
    ) -> Self {
        let mut findings = findings.into_iter().peekable();
        let verdict = match findings.peek() {
            None => Verdict::Accepted,
            Some(finding) if finding.code.is_unsupported() => Verdict::Unsupported,
            Some(_) => Verdict::Rejected,
        };
        let note = |note: kopsc_verifier::Note| Note {
            message: note.message,
            location: Location::new(program, note.at),
        };
        let diagnostics = findings.map(|finding| Diagnostic {
            severity: Severity::Error,
            code: finding.code.to_string(),
            message: finding.message,
            location: Location::new(program, finding.at),
            notes: finding.notes.into_iter().map(note).collect(),
            help: finding.help,
            known: false,
            witness: None,
        });
        Self {
            name: program.name.clone(),
            section: program.section.clone(),
            verdict,
            time_us: time.as_micros().try_into().unwrap_or(u64::MAX),
            diagnostics: diagnostics.collect(),
            linux: None,
        }
    }
}
