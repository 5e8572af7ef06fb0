//! The views of sockets.

use super::{ContextField, Record, long, narrow, word};

pub(super) const BOUND_DEV_IF: ContextField = word(0, "bound_dev_if");
pub(super) const FAMILY: ContextField = narrow(4, "family").starts(1);
pub(super) const TYPE: ContextField = narrow(8, "type").starts(1);
pub(super) const PROTOCOL: ContextField = narrow(12, "protocol").starts(1);
pub(super) const MARK: ContextField = word(16, "mark");
pub(super) const PRIORITY: ContextField = word(20, "priority");
pub(super) const SRC_IP4: ContextField = narrow(24, "src_ip4");
pub(super) const SRC_IP6: ContextField = narrow(28, "src_ip6").times(4);
pub(super) const SRC_PORT: ContextField = narrow(44, "src_port").starts(1);
/// It has 2 bytes, but older programs read it with the padding after it.
pub(super) const DST_PORT: ContextField = narrow(48, "dst_port").starts(2);
pub(super) const DST_IP4: ContextField = narrow(52, "dst_ip4");
pub(super) const DST_IP6: ContextField = narrow(56, "dst_ip6").times(4);
pub(super) const STATE: ContextField = narrow(72, "state").starts(1);
pub(super) const RX_QUEUE: ContextField = narrow(76, "rx_queue_mapping").starts(1);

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

#[rustfmt::skip]
pub(super) static TCP: Record = Record { name: "bpf_tcp_sock", fields: &[
    word(0, "snd_cwnd"), word(4, "srtt_us"), word(8, "rtt_min"), word(12, "snd_ssthresh"),
    word(16, "rcv_nxt"), word(20, "snd_nxt"), word(24, "snd_una"), word(28, "mss_cache"),
    word(32, "ecn_flags"), word(36, "rate_delivered"), word(40, "rate_interval_us"),
    word(44, "packets_out"), word(48, "retrans_out"), word(52, "total_retrans"),
    word(56, "segs_in"), word(60, "data_segs_in"), word(64, "segs_out"), word(68, "data_segs_out"),
    word(72, "lost_out"), word(76, "sacked_out"),
    long(80, "bytes_received"), long(88, "bytes_acked"),
    word(96, "dsack_dups"), word(100, "delivered"), word(104, "delivered_ce"),
    word(108, "icsk_retransmits"),
]};

pub(super) static XDP: Record = Record { name: "bpf_xdp_sock", fields: &[word(0, "queue_id")] };
