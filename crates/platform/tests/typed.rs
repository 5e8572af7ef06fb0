//! The rules for pointers to the kernel's structs, each from both sides.

#[path = "../../btf/tests/common/mod.rs"]
mod common;

use std::sync::LazyLock;

use kopsc_btf::{Btf, TypeId};
use kopsc_platform::typed::Trust::{self, *};
use kopsc_platform::typed::{self, Held};
use kopsc_platform::{Hook, Returns};

static KERNEL: LazyLock<Btf> =
    LazyLock::new(|| common::compile(include_str!("../../../fixtures/types/kernel.c"), "bpfel").0);

fn id(name: &str) -> TypeId {
    KERNEL.find_struct(name).unwrap()
}

fn show(held: Held) -> String {
    let mark = |nullable| if nullable { "?" } else { "" };
    match held {
        Held::Number => "number".into(),
        Held::Pointer { ty, trust, nullable } => {
            format!("{trust:?} {}{}", KERNEL.get(ty).unwrap().name, mark(nullable))
        }
        Held::Buffer { writable, nullable, .. } => {
            format!("{}{}", if writable { "value" } else { "key" }, mark(nullable))
        }
    }
}

fn load(name: &str, trust: Trust, in_rcu: bool, offset: u64, size: u32) -> String {
    typed::load(&KERNEL, id(name), trust, in_rcu, offset, size).map_or_else(|error| error, show)
}

#[test]
fn loads_keep_to_members() {
    let pointer =
        |member| format!("`{member}` of `struct shapes` is a pointer, and must be loaded whole");
    for (offset, size, expected) in [
        (0, 1, "number"),
        (1, 1, "`struct shapes` has no member at offset 1"),
        (6, 2, "number"),
        (4, 8, "the load runs past the end of `first` of `struct shapes`"),
        (12, 4, "number"),
        (14, 1, "`struct shapes` has no member at offset 14"),
        (16, 8, "number"),
        (16, 4, &pointer("text")),
        (80, 8, "Walked inode"),
        (36, 8, "`struct file` has 16 bytes, and the load ends at byte 20 of it"),
        (96, 8, "Walked inode"),
        (92, 8, &pointer("inodes")),
        (104, 8, "number"),
        (108, 8, "`struct shapes` has 112 bytes, and the load ends at byte 116 of it"),
        (200, 8, "Walked inode"),
    ] {
        assert_eq!(load("shapes", Walked, true, offset, size), expected, "{offset}");
    }
    assert_eq!(load("message", Walked, true, 900, 4), "number");
    assert!(load("message", Walked, true, u64::MAX, 8).contains("the load ends"));
    assert!(load("inode", Walked, true, 8, 1).contains("the load ends"));
}

#[test]
fn trust_passes_only_to_members_that_are_vouched_for() {
    for (name, offset, trust, in_rcu, expected) in [
        ("file", 0, Trusted, false, "Trusted inode"),
        ("file", 0, Rcu, true, "Rcu inode"),
        ("file", 0, Walked, true, "Walked inode"),
        ("file", 0, Untrusted, true, "Untrusted inode"),
        ("file", 8, Trusted, true, "Walked inode"),
        ("file", 8, Trusted, false, "Untrusted inode"),
        ("dentry", 0, Trusted, true, "Trusted inode?"),
        ("linux_binprm", 0, Trusted, true, "Walked inode"),
        ("shapes", 24, Trusted, true, "Walked inode"),
        ("task_struct", 0, Trusted, true, "Rcu task_struct"),
        ("task_struct", 0, Trusted, false, "Untrusted task_struct"),
        ("task_struct", 8, Rcu, true, "Rcu task_struct?"),
        ("task_struct", 8, Walked, true, "Walked task_struct"),
        ("task_struct", 24, Trusted, true, "PerCpu inode"),
        ("task_struct", 24, Untrusted, true, "Untrusted inode"),
        ("task_struct", 32, Walked, true, "User inode"),
        ("task_struct", 40, Trusted, true, "Untrusted file"),
        ("cgroup", 0, Trusted, true, "Rcu kernfs_node"),
        ("cgroup", 8, Trusted, true, "Walked kernfs_node"),
        ("sk_buff", 0, Trusted, true, "Rcu sock?"),
        ("sk_buff", 0, Walked, true, "Untrusted sock"),
        ("inode", 0, User, true, "this `struct inode` lies in user memory"),
        ("inode", 0, PerCpu, true, "this `struct inode` is per-CPU, and has no one address"),
    ] {
        assert_eq!(load(name, trust, in_rcu, offset, 8), expected, "{trust:?} {name}+{offset}");
    }
}

#[test]
fn a_struct_holds_its_members_but_not_its_alias() {
    for (outer, offset, wanted, strict, expected) in [
        ("sock", 0, "sock", true, true),
        ("sock", 8, "sock", false, false),
        ("tcp_sock", 0, "sock", false, true),
        ("tcp_sock", 0, "sock", true, false),
        ("sock", 0, "tcp_sock", false, false),
        ("shapes", 56, "file", false, true),
        ("shapes", 64, "file", false, false),
        ("shapes", 112, "dentry", false, false),
        ("file", 0, "inode", false, false),
        ("nf_conn___init", 0, "nf_conn", false, false),
    ] {
        let found = typed::holds_at(&KERNEL, id(outer), offset, id(wanted), strict);
        assert_eq!(found, expected, "{wanted} at {outer}+{offset}");
    }
}

#[test]
fn only_listed_members_are_writable() {
    let (tcp, scx, hid) =
        ("tcp_congestion_ops.init", "sched_ext_ops.dispatch", "hid_bpf_ops.hid_rdesc_fixup");
    for (section, target, name, offset, size, expected) in [
        ("struct_ops", tcp, "tcp_sock", 32, 4, true),
        ("struct_ops", tcp, "tcp_sock", 32, 8, false),
        ("struct_ops", tcp, "tcp_sock", 36, 4, false),
        ("struct_ops", tcp, "tcp_sock", 40, 1, false),
        ("struct_ops", tcp, "tcp_sock", 8, 8, true),
        ("struct_ops", tcp, "tcp_sock", 31, 1, true),
        ("struct_ops", tcp, "tcp_sock", u64::MAX, 8, false),
        ("struct_ops", tcp, "sock", 8, 8, false),
        ("struct_ops", scx, "tcp_sock", 32, 4, false),
        ("struct_ops", scx, "task_struct", 56, 8, true),
        ("struct_ops", scx, "task_struct", 48, 8, false),
        ("struct_ops", hid, "hid_device", 6, 1, true),
        ("struct_ops", hid, "hid_device", 7, 1, false),
        ("struct_ops", ".init", "nf_conn", 4, 4, false),
        ("xdp", "", "nf_conn", 4, 4, true),
        ("tc", "", "nf_conn___init", 4, 4, true),
        ("tc", "", "nf_conn", 0, 4, false),
        ("fentry/opens", tcp, "tcp_sock", 32, 4, false),
    ] {
        let hook = Hook::of_section(section).unwrap();
        let found = typed::may_store(&KERNEL, hook, target, id(name), offset, size);
        assert_eq!(found, expected, "{section} {target}: {name}+{offset}");
    }
}

fn arguments(section: &str) -> Result<typed::Arguments, typed::NoTarget> {
    let target = section.split_once('/').map_or("", |parts| parts.1);
    typed::arguments(&KERNEL, Hook::of_section(section).unwrap(), target)
}

#[test]
fn contexts_follow_prototypes() {
    for (section, expected) in [
        ("fentry/opens", "number, number, User inode, number"),
        ("fexit/opens", "number, number, User inode, number, Walked file"),
        ("fentry/do_exit", "number"),
        ("fmod_ret/security_check", "Walked file, number"),
        ("fentry.s/__x64_sys_read", "Walked inode"),
        ("tp_btf/sched_switch", "number, Trusted task_struct"),
        ("tp_btf/sched_pi_setprio", "Trusted task_struct, Trusted task_struct?"),
        ("tp_btf/signal_deliver", "number, number"),
        ("tp_btf/marked", "Trusted file?"),
        ("lsm.s/file_open", "Trusted file, number"),
        ("lsm/task_free", "Walked task_struct"),
        ("iter.s/task", "Trusted bpf_iter_meta, Trusted task_struct?"),
        ("iter/task_file", "Trusted bpf_iter_meta, Walked task_struct?, number, Walked file?"),
        ("iter/bpf_map_elem", "Trusted bpf_iter_meta, Trusted inode, key?, value?"),
        ("struct_ops/tcp_congestion_ops.init", "Trusted tcp_sock"),
        ("struct_ops/sched_ext_ops.dispatch", "number, Trusted task_struct?"),
        ("struct_ops.s/sched_ext_ops.init_task", "Trusted task_struct"),
    ] {
        let slots: Vec<_> = arguments(section).unwrap().slots.into_iter().map(show).collect();
        assert_eq!(slots.join(", "), expected, "{section}");
    }
}

#[test]
fn targets_decide_what_is_returned() {
    let narrow = |least, most| Some(Returns::Within { least, most, narrow: true });
    for (section, returns, verdict) in [
        ("fexit/opens", None, None),
        ("lsm/file_open", narrow(-4095, 0), Some(1)),
        ("lsm/inode_xattr_skipcap", narrow(0, 1), Some(1)),
        ("lsm/task_free", Some(Returns::Nothing), None),
        ("lsm_cgroup/file_open", Some(Returns::within(0, 1)), None),
        ("lsm_cgroup/task_free", Some(Returns::within(1, 1)), None),
        ("struct_ops/tcp_congestion_ops.init", Some(Returns::Nothing), None),
        ("struct_ops/tcp_congestion_ops.ssthresh", Some(Returns::Any), None),
    ] {
        let found = arguments(section).unwrap();
        assert_eq!((found.returns, found.verdict), (returns, verdict), "{section}");
    }
}

#[test]
fn wrong_targets_say_why() {
    for (section, expected, is_unsupported) in [
        ("fentry", "names no target", true),
        ("fentry/absent", "no function `absent`", false),
        ("fentry/takes_float", "an argument is no integer", false),
        ("fentry/migrate_disable", "running a program calls it", false),
        ("fexit/do_exit", "never returns", false),
        ("fmod_ret/opens", "error injection", false),
        ("fentry.s/security_check", "cannot sleep", false),
        ("tp_btf/absent", "no tracepoint", false),
        ("lsm/verify_prog", "no security hook", false),
        ("lsm/getprocattr", "takes no program", false),
        ("lsm.s/task_free", "cannot sleep", false),
        ("iter/absent", "no iterator", false),
        ("iter/novel", "no model of the iterator", true),
        ("iter.s/bpf_map_elem", "cannot sleep", false),
        ("struct_ops/file.other", "no model of programs for `file`", true),
        ("struct_ops/tcp_congestion_ops.get_info", "no model", true),
        ("struct_ops/tcp_congestion_ops.flags", "not a function", false),
        ("struct_ops/tcp_congestion_ops.absent", "no operation", false),
        ("struct_ops.s/sched_ext_ops.dispatch", "cannot sleep", false),
    ] {
        let error = arguments(section).unwrap_err();
        assert!(error.to_string().contains(expected), "{section}: {error}");
        assert_eq!(error.is_unsupported(), is_unsupported, "{section}");
    }
}

#[test]
fn a_struct_that_holds_itself_is_an_error() {
    let mut types = common::Builder::default();
    let (cycle, other) =
        (types.record("cycle", 8, &[("inner", TypeId(1))]), types.record("other", 8, &[]));
    let btf = types.finish();
    assert!(
        typed::load(&btf, cycle, Walked, true, 0, 8).unwrap_err().contains("contain themselves")
    );
    assert!(!typed::holds_at(&btf, cycle, 0, other, false));
}
