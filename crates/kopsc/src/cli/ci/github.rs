//! Workflow commands, which GitHub Actions shows as annotations.

use std::io::{self, Write};
use std::path::Path;

use kopsc::{Diagnostic, Severity, printable};

use super::{column, source_file};
use crate::cli::paths;
use crate::cli::verdicts::ObjectReport;

/// Prints one line for a file's error, and one for each finding that no baseline lists.
pub fn print(report: &ObjectReport) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let object = paths::local(&report.path);
    if let Some(error) = &report.error {
        let message = data(&format!("{}: {error}", object.display()));
        writeln!(out, "::error file={},title=kopsc::{message}", file(&object))?;
    }
    for program in &report.programs {
        for diagnostic in program.diagnostics.iter().filter(|diagnostic| !diagnostic.known) {
            let level = if diagnostic.severity == Severity::Error { "error" } else { "warning" };
            let place = match source_file(&object, &diagnostic.location) {
                Some((source, line)) => {
                    let column =
                        column(&diagnostic.location).map(|column| format!(",col={column}"));
                    format!("{},line={line}{}", file(&source), column.unwrap_or_default())
                }
                None => file(&object),
            };
            let title = format!("{} in {} of {}", diagnostic.code, program.name, object.display());
            let (title, message) = (property(&title), message(&object, diagnostic));
            writeln!(out, "::{level} file={place},title={title}::{message}")?;
        }
    }
    Ok(())
}

fn message(object: &Path, diagnostic: &Diagnostic) -> String {
    let mut lines = vec![diagnostic.message.clone()];
    if diagnostic.location.line.is_none() {
        lines.push(format!("at instruction {}", diagnostic.location.insn));
    }
    lines.extend(diagnostic.notes.iter().map(|note| match source_file(object, &note.location) {
        Some((file, line)) => format!("note: {}:{line}: {}", file.display(), note.message),
        None => format!("note: instruction {}: {}", note.location.insn, note.message),
    }));
    lines.extend(diagnostic.witness_notes().iter().map(|note| format!("note: {note}")));
    lines.extend(diagnostic.witness.iter().map(|it| format!("to see the fault: {}", it.command)));
    lines.extend(diagnostic.help.iter().map(|help| format!("help: {help}")));
    lines.iter().map(|line| data(line)).collect::<Vec<_>>().join("%0A")
}

fn data(text: &str) -> String {
    printable(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}

fn file(path: &Path) -> String {
    property(&path.to_string_lossy())
}
