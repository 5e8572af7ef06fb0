//! Where a run keeps what unwinding must release.
//!
//! Each kind of resource has as many slots in the run's record as the program ever holds at once.
//! Taking one fills the first empty slot, and giving it back empties the first slot that holds it.
//! So the slots are right in every frame and on every path, wherever a back end keeps the pointer
//! itself, and paths that hold different things may share a cancellation point.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::{FuncId, IdVec, InsnId};
use kopsc_platform::Effect;
use kopsc_platform::cancel::{Cause, Release, run};
use kopsc_verifier::Verified;

use crate::Polls;
use crate::calls::Calls;
use crate::resources::Effects;

/// What a call does to the slots. It looks through `offsets` in order, and the last is its slot if
/// none before it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotOp {
    /// What they hold.
    pub kind: Release,
    /// Whether it fills an empty one. Otherwise it empties the one with its first argument, or with 1
    /// for a section.
    pub takes: bool,
    /// Their places in the record.
    pub offsets: Vec<u32>,
}

/// The slots of a program.
#[derive(Debug, Default)]
pub struct Slots {
    pub(crate) effects: Effects,
    counts: BTreeMap<Release, usize>,
    /// For each call, how many slots it looks through.
    calls: BTreeMap<InsnId, (Release, bool, usize)>,
}

/// The most resources of a kind that the verifier saw held before an instruction.
fn held(program: &Verified, effects: &Effects, at: InsnId, kind: Release) -> usize {
    let is_of_kind = |&&since: &&InsnId| effects.get(&since) == Some(&(kind, true));
    let lists = program.facts().cancel.held.get(&at).into_iter().flatten();
    lists.map(|list| list.iter().filter(is_of_kind).count()).max().unwrap_or(0)
}

/// For each function, the most that its callers hold and that the verifier did not see there.
fn unseen(
    program: &Verified,
    calls: &Calls,
    effects: &Effects,
    kind: Release,
) -> IdVec<FuncId, usize> {
    let mut unseen: IdVec<FuncId, usize> = vec![0; calls.sites.len()].into();
    for &caller in calls.order.iter().rev() {
        for &(at, callee) in &calls.sites[caller] {
            let is_apart = program.facts().cancel.apart.contains(&callee);
            let own = if is_apart { held(program, effects, at, kind) } else { 0 };
            unseen[callee] = unseen[callee].max(unseen[caller] + own);
        }
    }
    unseen
}

pub(crate) fn touches_heap(program: &Verified, at: InsnId) -> bool {
    let facts = &program.facts().cancel;
    facts.bases.contains_key(&at) || facts.buffers.contains_key(&at)
}

/// Why an instruction that is reached cancels every run, if it does.
pub(crate) fn cancels(program: &Verified, at: InsnId) -> Option<Cause> {
    let Effect::Cancel(cause) = program.row(at)?.effect else { return None };
    program.facts().insns[at].reached.then_some(cause)
}

/// Whether a run may be cancelled in an instruction itself.
pub(crate) fn is_point(program: &Verified, polls: &Polls, at: InsnId) -> bool {
    touches_heap(program, at)
        || cancels(program, at).is_some()
        || polls.back_to(at).or(polls.before(at)).is_some()
}

impl Slots {
    pub(crate) fn new(program: &Verified, calls: &Calls, polls: &Polls) -> Self {
        let mut slots = Self::default();
        if !program.object().cancels() {
            return slots;
        }
        let functions = program.code().functions().iter().filter(|&(id, _)| calls.in_run[id]);
        let insns = functions.flat_map(|(id, function)| function.insns().map(move |at| (id, at)));
        let insns: Vec<_> = insns.filter(|&(_, at)| program.facts().insns[at].reached).collect();
        let insns = insns.iter().copied();
        slots.effects = crate::resources::effects(program);
        let effects = &slots.effects;
        for kind in BTreeSet::from_iter(effects.values().map(|effect| effect.0)) {
            let unseen = unseen(program, calls, effects, kind);
            let before = |(function, at)| held(program, effects, at, kind) + unseen[function];
            let mut points = insns.clone().filter(|&(_, at)| is_point(program, polls, at));
            // A debt's slot also tells how much it is.
            if kind != Release::Debt && points.all(|point| before(point) == 0) {
                continue;
            }
            let of_kind = |takes| {
                insns.clone().filter(move |&(_, at)| effects.get(&at) == Some(&(kind, takes)))
            };
            let count = of_kind(true).map(|call| before(call) + 1).max().unwrap_or(0);
            slots.counts.insert(kind, count);
            slots.calls.extend(of_kind(true).map(|call| (call.1, (kind, true, before(call) + 1))));
            slots.calls.extend(of_kind(false).map(|call| (call.1, (kind, false, count))));
        }
        slots
    }

    /// What a call must do to them, if anything.
    pub fn of(&self, at: InsnId) -> Option<SlotOp> {
        let &(kind, takes, count) = self.calls.get(&at)?;
        Some(SlotOp { kind, takes, offsets: self.offsets(kind).take(count).collect() })
    }

    /// The places in the record of the slots of one kind.
    pub fn offsets(&self, kind: Release) -> impl Iterator<Item = u32> + use<> {
        let earlier = self.counts.range(..kind).map(|(kind, &count)| kind.bytes() * count as u32);
        let first = run::SLOTS + earlier.sum::<u32>();
        let count = self.counts.get(&kind).copied().unwrap_or(0);
        (first..).step_by(kind.bytes() as usize).take(count)
    }

    /// The kind of each slot, in the record's order.
    pub fn layout(&self) -> Vec<Release> {
        self.counts.iter().flat_map(|(&kind, &count)| std::iter::repeat_n(kind, count)).collect()
    }
}
