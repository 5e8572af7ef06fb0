//! Turns a failure into a small file.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::case::Case;
use super::engines::{Symptom, Verdict};
use super::hunter::{Hunter, Judge};
use super::shrink::shrink;

/// How many candidates share a boot.
const GUEST_WIDTH: usize = 512;

/// Shrinks a case that `judge` fails, and writes it into `folder`. One that does not fail again,
/// alone, gets no file.
pub fn make(
    hunter: &mut Hunter,
    case: &Case,
    (judge, symptom): (Judge, Symptom),
    folder: &Path,
) -> Result<Option<PathBuf>> {
    let is_same = |verdict: &Verdict| matches!(verdict, Verdict::Fails(it, _) if *it == symptom);
    let mut fails = |cases: &[Case]| Ok(hunter.retry(judge, cases)?.iter().map(is_same).collect());
    let width = if matches!(judge, Judge::Jit(_)) { GUEST_WIDTH } else { 1 };
    let small = [shrink(case, width, &mut fails)?];
    let Some(Verdict::Fails(_, detail)) = hunter.retry(judge, &small)?.pop() else {
        return Ok(None);
    };
    let text = small[0].fixture(&[&judge.describe(), &detail])?;
    write_new(folder, &case.name, &text).map(Some).with_context(|| folder.display().to_string())
}

/// No file is overwritten.
fn write_new(folder: &Path, name: &str, text: &str) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let (mut path, mut number) = (folder.join(format!("{name}.s")), 1);
    loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            file => return Ok(file?.write_all(text.as_bytes()).map(|()| path)?),
        }
        path = folder.join(format!("{name}_{number}.s"));
    }
}
