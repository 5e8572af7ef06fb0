//! Prints the verdicts on objects.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kopsc::{Diagnostic, Object, ProgramReport, Severity, Verdict, printable};
use serde::{Serialize, Serializer};

use super::common::{Outcome, note, use_color};

/// The verdicts on one file, or why it has none.
#[derive(Debug, Serialize)]
pub struct ObjectReport {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub error: Option<String>,
    /// Whether it needed the kernel's types, and its own stood in for them.
    pub own_types: bool,
    pub programs: Vec<ProgramReport>,
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl ObjectReport {
    pub fn new(path: &Path, object: &Object, programs: Vec<ProgramReport>) -> Self {
        let own_types = object.kernel.lacked_types();
        Self { path: path.into(), error: None, own_types, programs }
    }

    pub fn unreadable(path: &Path, error: String) -> Self {
        Self { path: path.into(), error: Some(error), own_types: false, programs: Vec::new() }
    }

    /// Every verdict but acceptance comes with an error, so the errors decide.
    pub fn outcome(&self) -> Outcome {
        let fails = |found: &Diagnostic| found.severity == Severity::Error && !found.known;
        match self.programs.iter().flat_map(|program| &program.diagnostics).any(fails) {
            _ if self.error.is_some() => Outcome::Failed,
            true => Outcome::Refused,
            false => Outcome::Fine,
        }
    }

    /// Says on standard error why it has no verdicts, if so.
    pub fn print_error(&self) -> io::Result<()> {
        let Some(error) = &self.error else { return Ok(()) };
        writeln!(io::stderr(), "error: {}", printable(&format!("{}: {error}", self.path.display())))
    }

    /// Prints it for people.
    pub fn print(&self) -> io::Result<()> {
        self.print_error()?;
        let mut out = io::stdout().lock();
        let color = use_color();
        for program in &self.programs {
            for diagnostic in program.diagnostics.iter().filter(|found| !found.known) {
                writeln!(out, "{}\n", diagnostic.render(color))?;
            }
            let verdict = match program.verdict {
                Verdict::Accepted => "accepted",
                Verdict::Rejected => "rejected",
                Verdict::Unsupported => "unsupported",
            };
            let known = match program.diagnostics.iter().filter(|found| found.known).count() {
                0 => String::new(),
                count => format!(" ({count} known)"),
            };
            let linux = match &program.linux {
                Some(usage) if program.verdict == Verdict::Accepted => format!(" by {usage}"),
                Some(usage) if program.verdict == Verdict::Rejected => {
                    format!(" by Linux {}", usage.version)
                }
                _ => String::new(),
            };
            let line =
                format!("{}: {}: {verdict}{linux}{known}", self.path.display(), program.name);
            writeln!(out, "{}", printable(&line))?;
        }
        Ok(())
    }
}

/// Sums up a run.
pub fn note_totals(reports: &[ObjectReport]) -> io::Result<()> {
    let programs = || reports.iter().flat_map(|report| &report.programs);
    let [accepted, rejected, unsupported] =
        [Verdict::Accepted, Verdict::Rejected, Verdict::Unsupported]
            .map(|verdict| programs().filter(|program| program.verdict == verdict).count());
    let unread = reports.iter().filter(|report| report.error.is_some()).count();
    writeln!(
        io::stderr(),
        "files: {} read, {unread} unreadable; programs: {accepted} accepted, {rejected} rejected, \
         {unsupported} unsupported",
        reports.len() - unread
    )
}

/// Says that verdicts rest on types that may not be the kernel's.
pub fn note_own_types() {
    note(
        "no kernel BTF is at hand, so the object's own types stood in for it; \
         give `--btf` or `--kernel`",
    );
}

/// Prints the document that `kopsc check --format json` promises.
pub fn print_json(objects: &[ObjectReport]) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        version: u32,
        objects: &'a [ObjectReport],
    }
    print_document(&Document { version: 1, objects })
}

/// Prints a value as one line of JSON.
pub fn print_document(document: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", kopsc::printable_json(&serde_json::to_string(document)?))
}
