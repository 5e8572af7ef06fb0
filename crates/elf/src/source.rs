//! From an instruction to its function and source line.

use std::sync::Arc;

use kopsc_isa::InsnId;

/// A place in the user's source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The file's path, as the compiler saw it.
    pub file: Arc<str>,
    /// The line, from 1.
    pub line: u32,
    /// The column in bytes, from 1, or 0 if unknown.
    pub column: u32,
    /// The text of the line, or "" if unknown.
    pub text: Arc<str>,
}

/// The functions and source lines of a linked program.
#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    /// Each function's first instruction and name, ascending.
    pub(crate) functions: Vec<(InsnId, String)>,
    /// The first instruction of each run that shares a source, ascending.
    pub(crate) lines: Vec<(InsnId, Source)>,
}

fn last_before<T>(entries: &[(InsnId, T)], at: InsnId) -> Option<&(InsnId, T)> {
    entries[..entries.partition_point(|entry| entry.0 <= at)].last()
}

impl SourceMap {
    /// The name of the function that holds an instruction.
    pub fn function(&self, at: InsnId) -> Option<&str> {
        last_before(&self.functions, at).map(|entry| entry.1.as_str())
    }

    /// The source of an instruction. Code that the compiler gave no line takes the one before it.
    pub fn source(&self, at: InsnId) -> Option<&Source> {
        let start = last_before(&self.functions, at)?.0;
        last_before(&self.lines, at).filter(|entry| entry.0 >= start).map(|entry| &entry.1)
    }
}
