//! From an instruction to its function and source line.

use std::sync::Arc;

use kopsc_isa::{Id, InsnId, Slot};

use crate::debug::{Dwarf, Home, Info, InlinedCall, SourceFile, Variable};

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
    /// Each function's first instruction and its address in `dwarf`, ascending.
    pub(crate) addresses: Vec<(InsnId, u64)>,
    pub(crate) dwarf: Arc<Dwarf>,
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
        self.before(at).next()
    }

    /// The sources of an instruction and of those before it in its function, the latest first.
    pub fn before(&self, at: InsnId) -> impl Iterator<Item = &Source> {
        let start = last_before(&self.functions, at).map_or(at.next(), |entry| entry.0);
        let entries = self.lines[..self.lines.partition_point(|entry| entry.0 <= at)].iter().rev();
        entries.take_while(move |entry| entry.0 >= start).map(|entry| &entry.1)
    }

    /// The map of a program whose instructions are copies of these `origins`, which are of one object,
    /// and whose functions have these `starts`.
    pub(crate) fn of_copies(origins: &[(&Self, InsnId)], starts: &[InsnId]) -> Self {
        let mut new = Self { dwarf: origins[0].0.dwarf.clone(), ..Self::default() };
        for (index, &(old, origin)) in origins.iter().enumerate() {
            let (at, is_start) =
                (InsnId::new(index), starts.binary_search(&InsnId::new(index)).is_ok());
            let follows =
                |(map, last): (&Self, InsnId)| std::ptr::eq(map, old) && last.next() == origin;
            let is_cut = is_start || !follows(origins[index - 1]);
            new.functions
                .extend(old.function(origin).filter(|_| is_start).map(|it| (at, it.into())));
            if is_cut || last_before(&old.lines, origin).is_some_and(|line| line.0 == origin) {
                new.lines.extend(old.source(origin).map(|source| (at, source.clone())));
            }
            // The old map may be of copies too.
            if is_cut || last_before(&old.addresses, origin).is_some_and(|it| it.0 == origin) {
                new.addresses.extend(old.address(origin).map(|address| (at, address)));
            }
        }
        new
    }

    fn address(&self, at: InsnId) -> Option<u64> {
        let (start, address) = last_before(&self.addresses, at)?;
        Some(address + u64::from(at.0 - start.0) * Slot::BYTES as u64)
    }

    /// The sources of all the instructions.
    pub fn all(&self) -> impl Iterator<Item = &Source> {
        self.lines.iter().map(|entry| &entry.1)
    }
}

/// The first of these that is called parses the object's DWARF. Without any, they find nothing.
impl SourceMap {
    fn dwarf(&self, at: InsnId) -> Option<(&Info, u64)> {
        self.address(at).map(|address| (self.dwarf.info(), address))
    }

    /// The source files.
    pub fn files(&self) -> &[SourceFile] {
        &self.dwarf.info().files
    }

    /// Whether the compiler says that an instruction belongs to no one line.
    pub fn lacks_line(&self, at: InsnId) -> bool {
        self.dwarf(at).is_some_and(|(info, address)| info.lacks_line(address))
    }

    /// The inlined calls that an instruction is part of, the innermost first.
    pub fn inlined(&self, at: InsnId) -> Vec<&InlinedCall> {
        self.dwarf(at).map(|(info, address)| info.inlined(address)).unwrap_or_default()
    }

    /// The variables that are in scope before an instruction and have a place, the latest first.
    pub fn variables(&self, at: InsnId) -> Vec<(&Variable, Home)> {
        self.dwarf(at).map(|(info, address)| info.variables(address)).unwrap_or_default()
    }
}
