//! What the user-space runtime has its own code for, so that no scenario needs to stand in.

use kopsc_platform::{Arg, Helper, Hook, MapDef, MapType as M, ProgramType, Special, helpers};

#[rustfmt::skip]
const MAPS: &[M] = &[
    M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH,
    M::LPM_TRIE, M::QUEUE, M::STACK, M::RINGBUF, M::PERF_EVENT_ARRAY,
    M::DEVMAP, M::DEVMAP_HASH, M::CPUMAP, M::XSKMAP,
];

#[rustfmt::skip]
const HELPERS: &[&str] = &[
    "map_lookup_elem", "map_update_elem", "map_delete_elem", "map_push_elem", "map_pop_elem",
    "map_peek_elem", "map_lookup_percpu_elem", "for_each_map_elem", "spin_lock", "spin_unlock",
    "ktime_get_ns", "ktime_get_boot_ns", "ktime_get_coarse_ns", "ktime_get_tai_ns", "jiffies64",
    "get_prandom_u32", "get_smp_processor_id", "get_numa_node_id", "trace_printk", "csum_diff",
    "ringbuf_output", "ringbuf_reserve", "ringbuf_submit", "ringbuf_discard", "ringbuf_query",
    "perf_event_output", "redirect", "redirect_map", "check_mtu",
    "xdp_adjust_head", "xdp_adjust_meta", "xdp_adjust_tail", "xdp_get_buff_len", "xdp_load_bytes",
    "xdp_store_bytes", "sk_lookup_tcp", "sk_lookup_udp", "skc_lookup_tcp", "sk_release",
];

/// Whether the runtime holds such a map.
pub fn is_held(def: &MapDef) -> bool {
    MAPS.contains(&def.map_type) && !matches!(def.special, Special::Unmodelled(_))
}

/// Whether the runtime has its own code for a call.
pub fn is_built_in(hook: Hook, row: &Helper) -> bool {
    let is_for_xdp = row.name() == "redirect"
        || row.args.iter().any(|arg| matches!(arg, Arg::Context | Arg::Kernel { .. }));
    HELPERS.contains(&row.name()) && (hook.program_type == ProgramType::Xdp || !is_for_xdp)
}

/// The helpers of a hook that the runtime has its own code for.
pub fn built_in(hook: Hook) -> impl Iterator<Item = &'static Helper> {
    helpers::all(hook).filter(move |row| is_built_in(hook, row))
}

#[test]
fn every_name_is_a_helper() {
    for name in HELPERS {
        assert!(helpers::by_name(name).is_some(), "{name}");
    }
}
