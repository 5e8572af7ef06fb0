//! Scenarios that users write.

use serde_json::json;

use crate::Folder;

const PROGRAMS: &str = r#"
HASH_MAP(weights, __u32);
int bias = 1, scale = 2;
const volatile int fixed = 3;
SEC("xdp") int weigh(void *c) { __u32 key = 7, *v = bpf_map_lookup_elem(&weights, &key); return v ? *v * scale + bias : fixed; }
SEC("tc") int classify(struct __sk_buff *c) {
    struct bpf_sock_tuple tuple = {}; __u8 byte;
    struct bpf_sock *sk = bpf_sk_lookup_tcp(c, &tuple, 12, -1, 0);
    if (!sk) return -1;
    int sum = sk->mark + c->mark + c->len + c->cb[1];
    bpf_sk_release(sk);
    bpf_skb_load_bytes(c, 1, &byte, 1);
    for (int i = 0; i < 3; i++) sum += bpf_get_prandom_u32();
    return sum + byte;
}
SEC("kprobe/x") int probe(long *c) { char s[4]; return bpf_probe_read_user_str(s, 4, 0) * 1000 + s[1] + c[14]; }
"#;

const CLASSIFY: &str = r#"{"version": 1, "packet": "00 09 0000000000000000000000000000",
  "context": {"mark": 100, "cb+4": 2000},
  "calls": {"bpf_sk_lookup_tcp": [{"returns": 1, "data": {"16": "20"}}],
            "bpf_get_prandom_u32": [{"returns": 10000, "times": 2}, {"returns": 300000}]}}"#;

fn run(program: &str) -> String {
    format!("kopsc run prog.c --program {program} --scenario s.json")
}

#[test]
fn a_scenario_feeds_programs_of_any_type() {
    let folder = Folder::new(PROGRAMS);
    let returns = |flags: &str, scenario: &str| {
        folder.write("s.json", scenario);
        folder.json(&run(flags), 0)["runs"][0]["return"].clone()
    };
    assert_eq!(returns("classify -O0", CLASSIFY), 0x20 + 100 + 16 + 2000 + 9 + 320_000);
    let probe = json!({"version": 1, "context": {"regs+112": -1},
        "calls": {"bpf_probe_read_user_str": [{"returns": 3, "data": "4142"}]}});
    assert_eq!(returns("probe -O0", &format!("\u{feff}{probe}\r\n")), 3000 + 0x42 - 1);
    let maps = json!({"version": 1, "maps": [
        {"map": "weights", "key": "07000000", "value": "0a"}, {"map": ".data", "value": "05"}]});
    for flags in ["weigh -O0", "weigh -O2"] {
        assert_eq!(returns(flags, &maps.to_string()), 25);
    }
}

#[test]
fn a_bad_scenario_is_an_error_that_names_the_cause() {
    let folder = Folder::new(PROGRAMS);
    assert_eq!(folder.shell("kopsc check prog.c").status, 0);
    let fails = |flags: &str, scenario: &str, cause: &str| {
        folder.write("s.json", scenario);
        let output = folder.shell(&run(flags));
        assert!(output.status == 2 && output.stdout.is_empty(), "{scenario}: {}", output.stdout);
        assert!(output.stderr.contains(cause), "{scenario}: {}", output.stderr);
    };
    fails("classify", CLASSIFY, "add `-O0`");
    fails("classify -O0", "[1]", "a scenario is an object");
    fails("probe -O0", r#"{"version": 1}"#, "no helper `bpf_probe_read_user_str`; give its result");
    let text = r#"{"version": 1, "calls": {"bpf_probe_read_user_str": [{"returns": 5}]}}"#;
    fails("probe -O0", text, "at most the size of its buffer");
    let entry = |entry| format!(r#""maps": [{entry}], "context""#);
    for (old, new, cause) in [
        (r#""version": 1"#, r#""version": 2, "new": 0"#, "only version 1"),
        (r#""version": 1"#, r#""version": "1""#, "must be a whole number"),
        ("2000}", "2000,}", "not valid JSON: trailing comma at line 2"),
        ("context", "contexts", "unknown field `contexts`"),
        ("00 09", "0x 09", "'x' is not a hexadecimal digit at line 1"),
        ("00 09 00", "", "fewer than the 14"),
        ("cb+4", "mark", "`mark` is given twice"),
        ("cb+4", "cb+17", "only 20 bytes"),
        ("cb+4", "len", "fields that can be set are pkt_type, mark"),
        ("2000", "4294967296", "does not fit in 32 bits"),
        ("300000", "-1", "returns a 32-bit number, not -1"),
        ("300000", "1.5", "whole number"),
        (r#""16""#, r#""80""#, "needs 81 bytes, and there are 80"),
        (r#""returns": 1,"#, r#""returns": 2,"#, "0 for NULL or else 1"),
        ("bpf_get_prandom_u32", "get_prandom_u32", "write it as `bpf_get_prandom_u32`"),
        ("bpf_get_prandom_u32", "bpf_xdp_adjust_head", "cannot call it"),
        ("bpf_get_prandom_u32", "bpf_skb_load_bytes", "decide what it gives"),
        (r#""context""#, &entry(r#"{"map": "none"}"#), "no such map"),
        (r#""context""#, &entry(r#"{"map": "weights", "key": "00"}"#), "keys have 4 bytes"),
        (r#""context""#, &entry(r#"{"map": ".rodata", "value": "00"}"#), "`-G`"),
    ] {
        fails("classify -O0", &CLASSIFY.replace(old, new), cause);
    }
}

#[test]
fn a_fault_ends_the_report_and_names_its_line() {
    let folder =
        Folder::new("SEC(\"xdp\") int f(struct xdp_md *c) {\nreturn packet_start(c)[14]; }");
    folder.write("long", &"a".repeat(15));
    folder.write("short", &"a".repeat(14));
    let line = "kopsc run -O0 prog.c --packet long --packet short --packet long";
    let report = folder.json(line, 1);
    assert_eq!(report["runs"].as_array().unwrap().len(), 1);
    assert_eq!((&report["fault"]["run"], &report["fault"]["line"]), (&json!(2), &json!(3)));
    assert!(folder.shell(line).stdout.ends_with("| return packet_start(c)[14]; }\n"));
}
