//! The findings that a project already knows of.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{lasting_text, single_spaced};
use crate::cli::verdicts::ObjectReport;
use crate::cli::{output, paths, text_file};

const VERSION: u64 = 1;

/// A finding, with nothing that an edit elsewhere would change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    object: String,
    program: String,
    code: String,
    source: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u64,
    findings: Vec<Entry>,
}

/// A baseline, as it is matched against one run.
#[derive(Debug)]
pub struct Baseline {
    path: PathBuf,
    root: PathBuf,
    /// The only program that the run looks at.
    program: Option<String>,
    /// The file's entries that no finding has matched, with their counts.
    unmatched: BTreeMap<Entry, usize>,
    /// The objects that the run has read.
    checked: HashSet<String>,
    found: Vec<Entry>,
    known: usize,
}

impl Baseline {
    /// A file that is missing or empty lists nothing. Objects are named from `root`.
    pub fn read(path: &Path, root: &Path, program: Option<&str>) -> Result<Self> {
        let entries = match text_file::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            text => text.map_err(Into::into).and_then(|text| parse(&text)),
        };
        let mut unmatched = BTreeMap::new();
        for entry in entries.with_context(|| path.display().to_string())? {
            let (code, source) = (entry.code.trim().to_uppercase(), single_spaced(&entry.source));
            let entry = Entry { code, source, ..entry };
            *unmatched.entry(entry).or_default() += 1;
        }
        let (path, root, program) = (path.into(), root.into(), program.map(Into::into));
        let (checked, found) = Default::default();
        Ok(Self { path, root, program, unmatched, checked, found, known: 0 })
    }

    /// Marks the findings that the file lists. Each entry serves one finding.
    pub fn mark(&mut self, report: &mut ObjectReport) {
        if report.error.is_some() {
            return;
        }
        let object = paths::name(&self.root, &report.path).display().to_string();
        for program in &mut report.programs {
            for diagnostic in &mut program.diagnostics {
                let entry = Entry {
                    object: object.clone(),
                    program: program.name.clone(),
                    code: diagnostic.code.clone(),
                    source: lasting_text(&diagnostic.location),
                };
                if let Some(count) = self.unmatched.get_mut(&entry).filter(|count| **count > 0) {
                    *count -= 1;
                    diagnostic.known = true;
                    self.known += 1;
                }
                self.found.push(entry);
            }
        }
        self.checked.insert(object);
    }

    /// The unmatched entries that the run did, or else did not, look for.
    fn unmatched(&self, looked_for: bool) -> impl Iterator<Item = &Entry> {
        let entries = self.unmatched.iter().filter(move |(entry, _)| {
            let is_picked = self.program.as_ref().is_none_or(|name| *name == entry.program);
            (is_picked && self.checked.contains(&entry.object)) == looked_for
        });
        entries.flat_map(|(entry, &count)| std::iter::repeat_n(entry, count))
    }

    /// How the run compares, in one line.
    pub fn summary(&self) -> String {
        let (known, new) = (self.known, self.found.len() - self.known);
        let (path, gone) = (self.path.display(), self.unmatched(true).count());
        let absence = if self.path.exists() { "" } else { ", which does not exist" };
        format!("findings against {path}{absence}: {new} new, {known} known, {gone} gone")
    }

    /// Replaces the entries of what was checked, and keeps those of all else.
    pub fn write(&self) -> Result<()> {
        let mut findings: Vec<Entry> = self.unmatched(false).chain(&self.found).cloned().collect();
        findings.sort();
        let json = serde_json::to_string_pretty(&Document { version: VERSION, findings })?;
        output::write(&self.path, (kopsc::printable_json(&json) + "\n").as_bytes())
    }
}

fn parse(text: &str) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Head {
        version: u64,
    }
    const OTHER: &str = "this is not a baseline as `--update-baseline` writes it";
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let Head { version } = serde_json::from_str(text).context(OTHER)?;
    ensure!(
        version == VERSION,
        "this baseline has version {version}, and this kopsc reads {VERSION}"
    );
    Ok(serde_json::from_str::<Document>(text).context(OTHER)?.findings)
}
