//! The cancellation points of a program and their object tables, as a dump and `--emit tables` give
//! them.

use std::fmt;

use kopsc_elf::Program;
use kopsc_isa::{Insn, InsnId};
use kopsc_platform::cancel::Release;
use kopsc_platform::helpers;
use kopsc_sfi::{Confined, Guard, Holding, PointKind};
use serde::{Deserialize, Serialize};

use super::SourceLine;
use super::paint::{HEADING, PLAIN, Painter};
use super::totals::count;

/// A place where a run can be cancelled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CancelPoint {
    /// Why it is one.
    #[serde(flatten)]
    pub kind: CancelKind,
    /// Its object table: what may be held there, in any frame.
    pub held: Vec<HeldResource>,
}

/// What a [`CancelPoint`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CancelKind {
    /// A poll on the way back to a loop's head, which counts this much work.
    BackEdge { weight: i32 },
    /// A poll after much work with no loop.
    Stretch { weight: i32 },
    /// A load, a store or an atomic operation.
    HeapAccess { guard: HeapGuard },
    /// A call that is given an address in the heap.
    Call,
    /// A panic or a trap.
    Panic,
    /// A recursive call for which the stack has no room.
    Stack,
}

/// What keeps an access inside the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HeapGuard {
    /// A guard of its own.
    Masked,
    /// The guard of the pointer that its address was made from.
    Carried,
    /// The range of its address.
    Proven,
    /// Nothing: it is a load in the performance mode.
    Unguarded,
}

/// A row of an object table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldResource {
    /// The function that gave it.
    pub taken_by: String,
    /// That call's instruction.
    pub insn: u32,
    /// That call's `FILE:LINE`, or "".
    pub place: String,
    /// How many that call may have given.
    pub count: usize,
    /// What unwinding does with it, unless native code cannot hold it.
    pub release: Option<String>,
    /// The offsets in the run's record of the slots that it may be in.
    pub slots: Vec<u32>,
}

/// The points of a program, each after its instruction.
pub(super) fn points(confined: &Confined) -> Vec<(u32, CancelPoint)> {
    let each = |point: kopsc_sfi::Point| {
        let kind = match point.kind {
            PointKind::BackEdge(weight) => CancelKind::BackEdge { weight },
            PointKind::Stretch(weight) => CancelKind::Stretch { weight },
            PointKind::Call => CancelKind::Call,
            PointKind::Certain(kopsc_platform::cancel::Cause::Stack) => CancelKind::Stack,
            PointKind::Certain(_) => CancelKind::Panic,
            PointKind::Access(guard) => CancelKind::HeapAccess { guard: guard.into() },
        };
        let held = point.held.iter().map(|holding| resource(confined, holding)).collect();
        (point.at.0, CancelPoint { kind, held })
    };
    confined.points().into_iter().map(each).collect()
}

fn resource(confined: &Confined, &Holding { since, release, count }: &Holding) -> HeldResource {
    let program = confined.original();
    let call = program.code()[since];
    let taken_by = match call {
        _ if release == Some(Release::Debt) => "kflex_spin_lock".into(),
        Insn::CallHelper(id) => helpers::c_name(id).unwrap_or_default(),
        Insn::CallKernel(id) => SourceLine::clip(program.object().externs[id].name()).into(),
        _ => call.to_string(),
    };
    let action = release.map(|kind| match kind {
        Release::Section(function) | Release::Reference(function) => function.name().into(),
        _ => kind.helper().and_then(helpers::c_name).unwrap_or("kflex_spin_unlock".into()),
    });
    let slots = release.into_iter().flat_map(|kind| confined.slots.offsets(kind)).collect();
    let place = place(program.program(), since);
    HeldResource { taken_by, insn: since.0, place, count, release: action, slots }
}

fn place(program: &Program, at: InsnId) -> String {
    let line = program.sources.users_line(at);
    let name = |file| SourceLine::clip(file).rsplit('/').next().unwrap_or_default();
    line.map(|(file, line)| format!("{}:{line}", name(file))).unwrap_or_default()
}

/// The text of `--emit tables`.
pub(crate) fn tables(programs: &[Confined]) -> String {
    let mut out = Painter::new(false);
    for (index, confined) in programs.iter().enumerate() {
        let (program, points) = (confined.original(), points(confined));
        let total = count(points.len() as u64, "cancellation point");
        if index > 0 {
            out.blank();
        }
        out.line(&[(HEADING, &format!("{}: {total}", program.program().name))]);
        if !points.is_empty() {
            let verdict = program.cancelled_verdict();
            let result = confined.on_cancel().map_or(verdict.to_string(), |callback| {
                format!("{}({verdict})", program.function_name(callback))
            });
            out.line(&[(PLAIN, &format!("  a cancelled run returns {result}"))]);
            out.blank();
        }
        for (at, point) in points {
            let place = place(program.program(), InsnId(at));
            out.line(&[(PLAIN, &format!("{at:>7}  {place:<28} {}", point.kind))]);
            point
                .held
                .iter()
                .for_each(|held| out.line(&[(PLAIN, &format!("{:11}holds {held}", ""))]));
        }
    }
    out.text
}

impl From<Guard> for HeapGuard {
    fn from(guard: Guard) -> Self {
        match guard {
            Guard::Masked | Guard::Whole(_) => Self::Masked,
            Guard::Carried => Self::Carried,
            Guard::Proven { .. } => Self::Proven,
            Guard::Unguarded => Self::Unguarded,
        }
    }
}

impl fmt::Display for CancelKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BackEdge { weight } => write!(f, "back edge, weight {weight}"),
            Self::Stretch { weight } => write!(f, "long stretch, weight {weight}"),
            Self::Call => f.write_str("call with a heap address"),
            Self::Panic => f.write_str("panic"),
            Self::Stack => f.write_str("call with no room on the stack"),
            Self::HeapAccess { guard } => f.write_str(match guard {
                HeapGuard::Masked => "heap access, guarded",
                HeapGuard::Carried => "heap access, within the guard of its pointer",
                HeapGuard::Proven => "heap access, proven to be inside",
                HeapGuard::Unguarded => "heap access, unguarded",
            }),
        }
    }
}

impl fmt::Display for HeldResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.count > 1 {
            write!(f, "up to {} of ", self.count)?;
        }
        match self.place.as_str() {
            "" => write!(f, "{} (instruction {})", self.taken_by, self.insn)?,
            place => write!(f, "{} ({place})", self.taken_by)?,
        }
        if !self.slots.is_empty() {
            let slots: Vec<_> = self.slots.iter().map(|offset| format!("+{offset}")).collect();
            write!(f, " in slot {}", slots.join(" or "))?;
        }
        self.release.iter().try_for_each(|release| write!(f, ", released by {release}"))
    }
}
