//! What `kopsc cfi` and its policies do with no kernel. `xtask/tests/guest/cfi.rs` has the rest.

#[path = "support/project.rs"]
mod project;

use project::Project;
use serde_json::json;

/// A map of 32-bit keys and 64-bit values.
const MAP: &str = "#define MAP(name, kind, flags) struct { __uint(type, BPF_MAP_TYPE_##kind); \
    __uint(map_flags, flags); __uint(max_entries, 4); __type(key, __u32); __type(value, __u64); } \
    name SEC(\".maps\")\n";
const LOOKUP: &str = "__u32 key = call->target; return !bpf_map_lookup_elem(&table, &key);";

fn check(declarations: &str, body: &str, flags: &str) -> project::Ran {
    let source = format!(
        "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\n#include <kflex.h>\n\
         #include <kops_cfi.h>\n{MAP}{declarations}\n\
         SEC(\"ekcfi\") int policy(struct ekcfi_call *call) {{ {body} }}\n\
         char LICENSE[] SEC(\"license\") = \"GPL\";\n"
    );
    Project::new().write("policy.c", source).run(&format!("check policy.c {flags}"))
}

#[test]
fn a_policy_may_read_constants_and_the_task() {
    check("MAP(table, HASH, BPF_F_RDONLY_PROG);", LOOKUP, "").exits(0);
    let body = "return call->target == allowed && bpf_get_current_cgroup_id() == 1;";
    check("const volatile __u64 allowed = 1;", body, "").exits(0);
}

#[test]
fn a_policy_can_make_no_indirect_call_and_keep_no_state() {
    let two = "MAP(table, HASH, BPF_F_RDONLY_PROG); MAP(other, ARRAY, BPF_F_RDONLY_PROG);";
    let either = "__u32 key = 0; void *map = call->target ? (void *)&table : (void *)&other; \
                  asm volatile(\"\" : \"+r\"(map)); return !bpf_map_lookup_elem(map, &key);";
    for (declarations, body, flags, reason) in [
        ("MAP(table, HASH, 0);", LOOKUP, "", "cannot have the writable map `table`"),
        ("MAP(idle, LRU_HASH, BPF_F_RDONLY_PROG);", "return 0;", "", "cannot have the map `idle`"),
        ("int calls;", "calls++; return 0;", "", "cannot have writable variables, as in `.bss`"),
        ("kflex_heap(1);", "return 0;", "", "cannot have a heap"),
        ("", "return 0;", "--cancel", "cannot be cancellable"),
        (two, either, "", "cannot look in different maps at one call"),
        ("", "return bpf_ktime_get_ns() & 1;", "", "only helpers that make no indirect call"),
    ] {
        check(declarations, body, flags).exits(1).says(reason);
    }
    // The object stands in for a kernel whose BTF has a variable that is not per CPU.
    let source = "extern const volatile struct { int state; } device __ksym;\n\
                  char LICENSE[] SEC(\"license\") = \"GPL\";\n\
                  SEC(\"ekcfi\") int policy(void *call) { return !device.state; }";
    let refused = Project::new().build("policy", source).run("check policy.o --btf policy.o");
    refused.exits(1).says("cannot read the kernel's memory");
}

#[test]
fn a_policy_takes_no_probes() {
    let project = Project::new();
    project.build("policy", "SEC(\"ekcfi\") int policy(void *call) { return 0; }");
    project.run("policy.o -O1 --target x86_64").exits(0);
    project.run("policy.o -O1 --target x86_64 --probe-pads").exits(2).says("inside a kprobe's");
}

#[test]
fn graphs_are_merged_as_any_editor_saves_them() {
    let project = Project::new();
    project.write("a", "\u{feff}# Learnt\r\n\r\n  vfs_read+0x1A ->\tdisk:show@2  # 3 calls \r\n");
    let text = "\u{feff}vfs_read+0x1a->disk:show@2\rf -> 0x10";
    project.write("b", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    let merged = project.run("cfi graph a b").exits(0).out;
    assert_eq!(merged, "f -> 0x10\nvfs_read+0x1a -> disk:show@2\n");
    let edges = json!([{"source": "vfs_read+0x1a", "target": "disk:show@2"}]);
    let report = project.run("cfi graph a --format json").exits(0).json();
    assert_eq!(report, json!({"version": 1, "edges": edges}));
    project
        .write("c", "f -> g\n\nf \x1b[2J\n")
        .run("cfi graph a c")
        .exits(2)
        .says("error: c: line 3: expected `SOURCE -> TARGET`, and found `f \\u{1b}[2J`");
}
