//! The contexts of cgroup programs that see no packet of their own.

use super::FieldValue::{PacketEnd, PacketStart};
use super::View::Socket;
use super::socket::*;
use super::{ANY_SIZE, ContextField, Record, long, narrow, socket, word};
use crate::Attach::*;
use crate::hook_set::{ALL, HookSet, at};

const LIFE: HookSet = at(CgroupInetSockCreate) | at(CgroupInetSockRelease);
const BOUND4: HookSet = at(CgroupInet4PostBind);
const BOUND6: HookSet = at(CgroupInet6PostBind);

#[rustfmt::skip]
pub(super) static SOCK: Record = Record { name: "bpf_sock", fields: &[
    BOUND_DEV_IF.on(LIFE).written(LIFE), FAMILY, TYPE, PROTOCOL,
    MARK.on(LIFE).written(LIFE), PRIORITY.on(LIFE).written(LIFE),
    SRC_IP4.on(BOUND4), SRC_IP6.on(BOUND6), SRC_PORT.on(BOUND4 | BOUND6),
    DST_PORT, DST_IP4, DST_IP6, STATE, RX_QUEUE,
]};

#[rustfmt::skip]
const IPV4: HookSet = at(CgroupInet4Bind) | at(CgroupInet4Connect) | at(CgroupInet4Getpeername)
    | at(CgroupInet4Getsockname) | at(CgroupUdp4Sendmsg) | at(CgroupUdp4Recvmsg);
#[rustfmt::skip]
const IPV6: HookSet = at(CgroupInet6Bind) | at(CgroupInet6Connect) | at(CgroupInet6Getpeername)
    | at(CgroupInet6Getsockname) | at(CgroupUdp6Sendmsg) | at(CgroupUdp6Recvmsg);

/// An IPv6 address, which may be moved 8 bytes at a time where those are aligned.
const fn wide(offset: u32, name: &'static str) -> ContextField {
    word(offset, name).times(4).loads(ANY_SIZE).stores(4 | 8)
}

#[rustfmt::skip]
pub(super) static ADDRESS: Record = Record { name: "bpf_sock_addr", fields: &[
    word(0, "user_family"),
    narrow(4, "user_ip4").on(IPV4).written(IPV4),
    wide(8, "user_ip6").on(IPV6).written(IPV6),
    narrow(24, "user_port").written(ALL),
    word(28, "family"), word(32, "type"), word(36, "protocol"),
    narrow(40, "msg_src_ip4").on(at(CgroupUdp4Sendmsg)).written(at(CgroupUdp4Sendmsg)),
    wide(44, "msg_src_ip6").on(at(CgroupUdp6Sendmsg)).written(at(CgroupUdp6Sendmsg)),
    socket(64, "sk", Socket, false),
]};

#[rustfmt::skip]
pub(super) static OPS: Record = Record { name: "bpf_sock_ops", fields: &[
    word(0, "op"), word(4, "reply").written(ALL), word(8, "args").times(3),
    word(20, "family"), word(24, "remote_ip4"), word(28, "local_ip4"),
    word(32, "remote_ip6").times(4), word(48, "local_ip6").times(4),
    word(64, "remote_port"), word(68, "local_port"), word(72, "is_fullsock"), word(76, "snd_cwnd"),
    word(80, "srtt_us"), word(84, "bpf_sock_ops_cb_flags"), word(88, "state"), word(92, "rtt_min"),
    word(96, "snd_ssthresh"), word(100, "rcv_nxt"), word(104, "snd_nxt"), word(108, "snd_una"),
    word(112, "mss_cache"), word(116, "ecn_flags"), word(120, "rate_delivered"),
    word(124, "rate_interval_us"), word(128, "packets_out"), word(132, "retrans_out"),
    word(136, "total_retrans"), word(140, "segs_in"), word(144, "data_segs_in"),
    word(148, "segs_out"), word(152, "data_segs_out"), word(156, "lost_out"),
    word(160, "sacked_out"),
    word(164, "sk_txhash").written(ALL),
    long(168, "bytes_received"), long(176, "bytes_acked"),
    socket(184, "sk", Socket, true),
    long(192, "skb_data").holds(PacketStart),
    long(200, "skb_data_end").holds(PacketEnd),
    word(208, "skb_len"), narrow(212, "skb_tcp_flags").starts(1), long(216, "skb_hwtstamp"),
]};

#[rustfmt::skip]
pub(super) static DEVICE: Record = Record { name: "bpf_cgroup_dev_ctx", fields: &[
    narrow(0, "access_type"), word(4, "major"), word(8, "minor"),
]};

#[rustfmt::skip]
pub(super) static SYSCTL: Record = Record { name: "bpf_sysctl", fields: &[
    narrow(0, "write"), narrow(4, "file_pos").written(ALL),
]};

/// The option's value stands in for the packet.
#[rustfmt::skip]
pub(super) static OPTION: Record = Record { name: "bpf_sockopt", fields: &[
    socket(0, "sk", Socket, false),
    long(8, "optval").holds(PacketStart),
    long(16, "optval_end").holds(PacketEnd),
    word(24, "level").written(at(CgroupSetsockopt)),
    word(28, "optname").written(at(CgroupSetsockopt)),
    word(32, "optlen").written(ALL),
    word(36, "retval").on(at(CgroupGetsockopt)).written(at(CgroupGetsockopt)),
]};
