//! Tail calls, and which programs of an object matter to a run.

use serde_json::{Value, json};

use crate::{Folder, LEVELS};

const CHAIN: &str = r#"
int again(void *ctx);
struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY); __uint(max_entries, 4); __uint(key_size, 4);
    __array(values, int(void *));
} jumps SEC(".maps") = { .values = { [0] = again } };
int slot, entries;
SEC("xdp") int first(void *ctx) { bpf_tail_call(ctx, &jumps, slot); return 1; }
SEC("xdp") int again(void *ctx) { entries++; bpf_tail_call(ctx, &jumps, 0); return 2; }
"#;

const OTHERS: &str = r#"
SEC("xdp") int sends(void *ctx) { return 3; }
SEC("xdp") int routes(void *ctx) { struct bpf_fib_lookup p = {}; return bpf_fib_lookup(ctx, &p, sizeof(p), 0); }
SEC("xdp") int unsafe(struct xdp_md *ctx) { return ((char *)(long)ctx->data)[20]; }
struct { __uint(type, BPF_MAP_TYPE_HASH); __type(key, int); __type(value, int); } unsized SEC(".maps");
SEC("tc") int foreign(void *ctx) { return bpf_map_delete_elem(&unsized, &slot); }
"#;

fn put(folder: &Folder, key: u32, program: &str) {
    folder.write("jumps", json!([{"key": key, "value": program}]).to_string().as_bytes());
}

#[test]
fn a_chain_ends_after_33_calls() {
    let report = Folder::new(CHAIN).agreed("--packet frame --packet frame --print-maps");
    for run in report["runs"].as_array().unwrap() {
        assert_eq!(
            (&run["return"], &run["tail_calls"]),
            (&json!(2), &Value::from(vec!["again"; 33]))
        );
    }
    let maps = json!({
        "jumps": [{"key": "hex:00000000", "value": "again"}],
        ".bss": [{"value": {"slot": 0, "entries": 66}}],
    });
    assert_eq!(report["maps"], maps);
}

#[test]
fn only_the_programs_that_can_run_matter() {
    let folder = Folder::new(&format!("{CHAIN}{OTHERS}"));
    let flags = "--packet frame --program first -G slot=2 --map jumps=jumps";
    for (key, verdict) in [(1, 1), (2, 3)] {
        put(&folder, key, "sends");
        assert_eq!(folder.agreed(flags)["runs"][0]["return"], verdict);
    }
    assert!(
        folder.run(flags).stdout.starts_with("packet 1: XDP_TX, 14 bytes\n  tail calls: sends\n")
    );
    put(&folder, 1, "routes");
    folder.fails(
        flags,
        "`routes`, ./prog.c:16: the user-space runtime has no helper `bpf_fib_lookup`",
    );
    assert_eq!(folder.runs("--program sends --map jumps=jumps")[0]["return"], 3);
    folder.fails("--program foreign", "`unsized`: `max_entries` is 0");
    for (key, program, cause) in [
        (1, "foreign", "map `jumps` cannot hold `foreign`"),
        (1, "absent", "map `jumps`, entry 1: the object has no program `absent`"),
        (4, "sends", "map `jumps`: the entry is past its `max_entries`, 4"),
    ] {
        put(&folder, key, program);
        LEVELS.iter().for_each(|level| folder.fails(&format!("{level} {flags}"), cause));
    }
}

#[test]
fn a_fault_is_placed_in_the_program_that_was_entered() {
    let folder = Folder::new(&format!("{CHAIN}{OTHERS}"));
    put(&folder, 0, "unsafe");
    let flags = "--packet frame --program first --map jumps=jumps";
    let output = folder.run(&format!("-O0 {flags}"));
    assert!(
        output.status == 1 && output.stdout.contains("prog.c:17, instruction 1 of `unsafe`"),
        "{}",
        output.stdout
    );
    let native = folder.run(flags);
    assert!(native.status == 1 && !native.stdout.contains("packet 1"), "{}", native.stdout);
}

#[test]
fn in_the_interpreter_a_tail_call_replaces_only_its_function() {
    let folder = Folder::new(&format!(
        r#"{CHAIN}
        static __attribute__((noinline)) int jump(void *ctx) {{ bpf_tail_call(ctx, &jumps, 0); return slot; }}
        SEC("xdp") int outer(void *ctx) {{ return jump(ctx) + 40; }}"#
    ));
    assert_eq!(folder.runs("-O0 --program outer")[0]["return"], 42);
}

#[test]
fn an_exception_ends_in_the_callback_of_the_program_that_was_entered() {
    let folder = Folder::new(&format!(
        r#"{CHAIN}
        void bpf_throw(__u64 cookie) __ksym;
        __attribute__((noinline)) int handle(__u64 cookie) {{ return cookie + 100; }}
        static __attribute__((noinline)) int check(int n) {{ if (!n) bpf_throw(7); return n; }}
        __attribute__((btf_decl_tag("exception_callback:handle")))
        SEC("xdp") int throws(void *ctx) {{ return check(entries) + 1; }}"#
    ));
    put(&folder, 0, "throws");
    let verdict = |flags| {
        folder.agreed(&format!("--program first --map jumps=jumps {flags}"))["runs"][0]["return"]
            .take()
    };
    assert_eq!((verdict(""), verdict("-G entries=2")), (json!(107), json!(3)));
}
