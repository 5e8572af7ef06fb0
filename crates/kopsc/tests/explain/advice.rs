//! Common mistakes whose fix is not the usual one for their code.

use crate::Project;

const PRELUDE: &str = r#"#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, long);
	__type(value, long);
} map SEC(".maps");
char LICENSE[] SEC("license") = "GPL";
"#;

/// A program, a flag for clang, and words that its report must have.
const MISTAKES: [(&str, &str, &str); 6] = [
    (
        r#"SEC("kprobe/f") int p(void *ctx, int *extra) { return *extra; }"#,
        "-O2",
        "gets one argument",
    ),
    (r#"SEC("xdp") int p(void *ctx) { return bpf_get_prandom_u32(); }"#, "-O0", "build with `-O2`"),
    (
        r#"SEC("kprobe/f") int p(void **ctx) { return !bpf_map_lookup_elem(&map, ctx[0]); }"#,
        "-O2",
        "passed by address",
    ),
    (
        r#"long plain; SEC("xdp") int p(void *ctx) { return !bpf_map_lookup_elem(&plain, &plain); }"#,
        "-O2",
        r#"declared with `SEC(".maps")`"#,
    ),
    (
        r#"SEC("xdp") int p(void *ctx) { int n; return bpf_skb_load_bytes(ctx, 0, &n, 4); }"#,
        "-O2",
        "this program has `bpf_xdp_load_bytes`",
    ),
    (
        r#"SEC("xdp") int p(void *ctx) { char big[600]; return bpf_xdp_load_bytes(ctx, 0, big, 8); }"#,
        "-mllvm=-bpf-stack-size=1024",
        "per-CPU array",
    ),
];

#[test]
fn each_mistake_gets_its_own_fix() {
    let project = Project::new();
    for (program, flag, words) in MISTAKES {
        project.build(&format!("{PRELUDE}{program}"), &[flag]);
        let (status, report, _) = project.kopsc(&["check", "prog.o"]);
        assert!(status == 1 && report.contains(words), "{program}\n{report}");
    }
}
