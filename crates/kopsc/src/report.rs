//! Verdicts and diagnostics, in the shape that the JSON has.

use std::ops::Range;
use std::time::Duration;

use kopsc_elf::Program;
use kopsc_isa::InsnId;
use kopsc_verifier::Finding;
use serde::Serialize;

use crate::locate::Locator;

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
    /// The steps that kopsc's own proof took, if there is one.
    #[serde(skip)]
    pub work: Option<u64>,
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
    /// The column at which the expression starts, in bytes, from 1.
    pub column: Option<u32>,
    /// The column after its last, if the line's text is known.
    pub end_column: Option<u32>,
    /// The instruction's index in the linked program.
    pub insn: u32,
    /// The variable or the expression that the message is about, if it has a name.
    pub variable: Option<String>,
    /// The inlined calls that lead to the line, the innermost first. They need DWARF.
    pub inlined: Vec<InlinedCall>,
    #[serde(skip)]
    pub(crate) excerpt: Excerpt,
    /// What happens there, in a few words.
    #[serde(skip)]
    pub(crate) label: Option<String>,
    /// The function of a system header that the line calls, if the instruction is part of that.
    #[serde(skip)]
    pub(crate) inside: Option<String>,
    /// Whether the line is the instruction's own.
    #[serde(skip)]
    pub(crate) is_exact: bool,
}

/// A line of source, or else of bytecode, which is numbered by its instruction.
#[derive(Clone, Debug)]
pub(crate) struct Excerpt {
    pub is_source: bool,
    pub line: u32,
    pub text: String,
    /// The bytes to underline.
    pub span: Range<usize>,
    /// Lines near it, by their numbers.
    pub around: Vec<(u32, String)>,
}

/// A call that the compiler replaced with the function's code.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InlinedCall {
    /// The function that is called.
    pub function: String,
    /// The call.
    #[serde(flatten)]
    pub location: Location,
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
    /// A path to it from the entry. Only [`explain`](crate::explain) gives one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Vec<crate::PathEntry>>,
    /// Whether a baseline lists it, so that it fails nothing.
    pub known: bool,
    /// An input that triggers the fault. Only [`find_witnesses`](crate::find_witnesses) gives one.
    pub witness: Option<crate::Witness>,
    /// Whether a witness was looked for.
    #[serde(skip)]
    pub(crate) is_searched: bool,
}

impl Diagnostic {
    pub(crate) fn warning(program: &Program, warning: crate::lint::Warning) -> Self {
        Self {
            severity: Severity::Warning,
            code: warning.lint.code().into(),
            message: warning.message,
            location: Location::new(program, warning.at),
            notes: Vec::new(),
            help: Some(warning.help.into()),
            path: None,
            known: false,
            witness: None,
            is_searched: false,
        }
    }
}

impl Location {
    /// The text of its line of source, if that is known.
    pub fn source_text(&self) -> Option<&str> {
        self.excerpt.is_source.then_some(&self.excerpt.text)
    }

    /// The part of that text that the instruction comes from.
    pub fn expression(&self) -> Option<&str> {
        self.source_text()?.get(self.excerpt.span.clone())
    }

    /// `FILE:LINE`, or else the instruction's index.
    pub(crate) fn place(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            _ => format!("instruction {}", self.insn),
        }
    }

    fn new(program: &Program, at: InsnId) -> Self {
        Locator::new(program).locate(at)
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
        let mut locator = None;
        let worded = findings.map(|finding| {
            (finding.code, locator.get_or_insert_with(|| Locator::new(program)).word(&finding))
        });
        let diagnostics = worded.map(|(code, worded)| Diagnostic {
            severity: Severity::Error,
            code: code.to_string(),
            message: worded.message,
            location: worded.location,
            notes: worded.notes,
            help: worded.help,
            path: None,
            known: false,
            witness: None,
            is_searched: false,
        });
        Self {
            name: program.name.clone(),
            section: program.section.clone(),
            verdict,
            time_us: time.as_micros().try_into().unwrap_or(u64::MAX),
            diagnostics: diagnostics.collect(),
            work: None,
            linux: None,
        }
    }
}
