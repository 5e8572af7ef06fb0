//! Which of a module's lines are meant.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

use kopsc_elf::ProbePoints;

use super::ProbeError;

/// Some lines of one file: `FILE`, `FILE:N` or `FILE:N-M`.
///
/// `FILE` is the end of a path. `N` and `N-M` will do where only one file has such lines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lines {
    given: String,
    file: Option<String>,
    numbers: RangeInclusive<u32>,
}

/// A text is not [`Lines`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected FILE, FILE:N or FILE:N-M, where 1 <= N <= M")]
pub struct BadLines;

impl FromStr for Lines {
    type Err = BadLines;

    fn from_str(text: &str) -> Result<Self, BadLines> {
        let (file, last) = text.rsplit_once(':').map_or((None, text), |it| (Some(it.0), it.1));
        let (file, numbers) = match last.bytes().all(|it| it.is_ascii_digit() || it == b'-') {
            true => {
                let (start, end) = last.split_once('-').unwrap_or((last, last));
                (file, start.parse().or(Err(BadLines))?..=end.parse().or(Err(BadLines))?)
            }
            false => (Some(text), 1..=u32::MAX),
        };
        let is_whole = file != Some("") && !numbers.is_empty() && !numbers.contains(&0);
        let lines = Self { given: text.into(), file: file.map(Into::into), numbers };
        is_whole.then_some(lines).ok_or(BadLines)
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.given)
    }
}

impl Lines {
    /// The indices of those that it names.
    fn find(&self, all: &ProbePoints) -> Result<Vec<usize>, ProbeError> {
        let is_named =
            |path: &String| self.file.as_ref().is_none_or(|it| Path::new(path).ends_with(it));
        if let Some(file) = self.file.as_ref().filter(|_| !all.paths.iter().any(is_named)) {
            return Err(ProbeError::NoFile(file.clone()));
        }
        let path = |index: usize| &all.paths[all.lines[index].path];
        let is_meant =
            |&it: &usize| self.numbers.contains(&all.lines[it].line) && is_named(path(it));
        let mut found = Vec::from_iter((0..all.lines.len()).filter(is_meant));
        // A whole path may be the end of another.
        if all.paths.iter().any(|it| Some(it) == self.file.as_ref()) {
            found.retain(|&it| Some(path(it)) == self.file.as_ref());
        }
        match found.windows(2).find(|pair| path(pair[0]) != path(pair[1])) {
            Some(pair) => {
                let (first, second) = (path(pair[0]).clone(), path(pair[1]).clone());
                Err(ProbeError::Ambiguous { given: self.to_string(), first, second })
            }
            None => Ok(found),
        }
    }
}

/// For each line, whether it is wanted. To name none is to want all.
pub(super) fn select(all: &ProbePoints, wanted: &[Lines]) -> Result<Vec<bool>, ProbeError> {
    let mut has_code = vec![false; all.lines.len()];
    all.points.iter().flat_map(|point| &point.lines).for_each(|&line| has_code[line] = true);
    let mut is_wanted = vec![wanted.is_empty(); all.lines.len()];
    for lines in wanted {
        let found = lines.find(all)?;
        if !found.iter().any(|&line| has_code[line]) {
            return Err(ProbeError::NoCode(lines.to_string()));
        }
        found.into_iter().for_each(|line| is_wanted[line] = true);
    }
    Ok(is_wanted)
}
