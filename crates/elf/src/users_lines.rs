//! The line that a user would look at for an instruction, which is seldom one of `kflex.h`, of the
//! `kflex` crate or of Rust's own library.

use std::collections::HashMap;

use kopsc_isa::{InsnId, Slot};

use crate::{Program, SourceMap};

/// A path, and a line from 1.
type Line<'a> = (&'a str, u32);

/// Deeper than any chain of calls that the verifier accepts.
const MAX_DEPTH: u32 = 16;

fn is_kflex(path: &str) -> bool {
    const HEADERS: [&str; 4] = ["kflex.h", "kflex_alloc.h", "kflex_common.h", "kflex_lock.h"];
    HEADERS.contains(&path.rsplit('/').next().unwrap_or(path))
}

fn is_users((path, line): &Line) -> bool {
    const OF_RUST: [&str; 4] =
        ["library/core/", "library/alloc/", "library/compiler-builtins/", "kflex/src/"];
    *line != 0 && !is_kflex(path) && !OF_RUST.iter().any(|part| path.contains(part))
}

impl SourceMap {
    /// Whether an instruction is known to be of `kflex.h`'s allocator or locks.
    pub fn is_in_kflex(&self, at: InsnId) -> bool {
        self.source(at).is_some_and(|source| is_kflex(&source.file))
    }

    /// The path and line of an instruction, or of the call by which `kflex.h`'s code was inlined.
    pub fn users_line(&self, at: InsnId) -> Option<(&str, u32)> {
        self.line_outside_kflex(at).or_else(|| self.source(at).map(|own| (&*own.file, own.line)))
    }

    /// Whether an instruction has such a line of its own, and need not take a neighbour's.
    pub(crate) fn has_users_line(&self, at: InsnId) -> bool {
        let is_own = self.source(at).is_some_and(|it| is_users(&(&it.file, it.line)));
        is_own && !self.lacks_line(at)
            || self.inlined(at).iter().any(|it| is_users(&(&it.file, it.line)))
    }

    fn line_outside_kflex(&self, at: InsnId) -> Option<Line<'_>> {
        /// How many lines are searched where there is no DWARF.
        const NEAR: usize = 64;
        let mut lines = self.before(at).map(|source| (&*source.file, source.line));
        let inlined = || self.inlined(at).into_iter().map(|it| (&*it.file, it.line)).find(is_users);
        lines.next().filter(is_users).or_else(inlined).or_else(|| lines.take(NEAR).find(is_users))
    }

    fn start_of_function(&self, at: InsnId) -> Option<InsnId> {
        let earlier = &self.functions[..self.functions.partition_point(|entry| entry.0 <= at)];
        earlier.last().map(|entry| entry.0)
    }
}

impl Program {
    /// The first instruction, the path and the line of each run that shares a
    /// [line](SourceMap::users_line). A function of `kflex.h` that only one line calls has that one.
    pub fn users_lines(&self) -> Vec<(InsnId, &str, u32)> {
        let mut finder = Finder::new(self);
        let lines = (0..self.slots.len() as u32).map(InsnId).filter_map(|at| {
            let (path, line) = finder.line(at, 0).or_else(|| self.sources.users_line(at))?;
            Some((at, path, line))
        });
        let mut runs: Vec<_> = lines.collect();
        runs.dedup_by_key(|run| (run.1, run.2));
        runs
    }
}

struct Finder<'a> {
    sources: &'a SourceMap,
    /// By the start of the function that they call.
    calls: HashMap<InsnId, Vec<InsnId>>,
    only_callers: HashMap<InsnId, Option<Line<'a>>>,
}

impl<'a> Finder<'a> {
    fn new(program: &'a Program) -> Self {
        let mut calls = HashMap::<_, Vec<_>>::new();
        for (at, slot) in (0u32..).zip(&program.slots) {
            if (slot.opcode, slot.src) == (Slot::CALL, Slot::SRC_LOCAL_CALL) {
                let callee = InsnId((at + 1).wrapping_add_signed(slot.imm));
                calls.entry(callee).or_default().push(InsnId(at));
            }
        }
        Self { sources: &program.sources, calls, only_callers: HashMap::new() }
    }

    fn line(&mut self, at: InsnId, depth: u32) -> Option<Line<'a>> {
        if let Some(line) = self.sources.line_outside_kflex(at) {
            return Some(line);
        }
        let function = self.sources.start_of_function(at).filter(|_| depth < MAX_DEPTH)?;
        if let Some(calls) = self.calls.remove(&function) {
            let mut lines = calls.into_iter().map(|call| self.line(call, depth + 1));
            let first = lines.next().flatten();
            let only = first.filter(|_| lines.all(|line| line == first));
            self.only_callers.insert(function, only);
        }
        *self.only_callers.get(&function)?
    }
}
