//! The helpers that work on sockets, and those of cgroups.

use super::{SOCKET_BASE, TYPED};
use crate::Access::{Read, ReadWrite, Write};
use crate::Arg::*;
use crate::Attach::*;
use crate::Link::{self, Acquires, SharesFirst};
use crate::hook_set::*;
use crate::row::{helpers, kernel};
use crate::{Arg, Helper, MapType as M, View};

const COMMON: Arg = Socket { full: false };
const TRACED: Arg = OrNull(&kernel("sock_common"));
const INITIAL: Arg = OrNull(&Value(Read));
const STORAGE: Arg = Map(&[M::SK_STORAGE], Read);
const SOCKMAP: Arg = Map(&[M::SOCKMAP], Read);
const SOCKHASH: Arg = Map(&[M::SOCKHASH], Read);
const LISTENERS: Arg = Map(&[M::REUSEPORT_SOCKARRAY, M::SOCKMAP, M::SOCKHASH], Read);
const LOCAL: Arg = Map(&[M::CGROUP_STORAGE, M::PERCPU_CGROUP_STORAGE], Read);

/// The hooks that can look a socket up by a packet's own bytes.
const FINDERS: HookSet = TC | XDP | CGROUP_SKB | SK_SKB;
const CASTERS: HookSet = SOCKET_BASE | TYPED;
const STORERS: HookSet =
    TC | CGROUP_SKB | SOCK_ADDR | SOCK_OPS | SOCKOPT | SK_MSG | LSM | STRUCT_OPS;
const TRACED_STORERS: HookSet = TRACING & !at(ModifyReturn);
const UNIX_NAMES: HookSet = at(CgroupUnixGetpeername) | at(CgroupUnixGetsockname);
const OWN_OPTIONS: HookSet = SOCK_OPS | SOCK_ADDR & !UNIX_NAMES;
const OTHER_OPTIONS: HookSet = at(CgroupSetsockopt) | at(LsmCgroup) | at(TraceIter) | STRUCT_OPS;
/// The hooks whose verdict becomes a system call's result.
#[rustfmt::skip]
const DECIDERS: HookSet = at(LsmCgroup) | CGROUP & !(CGROUP_SKB | SOCK_OPS | UNIX_NAMES
    | at(CgroupUdp4Recvmsg) | at(CgroupUdp6Recvmsg) | at(CgroupUnixRecvmsg)
    | at(CgroupInet4Getpeername) | at(CgroupInet6Getpeername)
    | at(CgroupInet4Getsockname) | at(CgroupInet6Getsockname));

pub(super) const ROWS: &[Helper] = helpers! {
    84 sk_lookup_tcp(Context, Buffer(Read), Size(0), Number, Number) -> view(View::Socket, Acquires), FINDERS | SOCK_ADDR, packet;
    85 sk_lookup_udp(Context, Buffer(Read), Size(0), Number, Number) -> view(View::Socket, Acquires), FINDERS | SOCK_ADDR, packet;
    99 skc_lookup_tcp(Context, Buffer(Read), Size(0), Number, Number) -> view(View::SocketCommon, Acquires), FINDERS | SOCK_ADDR, packet;
    86 sk_release(ReleaseSocket) -> Number, FINDERS | SOCK_ADDR | SK_LOOKUP;
    95 sk_fullsock(COMMON) -> view(View::Socket, SharesFirst), TC | CGROUP_SKB;
    96 tcp_sock(COMMON) -> view(View::TcpSocket, SharesFirst), TC | CGROUP_SKB | SOCK_OPS | SOCKOPT;
    98 get_listener_sock(COMMON) -> view(View::Socket, Link::None), TC | CGROUP_SKB;
    136 skc_to_tcp6_sock(AnySocket) -> cast("tcp6_sock"), CASTERS;
    137 skc_to_tcp_sock(AnySocket) -> cast("tcp_sock"), CASTERS;
    138 skc_to_tcp_timewait_sock(AnySocket) -> cast("tcp_timewait_sock"), CASTERS;
    139 skc_to_tcp_request_sock(AnySocket) -> cast("tcp_request_sock"), CASTERS;
    140 skc_to_udp6_sock(AnySocket) -> cast("udp6_sock"), CASTERS;
    178 skc_to_unix_sock(AnySocket) -> cast("unix_sock"), CASTERS;
    196 skc_to_mptcp_sock(COMMON) -> cast("mptcp_sock"), CASTERS;
    162 sock_from_file(kernel("file")) -> walked("socket", true), TYPED;

    46 get_socket_cookie(Context) -> Number, SOCKET | TC | SK_SKB | CGROUP_SKB | CGROUP_SOCK | SOCK_ADDR | SOCK_OPS;
    46 get_socket_cookie(OrNull(&AnySocket)) -> Number, REUSEPORT | TYPED;
    122 get_netns_cookie(OrNull(&Context)) -> Number, CGROUP_SOCK | SOCK_ADDR | SOCK_OPS | SOCKOPT | SK_MSG;
    128 sk_cgroup_id(AnySocket) -> Number, CGROUP_SKB;
    129 sk_ancestor_cgroup_id(AnySocket, Number) -> Number, CGROUP_SKB;

    107 sk_storage_get(STORAGE, AnySocket, INITIAL, Number) -> ValueOrNull, STORERS, allocates;
    107 sk_storage_get(STORAGE, Context, INITIAL, Number) -> ValueOrNull, CGROUP_SOCK, allocates;
    107 sk_storage_get(STORAGE, TRACED, INITIAL, Number) -> ValueOrNull, TRACED_STORERS, allocates;
    108 sk_storage_delete(STORAGE, AnySocket) -> Number, STORERS;
    108 sk_storage_delete(STORAGE, TRACED) -> Number, TRACED_STORERS;

    49 setsockopt(Context, Number, Number, Buffer(Read), Size(1)) -> Number, OWN_OPTIONS;
    49 setsockopt(AnySocket, Number, Number, Buffer(Read), Size(1)) -> Number, OTHER_OPTIONS, in_run;
    57 getsockopt(Context, Number, Number, Buffer(Write), Size(1)) -> Number, OWN_OPTIONS;
    57 getsockopt(AnySocket, Number, Number, Buffer(Write), Size(1)) -> Number, OTHER_OPTIONS, in_run;
    64 bind(Context, Buffer(Read), Size(1)) -> Number, at(CgroupInet4Connect) | at(CgroupInet6Connect);
    59 sock_ops_cb_flags_set(Context, Number) -> Number, SOCK_OPS;
    142 load_hdr_opt(Context, Buffer(ReadWrite), Size(1), Number) -> Number, SOCK_OPS;
    143 store_hdr_opt(Context, Buffer(Read), Size(1), Number) -> Number, SOCK_OPS, moves;
    144 reserve_hdr_opt(Context, Number, Number) -> Number, SOCK_OPS;
    116 tcp_send_ack(kernel("tcp_sock"), Number) -> Number, STRUCT_OPS, in_run;

    52 sk_redirect_map(Context, SOCKMAP, Number, Number) -> Number, SK_SKB;
    72 sk_redirect_hash(Context, SOCKHASH, Key, Number) -> Number, SK_SKB;
    60 msg_redirect_map(Context, SOCKMAP, Number, Number) -> Number, SK_MSG;
    71 msg_redirect_hash(Context, SOCKHASH, Key, Number) -> Number, SK_MSG;
    53 sock_map_update(Context, SOCKMAP, Key, Number) -> Number, SOCK_OPS, packet;
    70 sock_hash_update(Context, SOCKHASH, Key, Number) -> Number, SOCK_OPS, packet;
    82 sk_select_reuseport(Context, LISTENERS, Key, Number) -> Number, REUSEPORT;
    124 sk_assign(Context, AnySocket, Number) -> Number, TC;
    124 sk_assign(Context, OrNull(&Socket { full: true }), Number) -> Number, SK_LOOKUP;

    81 get_local_storage(LOCAL, Zero) -> Value, CGROUP | at(LsmCgroup), in_run;
    186 get_retval() -> Number, DECIDERS, in_run;
    187 set_retval(Number) -> Number, DECIDERS, in_run;
    101 sysctl_get_name(Context, Buffer(Write), Size(1), Number) -> Number, SYSCTL;
    102 sysctl_get_current_value(Context, Buffer(Write), Size(1)) -> Number, SYSCTL;
    103 sysctl_get_new_value(Context, Buffer(Write), Size(1)) -> Number, SYSCTL;
    104 sysctl_set_new_value(Context, Buffer(Read), Size(1)) -> Number, SYSCTL;
};
