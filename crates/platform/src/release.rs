//! Releases of Linux, and what came after 6.1. All else in the tables is in both 6.1 and 6.12.

use std::fmt;
use std::str::FromStr;

use kopsc_isa::HelperId;

use crate::hook_set::*;
use crate::managed::{FieldKind, KptrKind};
use crate::{Attach as A, Hook, MapType, helpers};

/// A release of Linux whose verifier kopsc can predict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Linux {
    /// The long-term release 6.1, with its stable fixes.
    V6_1,
    /// The long-term release 6.12, with its stable fixes.
    V6_12,
}

impl Linux {
    /// Every one, oldest first.
    pub const ALL: [Self; 2] = [Self::V6_1, Self::V6_12];

    /// Whether it has something that came in a release.
    pub fn has(self, since: Release) -> bool {
        since == Release::Old || self == Self::V6_12 && since != Release::Future
    }
}

impl fmt::Display for Linux {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        })
    }
}

impl FromStr for Linux {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|linux| linux.to_string() == text);
        known.ok_or("kopsc can predict Linux 6.1 and 6.12")
    }
}

/// When something came into Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// In 6.1 or before.
    Old,
    /// In Linux 6 with this minor number.
    In(u8),
    /// In one of 6.2 to 6.12.
    Newer,
    /// After 6.12, if at all.
    Future,
}

/// It follows "added".
impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Old => f.write_str("in 6.1 or before"),
            Self::In(minor) => write!(f, "in 6.{minor}"),
            Self::Newer => f.write_str("between 6.2 and 6.12"),
            Self::Future => f.write_str("after 6.12"),
        }
    }
}

/// The instructions of `-mcpu=v4`.
pub const CPU_V4: Release = Release::In(6);

/// Arenas, and the instruction that casts between address spaces.
pub const ARENA: Release = Release::In(9);

/// The `may_goto` instruction.
pub const MAY_GOTO: Release = Release::In(9);

const TRACERS: HookSet = PROBES | TRACING | LSM | SYSCALL;
/// The hooks to which 6.1 tells the current task's ids.
const WITH_TASK: HookSet = TRACERS | SK_MSG | CGROUP & !(CGROUP_SKB | SOCK_OPS);

/// Each helper that is new, or new to some hooks; those hooks; and when it came to them.
const HELPERS: &[(&str, HookSet, Release)] = &[
    ("cgrp_storage_get", ALL, Release::In(2)),
    ("cgrp_storage_delete", ALL, Release::In(2)),
    ("get_current_cgroup_id", ALL & !WITH_TASK, Release::Newer),
    ("get_current_ancestor_cgroup_id", ALL & !WITH_TASK, Release::Newer),
    ("get_current_pid_tgid", ALL & !WITH_TASK, Release::Newer),
    ("get_ns_current_pid_tgid", ALL & !TRACERS, Release::Newer),
    ("get_attach_cookie", RAW | at(A::TraceRawTp), Release::Newer),
    ("current_task_under_cgroup", CGROUP, Release::Newer),
];

/// The kfuncs of 6.1. One that ends in `_` stands for all that start so.
#[rustfmt::skip]
const OLD_KFUNCS: &[&str] = &[
    "bpf_lookup_user_key", "bpf_lookup_system_key", "bpf_key_put", "bpf_verify_pkcs7_signature",
    "crash_kexec", "cgroup_rstat_updated", "cgroup_rstat_flush", "bpf_ct_", "bpf_xdp_ct_",
    "bpf_skb_ct_", "tcp_reno_", "tcp_slow_start", "tcp_cong_avoid_ai", "cubictcp_", "dctcp_", "bbr_",
    "bpf_kfunc_call_",
];

/// When programs on a hook got a helper.
pub fn of_helper(hook: Hook, id: HelperId) -> Release {
    let mut rows = HELPERS.iter().filter(|row| hook.is_in(row.1));
    let name = helpers::name(id);
    rows.find(|row| name == Some(row.0)).map_or(Release::Old, |row| row.2)
}

/// Why a kernel lacks a helper that its release had. `config` is the text of its configuration.
pub fn withheld(linux: Linux, id: HelperId, config: Option<&str>) -> Option<&'static str> {
    let is_set = |line| config.is_some_and(|config| config.lines().any(|own| own == line));
    match helpers::name(id)? {
        "override_return" if !is_set("CONFIG_BPF_KPROBE_OVERRIDE=y") => {
            Some("unless it is built with `CONFIG_BPF_KPROBE_OVERRIDE`")
        }
        "perf_event_read_value" if linux == Linux::V6_12 => {
            Some("in 6.12.122, though older kernels have it")
        }
        _ => None,
    }
}

/// When a kfunc came.
pub fn of_kfunc(name: &str) -> Release {
    let is_it = |old: &&str| if old.ends_with('_') { name.starts_with(old) } else { name == *old };
    if OLD_KFUNCS.iter().any(is_it) { Release::Old } else { Release::Newer }
}

/// When a type of map came.
pub fn of_map(map_type: MapType) -> Release {
    match map_type {
        MapType::CGRP_STORAGE => Release::In(2),
        MapType::ARENA => ARENA,
        _ => Release::Old,
    }
}

/// When a map's value could first hold such a field.
pub fn of_field(kind: FieldKind) -> Release {
    match kind {
        FieldKind::Kptr { kind: KptrKind::PerCpu, .. } => Release::In(7),
        FieldKind::Lock | FieldKind::Timer | FieldKind::Kptr { .. } => Release::Old,
        FieldKind::Workqueue => Release::In(10),
        FieldKind::Refcount | FieldKind::Node(_) | FieldKind::Root { .. } => Release::Newer,
    }
}

/// Whether programs on a hook may name a map whose values hold such a field.
pub fn allows_field(linux: Linux, hook: Hook, kind: FieldKind) -> bool {
    match kind {
        FieldKind::Lock if hook.sleepable && linux == Linux::V6_1 => false,
        FieldKind::Lock => !hook.is_in(PROBES | SOCKET),
        FieldKind::Timer | FieldKind::Workqueue | FieldKind::Root { .. } => !hook.is_in(PROBES),
        FieldKind::Refcount | FieldKind::Node(_) | FieldKind::Kptr { .. } => true,
    }
}

/// When programs for a hook could first be loaded. Linux does not look at the attach type of a tc
/// or kprobe program until it is attached, so `tcx` and `uprobe.multi` count as old.
pub fn of_hook(hook: Hook) -> Release {
    match hook.attach {
        _ if hook.is_in(NETFILTER) => Release::In(4),
        _ if hook.sleepable && hook.is_in(STRUCT_OPS) => Release::Newer,
        A::CgroupUnixConnect | A::CgroupUnixSendmsg | A::CgroupUnixRecvmsg => Release::In(7),
        A::CgroupUnixGetpeername | A::CgroupUnixGetsockname => Release::In(7),
        _ => Release::Old,
    }
}
