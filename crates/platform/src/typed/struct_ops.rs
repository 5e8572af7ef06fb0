//! The structs of functions that programs can implement.

use kopsc_btf::Btf;

use super::arguments::{Arguments, NoTarget, Prototype, is_listed};
use super::{Held, Trust};
use crate::{Hook, Returns};

struct Operations {
    name: &'static str,
    /// The members whose programs cannot sleep, and those whose programs may.
    atomic: &'static str,
    sleepable: &'static str,
    /// The members with an argument that may be NULL, and its index.
    nullable: &'static [(&'static str, usize)],
    /// A struct that arguments are declared with, and the larger one that they really are.
    promotes: Option<(&'static str, &'static str)>,
}

const OPERATIONS: &[Operations] = &[
    Operations {
        name: "tcp_congestion_ops",
        atomic: "cong_avoid cong_control cwnd_event in_ack_event init min_tso_segs pkts_acked \
            release set_state sndbuf_expand ssthresh undo_cwnd",
        sleepable: "",
        nullable: &[],
        promotes: Some(("sock", "tcp_sock")),
    },
    Operations {
        name: "sched_ext_ops",
        atomic: "cgroup_cancel_move cgroup_move cgroup_set_weight core_sched_before cpu_acquire \
            cpu_release dequeue disable dispatch dump dump_cpu dump_task enable enqueue exit_task \
            quiescent runnable running select_cpu set_cpumask set_weight stopping tick \
            update_idle yield",
        sleepable: "cgroup_exit cgroup_init cgroup_prep_move cpu_offline cpu_online exit init \
            init_task",
        nullable: &[("dispatch", 1), ("yield", 1)],
        promotes: None,
    },
    Operations {
        name: "hid_bpf_ops",
        atomic: "hid_device_event",
        sleepable: "hid_hw_output_report hid_hw_request hid_rdesc_fixup",
        nullable: &[],
        promotes: None,
    },
    Operations {
        name: "bpf_dummy_ops",
        atomic: "test_1 test_2",
        sleepable: "test_sleepable",
        nullable: &[("test_1", 0)],
        promotes: None,
    },
];

pub(super) fn arguments(btf: &Btf, hook: Hook, target: &str) -> Result<Arguments, NoTarget> {
    let (record, member) = target.split_once('.').ok_or(NoTarget::Unnamed)?;
    let absent = |what, name: &str| NoTarget::Absent { what, name: name.into() };
    let unmodelled = |name: &str| NoTarget::Unmodelled { what: "programs for", name: name.into() };
    let id = btf.find_struct(record).ok_or_else(|| absent("struct", record))?;
    let row = OPERATIONS.iter().find(|row| row.name == record).ok_or_else(|| unmodelled(record))?;
    let (_, pointer) = btf.field(id, member)?.ok_or_else(|| absent("operation", target))?;
    let prototype = Prototype::behind_pointer(btf, pointer)?;
    let prototype = prototype.ok_or_else(|| NoTarget::refused(target, "it is not a function"))?;
    match (is_listed(row.sleepable, member), is_listed(row.atomic, member)) {
        (false, false) => return Err(unmodelled(target)),
        (false, true) if hook.sleepable => return Err(NoTarget::CannotSleep(target.into())),
        _ => {}
    }
    let mut slots = prototype.slots(btf, target, Trust::Trusted)?;
    let promotion =
        row.promotes.and_then(|(from, to)| btf.find_struct(from).zip(btf.find_struct(to)));
    for (index, slot) in slots.iter_mut().enumerate() {
        if let Held::Pointer { ty, nullable, .. } = slot {
            *nullable = row.nullable.contains(&(member, index));
            *ty = promotion.filter(|(from, _)| from == ty).map_or(*ty, |(_, to)| to);
        }
    }
    let returns = if prototype.is_void() { Returns::Nothing } else { Returns::Any };
    Ok(Arguments { returns: Some(returns), ..Arguments::new(slots) })
}
