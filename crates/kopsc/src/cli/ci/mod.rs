//! What `check` has for CI alone: baselines, SARIF and GitHub's annotations.

pub mod baseline;
pub mod github;
pub mod sarif;

use std::path::{Path, PathBuf};

use kopsc::Location;

use super::paths;

/// The source file of a location, from the working folder if it lies there. A compiler names it
/// from where it ran, which may be the object's folder.
fn source_file(object: &Path, location: &Location) -> Option<(PathBuf, u32)> {
    let file = Path::new(location.file.as_deref().filter(|file| !file.is_empty())?);
    let line = location.line.filter(|&line| line > 0)?;
    let beside = object.parent().map(|folder| folder.join(file));
    let beside = beside.filter(|beside| !file.exists() && beside.exists());
    Some((paths::local(beside.as_deref().unwrap_or(file)), line))
}

/// The column in characters, where the object counts bytes.
fn column(location: &Location) -> Option<usize> {
    let before = location.source_text()?.get(..(location.column? as usize).checked_sub(1)?)?;
    Some(before.chars().count() + 1)
}

/// What stays the same of a location when lines move, or are indented or spaced anew.
fn lasting_text(location: &Location) -> String {
    single_spaced(location.source_text().unwrap_or_default())
}

fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
