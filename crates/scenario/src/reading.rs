//! What a context can really hold. Each range is a part of what Linux can give.

use std::ops::RangeInclusive;

use kopsc_platform::{ContextField, Hook, ProgramType as P};

use crate::Framing;

/// The name by which a scenario sets the 8-byte slots of a context that the kernel's BTF describes.
pub const ARGUMENTS: &str = "args";

/// What a field of a context holds, if it is a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reading {
    /// Not known. No witness may depend on it.
    Unknown,
    /// Any bytes.
    Any,
    /// A number in this range. Unless a scenario sets it, it is the least.
    Within { least: u64, most: u64 },
    /// The packet's length.
    PacketLength,
}

const fn up_to(most: u64) -> Reading {
    Reading::Within { least: 0, most }
}

/// By the name of the context's struct. The contexts of probes hold any bytes, since a loader can
/// attach a probe to any event or function, whatever its section's name suggests.
#[rustfmt::skip]
const TABLE: &[(&str, Reading, &[&str])] = &[
    ("xdp_md", DEVICE, &["ingress_ifindex", "egress_ifindex"]),
    ("xdp_md", up_to(0xfffe), &["rx_queue_index"]),
    ("__sk_buff", Reading::PacketLength, &["len", "wire_len"]),
    ("__sk_buff", DEVICE, &["ifindex"]),
    ("__sk_buff", up_to(i32::MAX as u64), &["ingress_ifindex"]),
    ("__sk_buff", up_to(4), &["pkt_type"]),
    ("__sk_buff", up_to(0xffff), &["protocol", "tc_index"]),
    ("__sk_buff", up_to(0xfffe), &["queue_mapping"]),
    ("__sk_buff", Reading::Any, &["mark", "priority", "hash", "cb", "remote_ip4", "local_ip4"]),
    ("sk_msg_md", Reading::PacketLength, &["size"]),
    ("sk_reuseport_md", Reading::PacketLength, &["len"]),
    ("sk_reuseport_md", Reading::Any, &["hash"]),
    ("bpf_sk_lookup", up_to(0xffff), &["remote_port", "local_port"]),
    ("bpf_sock_addr", Reading::Any, &["user_ip4", "user_ip6"]),
    ("bpf_sock_addr", up_to(0xffff), &["user_port"]),
    ("bpf_sockopt", Reading::Any, &["level", "optname"]),
    ("bpf_sockopt", Reading::PacketLength, &["optlen"]),
    ("bpf_sysctl", up_to(1), &["write"]),
    ("bpf_cgroup_dev_ctx", up_to(0xfff), &["major"]),
    ("bpf_cgroup_dev_ctx", up_to(0xf_ffff), &["minor"]),
    ("pt_regs", Reading::Any, &["regs"]),
    ("bpf_perf_event_data", Reading::Any, &["regs"]),
    ("bpf_raw_tracepoint_args", Reading::Any, &["args"]),
    ("", Reading::Any, &["event", "data"]),
];

const DEVICE: Reading = Reading::Within { least: 1, most: i32::MAX as u64 };

impl Reading {
    /// What a field of the context of `hook` holds.
    pub fn of(hook: Hook, field: &ContextField) -> Self {
        let record = hook.context().name;
        let found = TABLE.iter().find(|row| row.0 == record && row.2.contains(&field.name));
        found.map_or(Self::Unknown, |row| row.1)
    }
}

/// Lengths that the packet of `hook` can have, if any are known. The longest is the runtime's.
pub fn packet_lengths(hook: Hook) -> Option<RangeInclusive<u64>> {
    let least = match hook.program_type {
        P::Xdp | P::SchedCls | P::SchedAct | P::SocketFilter | P::FlowDissector => 14,
        P::SkSkb | P::SkMsg | P::SkReuseport | P::CgroupSockopt => 14,
        // These start with an IP header.
        P::CgroupSkb | P::LwtIn | P::LwtOut | P::LwtXmit => 20,
        _ => return None,
    };
    Some(least..=3520 - Framing::of(hook).map_or(0, Framing::hidden_bytes) as u64)
}

#[test]
fn every_name_is_a_field() {
    for (record, _, names) in TABLE {
        let records = P::ALL.iter().map(|ty| ty.context()).filter(|each| each.name == *record);
        let fields: Vec<_> = records.flat_map(|each| each.fields).map(|field| field.name).collect();
        assert!(names.iter().all(|name| fields.contains(name)), "{record}: {names:?}");
    }
}
