//! Section names, and the rules of contexts.

use kopsc_isa::Size::{self, B1, B2, B4, B8};
use kopsc_platform::Access::{self, Read, Write};
use kopsc_platform::{FieldValue, Hook, MapType, ProgramType, Record, Returns, View};

fn hook(section: &str) -> Hook {
    Hook::of_section(section).unwrap()
}

#[test]
fn every_type_has_a_section() {
    for &ty in ProgramType::ALL {
        let mut sections = Hook::sections().chain(Hook::own_sections());
        assert!(sections.any(|row| row.1.program_type == ty), "{ty:?}");
    }
    assert_eq!(Hook::sections().count(), 101, "as many as libbpf 1.5 has");
    Hook::sections().for_each(|(name, hook)| assert_eq!(Hook::of_section(name), Some(hook)));
}

#[test]
fn only_some_sections_take_a_target() {
    assert_eq!(Hook::of_section("?kprobe/vfs_read"), Some(hook("kprobe")));
    assert!(hook("uprobe.multi.s//bin/sh:*").sleepable && hook("xdp.frags/cpumap").fragments);
    for name in ["", "kprobes", "kprobe.s/f", "xdp/drop", "tc/entry", "cgroup"] {
        assert_eq!(Hook::of_section(name), None, "{name}");
    }
    assert_eq!(Hook::target("tp/sched/sched_switch"), Some("sched/sched_switch"));
    assert_eq!((Hook::target("kprobe"), Hook::target("kprobe/")), (None, None));
}

#[test]
fn a_guess_needs_a_whole_first_word() {
    for (name, like) in [
        ("tc/entry", "tc"),
        ("xdp_prog", "xdp"),
        ("xdp.frags/mine", "xdp.frags"),
        ("xdp_devmap/egress", "xdp/devmap"),
        ("classifier_ingress", "tc"),
        ("socket1", "socket"),
        ("cgroup_skb", "cgroup/skb"),
        ("cgroup/sock2", "cgroup/sock"),
        ("sk_skb1", "sk_skb"),
    ] {
        assert_eq!(Hook::guess(name), Some(hook(like)), "{name}");
    }
    for name in ["tcp_stats", "2/1", ".text", "tp_btf_x", "syscall_enter", "cgroup/sock_addr"] {
        assert_eq!(Hook::guess(name), None, "{name}");
    }
}

#[test]
fn fields_ascend_and_do_not_overlap() {
    for record in Record::all() {
        for two in record.fields.windows(2) {
            assert!(two[0].offset + two[0].length <= two[1].offset, "{two:?}");
        }
    }
}

#[test]
fn pointers_are_read_whole_and_never_written() {
    for (section, hook) in Hook::sections() {
        let record = hook.context();
        for field in record.fields.iter().filter(|field| field.value != FieldValue::Number) {
            for (inside, size) in (0..field.length).flat_map(|at| [B1, B2, B4, B8].map(|s| (at, s)))
            {
                let may =
                    |how| record.access(hook, (field.offset + inside).into(), size, how).is_ok();
                let is_whole = field.exists_on(hook) && (inside, size) == (0, field.size);
                assert_eq!((may(Read), may(Write)), (is_whole, false), "{section}: {field:?}");
            }
        }
        let has_packet = |field: &kopsc_platform::ContextField| {
            field.value == FieldValue::PacketStart && field.exists_on(hook)
        };
        assert_eq!(record.fields.iter().any(has_packet), hook.packet().is_some(), "{section}");
    }
}

#[track_caller]
fn check(section: &str, offset: i64, size: Size, access: Access, expected: &str) {
    let hook = hook(section);
    let found = hook.context().access(hook, offset as u64, size, access);
    assert_eq!(found.map_or_else(|message| message, |field| field.name.into()), expected);
}

#[test]
fn an_access_names_its_field_or_its_fault() {
    check("tc", 18, B2, Read, "protocol");
    check("tc", 8, B2, Write, "`mark` may be written only whole, as 4 bytes");
    check("tc", 56, B8, Write, "cb");
    check("tc", 64, B8, Read, "8 bytes are read past the end of `cb`");
    check("tc", 17, B2, Read, "`protocol` is read at an offset that is not a multiple of 2");
    check("tc", -4, B4, Read, "`struct __sk_buff` has no field at offset -4");
    check("socket", 76, B4, Read, "`socket` programs have no `data`");
    check("socket", 8, B4, Write, "`socket` programs may not change `mark`");
    check("cgroup/connect6", 16, B8, Write, "user_ip6");
    check("cgroup/connect6", 16, B2, Write, "`user_ip6` may not be written 2 bytes at a time");
    check("cgroup/connect4", 16, B4, Read, "`cgroup/connect4` programs have no `user_ip6`");
    check("cgroup/sock", 50, B2, Read, "`dst_port` may not be read from its byte 2");
    check("tp", 0, B2, Read, "the context has no field at offset 0");
    let common = View::SocketCommon.record().access(hook("tc"), 16, B4, Read);
    assert_eq!(common.unwrap_err(), "only a full socket has `mark`: see `bpf_sk_fullsock`");
}

#[test]
fn a_hook_decides_results_and_maps() {
    assert_eq!(hook("cgroup_skb/egress").returns(), Returns::within(0, 3));
    assert_eq!(hook("cgroup/skb").returns(), Returns::within(0, 1));
    assert_eq!(hook("cgroup/recvmsg4").returns(), Returns::within(1, 1));
    assert_eq!(hook("tp_btf").returns(), Returns::Any);
    assert!(hook("fentry").may_use_map(MapType::LPM_TRIE).is_ok());
    assert!(hook("fentry.s").may_use_map(MapType::LPM_TRIE).is_err());
    assert!(Hook::XDP.may_use_map(MapType::STRUCT_OPS).is_err());
}

#[test]
fn the_manual_lists_each_section_as_served_or_refused() {
    let page = include_str!("../../../docs/hooks.md");
    let part = |title| page.split("\n## ").find(|part| part.starts_with(title)).unwrap();
    for (name, hook) in Hook::sections() {
        let is_in = |title| part(title).contains(&format!("`{name}`"));
        assert_eq!(
            (is_in("Served"), is_in("Refused")),
            (hook.is_native(), !hook.is_native()),
            "{name}"
        );
    }
}
