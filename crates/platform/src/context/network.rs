//! The contexts of programs that see packets, other than `struct __sk_buff`.

use kopsc_isa::Size::{self, B1, B2, B4, B8};

use super::FieldValue::{self, PacketEnd, PacketMeta, PacketStart};
use super::Rule::{Padded, Pointee, Upper};
use super::View::{Socket, SocketCommon};
use super::{ContextField, Guard, Record, long, narrow, socket, word};
use crate::hook_set::at;
use crate::members::*;
use crate::typed::Trust;
use crate::{Attach, KernelField};

const fn xdp(name: &'static str) -> KernelField {
    member("xdp_buff", name, B8)
}

#[rustfmt::skip]
pub(super) static XDP_MD: Record = Record { name: "xdp_md", fields: &[
    word(0, "data").holds(PacketStart).by(&[xdp("data")]),
    word(4, "data_end").holds(PacketEnd).by(&[xdp("data_end")]),
    word(8, "data_meta").holds(PacketMeta).by(&[xdp("data_meta")]),
    word(12, "ingress_ifindex").by(&[xdp("rxq"), member("xdp_rxq_info", "dev", B8), DEVICE_IFINDEX]),
    word(16, "rx_queue_index").by(&[xdp("rxq"), member("xdp_rxq_info", "queue_index", B4)]),
    word(20, "egress_ifindex").on(at(Attach::XdpDevmap))
        .by(&[xdp("txq"), member("xdp_txq_info", "dev", B8), DEVICE_IFINDEX]),
]};

const SENDER: KernelField = member("sk_msg", "sk", B8);

#[rustfmt::skip]
pub(super) static MESSAGE: Record = Record { name: "sk_msg_md", fields: &[
    long(0, "data").holds(PacketStart).by(&[member("sk_msg", "data", B8)]),
    long(8, "data_end").holds(PacketEnd).by(&[member("sk_msg", "data_end", B8)]),
    word(16, "family").by(&[SENDER, SK_FAMILY]),
    word(20, "remote_ip4").by(&[SENDER, SK_REMOTE_IP4]),
    word(24, "local_ip4").by(&[SENDER, SK_LOCAL_IP4]),
    word(28, "remote_ip6").times(4).by(&[SENDER, SK_REMOTE_IP6]).with(CONFIG_IPV6),
    word(44, "local_ip6").times(4).by(&[SENDER, SK_LOCAL_IP6]).with(CONFIG_IPV6),
    word(60, "remote_port").by(&[SENDER, SK_REMOTE_PORT]).rule(Upper),
    word(64, "local_port").by(&[SENDER, SK_LOCAL_PORT]),
    word(68, "size").by(&[member("sk_msg", "sg.size", B4)]),
    socket(72, "sk", Socket, false).by(&[SENDER]),
]};

const fn reuse(name: &'static str, size: Size) -> KernelField {
    member("sk_reuseport_kern", name, size)
}

#[rustfmt::skip]
pub(super) static REUSEPORT_MD: Record = Record { name: "sk_reuseport_md", fields: &[
    long(0, "data").holds(PacketStart).by(&[reuse("skb", B8), SKB_DATA]),
    long(8, "data_end").holds(PacketEnd).by(&[reuse("data_end", B8)]),
    narrow(16, "len").by(&[reuse("skb", B8), SKB_LEN]),
    word(20, "eth_protocol").loads(2 | 4).by(&[reuse("skb", B8), SKB_PROTOCOL]),
    narrow(24, "ip_protocol").by(&[reuse("sk", B8), SK_PROTOCOL]),
    narrow(28, "bind_inany").by(&[reuse("bind_inany", B1)]),
    word(32, "hash").by(&[reuse("hash", B4)]),
    socket(40, "sk", Socket, false).by(&[reuse("sk", B8)]),
    socket(48, "migrating_sk", SocketCommon, true).by(&[reuse("migrating_sk", B8)]),
]};

const fn lookup(name: &'static str, size: Size) -> KernelField {
    member("bpf_sk_lookup_kern", name, size)
}

/// An address that a lookup for IPv4 lacks.
const fn ip6(offset: u32, name: &'static str) -> ContextField {
    narrow(offset, name).times(4).rule(Pointee).guard(Guard::Null).with(CONFIG_IPV6)
}

#[rustfmt::skip]
pub(super) static LOOKUP: Record = Record { name: "bpf_sk_lookup", fields: &[
    socket(0, "sk", Socket, true).by(&[lookup("selected_sk", B8)]),
    narrow(8, "family").by(&[lookup("family", B2)]),
    narrow(12, "protocol").by(&[lookup("protocol", B2)]),
    narrow(16, "remote_ip4").by(&[lookup("v4.saddr", B4)]),
    ip6(20, "remote_ip6").by(&[lookup("v6.saddr", B8)]),
    narrow(36, "remote_port").by(&[lookup("sport", B2)]).rule(Padded),
    narrow(40, "local_ip4").by(&[lookup("v4.daddr", B4)]),
    ip6(44, "local_ip6").by(&[lookup("v6.daddr", B8)]),
    narrow(60, "local_port").by(&[lookup("dport", B2)]),
    narrow(64, "ingress_ifindex").by(&[lookup("ingress_ifindex", B4)]),
]};

const fn trusted(name: &'static str) -> FieldValue {
    FieldValue::Kernel { name, trust: Trust::Trusted, nullable: false }
}

#[rustfmt::skip]
pub(super) static NF_CTX: Record = Record { name: "bpf_nf_ctx", fields: &[
    long(0, "state").holds(trusted("nf_hook_state")),
    long(8, "skb").holds(trusted("sk_buff")),
]};
