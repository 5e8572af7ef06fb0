//! What formulas make of kernels that differ from the built-in ones.

#[path = "../../btf/tests/common/mod.rs"]
mod common;

use kopsc_isa::AluOp::{And, Rsh};
use kopsc_isa::Size::{self, B1, B2, B4, B8};
use kopsc_platform::{Access, FieldAccess, Formula, Hook, Layouts, ProgramType};

/// A kernel without IPv6, queueing disciplines, traffic control or a `struct sock`.
const SMALL: &str = "
    struct sock_common { int before; short skc_family; } a;
    struct net_device { int ifindex; } b;
    struct qdisc_skb_cb { struct { int pkt_len; short other, tc_classid; }; char data[20]; } c;
    struct sk_buff {
        void *sk; long tstamp; char cb[48]; union { struct { int len; }; };
        char cloned : 2, pkt_type : 3, tstamp_type : 3; long mark; short tc_index;
    } d;";

fn layouts(source: &str) -> Layouts {
    Layouts::from_btf(&common::compile(source, "bpfel").0).unwrap()
}

fn formula(
    layouts: &Layouts,
    section: &str,
    name: &str,
    size: Size,
    how: Access,
) -> Result<Formula, String> {
    let hook = Hook::of_section(section).unwrap();
    let field = hook.context().fields.iter().find(|field| field.name == name).unwrap();
    let (offset, writes) = (field.offset, how.writes());
    let access = FieldAccess { hook, offset, size, writes, knows_tstamp_type: false };
    field.formula(access, layouts).map_err(|error| error.to_string())
}

#[test]
fn members_are_found_in_unions_overlays_and_bit_fields() {
    let small = layouts(SMALL);
    let load = |name, size| formula(&small, "tc", name, size, Access::Read).unwrap();
    assert_eq!(load("len", B4), Formula::RECORD.load(B4, 64));
    assert_eq!(load("cb", B8), Formula::RECORD.load(B8, 24));
    assert_eq!(load("tc_classid", B4), Formula::RECORD.load(B2, 22));
    assert_eq!(load("pkt_type", B4), Formula::RECORD.load(B1, 68).alu(And, 0x1c).alu(Rsh, 2));
}

#[test]
fn a_field_whose_option_is_off_is_a_constant() {
    let small = layouts(SMALL);
    let made = |section, name, size, how| formula(&small, section, name, size, how).unwrap();
    assert_eq!(made("sk_skb", "remote_ip6", B4, Access::Read), Formula::Const(0));
    assert_eq!(made("tc", "tc_index", B4, Access::Read), Formula::Const(0));
    assert_eq!(made("tc", "tc_index", B4, Access::Write), Formula::Const(0));
    assert_eq!(
        made("cgroup/sock", "rx_queue_mapping", B4, Access::Read),
        Formula::Const(0xffff_ffff)
    );
    assert_eq!(made("cgroup/sock", "rx_queue_mapping", B1, Access::Read), Formula::Const(0xff));
    assert_eq!(made("tc", "tstamp", B8, Access::Read), Formula::RECORD.load(B8, 8));
}

#[test]
fn what_a_kernel_lacks_fails_only_its_own_fields() {
    let small = layouts(SMALL);
    for (name, size, lack) in [
        ("mark", B4, "the kernel's `struct sk_buff` has no 4-byte member `mark`"),
        ("hash", B4, "the kernel's `struct sk_buff` has no 4-byte member `hash`"),
        ("tstamp_type", B1, "the kernel's `struct sk_buff` has no 2-bit member `tstamp_type`"),
        ("napi_id", B4, "the kernel has no `struct sock`"),
    ] {
        assert_eq!(formula(&small, "tc", name, size, Access::Read), Err(lack.into()));
    }
    assert!(Layouts::from_btf(&common::compile("struct other { int x; } a;", "bpfel").0).is_err());
}

#[test]
fn an_option_that_differs_is_a_difference() {
    let small = layouts(SMALL);
    let with_qdiscs = layouts(&SMALL.replace("int ifindex;", "int ifindex, qdisc_hash;"));
    assert_eq!(small.first_difference(&small), None);
    assert_eq!(small.first_difference(&with_qdiscs), Some("has(net_device.qdisc_hash)"));
}

/// A row without a path would be loaded from the kernel's struct at bytecode's offset.
#[test]
fn only_the_contexts_that_linux_leaves_alone_have_plain_fields() {
    use ProgramType::*;
    let plain = [
        Kprobe,
        Tracepoint,
        RawTracepoint,
        RawTracepointWritable,
        CgroupDevice,
        LircMode2,
        Netfilter,
        Syscall,
        Seccomp,
        Ekcfi,
    ];
    for ty in ProgramType::ALL {
        for field in ty.context().fields {
            assert_eq!(field.is_rewritten(), !plain.contains(ty), "{ty:?}: {}", field.name);
        }
    }
}
