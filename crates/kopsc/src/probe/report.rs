//! Lines with their points, and with what probes have seen there.

use kopsc_elf::{PointKind, ProbePoints};
use serde::{Deserialize, Serialize};

/// The JSON of `kopsc probe`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    version: u32,
    /// The module's name.
    pub module: String,
    /// By file and number.
    pub lines: Vec<Line>,
}

/// A source line. What only probes can tell is `None` in a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Line {
    /// The path of its file, as the compiler saw it.
    pub file: String,
    /// Its number, from 1.
    pub line: u32,
    /// Its text, or "" if that is unknown.
    pub text: String,
    /// The sum of its points' hits. A line without points has none.
    pub hits: Option<u64>,
    /// The hits inside another handler, at which the handler did not run.
    pub missed: Option<u64>,
    /// Where it starts. There are none if no machine code is its own.
    pub points: Vec<Point>,
}

/// A place at which a line starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Point {
    /// Its offset in the module's `.text`.
    pub offset: u32,
    /// What the code has there.
    pub kind: PointKind,
    /// How often it was reached.
    pub hits: Option<u64>,
    /// Whether the kernel's text held a jump or a call there, at both the start and the end.
    pub trapless: Option<bool>,
}

impl Line {
    /// `FILE:LINE`, with no folders.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}

impl Report {
    /// Of the lines that are wanted, with no counts.
    pub(super) fn new(module: &str, all: &ProbePoints, is_wanted: &[bool]) -> Self {
        let mut lines = Vec::from_iter(all.lines.iter().map(|it| Line {
            file: all.paths[it.path].clone(),
            line: it.line,
            text: it.text.clone(),
            hits: None,
            missed: None,
            points: Vec::new(),
        }));
        for it in &all.points {
            let point = Point { offset: it.offset, kind: it.kind, hits: None, trapless: None };
            it.lines.iter().for_each(|&line| lines[line].points.push(point.clone()));
        }
        let wanted = lines.into_iter().zip(is_wanted).filter(|it| *it.1).map(|it| it.0);
        Self { version: 1, module: module.into(), lines: wanted.collect() }
    }
}
