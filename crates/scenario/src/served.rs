//! What the user-space runtime has its own code for, so that no scenario needs to stand in.

use kopsc_platform::{Helper, Hook, MapDef, MapType as M, ProgramType as P, Special, helpers};

/// What a program sees of a packet, on a hook whose context the runtime builds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// An Ethernet frame, in an XDP buffer.
    Xdp,
    /// An Ethernet frame, in a socket buffer.
    Link,
    /// What follows the header of an Ethernet frame, in a socket buffer.
    Network,
    /// Some bytes of a TCP stream, in a socket buffer.
    Stream,
}

impl Framing {
    /// That of a hook.
    pub fn of(hook: Hook) -> Option<Self> {
        match hook.program_type {
            P::Xdp => Some(Self::Xdp),
            P::SchedCls | P::SchedAct => Some(Self::Link),
            P::SocketFilter | P::CgroupSkb => Some(Self::Network),
            P::SkSkb => Some(Self::Stream),
            _ => None,
        }
    }

    /// The same, if the context is a socket buffer.
    pub fn of_skb(hook: Hook) -> Option<Self> {
        Self::of(hook).filter(|&framing| framing != Self::Xdp)
    }

    /// How many of a packet's first bytes the program does not see.
    pub fn hidden_bytes(self) -> usize {
        if self == Self::Network { 14 } else { 0 }
    }
}

#[rustfmt::skip]
const MAPS: &[M] = &[
    M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH,
    M::LPM_TRIE, M::QUEUE, M::STACK, M::RINGBUF, M::PERF_EVENT_ARRAY,
    M::DEVMAP, M::DEVMAP_HASH, M::CPUMAP, M::XSKMAP,
];

#[rustfmt::skip]
const ON_ANY_HOOK: &[&str] = &[
    "map_lookup_elem", "map_update_elem", "map_delete_elem", "map_push_elem", "map_pop_elem",
    "map_peek_elem", "map_lookup_percpu_elem", "for_each_map_elem", "spin_lock", "spin_unlock",
    "ktime_get_ns", "ktime_get_boot_ns", "ktime_get_coarse_ns", "ktime_get_tai_ns", "jiffies64",
    "get_prandom_u32", "get_smp_processor_id", "get_numa_node_id", "trace_printk", "csum_diff",
    "ringbuf_output", "ringbuf_reserve", "ringbuf_submit", "ringbuf_discard", "ringbuf_query",
    "sk_release",
];

#[rustfmt::skip]
const WITH_A_PACKET: &[&str] = &[
    "perf_event_output", "redirect", "check_mtu", "sk_lookup_tcp", "sk_lookup_udp", "skc_lookup_tcp",

    "redirect_map", "xdp_adjust_head", "xdp_adjust_meta", "xdp_adjust_tail", "xdp_get_buff_len",
    "xdp_load_bytes", "xdp_store_bytes",

    "skb_load_bytes", "skb_load_bytes_relative", "skb_store_bytes", "skb_pull_data",
    "skb_change_tail", "skb_change_head", "skb_change_proto", "skb_change_type", "skb_adjust_room",
    "skb_vlan_push", "skb_vlan_pop", "skb_set_tstamp", "get_hash_recalc", "set_hash",
    "set_hash_invalid", "get_socket_cookie", "get_socket_uid", "sk_fullsock", "l3_csum_replace",
    "l4_csum_replace", "csum_update", "csum_level", "redirect_peer", "redirect_neigh",
    "clone_redirect", "sk_redirect_map", "sk_redirect_hash",
];

/// Whether the runtime holds such a map, and a scenario can give any of its entries.
pub fn is_held(def: &MapDef) -> bool {
    MAPS.contains(&def.map_type) && !matches!(def.special, Special::Unmodelled(_))
}

/// Whether the runtime has its own code for a helper of this hook.
pub fn is_built_in(hook: Hook, row: &Helper) -> bool {
    ON_ANY_HOOK.contains(&row.name())
        || Framing::of(hook).is_some() && WITH_A_PACKET.contains(&row.name())
}

/// The helpers of a hook that the runtime has its own code for.
pub fn built_in(hook: Hook) -> impl Iterator<Item = &'static Helper> {
    helpers::all(hook).filter(move |row| is_built_in(hook, row))
}

#[test]
fn every_name_is_a_helper() {
    for name in ON_ANY_HOOK.iter().chain(WITH_A_PACKET) {
        assert!(helpers::by_name(name).is_some(), "{name}");
    }
}
