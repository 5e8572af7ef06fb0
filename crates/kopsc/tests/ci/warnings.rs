//! What gets a warning, and what does not.

use crate::Project;

const GLOBALS: &str = r#"
struct { __uint(type, BPF_MAP_TYPE_PROG_ARRAY); __uint(max_entries, 8);
         __type(key, int); __type(value, int); } jumps SEC(".maps"), others SEC(".maps");
long from[128], to[128];
char text[400], copy[400];
const volatile int setting = 3;
#define ROLLED _Pragma("clang loop unroll(disable)")
"#;

/// Checks that each body of a program gets just this message, or none.
fn expect(flags: &str, cases: &[(&str, &str)]) {
    let program = |(index, case): (usize, &(&str, &str))| {
        format!("SEC(\"xdp\") int p{index}(struct xdp_md *ctx) {{ {} return 2; }}\n", case.0)
    };
    let source = GLOBALS.to_owned() + &String::from_iter(cases.iter().enumerate().map(program));
    let project = Project::new();
    let report = project.build("a", &source).run(&format!("check a.o --format=json {flags}"));
    let report = report.exits(0).json();
    for (index, (body, expected)) in cases.iter().enumerate() {
        let found = report["objects"][0]["programs"][index]["diagnostics"].as_array().unwrap();
        let messages = String::from_iter(found.iter().map(|it| it["message"].as_str().unwrap()));
        assert_eq!(messages, *expected, "{body}");
    }
}

#[test]
fn only_large_copies_that_can_run_are_reported() {
    expect(
        "",
        &[
            ("__builtin_memcpy(to, from, 256);", "this copies 256 bytes with 64 loads and stores"),
            (
                "__builtin_memcpy(copy, text, 400);",
                "this copies 400 bytes with 800 loads and stores",
            ),
            ("__builtin_memcpy(to, from, 248);", ""),
            ("__builtin_memset(to, 0, 512);", ""),
            ("if (setting == 4) __builtin_memcpy(to, from, 512);", ""),
            (
                "ROLLED for (int i = 0; i < 128; i++) to[i] = ((volatile long *)from)[i];",
                "this loop copies up to 1024 bytes, 8 at a time",
            ),
            ("ROLLED for (int i = 0; i < 16; i++) to[i] = ((volatile long *)from)[i];", ""),
            ("ROLLED for (int i = 0; i < 128; i++) to[i] += from[i];", ""),
            (
                "ROLLED for (int i = 0; i < 128; i++) { long own = to[i]; to[i] = from[i]; from[i] = own; }",
                "",
            ),
            ("ROLLED for (int i = 0; i < 400 && text[i]; i++) copy[i] = text[i];", ""),
        ],
    );
}

#[test]
fn only_tail_calls_that_stay_indirect_are_reported() {
    let [index, map] =
        ["index", "map"].map(|it| format!("the {it} of this tail call is not a constant"));
    expect(
        "",
        &[
            ("bpf_tail_call(ctx, &jumps, ctx->rx_queue_index);", &index),
            ("bpf_tail_call(ctx, &jumps, ctx->rx_queue_index ? 2 : 5);", &index),
            ("bpf_tail_call(ctx, ctx->rx_queue_index ? &jumps : &others, 1);", &map),
            ("bpf_tail_call(ctx, &jumps, 1);", ""),
            ("bpf_tail_call(ctx, &jumps, setting);", ""),
            ("if (!setting) bpf_tail_call(ctx, &jumps, ctx->rx_queue_index);", ""),
        ],
    );
}

#[test]
fn a_release_of_linux_adds_its_limits_to_the_other_warnings() {
    let stack = |bytes| format!("char head[{bytes}]; bpf_xdp_load_bytes(ctx, 0, head, {bytes});");
    let full = "on Linux 6.12 this program takes 496 of the 512 bytes of stack that it allows";
    expect(
        "--as-linux 6.12",
        &[
            (&stack(496), full),
            (&stack(480), ""),
            ("__builtin_memcpy(to, from, 256);", "this copies 256 bytes with 64 loads and stores"),
        ],
    );
    let project = Project::new();
    for (rounds, status) in [(20_000, 0), (150_000, 1)] {
        let body = format!("ROLLED for (int i = 0; i < {rounds}; i++) *(volatile long *)to = i;");
        project.build("a", &format!("{GLOBALS} SEC(\"xdp\") int f() {{ {body} return 2; }}"));
        let ran = project.run("check a.o --as-linux 6.12 --deny little-headroom").exits(status);
        assert_eq!(ran.says("accepted").out.contains("of the 1000000 instructions"), status == 1);
    }
}
