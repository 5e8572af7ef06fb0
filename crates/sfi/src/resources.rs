//! The resources that unwinding can release, by the calls that take them and give them back.

use std::collections::{BTreeMap, BTreeSet};

use kopsc_isa::InsnId;
use kopsc_platform::cancel::Release;
use kopsc_platform::{Arg, Effect, Helper, KernelFunction, Link, Ret, heap, helpers, kfuncs};
use kopsc_verifier::Verified;

/// For each such call, the kind of resource, and whether it is taken.
pub(crate) type Effects = BTreeMap<InsnId, (Release, bool)>;

/// The iterator that holds nothing, and so may be dropped.
const COUNTER: &str = "bpf_iter_num_new";

fn function(is_it: impl Fn(&Helper) -> bool) -> Option<KernelFunction> {
    KernelFunction::named(kfuncs::all().find(|row| is_it(row))?.c_name())
}

/// The function that only gives back a reference to this struct, and may be called anywhere.
fn releaser(name: &'static str) -> Option<KernelFunction> {
    function(|row| row.args == [Arg::ReleaseKernel(name)] && row.ret == Ret::Nothing && !row.sleeps)
}

fn acquired(row: &Helper) -> Option<&'static str> {
    let Ret::Kernel { name, link: Link::Acquires, .. } = row.ret else { return None };
    Some(name)
}

fn effect(row: &Helper) -> Option<(Release, bool)> {
    use helpers::*;
    let section = |end, takes| Some((Release::Section(function(|it| it.effect == end)?), takes));
    Some(match (row.id, row.effect, row.args) {
        (SPIN_LOCK | SPIN_UNLOCK, ..) => (Release::Lock, row.id == SPIN_LOCK),
        (RINGBUF_RESERVE, ..) => (Release::Record, true),
        (RINGBUF_SUBMIT | RINGBUF_DISCARD, ..) => (Release::Record, false),
        (SK_LOOKUP_TCP | SK_LOOKUP_UDP | SKC_LOOKUP_TCP, ..) => (Release::Socket, true),
        (SK_RELEASE, ..) => (Release::Socket, false),
        (heap::CLAIM | heap::SETTLE, ..) => (Release::Debt, row.id == heap::CLAIM),
        (_, Effect::EnterRcu, _) => section(Effect::LeaveRcu, true)?,
        (_, Effect::DisablePreemption, _) => section(Effect::EnablePreemption, true)?,
        (_, Effect::LeaveRcu | Effect::EnablePreemption, _) => section(row.effect, false)?,
        (.., &[Arg::ReleaseKernel(name)]) => (Release::Reference(releaser(name)?), false),
        _ => (Release::Reference(releaser(acquired(row)?)?), true),
    })
}

/// A kind has slots only if each of its resources comes and goes by a call that is listed. Giving
/// back any other would empty a slot that is not its own.
pub(crate) fn effects(program: &Verified) -> Effects {
    let facts = program.facts();
    let reached = program.code().insns().ids().filter(|&at| facts.insns[at].reached);
    let rows = Vec::from_iter(reached.filter_map(|at| Some((at, program.row(at)?))));
    let mut effects =
        Effects::from_iter(rows.iter().filter_map(|&(at, row)| Some((at, effect(row)?))));
    // Only the lookup of a socket takes anything.
    let takers = BTreeSet::from_iter(facts.cancel.held.values().flatten().flatten());
    let lookups =
        rows.iter().filter(|(at, row)| row.id == helpers::MAP_LOOKUP_ELEM && takers.contains(at));
    let (plain, mixed): (Vec<_>, Vec<_>) =
        lookups.map(|call| call.0).partition(|&at| facts.insns[at].map.one().is_some());
    effects.extend(plain.into_iter().map(|at| (at, (Release::Socket, true))));
    let is_unlisted = |row: &Helper| {
        row.args.contains(&Arg::NewKptr) || acquired(row).is_some_and(|it| releaser(it).is_none())
    };
    let has_unlisted = rows.iter().any(|call| is_unlisted(call.1));
    effects.retain(|_, (kind, _)| match kind {
        Release::Reference(_) => !has_unlisted,
        Release::Socket => mixed.is_empty(),
        _ => true,
    });
    effects
}

/// Whether what a call has taken needs no release.
pub(crate) fn holds_nothing(program: &Verified, since: InsnId) -> bool {
    program.row(since).is_some_and(|row| row.c_name() == COUNTER)
}
