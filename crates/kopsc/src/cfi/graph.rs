//! A graph as text: one `SOURCE -> TARGET` a line, by the names of symbols.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;

/// A place in the kernel's code: `[MODULE:]NAME[@N][+0xOFFSET]`, or an address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Place {
    Named {
        /// It is empty for the kernel itself.
        module: String,
        name: String,
        /// Which of the functions with that name, by ascending address.
        ordinal: Option<NonZero<usize>>,
        /// A source without one stands for every site of its function.
        offset: Option<u64>,
    },
    /// It holds only until the machine starts again.
    Address(u64),
}

/// An indirect branch, and where it leads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[allow(missing_docs)]
pub struct Edge {
    pub source: Place,
    pub target: Place,
}

/// The edges that a policy allows, each with the file and line that first gave it.
#[derive(Clone, Debug, Default)]
pub struct Graph(BTreeMap<Edge, (Arc<str>, usize)>);

/// A line of a graph cannot be read, or names what the kernel lacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}: line {line}: {why}")]
#[allow(missing_docs)]
pub struct BadLine {
    pub file: String,
    pub line: usize,
    pub why: String,
}

impl Graph {
    /// Adds the edges of a text. `file` is for messages.
    pub fn add(&mut self, file: &str, text: &str) -> Result<(), BadLine> {
        let shared = Arc::from(file);
        for (line, text) in (1..).zip(text.lines()) {
            let text = text.split('#').next().unwrap_or_default().trim();
            if !text.is_empty() {
                let edge = text.parse().map_err(|why| BadLine { file: file.into(), line, why })?;
                self.0.entry(edge).or_insert_with(|| (Arc::clone(&shared), line));
            }
        }
        Ok(())
    }

    /// Each once, in order.
    pub fn edges(&self) -> impl Iterator<Item = &Edge> {
        self.0.keys()
    }

    /// Stops at the first edge that `visit` refuses, and names its line.
    pub(super) fn try_each(
        &self,
        mut visit: impl FnMut(&Edge) -> Result<(), String>,
    ) -> Result<(), BadLine> {
        self.0.iter().try_for_each(|(edge, (file, line))| {
            visit(edge).map_err(|why| BadLine { file: file.to_string(), line: *line, why })
        })
    }
}

/// As much of a user's text as a message quotes.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

impl FromStr for Edge {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = || format!("expected `SOURCE -> TARGET`, and found {}", quoted(text));
        let ends = text.split_once("->").map(|(source, target)| (source.trim(), target.trim()));
        let ends = ends.filter(|(source, target)| !source.is_empty() && !target.is_empty());
        let (source, target) = ends.ok_or_else(expected)?;
        let (source, mut target) = (source.parse()?, target.parse()?);
        if let Place::Named { offset: offset @ Some(0), .. } = &mut target {
            *offset = None;
        }
        Ok(Self { source, target })
    }
}

fn hex(text: &str) -> Option<u64> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X"))?;
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

/// Cuts the text at a mark, if it has one, and parses the end.
fn suffix<T>(text: &str, mark: char, parse: fn(&str) -> Option<T>) -> Option<(&str, Option<T>)> {
    match text.split_once(mark) {
        Some((start, end)) => Some((start.trim_end(), Some(parse(end.trim_start())?))),
        None => Some((text, None)),
    }
}

fn named(text: &str) -> Option<Place> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.$~".contains(&byte);
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(is_plain);
    let (text, offset) = suffix(text, '+', hex)?;
    let (text, ordinal) = suffix(text, '@', |number| number.parse().ok())?;
    let (module, name) = match text.split_once(':') {
        Some((module, name)) => (Some(module.trim_end()).filter(|it| is_name(it))?, name.trim()),
        None => ("", text),
    };
    let is_symbol = is_name(name) && !name.starts_with(|c: char| c.is_ascii_digit());
    is_symbol.then(|| Place::Named { module: module.into(), name: name.into(), ordinal, offset })
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        hex(text).map(Self::Address).or_else(|| named(text)).ok_or_else(|| {
            format!("{} is neither `[MODULE:]NAME[@N][+0xOFFSET]` nor `0xADDRESS`", quoted(text))
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => write!(f, "{address:#x}"),
            Self::Named { module, name, ordinal, offset } => {
                write!(f, "{module}{}{name}", if module.is_empty() { "" } else { ":" })?;
                ordinal.iter().try_for_each(|ordinal| write!(f, "@{ordinal}"))?;
                offset.iter().try_for_each(|offset| write!(f, "+{offset:#x}"))
            }
        }
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.source, self.target)
    }
}

impl Serialize for Place {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        let mut graph = Graph::default();
        graph.add("g", text).map_err(|error| error.to_string())?;
        Ok(graph.edges().map(Edge::to_string).collect())
    }

    #[test]
    fn spaces_comments_and_repeats_change_nothing() {
        let text = "# A title\n\n\tm : f.isra.0 @2 + 0X1A->g+0x0 # 3 calls\r\nm:f.isra.0@2+0x1a -> g\n\
                    a+0x0\u{a0}->\u{a0}0xFFFF0000";
        assert_eq!(read(text).unwrap(), ["a+0x0 -> 0xffff0000", "m:f.isra.0@2+0x1a -> g"]);
    }

    #[test]
    fn a_bad_line_is_named() {
        let expected = "g: line 2: expected `SOURCE -> TARGET`, and found `a b`";
        assert_eq!(read("a -> b\na b").unwrap_err(), expected);
        assert!(read("a ->").unwrap_err().contains("expected `SOURCE -> TARGET`"));
        for place in ["f+16", "f@0", "b -> c", "b, c", ":f", "0x", "0x+1", "0x10000000000000000"] {
            let error = read(&format!("a -> {place}")).unwrap_err();
            assert!(error.starts_with(&format!("g: line 1: `{place}` is neither")), "{error}");
        }
    }
}
