//! Prints the verdicts on objects.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use kopsc::{InputError, Object, ProgramReport, Verdict, printable};
use serde::Serialize;

use super::common::Outcome;

/// The verdicts on one file, or why it has none.
#[derive(Debug, Serialize)]
pub struct ObjectReport {
    path: String,
    error: Option<String>,
    /// Whether it needed the kernel's types, and its own stood in for them.
    pub own_types: bool,
    pub programs: Vec<ProgramReport>,
}

impl ObjectReport {
    pub fn new(path: &Path, object: &Object, programs: Vec<ProgramReport>) -> Self {
        let own_types = object.kernel.lacked_types();
        Self { path: path.display().to_string(), error: None, own_types, programs }
    }

    pub fn unreadable(path: &Path, error: &InputError) -> Self {
        let (path, error) = (path.display().to_string(), Some(error.to_string()));
        Self { path, error, own_types: false, programs: Vec::new() }
    }

    pub fn outcome(&self) -> Outcome {
        match self.programs.iter().all(|program| program.verdict == Verdict::Accepted) {
            _ if self.error.is_some() => Outcome::Failed,
            true => Outcome::Fine,
            false => Outcome::Refused,
        }
    }

    /// Prints it for people.
    pub fn print(&self) -> io::Result<()> {
        let (mut out, path) = (io::stdout().lock(), printable(&self.path));
        if let Some(error) = &self.error {
            writeln!(io::stderr(), "error: {path}: {}", printable(error))?;
        }
        let color =
            out.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        for program in &self.programs {
            for diagnostic in &program.diagnostics {
                writeln!(out, "{}\n", diagnostic.render(color))?;
            }
            let verdict = match program.verdict {
                Verdict::Accepted => "accepted",
                Verdict::Rejected => "rejected",
                Verdict::Unsupported => "unsupported",
            };
            writeln!(out, "{path}: {}: {verdict}", printable(&program.name))?;
        }
        Ok(())
    }
}

/// Says that verdicts rest on types that may not be the kernel's.
pub fn note_own_types() -> io::Result<()> {
    writeln!(
        io::stderr(),
        "note: no kernel BTF is at hand, so the object's own types stood in for it; \
         give `--btf` or `--kernel`"
    )
}

/// Prints the document that `kopsc check --format json` promises.
pub fn print_json(objects: &[ObjectReport]) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        version: u32,
        objects: &'a [ObjectReport],
    }
    writeln!(io::stdout(), "{}", serde_json::to_string(&Document { version: 1, objects })?)
}
