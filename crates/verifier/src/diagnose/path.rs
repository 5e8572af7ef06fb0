//! A path to a fault, in words.

use kopsc_isa::{Insn, InsnId, Reg};

use crate::engine::{Event, Glimpse};
use crate::state::Region;
use crate::subject::Subject;
use crate::{ErrorCode, Finding};

/// One instruction on a path to a fault. A loop may be shown with fewer rounds than it makes, and
/// with values that stand for all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathStep {
    /// The instruction.
    pub at: InsnId,
    /// How many calls deep it runs.
    pub depth: usize,
    /// Whether a branch jumps.
    pub taken: Option<bool>,
    /// Whether it could also go the other way.
    pub is_fork: bool,
    /// The registers that it sets or compares, with what they may hold afterwards.
    pub changed: Vec<(Reg, String)>,
}

pub(super) fn steps(subject: &Subject, events: &[Event], finding: &Finding) -> Vec<PathStep> {
    let step = |event: &Event| PathStep {
        at: event.at,
        depth: event.depth.into(),
        taken: event.taken,
        is_fork: event.is_fork,
        changed: event
            .glimpses
            .iter()
            .flatten()
            .map(|own| (own.reg, words(subject, own)))
            .collect(),
    };
    let mut steps: Vec<_> = events.iter().map(step).collect();
    // The instruction that fails leaves no event. A leak and a loop are reported before the end.
    if !matches!(finding.code, ErrorCode::Leak | ErrorCode::Unbounded | ErrorCode::Limit)
        && let Some(last) = steps.last().filter(|last| last.at != finding.at)
    {
        let depth = match subject.code[last.at] {
            Insn::CallLocal(_) => last.depth + 1,
            Insn::Exit => last.depth.saturating_sub(1),
            _ => last.depth,
        };
        steps.push(PathStep {
            at: finding.at,
            depth,
            taken: None,
            is_fork: false,
            changed: Vec::new(),
        });
    }
    steps
}

/// Numbers beyond this are no sizes, and mean only that there is no bound.
const HUGE: i64 = 1 << 27;

pub(crate) fn range_words((lo, hi): (i64, i64)) -> String {
    match (lo, hi) {
        _ if lo == hi && lo.unsigned_abs() > 0xffff => format!("{lo:#x}"),
        _ if lo == hi => lo.to_string(),
        (0, 0xffff_ffff) => "any 32-bit number".into(),
        _ if lo <= -HUGE && hi >= HUGE => "any number".into(),
        (_, HUGE..) if lo < HUGE => format!("{lo} or more"),
        _ if lo <= -HUGE && hi > -HUGE => format!("{hi} or less"),
        _ => format!("{lo} to {hi}"),
    }
}

fn words(subject: &Subject, glimpse: &Glimpse) -> String {
    let Some(region) = glimpse.region else { return range_words(glimpse.ends) };
    let (place, or_null) =
        (subject.describe(region), if glimpse.nullable { ", or NULL" } else { "" });
    match (region, glimpse.ends) {
        (Region::Packet, (lo, HUGE..)) => format!("{lo} or more bytes into the packet"),
        (_, (0, 0)) => format!("{place}{or_null}"),
        (_, ends) => format!("{place}, at offset {}{or_null}", range_words(ends)),
    }
}
