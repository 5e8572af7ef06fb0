//! The cancellation points of a program with their object tables, by the instructions that the
//! object has. Unwinding itself goes by the [slots](crate::Slots).

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::{FuncId, IdVec, Insn, InsnId};
use kopsc_platform::cancel::{Cause, Release};

use crate::resources::holds_nothing;
use crate::slots::{cancels, is_point, touches_heap};
use crate::{Confined, Guard};

/// A place where a run can be cancelled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Point {
    pub at: InsnId,
    pub kind: PointKind,
    /// What may be held there, in any frame, by the order of the calls that took it.
    pub held: Vec<Holding>,
}

/// Why an instruction is a [`Point`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointKind {
    /// It goes back to the head of a loop, with a poll of this weight.
    BackEdge(i32),
    /// It is or follows much work, and so has a poll of this weight.
    Stretch(i32),
    /// It touches the heap.
    Access(Guard),
    /// It is a call that is given an address in the heap.
    Call,
    /// It always cancels the run.
    Certain(Cause),
}

/// A row of an object table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    /// The call that took it.
    pub since: InsnId,
    /// Its kind, unless unwinding cannot release it.
    pub release: Option<Release>,
    /// How many that call may have taken.
    pub count: usize,
}

/// For each call that takes a resource, how many may be held.
type Counts = BTreeMap<InsnId, usize>;

fn widen(all: &mut Counts, more: &Counts) {
    for (&since, &count) in more {
        let most = all.entry(since).or_default();
        *most = count.max(*most);
    }
}

fn held(confined: &Confined, at: InsnId, unseen: &Counts) -> Counts {
    let mut all = unseen.clone();
    for list in confined.lowered().facts().cancel.held.get(&at).into_iter().flatten() {
        let mut counts = unseen.clone();
        list.iter().for_each(|&since| *counts.entry(since).or_default() += 1);
        widen(&mut all, &counts);
    }
    all
}

/// For each function, what its callers hold that the verifier did not see there.
fn unseen(confined: &Confined) -> IdVec<FuncId, Counts> {
    let calls = &confined.calls;
    let mut unseen: IdVec<FuncId, Counts> = vec![Counts::new(); calls.sites.len()].into();
    for &caller in calls.order.iter().rev() {
        for &(at, callee) in &calls.sites[caller] {
            let passed = match confined.lowered().facts().cancel.apart.contains(&callee) {
                true => held(confined, at, &unseen[caller]),
                false => unseen[caller].clone(),
            };
            widen(&mut unseen[callee], &passed);
        }
    }
    unseen
}

pub(crate) fn points(confined: &Confined) -> Vec<Point> {
    let (program, polls, unseen) = (confined.lowered(), &confined.polls, unseen(confined));
    let mut points = Vec::new();
    for (id, function) in program.code().functions().iter() {
        let reached = function.insns().filter(|&at| program.facts().insns[at].reached);
        for at in reached.filter(|&at| is_point(program, polls, at)) {
            let row = |(since, count)| Holding {
                since: confined.origin(since),
                release: confined.slots.effects.get(&since).map(|effect| effect.0),
                count,
            };
            let held = held(confined, at, &unseen[id]).into_iter();
            let held = Vec::from_iter(held.filter(|it| !holds_nothing(program, it.0)).map(row));
            let is_call = matches!(program.code()[at], Insn::CallHelper(_) | Insn::CallKernel(_))
                && touches_heap(program, at);
            let guard = confined.guards.as_ref().and_then(|guards| guards.of(at));
            let kinds = [
                polls.back_to(at).map(|poll| (poll.at, PointKind::BackEdge(poll.weight))),
                polls.before(at).map(|poll| (at, PointKind::Stretch(poll.weight))),
                guard.map(|guard| (at, PointKind::Access(guard))),
                is_call.then_some((at, PointKind::Call)),
                cancels(program, at).map(|cause| (at, PointKind::Certain(cause))),
            ];
            let point = |(at, kind)| Point { at: confined.origin(at), kind, held: held.clone() };
            points.extend(kinds.into_iter().flatten().map(point));
        }
    }
    // The accesses of an idiom's proof sequence all stand for one instruction.
    let mut accesses = BTreeSet::new();
    points.retain(|point| !matches!(point.kind, PointKind::Access(_)) || accesses.insert(point.at));
    points.sort_by_key(|point| point.at);
    points
}
