//! Prints the verdicts on objects.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use kopsc::{InputError, ProgramReport, Verdict, printable};
use serde::Serialize;

use super::common::Outcome;

/// The verdicts on one file, or why it has none.
#[derive(Debug, Serialize)]
pub struct ObjectReport {
    path: String,
    error: Option<String>,
    pub programs: Vec<ProgramReport>,
}

impl ObjectReport {
    pub fn new(path: &Path, programs: Result<Vec<ProgramReport>, InputError>) -> Self {
        let error = programs.as_ref().err().map(ToString::to_string);
        Self { path: path.display().to_string(), error, programs: programs.unwrap_or_default() }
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

/// Prints the document that `kopsc check --format json` promises.
pub fn print_json(objects: &[ObjectReport]) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        version: u32,
        objects: &'a [ObjectReport],
    }
    writeln!(io::stdout(), "{}", serde_json::to_string(&Document { version: 1, objects })?)
}
