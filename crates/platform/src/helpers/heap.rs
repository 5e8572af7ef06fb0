//! The calls of [`heap`](crate::heap) and [`cancel`](crate::cancel), and which of Linux's helpers may
//! be given a heap's bytes.

use kopsc_isa::HelperId;

use crate::Arg::{Heap, HeapValue, HeapWord, Number, Unused};
use crate::cancel::{Cause, OVERFLOW, PANIC};
use crate::heap::{ALLOC_PAGES, CLAIM, FREE_PAGES, RELAX, SETTLE, SUPPLY};
use crate::hook_set::ALL;
use crate::{Arg, Effect, Helper, MapOp, MapType, Ret};

const fn row(id: HelperId, c_name: &'static str, args: &'static [Arg], ret: Ret) -> Helper {
    Helper::new(id.0, c_name, args, ret, ALL).locked()
}

const CLAIMED: &[Arg] = &[HeapWord, HeapValue, HeapValue, HeapValue];
const WANTED: &[Arg] = &[Heap, Number, Number, Number, Number];

pub(super) const ROWS: &[Helper] = &[
    row(CLAIM, "kflex_claim", CLAIMED, Ret::Number).effect(Effect::Claim),
    row(SETTLE, "kflex_settle", &[HeapWord], Ret::Nothing).effect(Effect::Settle),
    row(RELAX, "kflex_relax", &[], Ret::Nothing),
    row(PANIC, "kflex_panic", &[], Ret::Nothing).effect(Effect::Cancel(Cause::Panic)),
    row(OVERFLOW, "kflex_overflow", &[], Ret::Nothing).effect(Effect::Cancel(Cause::Stack)),
    row(SUPPLY, "kflex_supply", &[Unused, Number], Ret::Number),
    row(ALLOC_PAGES, "bpf_arena_alloc_pages", WANTED, Ret::Number),
    row(FREE_PAGES, "bpf_arena_free_pages", &[Heap, Number, Number], Ret::Nothing),
];

/// The calls that are done with their plain buffers when they return, and that stay within bounds
/// whatever another CPU writes to them meanwhile.
#[rustfmt::skip]
const TAKERS: &[&str] = &[
    "bpf_map_lookup_elem", "bpf_map_update_elem", "bpf_map_delete_elem", "bpf_map_push_elem",
    "bpf_map_pop_elem", "bpf_map_peek_elem", "bpf_map_lookup_percpu_elem", "bpf_ringbuf_output",
    "bpf_perf_event_output", "bpf_xdp_load_bytes", "bpf_xdp_store_bytes", "bpf_csum_diff",
    "bpf_fib_lookup", "bpf_check_mtu", "bpf_sk_lookup_tcp", "bpf_sk_lookup_udp", "bpf_skc_lookup_tcp",
    "bpf_skb_load_bytes", "bpf_skb_load_bytes_relative", "bpf_skb_store_bytes", "bpf_skb_output",
    "bpf_xdp_output", "bpf_seq_write", "bpf_dynptr_read", "bpf_dynptr_write", "bpf_strncmp",
    "bpf_get_current_comm", "bpf_probe_read", "bpf_probe_read_kernel", "bpf_probe_read_user",
    "bpf_probe_read_str", "bpf_probe_read_kernel_str", "bpf_probe_read_user_str",
    "bpf_copy_from_user", "bpf_copy_from_user_str", "bpf_xdp_metadata_rx_timestamp",
    "bpf_xdp_metadata_rx_hash", "bpf_xdp_metadata_rx_vlan_tag",
];

/// Whether a helper is one of [`heap`](crate::heap), which only an object with a heap may call.
pub fn needs_heap(id: HelperId) -> bool {
    ROWS.iter().any(|row| row.id == id && !matches!(row.effect, Effect::Cancel(_)))
}

impl Helper {
    /// Whether the plain buffer that is its argument `index`, from 0, may lie in the heap, given the
    /// type of the map among its arguments.
    pub fn takes_heap(&self, index: usize, map: Option<MapType>) -> bool {
        // A trie checks the length in a key, and reads it again to use it.
        let changes_trie = map == Some(MapType::LPM_TRIE) && self.map_op != Some(MapOp::Lookup);
        TAKERS.contains(&self.c_name) && !(changes_trie && self.args[index] == Arg::Key)
    }
}

#[test]
fn each_taker_is_a_row_with_a_plain_buffer() {
    use Arg::{Buffer, BufferOrNull, Fixed, Key, Value, Word};
    let is_plain = |arg: &Arg| {
        matches!(arg, Key | Value(_) | Buffer(_) | BufferOrNull(_) | Word(_) | Fixed { .. })
    };
    for name in TAKERS {
        let mut rows = super::TABLES.iter().copied().flatten().chain(crate::kfuncs::all());
        assert!(rows.any(|row| row.c_name == *name && row.args.iter().any(is_plain)), "{name}");
    }
}
