//! The helpers that programs of every type have.

use crate::Access::{Read, ReadWrite, Write};
use crate::Arg::*;
use crate::hook_set::*;
use crate::row::helpers;
use crate::{Arg, Helper, MapOp, MapType as M};

#[rustfmt::skip]
const KEYED: &[M] = &[
    M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH, M::LPM_TRIE,
];
#[rustfmt::skip]
const SEARCHABLE: &[M] = &[
    M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH, M::LPM_TRIE,
    M::DEVMAP, M::DEVMAP_HASH, M::XSKMAP, M::ARRAY_OF_MAPS, M::HASH_OF_MAPS, M::SOCKMAP, M::SOCKHASH,
];
const PER_CPU: &[M] = &[M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_PERCPU_HASH];
const QUEUES: &[M] = &[M::QUEUE, M::STACK];
const TARGETS: &[M] = &[M::DEVMAP, M::DEVMAP_HASH, M::CPUMAP, M::XSKMAP];
const RING: Arg = Map(&[M::RINGBUF], Read);
const EVENTS: Arg = Map(&[M::PERF_EVENT_ARRAY], Read);

pub(super) const ROWS: &[Helper] = helpers! {
    1 map_lookup_elem(Map(SEARCHABLE, Read), Key) -> ValueOrNull, XDP, packet, op(MapOp::Lookup);
    2 map_update_elem(Map(KEYED, Write), Key, Value(Read), Number) -> Number, XDP, packet, op(MapOp::Update);
    3 map_delete_elem(Map(KEYED, Write), Key) -> Number, XDP, packet, op(MapOp::Delete);
    5 ktime_get_ns() -> Number, XDP;
    6 trace_printk(Buffer(Read), Size(1), Optional, Optional, Optional) -> Number, XDP, gpl;
    7 get_prandom_u32() -> Number, XDP;
    8 get_smp_processor_id() -> Number, XDP;
    42 get_numa_node_id() -> Number, XDP;
    87 map_push_elem(Map(QUEUES, Write), Value(Read), Number) -> Number, XDP, packet, op(MapOp::Push);
    88 map_pop_elem(Map(QUEUES, Write), Value(Write)) -> Number, XDP, op(MapOp::Pop);
    89 map_peek_elem(Map(QUEUES, Read), Value(Write)) -> Number, XDP, op(MapOp::Peek);
    93 spin_lock(Lock) -> Nothing, XDP;
    94 spin_unlock(Unlock) -> Nothing, XDP, locked;
    118 jiffies64() -> Number, XDP;
    125 ktime_get_boot_ns() -> Number, XDP;
    130 ringbuf_output(RING, Buffer(Read), Size(0), Number) -> Number, XDP;
    131 ringbuf_reserve(RING, RecordSize, Number) -> RecordOrNull, XDP;
    132 ringbuf_submit(ReleaseRecord, Number) -> Nothing, XDP;
    133 ringbuf_discard(ReleaseRecord, Number) -> Nothing, XDP;
    134 ringbuf_query(RING, Number) -> Number, XDP;
    195 map_lookup_percpu_elem(Map(PER_CPU, Read), Key, Number) -> ValueOrNull, XDP, packet, op(MapOp::LookupPerCpu);
    208 ktime_get_tai_ns() -> Number, XDP;
    23 redirect(Number, Number) -> Number, XDP;
    25 perf_event_output(Context, EVENTS, Number, Buffer(Read), Size(0)) -> Number, XDP, gpl;
    28 csum_diff(BufferOrNull(Read), Size(0), BufferOrNull(Read), Size(0), Number) -> Number, XDP, packet;
    44 xdp_adjust_head(Context, Number) -> Number, XDP, moves;
    51 redirect_map(Map(TARGETS, Read), Number, Number) -> Number, XDP, op(MapOp::Redirect);
    54 xdp_adjust_meta(Context, Number) -> Number, XDP, moves;
    65 xdp_adjust_tail(Context, Number) -> Number, XDP, moves;
    69 fib_lookup(Context, Buffer(ReadWrite), Size(1), Number) -> Number, XDP, gpl;
    160 ktime_get_coarse_ns() -> Number, XDP;
    163 check_mtu(Context, Number, Word(ReadWrite), Number, Number) -> Number, XDP, gpl;
    188 xdp_get_buff_len(Context) -> Number, XDP;
    189 xdp_load_bytes(Context, Number, Buffer(Write), Size(1)) -> Number, XDP;
    190 xdp_store_bytes(Context, Number, Buffer(Read), Size(1)) -> Number, XDP;
};
