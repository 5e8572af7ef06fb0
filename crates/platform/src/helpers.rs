//! The helpers of Linux 6.12: the names of all, and a row for each that is modelled.

use kopsc_isa::HelperId;

use crate::Access::{Read, ReadWrite, Write};
use crate::Arg::{
    Buffer, BufferOrNull, Context, Key, Lock, Map, Number, Optional, RecordSize, ReleaseRecord,
    Size, Unlock, Value, Word,
};
use crate::{Arg, Helper, MapOp, MapType as M, ProgramType, Ret};

/// One name a line, from helper 0 on.
const NAMES: &str = include_str!("helper_names.txt");

/// The name of a helper, without `bpf_`, if Linux 6.12 has it.
pub fn name(id: HelperId) -> Option<&'static str> {
    NAMES.lines().nth(id.0 as usize).filter(|_| id.0 != 0)
}

/// The number of the helper with this name, without `bpf_`.
pub fn by_name(name: &str) -> Option<HelperId> {
    (0..).zip(NAMES.lines()).skip(1).find(|row| row.1 == name).map(|row| HelperId(row.0))
}

/// Every modelled helper that programs of a type may call.
pub fn all(program_type: ProgramType) -> impl Iterator<Item = &'static Helper> {
    let own = match program_type {
        ProgramType::Xdp => XDP,
    };
    own.iter().chain(GENERIC)
}

/// The row of a helper, if it is modelled for programs of this type.
pub fn find(program_type: ProgramType, id: HelperId) -> Option<&'static Helper> {
    all(program_type).find(|helper| helper.id == id)
}

/// Map types that a helper takes in Linux, but whose use has no model.
pub const UNMODELLED_MAPS: &[M] =
    &[M::ARRAY_OF_MAPS, M::HASH_OF_MAPS, M::SOCKMAP, M::SOCKHASH, M::BLOOM_FILTER];

/// Map types whose lookup gives a kernel object rather than the bytes of a value.
pub const OBJECT_MAPS: &[M] = &[M::XSKMAP];

const fn row(id: u32, args: &'static [Arg], ret: Ret) -> Helper {
    let id = HelperId(id);
    Helper {
        id,
        args,
        ret,
        gpl_only: false,
        takes_packet: false,
        moves_packet: false,
        map_op: None,
    }
}

impl Helper {
    const fn gpl(self) -> Self {
        Self { gpl_only: true, ..self }
    }

    const fn packet(self) -> Self {
        Self { takes_packet: true, ..self }
    }

    const fn moves(self) -> Self {
        Self { moves_packet: true, ..self }
    }

    const fn op(self, op: MapOp) -> Self {
        Self { map_op: Some(op), ..self }
    }
}

#[rustfmt::skip]
const KEYED: &[M] = &[
    M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH, M::LPM_TRIE,
];
#[rustfmt::skip]
const SEARCHABLE: &[M] = &[
    M::HASH, M::ARRAY, M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_HASH, M::LRU_PERCPU_HASH, M::LPM_TRIE,
    M::DEVMAP, M::DEVMAP_HASH, M::XSKMAP,
];
const PER_CPU: &[M] = &[M::PERCPU_HASH, M::PERCPU_ARRAY, M::LRU_PERCPU_HASH];
const QUEUES: &[M] = &[M::QUEUE, M::STACK];
const TARGETS: &[M] = &[M::DEVMAP, M::DEVMAP_HASH, M::CPUMAP, M::XSKMAP];
const RING: Arg = Map(&[M::RINGBUF], Read);
const EVENTS: Arg = Map(&[M::PERF_EVENT_ARRAY], Read);

/// Declares a table, and a constant with each row's number.
macro_rules! table {
    ($(#[$doc:meta])* $table:ident: $(
        $id:literal $name:ident($($arg:expr),*) -> $ret:ident $(.$flag:ident($($with:expr)?))*;
    )*) => {
        $(
            #[allow(missing_docs)]
            pub const $name: HelperId = HelperId($id);
        )*
        $(#[$doc])*
        const $table: &[Helper] = &[$(row($id, &[$($arg),*], Ret::$ret)$(.$flag($($with)?))*),*];

        #[cfg(test)]
        #[allow(non_snake_case)]
        mod $table {
            #[test]
            fn numbers_match_names() {
                $(assert_eq!(super::name(super::$name), Some(&*stringify!($name).to_lowercase()));)*
            }
        }
    };
}

table! {
    /// What programs of every modelled type may call.
    GENERIC:
    1 MAP_LOOKUP_ELEM(Map(SEARCHABLE, Read), Key) -> ValueOrNull.packet().op(MapOp::Lookup);
    2 MAP_UPDATE_ELEM(Map(KEYED, Write), Key, Value(Read), Number) -> Number.packet().op(MapOp::Update);
    3 MAP_DELETE_ELEM(Map(KEYED, Write), Key) -> Number.packet().op(MapOp::Delete);
    5 KTIME_GET_NS() -> Number;
    6 TRACE_PRINTK(Buffer(Read), Size(1), Optional, Optional, Optional) -> Number.gpl();
    7 GET_PRANDOM_U32() -> Number;
    8 GET_SMP_PROCESSOR_ID() -> Number;
    42 GET_NUMA_NODE_ID() -> Number;
    87 MAP_PUSH_ELEM(Map(QUEUES, Write), Value(Read), Number) -> Number.packet().op(MapOp::Push);
    88 MAP_POP_ELEM(Map(QUEUES, Write), Value(Write)) -> Number.op(MapOp::Pop);
    89 MAP_PEEK_ELEM(Map(QUEUES, Read), Value(Write)) -> Number.op(MapOp::Peek);
    93 SPIN_LOCK(Lock) -> Nothing;
    94 SPIN_UNLOCK(Unlock) -> Nothing;
    118 JIFFIES64() -> Number;
    125 KTIME_GET_BOOT_NS() -> Number;
    130 RINGBUF_OUTPUT(RING, Buffer(Read), Size(0), Number) -> Number;
    131 RINGBUF_RESERVE(RING, RecordSize, Number) -> RecordOrNull;
    132 RINGBUF_SUBMIT(ReleaseRecord, Number) -> Nothing;
    133 RINGBUF_DISCARD(ReleaseRecord, Number) -> Nothing;
    134 RINGBUF_QUERY(RING, Number) -> Number;
    195 MAP_LOOKUP_PERCPU_ELEM(Map(PER_CPU, Read), Key, Number) -> ValueOrNull.packet().op(MapOp::LookupPerCpu);
    208 KTIME_GET_TAI_NS() -> Number;
}

table! {
    /// What XDP programs may call besides.
    XDP:
    23 REDIRECT(Number, Number) -> Number;
    25 PERF_EVENT_OUTPUT(Context, EVENTS, Number, Buffer(Read), Size(0)) -> Number.gpl();
    28 CSUM_DIFF(BufferOrNull(Read), Size(0), BufferOrNull(Read), Size(0), Number) -> Number.packet();
    44 XDP_ADJUST_HEAD(Context, Number) -> Number.moves();
    51 REDIRECT_MAP(Map(TARGETS, Read), Number, Number) -> Number.op(MapOp::Redirect);
    54 XDP_ADJUST_META(Context, Number) -> Number.moves();
    65 XDP_ADJUST_TAIL(Context, Number) -> Number.moves();
    69 FIB_LOOKUP(Context, Buffer(ReadWrite), Size(1), Number) -> Number.gpl();
    160 KTIME_GET_COARSE_NS() -> Number;
    163 CHECK_MTU(Context, Number, Word(ReadWrite), Number, Number) -> Number.gpl();
    188 XDP_GET_BUFF_LEN(Context) -> Number;
    189 XDP_LOAD_BYTES(Context, Number, Buffer(Write), Size(1)) -> Number;
    190 XDP_STORE_BYTES(Context, Number, Buffer(Read), Size(1)) -> Number;
}
