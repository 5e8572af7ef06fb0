//! From an instruction to the user's line, the expression on it, and the names in it.

mod expression;
mod names;
mod texts;
mod wording;

use std::ops::Range;
use std::path::Path;

use kopsc_elf::Program;
use kopsc_isa::{Code, Id, Insn, InsnId};

use self::expression::{Line, Role};
use self::texts::Texts;
use crate::report::{Excerpt, InlinedCall, Location};

/// How many instructions are shown on each side of one that has no source.
const BYTECODE_CONTEXT: u32 = 3;
/// How far the search for an instruction's nearest line goes.
const NEAR: u32 = 32;
/// A deeper chain of inlined calls is cut.
const MAX_INLINED: usize = 32;

/// Headers that are not the user's, wherever they lie.
#[rustfmt::skip]
const LIBRARY_HEADERS: [&str; 8] = [
    "bpf_helpers.h", "bpf_tracing.h", "bpf_core_read.h", "bpf_endian.h", "usdt.bpf.h",
    "kflex.h", "kflex_lock.h", "kflex_alloc.h",
];
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/include", "/usr/local/include", "/usr/lib"];

fn is_system(file: &str) -> bool {
    let path = Path::new(file);
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || LIBRARY_HEADERS.iter().any(|name| path.ends_with(name))
}

/// A file, a line and a column, where 0 is unknown.
type Position<'a> = (&'a str, u32, u32);

pub(crate) struct Locator<'a> {
    program: &'a Program,
    code: Option<Code>,
    texts: Texts<'a>,
}

impl<'a> Locator<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { program, code: program.code().ok(), texts: Texts::new(&program.sources) }
    }

    pub fn insn(&self, at: InsnId) -> Option<Insn> {
        self.code.as_ref()?.insns().get(at).copied()
    }

    pub fn locate(&mut self, at: InsnId) -> Location {
        let sources = &self.program.sources;
        let near = self.nearest_with_line(at);
        let own = sources.source(near).map(|own| (&*own.file, own.line, own.column));
        // `BPF_PROG` and its kin wrap the user's function, which gets four underscores.
        let calls = sources.inlined(near).into_iter().take(MAX_INLINED);
        let calls = calls.filter(|call| call.line != 0 && !call.function.starts_with("____"));
        let calls: Vec<_> = calls.collect();
        let sites = calls.iter().map(|call| (&*call.file, call.line, call.column));
        let frames: Vec<Position> =
            own.into_iter().chain(own.map(|_| sites).into_iter().flatten()).collect();
        let users = frames.iter().position(|frame| !is_system(frame.0));
        let earlier = || self.earlier_users_line(near);
        let position = users.map(|index| frames[index]).or_else(earlier).or(own);
        let is_exact = near == at && position == own && !sources.lacks_line(at);
        let role = match self.insn(near).filter(|_| position == own) {
            Some(Insn::Load { .. } | Insn::Store { .. } | Insn::Atomic { .. }) => Role::Access,
            Some(Insn::Branch { .. }) => Role::Test,
            _ => Role::Other,
        };
        let mut location = self.at(at, position, role);
        location.is_exact = is_exact || own.is_none();
        let first = users.unwrap_or(0);
        location.inside = first.checked_sub(1).map(|index| calls[index].function.to_string());
        for (call, &site) in calls.iter().zip(frames.iter().skip(1)).skip(first) {
            let (function, site) =
                (call.function.to_string(), self.at(at, Some(site), Role::Other));
            location.inlined.push(InlinedCall { function, location: site });
        }
        location
    }

    /// An instruction that the compiler moved or merged has no line. What uses its result has the
    /// best one, and then what comes before it.
    pub fn nearest_with_line(&self, at: InsnId) -> InsnId {
        let sources = &self.program.sources;
        let has_line = |&near: &InsnId| {
            sources.function(near) == sources.function(at)
                && sources.source(near).is_some()
                && !sources.lacks_line(near)
        };
        if has_line(&at) {
            return at;
        }
        let mut carriers = self.insn(at).map(|insn| insn.writes()).unwrap_or_default();
        let later = (at.0 + 1..at.0 + NEAR).map(InsnId);
        for (near, insn) in later.clone().map_while(|near| Some((near, self.insn(near)?))) {
            if insn.reads().without(carriers) == insn.reads() {
                carriers = carriers.without(insn.writes());
            } else if has_line(&near) {
                return near;
            } else {
                carriers = carriers.union(insn.writes());
            }
            if !insn.falls_through() {
                break;
            }
        }
        let earlier = (at.0.saturating_sub(NEAR)..at.0).rev().map(InsnId);
        let later = later.take_while(|near| near.index() < self.program.slots.len());
        earlier.chain(later).find(has_line).unwrap_or(at)
    }

    /// Without DWARF, this is what leads out of a system header.
    fn earlier_users_line(&self, at: InsnId) -> Option<Position<'a>> {
        let mut earlier = self.program.sources.before(at);
        earlier.find(|source| !is_system(&source.file)).map(|own| (&*own.file, own.line, 0))
    }

    fn at(&mut self, at: InsnId, position: Option<Position>, role: Role) -> Location {
        let source = position.and_then(|position| self.source(position, role));
        let span = source.as_ref().map(|source| source.span.clone());
        let column = position.map(|position| position.2).filter(|&column| column != 0);
        Location {
            file: position.map(|position| self.texts.name(position.0)),
            line: position.map(|position| position.1),
            column: span.as_ref().map(|span| span.start as u32 + 1).or(column),
            end_column: span.map(|span| span.end as u32 + 1),
            insn: at.0,
            variable: None,
            inlined: Vec::new(),
            excerpt: source.unwrap_or_else(|| self.bytecode(at)),
            label: None,
            inside: None,
            is_exact: true,
        }
    }

    fn source(&mut self, (file, line, column): Position, role: Role) -> Option<Excerpt> {
        let text = self.texts.line(file, line)?;
        let (tokens, offset) = (Line::new(&text), (column as usize).checked_sub(1));
        let span = offset.and_then(|offset| tokens.expression(offset, role)).or(tokens.code())?;
        let before = line.checked_sub(1).and_then(|n| Some((n, self.texts.line(file, n)?)));
        Some(Excerpt { is_source: true, line, text, span, around: before.into_iter().collect() })
    }

    fn bytecode(&self, at: InsnId) -> Excerpt {
        let text = |at: u32| {
            let slot = self.program.slots.get(at as usize)?;
            let bytes = || slot.to_le_bytes().map(|byte| format!("{byte:02x}")).join(" ");
            Some(self.insn(InsnId(at)).map_or_else(bytes, |insn| insn.to_string()))
        };
        let near: Range<u32> = at.0.saturating_sub(BYTECODE_CONTEXT)..at.0 + BYTECODE_CONTEXT;
        let around = near.filter_map(|near| Some((near, text(near)?))).collect();
        let text = text(at.0).unwrap_or_default();
        Excerpt { is_source: false, line: at.0, span: 0..text.len(), text, around }
    }
}
