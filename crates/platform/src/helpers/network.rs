//! The helpers that work on packets.

use super::CURRENT;
use crate::Access::{Read, ReadWrite, Write};
use crate::Arg::*;
use crate::hook_set::*;
use crate::row::helpers;
use crate::{Arg, Helper, MapOp, MapType as M};

const TARGETS: &[M] = &[M::DEVMAP, M::DEVMAP_HASH, M::CPUMAP, M::XSKMAP];

const fn header(size: u32) -> Arg {
    Fixed { size, align: 1, access: Read }
}

const IPV4: Arg = header(20);
const IPV6: Arg = header(40);
const TCP: Arg = header(20);

const SENDERS: HookSet = TC | LWT_XMIT;
const FILTERS: HookSet = SOCKET | CGROUP_SKB | TC;

pub(super) const ROWS: &[Helper] = helpers! {
    26 skb_load_bytes(Context, Number, Buffer(Write), Size(1)) -> Number, FILTERS | SK_SKB | LWT | DISSECTOR | REUSEPORT;
    68 skb_load_bytes_relative(Context, Number, Buffer(Write), Size(1), Number) -> Number, FILTERS | REUSEPORT;
    9 skb_store_bytes(Context, Number, Buffer(Read), Size(1), Number) -> Number, SENDERS | SK_SKB, moves;
    39 skb_pull_data(Context, Number) -> Number, TC | SK_SKB | LWT & !SEG6, moves;
    18 skb_vlan_push(Context, Number, Number) -> Number, TC, moves;
    19 skb_vlan_pop(Context) -> Number, TC, moves;
    31 skb_change_proto(Context, Number, Number) -> Number, TC, moves;
    38 skb_change_tail(Context, Number, Number) -> Number, SENDERS | SK_SKB, moves;
    43 skb_change_head(Context, Number, Number) -> Number, SENDERS | SK_SKB, moves;
    50 skb_adjust_room(Context, Number, Number, Number) -> Number, TC | SK_SKB, moves;
    32 skb_change_type(Context, Number) -> Number, TC;
    97 skb_ecn_set_ce(Context) -> Number, TC | CGROUP_SKB;
    192 skb_set_tstamp(Context, Number, Number) -> Number, TC;

    10 l3_csum_replace(Context, Number, Number, Number, Number) -> Number, SENDERS, moves;
    11 l4_csum_replace(Context, Number, Number, Number, Number) -> Number, SENDERS, moves;
    28 csum_diff(BufferOrNull(Read), Size(0), BufferOrNull(Read), Size(0), Number) -> Number, TC | XDP | LWT, packet;
    40 csum_update(Context, Number) -> Number, SENDERS;
    135 csum_level(Context, Number) -> Number, SENDERS;
    34 get_hash_recalc(Context) -> Number, TC | LWT;
    41 set_hash_invalid(Context) -> Number, SENDERS;
    48 set_hash(Context, Number) -> Number, TC;

    13 clone_redirect(Context, Number, Number) -> Number, SENDERS, moves;
    23 redirect(Number, Number) -> Number, SENDERS | XDP, in_run;
    51 redirect_map(Map(TARGETS, Read), Number, Number) -> Number, XDP, op(MapOp::Redirect), in_run;
    152 redirect_neigh(Number, BufferOrNull(Read), Size(0), Number) -> Number, TC, in_run;
    155 redirect_peer(Number, Number) -> Number, TC, in_run;
    24 get_route_realm(Context) -> Number, TC | LWT;
    69 fib_lookup(Context, Buffer(ReadWrite), Size(1), Number) -> Number, TC | XDP, gpl;
    163 check_mtu(Context, Number, Word(ReadWrite), Number, Number) -> Number, TC | XDP, gpl;

    20 skb_get_tunnel_key(Context, Buffer(Write), Size(1), Number) -> Number, SENDERS;
    21 skb_set_tunnel_key(Context, Buffer(Read), Size(1), Number) -> Number, SENDERS;
    29 skb_get_tunnel_opt(Context, Buffer(Write), Size(1)) -> Number, SENDERS;
    30 skb_set_tunnel_opt(Context, Buffer(Read), Size(1)) -> Number, SENDERS;
    66 skb_get_xfrm_state(Context, Number, Buffer(Write), Size(1), Number) -> Number, TC;
    73 lwt_push_encap(Context, Number, Buffer(Read), Size(1)) -> Number, LWT_IN | LWT_XMIT, moves;
    74 lwt_seg6_store_bytes(Context, Number, Buffer(Read), Size(1)) -> Number, SEG6, moves;
    75 lwt_seg6_adjust_srh(Context, Number, Number) -> Number, SEG6, moves;
    76 lwt_seg6_action(Context, Number, Buffer(Read), Size(1)) -> Number, SEG6, moves;

    17 get_cgroup_classid(Context) -> Number, TC | LWT;
    17 get_cgroup_classid() -> Number, CURRENT | SK_MSG;
    33 skb_under_cgroup(Context, Map(&[M::CGROUP_ARRAY], Read), Number) -> Number, TC | LWT;
    47 get_socket_uid(Context) -> Number, FILTERS | SK_SKB;
    79 skb_cgroup_id(Context) -> Number, TC | CGROUP_SKB;
    83 skb_ancestor_cgroup_id(Context, Number) -> Number, TC | CGROUP_SKB;
    151 skb_cgroup_classid(Context) -> Number, TC;

    44 xdp_adjust_head(Context, Number) -> Number, XDP, moves;
    54 xdp_adjust_meta(Context, Number) -> Number, XDP, moves;
    65 xdp_adjust_tail(Context, Number) -> Number, XDP, moves;
    188 xdp_get_buff_len(Context) -> Number, XDP;
    189 xdp_load_bytes(Context, Number, Buffer(Write), Size(1)) -> Number, XDP;
    190 xdp_store_bytes(Context, Number, Buffer(Read), Size(1)) -> Number, XDP;

    100 tcp_check_syncookie(AnySocket, Buffer(Read), Size(1), Buffer(Read), Size(1)) -> Number, TC | XDP, gpl, packet;
    110 tcp_gen_syncookie(AnySocket, Buffer(Read), Size(1), Buffer(Read), Size(1)) -> Number, TC | XDP, gpl, packet;
    204 tcp_raw_gen_syncookie_ipv4(IPV4, Buffer(Read), Size(0)) -> Number, TC | XDP, gpl, packet;
    205 tcp_raw_gen_syncookie_ipv6(IPV6, Buffer(Read), Size(0)) -> Number, TC | XDP, gpl, packet;
    206 tcp_raw_check_syncookie_ipv4(IPV4, TCP) -> Number, TC | XDP, gpl, packet;
    207 tcp_raw_check_syncookie_ipv6(IPV6, TCP) -> Number, TC | XDP, gpl, packet;

    61 msg_apply_bytes(Context, Number) -> Number, SK_MSG;
    62 msg_cork_bytes(Context, Number) -> Number, SK_MSG;
    63 msg_pull_data(Context, Number, Number, Number) -> Number, SK_MSG, moves;
    90 msg_push_data(Context, Number, Number, Number) -> Number, SK_MSG, moves;
    91 msg_pop_data(Context, Number, Number, Number) -> Number, SK_MSG, moves;
};
