//! The views of sockets.

use kopsc_isa::Size::{B1, B2, B4, B8};

use super::{ContextField, Record, Rule, long, narrow, word};
use crate::KernelField;
use crate::members::*;

pub(super) const BOUND_DEV_IF: ContextField =
    word(0, "bound_dev_if").by(&[member("sock_common", "skc_bound_dev_if", B4)]);
pub(super) const FAMILY: ContextField = narrow(4, "family").starts(1).by(&[SK_FAMILY]);
pub(super) const TYPE: ContextField = narrow(8, "type").starts(1).by(&[SK_TYPE]);
pub(super) const PROTOCOL: ContextField = narrow(12, "protocol").starts(1).by(&[SK_PROTOCOL]);
pub(super) const MARK: ContextField = word(16, "mark").by(&[member("sock", "sk_mark", B4)]);
pub(super) const PRIORITY: ContextField =
    word(20, "priority").by(&[member("sock", "sk_priority", B4)]);
pub(super) const SRC_IP4: ContextField = narrow(24, "src_ip4").by(&[SK_LOCAL_IP4]);
pub(super) const SRC_IP6: ContextField =
    narrow(28, "src_ip6").times(4).by(&[SK_LOCAL_IP6]).with(CONFIG_IPV6);
pub(super) const SRC_PORT: ContextField = narrow(44, "src_port").starts(1).by(&[SK_LOCAL_PORT]);
/// It has 2 bytes, but older programs read it with the padding after it.
pub(super) const DST_PORT: ContextField = narrow(48, "dst_port").starts(2).by(&[SK_REMOTE_PORT]);
pub(super) const DST_IP4: ContextField = narrow(52, "dst_ip4").by(&[SK_REMOTE_IP4]);
pub(super) const DST_IP6: ContextField =
    narrow(56, "dst_ip6").times(4).by(&[SK_REMOTE_IP6]).with(CONFIG_IPV6);
pub(super) const STATE: ContextField = narrow(72, "state").starts(1).by(&[SK_STATE]);
pub(super) const RX_QUEUE: ContextField = narrow(76, "rx_queue_mapping")
    .starts(1)
    .by(&[member("sock_common", "skc_rx_queue_mapping", B2)])
    .rule(Rule::RxQueue)
    .with(CONFIG_SOCK_RX_QUEUE_MAPPING);

#[rustfmt::skip]
pub(super) static FULL: Record = Record { name: "bpf_sock", fields: &[
    BOUND_DEV_IF, FAMILY, TYPE, PROTOCOL, MARK, PRIORITY,
    SRC_IP4, SRC_IP6, SRC_PORT, DST_PORT, DST_IP4, DST_IP6, STATE, RX_QUEUE,
]};

#[rustfmt::skip]
pub(super) static COMMON: Record = Record { name: "bpf_sock", fields: &[
    BOUND_DEV_IF, FAMILY, TYPE.of_full(), PROTOCOL.of_full(), MARK.of_full(), PRIORITY.of_full(),
    SRC_IP4, SRC_IP6, SRC_PORT, DST_PORT, DST_IP4, DST_IP6, STATE, RX_QUEUE,
]};

impl ContextField {
    /// No hook has it here, which `Record::access` explains.
    const fn of_full(self) -> Self {
        self.on(crate::hook_set::NONE)
    }
}

pub(super) const fn tcp(name: &'static str) -> KernelField {
    member("tcp_sock", name, B4)
}

pub(super) const RTT_MIN: KernelField = tcp("rtt_min.s.v");
pub(super) const ECN_FLAGS: KernelField = member("tcp_sock", "ecn_flags", B1);
pub(super) const BYTES_RECEIVED: KernelField = member("tcp_sock", "bytes_received", B8);
pub(super) const BYTES_ACKED: KernelField = member("tcp_sock", "bytes_acked", B8);

#[rustfmt::skip]
pub(super) static TCP: Record = Record { name: "bpf_tcp_sock", fields: &[
    word(0, "snd_cwnd").by(&[tcp("snd_cwnd")]),
    word(4, "srtt_us").by(&[tcp("srtt_us")]),
    word(8, "rtt_min").by(&[RTT_MIN]),
    word(12, "snd_ssthresh").by(&[tcp("snd_ssthresh")]),
    word(16, "rcv_nxt").by(&[tcp("rcv_nxt")]),
    word(20, "snd_nxt").by(&[tcp("snd_nxt")]),
    word(24, "snd_una").by(&[tcp("snd_una")]),
    word(28, "mss_cache").by(&[tcp("mss_cache")]),
    word(32, "ecn_flags").by(&[ECN_FLAGS]),
    word(36, "rate_delivered").by(&[tcp("rate_delivered")]),
    word(40, "rate_interval_us").by(&[tcp("rate_interval_us")]),
    word(44, "packets_out").by(&[tcp("packets_out")]),
    word(48, "retrans_out").by(&[tcp("retrans_out")]),
    word(52, "total_retrans").by(&[tcp("total_retrans")]),
    word(56, "segs_in").by(&[tcp("segs_in")]),
    word(60, "data_segs_in").by(&[tcp("data_segs_in")]),
    word(64, "segs_out").by(&[tcp("segs_out")]),
    word(68, "data_segs_out").by(&[tcp("data_segs_out")]),
    word(72, "lost_out").by(&[tcp("lost_out")]),
    word(76, "sacked_out").by(&[tcp("sacked_out")]),
    long(80, "bytes_received").by(&[BYTES_RECEIVED]),
    long(88, "bytes_acked").by(&[BYTES_ACKED]),
    word(96, "dsack_dups").by(&[tcp("dsack_dups")]),
    word(100, "delivered").by(&[tcp("delivered")]),
    word(104, "delivered_ce").by(&[tcp("delivered_ce")]),
    word(108, "icsk_retransmits").by(&[member("inet_connection_sock", "icsk_retransmits", B1)]),
]};

#[rustfmt::skip]
pub(super) static XDP: Record = Record { name: "bpf_xdp_sock", fields: &[
    word(0, "queue_id").by(&[member("xdp_sock", "queue_id", B2)]),
]};
