//! The kfuncs of packets, sockets, connection tracking, tunnels and ciphers.

use super::{TRACERS, fixed, rcu, trusted};
use crate::Access::{Read, ReadWrite, Write};
use crate::Arg::*;
use crate::Attach::TraceIter;
use crate::helpers::SKB_WRITERS;
use crate::hook_set::*;
use crate::rewrite::Rewrite;
use crate::row::kfuncs;
use crate::{Arg, Helper};

const SKB_VIEW: Arg = NewDynptr(crate::Dynptr::Skb);
const CIPHER: Arg = rcu("bpf_crypto_ctx");
const VECTOR: Arg = OrNull(&Dynptr(ReadWrite));

const READ_ONLY: Rewrite = Rewrite::Instead("bpf_dynptr_from_skb_rdonly");
/// Linux calls the driver's own function, and only in a program that is bound to its device.
const OF_DRIVER: Rewrite = Rewrite::Lacking("which needs a program that is bound to one device");

pub(super) const ROWS: &[Helper] = kfuncs! {
    bpf_dynptr_from_skb(Context, Number, SKB_VIEW) -> Number, SKB_WRITERS;
    bpf_dynptr_from_skb(Context, Number, SKB_VIEW) -> Number, SOCKET | CGROUP_SKB | LWT & !SKB_WRITERS, rewrite(READ_ONLY);
    bpf_dynptr_from_skb(trusted("sk_buff"), Number, SKB_VIEW) -> Number, NETFILTER | TRACERS, rewrite(READ_ONLY);
    bpf_dynptr_from_xdp(Context, Number, NewDynptr(crate::Dynptr::Xdp)) -> Number, XDP;
    bpf_xdp_metadata_rx_timestamp(Context, fixed(8, Write)) -> Number, XDP, packet, rewrite(OF_DRIVER);
    bpf_xdp_metadata_rx_hash(Context, fixed(4, Write), fixed(4, Write)) -> Number, XDP, packet, rewrite(OF_DRIVER);
    bpf_xdp_metadata_rx_vlan_tag(Context, fixed(2, Write), fixed(2, Write)) -> Number, XDP, packet, rewrite(OF_DRIVER);
    bpf_xdp_get_xfrm_state(Context, Buffer(ReadWrite), Size(0)) -> acquired("xfrm_state"), XDP;
    bpf_xdp_xfrm_state_release(ReleaseKernel("xfrm_state")) -> Nothing, XDP;

    bpf_sock_addr_set_sun_path(trusted("bpf_sock_addr_kern"), Buffer(Read), Size(0)) -> Number, SOCK_ADDR;
    bpf_sk_assign_tcp_reqsk(Context, trusted("sock"), Buffer(Read), Size(0)) -> Number, SCHED_CLS;
    bpf_sock_destroy(trusted("sock_common")) -> Number, at(TraceIter), in_run;

    bpf_crypto_ctx_create(Buffer(Read), Size(0), fixed(4, Write)) -> acquired("bpf_crypto_ctx"), SYSCALL, sleeps;
    bpf_crypto_ctx_acquire(CIPHER) -> acquired("bpf_crypto_ctx"), SYSCALL;
    bpf_crypto_ctx_release(ReleaseKernel("bpf_crypto_ctx")) -> Nothing, SYSCALL;
    bpf_crypto_encrypt(CIPHER, Dynptr(Read), Dynptr(Write), VECTOR) -> Number, TC | XDP;
    bpf_crypto_decrypt(CIPHER, Dynptr(Read), Dynptr(Write), VECTOR) -> Number, TC | XDP;
};

const TUPLE: Arg = BufferOrNull(Read);
/// The options of a lookup. An error goes into their second word, whatever their size.
const OPTIONS: Arg = Buffer(ReadWrite);
const FRESH: Arg = trusted("nf_conn___init");
const TRACKED: Arg = trusted("nf_conn");
const TRACKERS: HookSet = XDP | SCHED_CLS;

pub(super) const MODULAR: &[Helper] = kfuncs! {
    bpf_xdp_ct_alloc(Context, TUPLE, Size(0), OPTIONS, Size(8)) -> acquired("nf_conn___init"), XDP;
    bpf_skb_ct_alloc(Context, TUPLE, Size(0), OPTIONS, Size(8)) -> acquired("nf_conn___init"), SCHED_CLS;
    bpf_xdp_ct_lookup(Context, TUPLE, Size(0), OPTIONS, Size(8)) -> acquired("nf_conn"), XDP;
    bpf_skb_ct_lookup(Context, TUPLE, Size(0), OPTIONS, Size(8)) -> acquired("nf_conn"), SCHED_CLS;
    bpf_ct_insert_entry(ReleaseKernel("nf_conn___init")) -> acquired("nf_conn"), TRACKERS;
    bpf_ct_release(ReleaseKernel("nf_conn")) -> Nothing, TRACKERS;
    bpf_ct_set_timeout(FRESH, Number) -> Nothing, TRACKERS;
    bpf_ct_set_status(FRESH, Number) -> Number, TRACKERS;
    bpf_ct_set_nat_info(FRESH, fixed(16, Read), Number, Number) -> Number, TRACKERS, packet;
    bpf_ct_change_timeout(TRACKED, Number) -> Number, TRACKERS;
    bpf_ct_change_status(TRACKED, Number) -> Number, TRACKERS;
    bpf_xdp_flow_lookup(Context, fixed(64, Read), fixed(4, Write), Number) -> walked("flow_offload_tuple_rhash", true), XDP, packet;

    bpf_skb_get_xfrm_info(Context, fixed(8, Write)) -> Number, SCHED_CLS, packet;
    bpf_skb_set_xfrm_info(Context, fixed(8, Read)) -> Number, SCHED_CLS, packet;
    bpf_skb_get_fou_encap(Context, fixed(4, Write)) -> Number, SCHED_CLS, packet;
    bpf_skb_set_fou_encap(Context, fixed(4, Read), Number) -> Number, SCHED_CLS, packet;
};
