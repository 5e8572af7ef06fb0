//! The contexts of cgroup programs that see no packet of their own.

use kopsc_isa::Size::{self, B1, B2, B4, B8};

use super::FieldValue::{PacketEnd, PacketStart};
use super::Rule::{Later, Pointee, Shared, Upper};
use super::View::Socket;
use super::socket::*;
use super::{ANY_SIZE, ContextField, Guard, Record, long, narrow, socket, word};
use crate::Attach::*;
use crate::KernelField;
use crate::hook_set::{ALL, HookSet, at};
use crate::members::*;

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

const USER: KernelField = member("bpf_sock_addr_kern", "uaddr", B8);
const CALLER: KernelField = member("bpf_sock_addr_kern", "sk", B8);
const SOURCE: KernelField = member("bpf_sock_addr_kern", "t_ctx", B8);

#[rustfmt::skip]
pub(super) static ADDRESS: Record = Record { name: "bpf_sock_addr", fields: &[
    word(0, "user_family").by(&[USER, member("sockaddr", "sa_family", B2)]),
    narrow(4, "user_ip4").on(IPV4).written(IPV4).by(&[USER, member("sockaddr_in", "sin_addr", B4)]),
    wide(8, "user_ip6").on(IPV6).written(IPV6)
        .by(&[USER, member("sockaddr_in6", "sin6_addr.in6_u.u6_addr32", B4)]),
    narrow(24, "user_port").written(ALL).by(&[USER, member("sockaddr_in6", "sin6_port", B2)]),
    word(28, "family").by(&[CALLER, SK_FAMILY]),
    word(32, "type").by(&[CALLER, SK_TYPE]),
    word(36, "protocol").by(&[CALLER, SK_PROTOCOL]),
    narrow(40, "msg_src_ip4").on(at(CgroupUdp4Sendmsg)).written(at(CgroupUdp4Sendmsg))
        .by(&[SOURCE]).rule(Pointee),
    wide(44, "msg_src_ip6").on(at(CgroupUdp6Sendmsg)).written(at(CgroupUdp6Sendmsg))
        .by(&[SOURCE]).rule(Pointee),
    socket(64, "sk", Socket, false).by(&[CALLER]),
]};

const fn ops(name: &'static str, size: Size) -> KernelField {
    member("bpf_sock_ops_kern", name, size)
}

const SK: KernelField = ops("sk", B8);
const PACKET: KernelField = ops("skb", B8);
const IS_FULL: KernelField = ops("is_fullsock", B1);
/// A request socket has none of TCP's members.
const FULL: Guard = Guard::Unless(IS_FULL);

#[rustfmt::skip]
pub(super) static OPS: Record = Record { name: "bpf_sock_ops", fields: &[
    word(0, "op").by(&[ops("op", B1)]),
    word(4, "reply").written(ALL).by(&[ops("reply", B4)]),
    word(8, "args").times(3).by(&[ops("args", B4)]).rule(Later),
    word(20, "family").by(&[SK, SK_FAMILY]),
    word(24, "remote_ip4").by(&[SK, SK_REMOTE_IP4]),
    word(28, "local_ip4").by(&[SK, SK_LOCAL_IP4]),
    word(32, "remote_ip6").times(4).by(&[SK, SK_REMOTE_IP6]).with(CONFIG_IPV6),
    word(48, "local_ip6").times(4).by(&[SK, SK_LOCAL_IP6]).with(CONFIG_IPV6),
    word(64, "remote_port").by(&[SK, SK_REMOTE_PORT]).rule(Upper),
    word(68, "local_port").by(&[SK, SK_LOCAL_PORT]),
    word(72, "is_fullsock").by(&[IS_FULL]),
    word(76, "snd_cwnd").guard(FULL).by(&[SK, tcp("snd_cwnd")]),
    word(80, "srtt_us").guard(FULL).by(&[SK, tcp("srtt_us")]),
    word(84, "bpf_sock_ops_cb_flags").guard(FULL)
        .by(&[SK, member("tcp_sock", "bpf_sock_ops_cb_flags", B1)]),
    word(88, "state").by(&[SK, SK_STATE]),
    word(92, "rtt_min").guard(FULL).by(&[SK, RTT_MIN]),
    word(96, "snd_ssthresh").guard(FULL).by(&[SK, tcp("snd_ssthresh")]),
    word(100, "rcv_nxt").guard(FULL).by(&[SK, tcp("rcv_nxt")]),
    word(104, "snd_nxt").guard(FULL).by(&[SK, tcp("snd_nxt")]),
    word(108, "snd_una").guard(FULL).by(&[SK, tcp("snd_una")]),
    word(112, "mss_cache").guard(FULL).by(&[SK, tcp("mss_cache")]),
    word(116, "ecn_flags").guard(FULL).by(&[SK, ECN_FLAGS]),
    word(120, "rate_delivered").guard(FULL).by(&[SK, tcp("rate_delivered")]),
    word(124, "rate_interval_us").guard(FULL).by(&[SK, tcp("rate_interval_us")]),
    word(128, "packets_out").guard(FULL).by(&[SK, tcp("packets_out")]),
    word(132, "retrans_out").guard(FULL).by(&[SK, tcp("retrans_out")]),
    word(136, "total_retrans").guard(FULL).by(&[SK, tcp("total_retrans")]),
    word(140, "segs_in").guard(FULL).by(&[SK, tcp("segs_in")]),
    word(144, "data_segs_in").guard(FULL).by(&[SK, tcp("data_segs_in")]),
    word(148, "segs_out").guard(FULL).by(&[SK, tcp("segs_out")]),
    word(152, "data_segs_out").guard(FULL).by(&[SK, tcp("data_segs_out")]),
    word(156, "lost_out").guard(FULL).by(&[SK, tcp("lost_out")]),
    word(160, "sacked_out").guard(FULL).by(&[SK, tcp("sacked_out")]),
    word(164, "sk_txhash").written(ALL).guard(FULL).by(&[SK, member("sock", "sk_txhash", B4)]),
    long(168, "bytes_received").guard(FULL).by(&[SK, BYTES_RECEIVED]),
    long(176, "bytes_acked").guard(FULL).by(&[SK, BYTES_ACKED]),
    socket(184, "sk", Socket, true).guard(FULL).by(&[SK]),
    long(192, "skb_data").holds(PacketStart).guard(Guard::Null).by(&[PACKET, SKB_DATA]),
    long(200, "skb_data_end").holds(PacketEnd).by(&[ops("skb_data_end", B8)]),
    word(208, "skb_len").guard(Guard::Null).by(&[PACKET, SKB_LEN]),
    narrow(212, "skb_tcp_flags").starts(1).guard(Guard::Null)
        .by(&[PACKET, skb("cb.(tcp_skb_cb).tcp_flags", B1)]),
    long(216, "skb_hwtstamp").guard(Guard::Null).by(&[PACKET, SHARED_HWTSTAMP]).rule(Shared),
]};

#[rustfmt::skip]
pub(super) static DEVICE: Record = Record { name: "bpf_cgroup_dev_ctx", fields: &[
    narrow(0, "access_type"), word(4, "major"), word(8, "minor"),
]};

#[rustfmt::skip]
pub(super) static SYSCTL: Record = Record { name: "bpf_sysctl", fields: &[
    narrow(0, "write").by(&[member("bpf_sysctl_kern", "write", B4)]),
    narrow(4, "file_pos").written(ALL).by(&[member("bpf_sysctl_kern", "ppos", B8)]).rule(Pointee),
]};

const fn option(name: &'static str, size: Size) -> KernelField {
    member("bpf_sockopt_kern", name, size)
}

/// The option's value stands in for the packet.
#[rustfmt::skip]
pub(super) static OPTION: Record = Record { name: "bpf_sockopt", fields: &[
    socket(0, "sk", Socket, false).by(&[option("sk", B8)]),
    long(8, "optval").holds(PacketStart).by(&[option("optval", B8)]),
    long(16, "optval_end").holds(PacketEnd).by(&[option("optval_end", B8)]),
    word(24, "level").written(at(CgroupSetsockopt)).by(&[option("level", B4)]),
    word(28, "optname").written(at(CgroupSetsockopt)).by(&[option("optname", B4)]),
    word(32, "optlen").written(ALL).by(&[option("optlen", B4)]),
    word(36, "retval").on(at(CgroupGetsockopt)).written(at(CgroupGetsockopt)).by(&[
        option("current_task", B8),
        member("task_struct", "bpf_ctx", B8),
        member("bpf_cg_run_ctx", "retval", B4),
    ]),
]};
