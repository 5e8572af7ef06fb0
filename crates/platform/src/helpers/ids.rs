//! The numbers of the helpers that other crates name.

use kopsc_isa::HelperId;

macro_rules! ids {
    ($($id:literal $name:ident)*) => {
        $(
            #[allow(missing_docs)]
            pub const $name: HelperId = HelperId($id);
        )*

        #[test]
        fn numbers_match_names() {
            $(assert_eq!(super::name($name), Some(&*stringify!($name).to_lowercase()));)*
        }
    };
}

ids! {
    1 MAP_LOOKUP_ELEM  2 MAP_UPDATE_ELEM  3 MAP_DELETE_ELEM  5 KTIME_GET_NS  6 TRACE_PRINTK
    7 GET_PRANDOM_U32  8 GET_SMP_PROCESSOR_ID  23 REDIRECT  25 PERF_EVENT_OUTPUT  28 CSUM_DIFF
    42 GET_NUMA_NODE_ID  44 XDP_ADJUST_HEAD  51 REDIRECT_MAP  54 XDP_ADJUST_META  65 XDP_ADJUST_TAIL
    69 FIB_LOOKUP  87 MAP_PUSH_ELEM  88 MAP_POP_ELEM  89 MAP_PEEK_ELEM  93 SPIN_LOCK  94 SPIN_UNLOCK
    118 JIFFIES64  125 KTIME_GET_BOOT_NS  130 RINGBUF_OUTPUT  131 RINGBUF_RESERVE
    132 RINGBUF_SUBMIT  133 RINGBUF_DISCARD  134 RINGBUF_QUERY  160 KTIME_GET_COARSE_NS
    163 CHECK_MTU  188 XDP_GET_BUFF_LEN  189 XDP_LOAD_BYTES  190 XDP_STORE_BYTES
    195 MAP_LOOKUP_PERCPU_ELEM  208 KTIME_GET_TAI_NS
    84 SK_LOOKUP_TCP  85 SK_LOOKUP_UDP  86 SK_RELEASE  99 SKC_LOOKUP_TCP  164 FOR_EACH_MAP_ELEM
    181 LOOP  14 GET_CURRENT_PID_TGID  156 TASK_STORAGE_GET  157 TASK_STORAGE_DELETE
}
