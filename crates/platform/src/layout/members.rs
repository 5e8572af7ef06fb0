//! The members of the kernel's structs that more than one table names.
#![allow(missing_docs)]

use kopsc_isa::Size::{self, B1, B2, B4, B8};

use super::{KernelBits, KernelField, Quantity};

pub const fn member(record: &'static str, member: &'static str, size: Size) -> KernelField {
    KernelField { record, member, size }
}

pub const fn skb(name: &'static str, size: Size) -> KernelField {
    member("sk_buff", name, size)
}

const fn skb_bits(member: &'static str, width: u8) -> KernelBits {
    KernelBits { record: "sk_buff", member, width }
}

pub const SKB_LEN: KernelField = skb("len", B4);
/// How many of its bytes lie outside the linear part.
pub const SKB_DATA_LEN: KernelField = skb("data_len", B4);
pub const SKB_DATA: KernelField = skb("data", B8);
pub const SKB_HEAD: KernelField = skb("head", B8);
/// How far after the head its `struct skb_shared_info` lies.
pub const SKB_END: KernelField = skb("end", B4);
pub const SKB_PROTOCOL: KernelField = skb("protocol", B2);
pub const SKB_SK: KernelField = skb("sk", B8);
pub const SKB_PKT_TYPE: KernelBits = skb_bits("pkt_type", 3);
pub const SKB_TSTAMP_TYPE: KernelBits = skb_bits("tstamp_type", 2);
pub const SKB_AT_INGRESS: KernelBits = skb_bits("tc_at_ingress", 1);
pub const SHARED_HWTSTAMP: KernelField = member("skb_shared_info", "hwtstamps.hwtstamp", B8);
pub const DEVICE_IFINDEX: KernelField = member("net_device", "ifindex", B4);

// Every kind of socket starts with a `struct sock_common`, and a full one with a `struct sock`.
pub const SK_FAMILY: KernelField = member("sock_common", "skc_family", B2);
pub const SK_STATE: KernelField = member("sock_common", "skc_state", B1);
pub const SK_REMOTE_IP4: KernelField = member("sock_common", "skc_daddr", B4);
pub const SK_LOCAL_IP4: KernelField = member("sock_common", "skc_rcv_saddr", B4);
pub const SK_REMOTE_IP6: KernelField = member("sock_common", "skc_v6_daddr.in6_u.u6_addr32", B4);
pub const SK_LOCAL_IP6: KernelField = member("sock_common", "skc_v6_rcv_saddr.in6_u.u6_addr32", B4);
pub const SK_REMOTE_PORT: KernelField = member("sock_common", "skc_dport", B2);
pub const SK_LOCAL_PORT: KernelField = member("sock_common", "skc_num", B2);
pub const SK_TYPE: KernelField = member("sock", "sk_type", B2);
pub const SK_PROTOCOL: KernelField = member("sock", "sk_protocol", B2);

/// `CONFIG_NR_CPUS`, which no other type shows exactly.
pub const NR_CPUS: Quantity = Quantity::Value { of: "wq_misc_consts", name: "WORK_CPU_UNBOUND" };
pub const CONFIG_IPV6: Quantity = has("sock_common", "skc_v6_daddr");
/// It depends on `CONFIG_KALLSYMS_ALL`, which no type shows, and without which no variable can be found.
pub const CONFIG_LIVEPATCH: Quantity = has("module", "klp");
pub const CONFIG_NET_RX_BUSY_POLL: Quantity = has("sock", "sk_napi_id");
pub const CONFIG_NET_SCHED: Quantity = has("net_device", "qdisc_hash");
pub const CONFIG_NET_XGRESS: Quantity = has("sk_buff", "tc_at_ingress");
pub const CONFIG_SOCK_RX_QUEUE_MAPPING: Quantity = has("sock_common", "skc_rx_queue_mapping");

const fn has(record: &'static str, member: &'static str) -> Quantity {
    Quantity::Has { record, member }
}

pub const ELEMENT_KEY: KernelField = member("htab_elem", "key", B1);
pub const ELEMENT_USED: KernelField = member("htab_elem", "lru_node.ref", B1);
pub const PROGRAM_AUX: KernelField = member("bpf_prog", "aux", B8);
pub const PROGRAM_ID: KernelField = member("bpf_prog_aux", "id", B4);
pub const HOT_CPU: KernelField = member("pcpu_hot", "cpu_number", B4);
pub const HOT_TASK: KernelField = member("pcpu_hot", "current_task", B8);
pub const TASK_PID: KernelField = member("task_struct", "pid", B4);
pub const TASK_TGID: KernelField = member("task_struct", "tgid", B4);

/// What the formulas of calls need.
pub(super) const FOR_CALLS: &[KernelField] = &[
    SKB_LEN,
    SKB_DATA_LEN,
    SKB_DATA,
    ELEMENT_KEY,
    ELEMENT_USED,
    PROGRAM_AUX,
    PROGRAM_ID,
    HOT_CPU,
    HOT_TASK,
    TASK_PID,
    TASK_TGID,
];
