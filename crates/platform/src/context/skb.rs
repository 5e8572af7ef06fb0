//! `struct __sk_buff`, the context of most programs that see packets.

use kopsc_isa::Size::{B1, B2, B4, B8};

use super::FieldValue::{self, PacketEnd, PacketMeta, PacketStart};
use super::Rule::*;
use super::View::SocketCommon;
use super::{ANY_SIZE, ContextField, Guard, Record, long, narrow, socket, whole, word};
use crate::KernelField;
use crate::hook_set::*;
use crate::members::*;

/// A flow dissector may run with no `struct sk_buff` behind its context.
const REAL: HookSet = ALL & !DISSECTOR;
const CONNECTED: HookSet = CGROUP_SKB | SK_SKB;
const ROUTED: HookSet = TC | CGROUP_SKB | LWT;

const fn dissector(name: &'static str) -> KernelField {
    member("bpf_flow_dissector", name, B8)
}

const fn shared(name: &'static str) -> KernelField {
    member("skb_shared_info", name, B2)
}

const IFINDEX: ContextField = narrow(40, "ifindex").by(&[skb("dev", B8), DEVICE_IFINDEX]);
const CB: ContextField = word(48, "cb").times(5).loads(ANY_SIZE).stores(ANY_SIZE);
const DATA: ContextField = word(76, "data").holds(PacketStart);
const DATA_END: ContextField = word(80, "data_end").holds(PacketEnd);

#[rustfmt::skip]
pub(super) static SKB: Record = Record { name: "__sk_buff", fields: &[
    narrow(0, "len").on(REAL).by(&[SKB_LEN]),
    narrow(4, "pkt_type").on(REAL).rule(Bits(SKB_PKT_TYPE)),
    narrow(8, "mark").on(REAL & !SK_SKB).written(ROUTED).by(&[skb("mark", B4)]),
    narrow(12, "queue_mapping").on(REAL).written(TC).by(&[skb("queue_mapping", B2)]).rule(TxQueue),
    narrow(16, "protocol").on(REAL).by(&[SKB_PROTOCOL]),
    narrow(20, "vlan_present").on(REAL).by(&[skb("vlan_all", B4)]).rule(Flag),
    narrow(24, "vlan_tci").on(REAL).by(&[skb("vlan_tci", B2)]),
    narrow(28, "vlan_proto").on(REAL).by(&[skb("vlan_proto", B2)]),
    narrow(32, "priority").on(REAL).written(ROUTED | SK_SKB).by(&[skb("priority", B4)]),
    narrow(36, "ingress_ifindex").on(REAL).by(&[skb("skb_iif", B4)]),
    IFINDEX.on(REAL).guard(Guard::Null).but(&[IFINDEX.on(TC)]),
    narrow(44, "tc_index").on(REAL).written(TC | SK_SKB)
        .by(&[skb("tc_index", B2)]).with(CONFIG_NET_SCHED),
    CB.on(REAL).written(ROUTED | SOCKET).by(&[skb("cb.(qdisc_skb_cb).data", B1)])
        .but(&[CB.on(SK_SKB).by(&[skb("cb.(sk_skb_cb).data", B1)])]),
    narrow(68, "hash").on(REAL).by(&[skb("hash", B4)]),
    narrow(72, "tc_classid").on(TC).written(TC).by(&[skb("cb.(qdisc_skb_cb).tc_classid", B2)]),
    DATA.on(ALL & !SOCKET).by(&[SKB_DATA]).but(&[DATA.on(DISSECTOR).by(&[dissector("data")])]),
    DATA_END.on(ALL & !SOCKET).by(&[skb("cb.(bpf_skb_data_end).data_end", B8)]).but(&[
        DATA_END.on(DISSECTOR).by(&[dissector("data_end")]),
        DATA_END.on(SK_SKB).rule(LinearEnd),
    ]),
    narrow(84, "napi_id").on(REAL)
        .by(&[skb("napi_id", B4)]).rule(Napi).with(CONFIG_NET_RX_BUSY_POLL),
    narrow(88, "family").on(CONNECTED).by(&[SKB_SK, SK_FAMILY]),
    word(92, "remote_ip4").on(CONNECTED).by(&[SKB_SK, SK_REMOTE_IP4]),
    word(96, "local_ip4").on(CONNECTED).by(&[SKB_SK, SK_LOCAL_IP4]),
    word(100, "remote_ip6").times(4).on(CONNECTED).by(&[SKB_SK, SK_REMOTE_IP6]).with(CONFIG_IPV6),
    word(116, "local_ip6").times(4).on(CONNECTED).by(&[SKB_SK, SK_LOCAL_IP6]).with(CONFIG_IPV6),
    narrow(132, "remote_port").on(CONNECTED).by(&[SKB_SK, SK_REMOTE_PORT]).rule(Upper),
    narrow(136, "local_port").on(CONNECTED).by(&[SKB_SK, SK_LOCAL_PORT]),
    word(140, "data_meta").holds(PacketMeta).on(TC)
        .by(&[skb("cb.(bpf_skb_data_end).data_meta", B8)]),
    long(144, "flow_keys").holds(FieldValue::Buffer { size: 56 }).on(DISSECTOR)
        .by(&[dissector("flow_keys")]),
    long(152, "tstamp").on(TC | CGROUP_SKB).written(TC | CGROUP_SKB)
        .by(&[skb("tstamp", B8)]).rule(Tstamp),
    narrow(160, "wire_len").on(TC).by(&[skb("cb.(qdisc_skb_cb).pkt_len", B4)]),
    narrow(164, "gso_segs").on(REAL).by(&[shared("gso_segs")]).rule(Shared),
    socket(168, "sk", SocketCommon, true).on(REAL).by(&[SKB_SK]),
    narrow(176, "gso_size").on(REAL).by(&[shared("gso_size")]).rule(Shared),
    whole(180, "tstamp_type", B1).on(TC).rule(Bits(SKB_TSTAMP_TYPE)),
    long(184, "hwtstamp").on(TC | CGROUP_SKB).by(&[SHARED_HWTSTAMP]).rule(Shared),
]};
