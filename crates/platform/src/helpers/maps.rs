//! The helpers that work on maps of any program type.

use super::BASE;
use crate::Access::{Read, Write};
use crate::Arg::*;
use crate::Attach::TraceIter;
use crate::hook_set::*;
use crate::row::helpers;
use crate::{Arg, Helper, MapOp, MapType as M, Param, Returns, Runs};

#[rustfmt::skip]
const KEYED: &[M] = &[
    M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH, M::LPM_TRIE,
];
#[rustfmt::skip]
const SEARCHABLE: &[M] = &[
    M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH, M::LPM_TRIE,
    M::DEVMAP, M::DEVMAP_HASH, M::XSKMAP, M::ARRAY_OF_MAPS, M::HASH_OF_MAPS, M::SOCKMAP, M::SOCKHASH,
];
const WALKABLE: &[M] =
    &[M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH];
const PER_CPU: &[M] = &[M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_PERCPU_HASH];
pub(super) const QUEUES: &[M] = &[M::QUEUE, M::STACK];
const PUSHABLE: &[M] = &[M::QUEUE, M::STACK, M::BLOOM_FILTER];
const SOCKETS: &[M] = &[M::SOCKMAP, M::SOCKHASH];
const RING: Arg = Map(&[M::RINGBUF], Read);

const fn visitor(params: &'static [Param]) -> crate::Callback {
    crate::Callback { params, returns: Returns::within(0, 1), runs: Runs::Repeatedly }
}

const EACH_ELEMENT: Arg = Callback(&visitor(&[Param::Map, Param::Key, Param::Value, Param::Data]));
const EACH_SAMPLE: Arg = Callback(&visitor(&[Param::Dynptr, Param::Data]));

pub(super) const ROWS: &[Helper] = helpers! {
    1 map_lookup_elem(Map(SEARCHABLE, Read), Key) -> ValueOrNull, ALL, packet, op(MapOp::Lookup);
    2 map_update_elem(Map(KEYED, Write), Key, Value(Read), Number) -> Number, ALL, packet, op(MapOp::Update);
    3 map_delete_elem(Map(KEYED, Write), Key) -> Number, ALL, packet, op(MapOp::Delete);
    12 tail_call(Context, Map(&[M::PROG_ARRAY], Read), Number) -> Nothing, ALL, moves, effect(crate::Effect::TailCall);
    87 map_push_elem(Map(PUSHABLE, Write), Value(Read), Number) -> Number, ALL, packet, op(MapOp::Push);
    88 map_pop_elem(Map(QUEUES, Write), Value(Write)) -> Number, ALL, op(MapOp::Pop);
    89 map_peek_elem(Map(QUEUES, Read), Value(Write)) -> Number, ALL, op(MapOp::Peek);
    130 ringbuf_output(RING, Buffer(Read), Size(0), Number) -> Number, BASE;
    131 ringbuf_reserve(RING, RecordSize, Number) -> RecordOrNull, BASE;
    132 ringbuf_submit(ReleaseRecord, Number) -> Nothing, BASE;
    133 ringbuf_discard(ReleaseRecord, Number) -> Nothing, BASE;
    134 ringbuf_query(RING, Number) -> Number, BASE;
    164 for_each_map_elem(Map(WALKABLE, Read), EACH_ELEMENT, CallbackData, Number) -> Number, BASE, op(MapOp::ForEach);
    195 map_lookup_percpu_elem(Map(PER_CPU, Read), Key, Number) -> ValueOrNull, BASE, packet, op(MapOp::LookupPerCpu);
    198 ringbuf_reserve_dynptr(RING, Number, Number, NewDynptr(crate::Dynptr::Ringbuf)) -> Number, BASE;
    199 ringbuf_submit_dynptr(ReleaseDynptr, Number) -> Nothing, BASE;
    200 ringbuf_discard_dynptr(ReleaseDynptr, Number) -> Nothing, BASE;
    209 user_ringbuf_drain(Map(&[M::USER_RINGBUF], Read), EACH_SAMPLE, CallbackData, Number) -> Number, BASE;
};

/// The hooks that may change a map of sockets without holding a socket's lock.
const UNLOCKED: HookSet = at(TraceIter) | SOCKET | TC | XDP | REUSEPORT | DISSECTOR | SK_LOOKUP;

/// The prototypes that some helpers have instead for other types of map.
pub(super) const FOR_OTHER_MAPS: &[Helper] = helpers! {
    2 map_update_elem(Map(SOCKETS, Write), Key, AnySocket, Number) -> Number, UNLOCKED, packet, op(MapOp::Update);
    3 map_delete_elem(Map(SOCKETS, Write), Key) -> Number, UNLOCKED | SOCK_OPS, packet, op(MapOp::Delete);
    89 map_peek_elem(Map(&[M::BLOOM_FILTER], Read), Value(Read)) -> Number, ALL, op(MapOp::Peek);
};
