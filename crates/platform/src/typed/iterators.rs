//! The contexts of `iter` programs.

use kopsc_btf::Btf;

use super::arguments::{Arguments, NoTarget, Prototype};
use super::{Held, Trust};
use crate::Hook;
use Slot::*;

/// What an iterator passes after its `bpf_iter_meta`. What it visits is NULL in the last call.
#[derive(Clone, Copy)]
enum Slot {
    /// As its prototype says, and trusted.
    Plain,
    Item(Trust),
    Key,
    Value,
}

const MAX_KEY: u32 = 512;
const MAX_VALUE: u32 = 4 << 20;

const TRUSTED: Slot = Item(Trust::Trusted);
const WALKED: Slot = Item(Trust::Walked);

/// Each iterator's name, whether its programs may sleep, and its slots.
const ITERATORS: &[(&str, bool, &[Slot])] = &[
    ("bpf_link", false, &[WALKED]),
    ("bpf_map", false, &[TRUSTED]),
    ("bpf_map_elem", false, &[Plain, Key, Value]),
    ("bpf_prog", false, &[WALKED]),
    ("bpf_sk_storage_map", false, &[Plain, WALKED, Value]),
    ("cgroup", true, &[TRUSTED]),
    ("ipv6_route", false, &[WALKED]),
    ("ksym", true, &[WALKED]),
    ("netlink", false, &[WALKED]),
    ("sockmap", false, &[Plain, Key, WALKED]),
    ("task", true, &[TRUSTED]),
    ("task_file", true, &[WALKED, Plain, WALKED]),
    ("task_vma", false, &[WALKED, WALKED]),
    ("tcp", false, &[TRUSTED, Plain]),
    ("udp", false, &[TRUSTED, Plain, Plain]),
    ("unix", false, &[WALKED, Plain]),
];

pub(super) fn arguments(btf: &Btf, hook: Hook, name: &str) -> Result<Arguments, NoTarget> {
    let Some(prototype) = Prototype::of_function(btf, &format!("bpf_iter_{name}"))? else {
        return Err(NoTarget::Absent { what: "iterator", name: name.into() });
    };
    let mut slots = prototype.slots(btf, name, Trust::Trusted)?;
    let row = ITERATORS.iter().find(|row| row.0 == name && row.2.len() + 1 == slots.len());
    let Some(&(_, may_sleep, row)) = row else {
        return Err(NoTarget::Unmodelled { what: "the iterator", name: name.into() });
    };
    if hook.sleepable && !may_sleep {
        return Err(NoTarget::CannotSleep(name.into()));
    }
    for (held, slot) in slots[1..].iter_mut().zip(row) {
        *held = match *slot {
            Plain => *held,
            Item(trust) => held.with_trust(trust).or_null(),
            Key => Held::Buffer { size: MAX_KEY, writable: false, nullable: true },
            Value => Held::Buffer { size: MAX_VALUE, writable: true, nullable: true },
        };
    }
    Ok(Arguments::new(slots))
}
