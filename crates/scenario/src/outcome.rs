//! What a call can really give.
//!
//! A row of the platform promises no more than safety needs: most results are "any number". A
//! witness needs the opposite bound, so each outcome here is a part of what Linux can give.

use kopsc_platform::Helper;

/// What a helper or a kfunc gives, beyond what its row says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Outcome {
    /// Not known. No witness may depend on the number, or on what the call writes.
    Unknown,
    /// Any number up to `most`, anew at each call.
    Random { most: u64 },
    /// A number in this range that stays the same during a run.
    Steady { least: u64, most: u64 },
    /// The same, for each half of the result.
    SteadyHalves { least: u64, most: u64 },
    /// A time, which never falls.
    Clock,
    /// 0, or the negation of this error number. When it succeeds is not known.
    Status(i32),
    /// It fills its buffer from the address in its third argument, or with zeros if that faults.
    /// A `text` ends after its NUL, and the result is its length.
    ReadsMemory { text: bool, user: bool },
    /// It fills its buffer with the name of a task.
    TaskName,
    /// It copies between its buffer and the packet, at the offset in its second argument, or
    /// fails with this error number.
    CopiesPacket(i32),
    /// It makes as many bytes of the packet linear as its second argument says.
    PullsPacket,
    /// The packet's length.
    PacketLength,
    /// It moves the packet's start by its second argument.
    MovesStart,
    /// It moves the packet's end by its second argument.
    MovesEnd,
    /// It copies between its buffer and its dynptr, at the offset in the argument after that.
    CopiesDynptr,
    /// It starts an iterator over the numbers from its second argument to below its third.
    StartsCount,
}

const ENOENT: i32 = 2;
const EAGAIN: i32 = 11;
const ENOMEM: i32 = 12;
const EFAULT: i32 = 14;
const EINVAL: i32 = 22;

/// Where x86-64 maps physical memory, and so where the kernel's objects lie.
const DIRECT_MAP: u64 = 0xffff_8880_0000_0000;

/// By [`Helper::name`].
#[rustfmt::skip]
const TABLE: &[(Outcome, &[&str])] = &[
    (Outcome::Random { most: u32::MAX as u64 }, &["get_prandom_u32"]),
    (Outcome::Steady { least: 0, most: 1023 }, &["get_smp_processor_id"]),
    (Outcome::Steady { least: 0, most: 63 }, &["get_numa_node_id"]),
    (Outcome::Steady { least: 1, most: u32::MAX as u64 }, &["get_current_cgroup_id"]),
    (Outcome::Steady { least: DIRECT_MAP, most: DIRECT_MAP }, &["get_current_task"]),
    (Outcome::SteadyHalves { least: 1, most: (1 << 22) - 1 }, &["get_current_pid_tgid"]),
    (Outcome::SteadyHalves { least: 0, most: u32::MAX as u64 - 1 }, &["get_current_uid_gid"]),
    (Outcome::Clock, &["ktime_get_ns", "ktime_get_boot_ns", "ktime_get_coarse_ns", "ktime_get_tai_ns"]),
    (Outcome::Status(EAGAIN), &["ringbuf_output"]),
    (Outcome::Status(ENOENT), &["perf_event_output", "skb_get_tunnel_key", "skb_get_tunnel_opt"]),
    (Outcome::Status(ENOMEM), &[
        "clone_redirect", "skb_adjust_room", "skb_change_head", "skb_change_proto", "skb_change_tail",
        "skb_vlan_pop", "skb_vlan_push", "msg_pull_data", "msg_push_data", "msg_pop_data",
    ]),
    (Outcome::Status(EFAULT), &[
        "l3_csum_replace", "l4_csum_replace", "skb_load_bytes_relative", "probe_write_user",
    ]),
    (Outcome::ReadsMemory { text: false, user: false }, &["probe_read", "probe_read_kernel"]),
    (Outcome::ReadsMemory { text: true, user: false }, &["probe_read_str", "probe_read_kernel_str"]),
    (Outcome::ReadsMemory { text: false, user: true }, &["probe_read_user", "copy_from_user"]),
    (Outcome::ReadsMemory { text: true, user: true }, &["probe_read_user_str"]),
    (Outcome::TaskName, &["get_current_comm"]),
    (Outcome::CopiesPacket(EFAULT), &["skb_load_bytes", "skb_store_bytes"]),
    (Outcome::CopiesPacket(EINVAL), &["xdp_load_bytes", "xdp_store_bytes"]),
    (Outcome::PullsPacket, &["skb_pull_data"]),
    (Outcome::PacketLength, &["xdp_get_buff_len"]),
    (Outcome::MovesStart, &["xdp_adjust_head"]),
    (Outcome::MovesEnd, &["xdp_adjust_tail"]),
    (Outcome::CopiesDynptr, &["dynptr_read", "dynptr_write"]),
    (Outcome::StartsCount, &["bpf_iter_num_new"]),
];

impl Outcome {
    /// The most rounds of one call of `bpf_loop`, or of one iterator over numbers.
    pub const MAX_ROUNDS: u64 = 1 << 23;
    /// The most bytes that a dynptr into a map value or a ring buffer spans.
    pub const MAX_DYNPTR: u64 = (1 << 24) - 1;

    /// The outcome of a row.
    pub fn of(row: &Helper) -> Self {
        let found = TABLE.iter().find(|(_, names)| names.contains(&row.name()));
        found.map_or(Self::Unknown, |(outcome, _)| *outcome)
    }

    /// What the call returns, if it can never return `result`.
    pub fn rules_out(self, result: u64) -> Option<&'static str> {
        let is_status = (-4095..=0).contains(&result.cast_signed());
        match self {
            Self::Random { most } if result > most => Some("a 32-bit number"),
            Self::Status(_) | Self::ReadsMemory { text: false, .. } | Self::TaskName => {
                (!is_status).then_some("0, or an error from -4095 to -1")
            }
            _ => None,
        }
    }
}

#[test]
fn every_name_is_a_helper() {
    use kopsc_platform::{helpers, kfuncs};
    for name in TABLE.iter().flat_map(|row| row.1) {
        let is_known = helpers::by_name(name).is_some() || kfuncs::is_known(name);
        assert!(is_known, "{name}");
    }
}
