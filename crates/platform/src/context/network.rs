//! The contexts of programs that see packets.

use kopsc_isa::Size;

use super::FieldValue::{self, PacketEnd, PacketMeta, PacketStart};
use super::View::{Socket, SocketCommon};
use super::{ANY_SIZE, ContextField, KernelField, Record, long, narrow, socket, whole, word};
use crate::Attach;
use crate::hook_set::*;
use crate::typed::Trust;

const fn pointer(record: &'static str, member: &'static str) -> KernelField {
    KernelField { record, member, size: Size::B8 }
}

const fn number(record: &'static str, member: &'static str) -> KernelField {
    KernelField { record, member, size: Size::B4 }
}

impl ContextField {
    const fn by(self, path: &'static [KernelField]) -> Self {
        Self { path, ..self }
    }
}

const RXQ: KernelField = pointer("xdp_buff", "rxq");
const IFINDEX: KernelField = number("net_device", "ifindex");

#[rustfmt::skip]
pub(super) static XDP_MD: Record = Record { name: "xdp_md", fields: &[
    word(0, "data").holds(PacketStart).by(&[pointer("xdp_buff", "data")]),
    word(4, "data_end").holds(PacketEnd).by(&[pointer("xdp_buff", "data_end")]),
    word(8, "data_meta").holds(PacketMeta).by(&[pointer("xdp_buff", "data_meta")]),
    word(12, "ingress_ifindex").by(&[RXQ, pointer("xdp_rxq_info", "dev"), IFINDEX]),
    word(16, "rx_queue_index").by(&[RXQ, number("xdp_rxq_info", "queue_index")]),
    word(20, "egress_ifindex").on(at(Attach::XdpDevmap))
        .by(&[pointer("xdp_buff", "txq"), pointer("xdp_txq_info", "dev"), IFINDEX]),
]};

/// A flow dissector may run with no `struct sk_buff` behind its context.
const REAL: HookSet = ALL & !DISSECTOR;
const CONNECTED: HookSet = CGROUP_SKB | SK_SKB;
const ROUTED: HookSet = TC | CGROUP_SKB | LWT;

#[rustfmt::skip]
pub(super) static SKB: Record = Record { name: "__sk_buff", fields: &[
    narrow(0, "len").on(REAL),
    narrow(4, "pkt_type").on(REAL),
    narrow(8, "mark").on(REAL & !SK_SKB).written(ROUTED),
    narrow(12, "queue_mapping").on(REAL).written(TC),
    narrow(16, "protocol").on(REAL),
    narrow(20, "vlan_present").on(REAL),
    narrow(24, "vlan_tci").on(REAL),
    narrow(28, "vlan_proto").on(REAL),
    narrow(32, "priority").on(REAL).written(ROUTED | SK_SKB),
    narrow(36, "ingress_ifindex").on(REAL),
    narrow(40, "ifindex").on(REAL),
    narrow(44, "tc_index").on(REAL).written(TC | SK_SKB),
    word(48, "cb").times(5).loads(ANY_SIZE).stores(ANY_SIZE).on(REAL).written(ROUTED | SOCKET),
    narrow(68, "hash").on(REAL),
    narrow(72, "tc_classid").on(TC).written(TC),
    word(76, "data").holds(PacketStart).on(ALL & !SOCKET),
    word(80, "data_end").holds(PacketEnd).on(ALL & !SOCKET),
    narrow(84, "napi_id").on(REAL),
    narrow(88, "family").on(CONNECTED),
    word(92, "remote_ip4").on(CONNECTED),
    word(96, "local_ip4").on(CONNECTED),
    word(100, "remote_ip6").times(4).on(CONNECTED),
    word(116, "local_ip6").times(4).on(CONNECTED),
    narrow(132, "remote_port").on(CONNECTED),
    narrow(136, "local_port").on(CONNECTED),
    word(140, "data_meta").holds(PacketMeta).on(TC),
    long(144, "flow_keys").holds(FieldValue::Buffer { size: 56 }).on(DISSECTOR),
    long(152, "tstamp").on(TC | CGROUP_SKB).written(TC | CGROUP_SKB),
    narrow(160, "wire_len").on(TC),
    narrow(164, "gso_segs").on(REAL),
    socket(168, "sk", SocketCommon, true).on(REAL),
    narrow(176, "gso_size").on(REAL),
    whole(180, "tstamp_type", Size::B1).on(TC),
    long(184, "hwtstamp").on(TC | CGROUP_SKB),
]};

#[rustfmt::skip]
pub(super) static MESSAGE: Record = Record { name: "sk_msg_md", fields: &[
    long(0, "data").holds(PacketStart),
    long(8, "data_end").holds(PacketEnd),
    word(16, "family"), word(20, "remote_ip4"), word(24, "local_ip4"),
    word(28, "remote_ip6").times(4), word(44, "local_ip6").times(4),
    word(60, "remote_port"), word(64, "local_port"), word(68, "size"),
    socket(72, "sk", Socket, false),
]};

#[rustfmt::skip]
pub(super) static REUSEPORT_MD: Record = Record { name: "sk_reuseport_md", fields: &[
    long(0, "data").holds(PacketStart),
    long(8, "data_end").holds(PacketEnd),
    narrow(16, "len"),
    word(20, "eth_protocol").loads(2 | 4),
    narrow(24, "ip_protocol"),
    narrow(28, "bind_inany"),
    word(32, "hash"),
    socket(40, "sk", Socket, false),
    socket(48, "migrating_sk", SocketCommon, true),
]};

#[rustfmt::skip]
pub(super) static LOOKUP: Record = Record { name: "bpf_sk_lookup", fields: &[
    socket(0, "sk", Socket, true),
    narrow(8, "family"), narrow(12, "protocol"),
    narrow(16, "remote_ip4"), narrow(20, "remote_ip6").times(4), narrow(36, "remote_port"),
    narrow(40, "local_ip4"), narrow(44, "local_ip6").times(4), narrow(60, "local_port"),
    narrow(64, "ingress_ifindex"),
]};

const fn trusted(name: &'static str) -> FieldValue {
    FieldValue::Kernel { name, trust: Trust::Trusted, nullable: false }
}

#[rustfmt::skip]
pub(super) static NF_CTX: Record = Record { name: "bpf_nf_ctx", fields: &[
    long(0, "state").holds(trusted("nf_hook_state")),
    long(8, "skb").holds(trusted("sk_buff")),
]};
