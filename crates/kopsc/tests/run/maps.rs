//! Files of map entries.

use serde_json::{Value, json};

use crate::Folder;

const SOURCE: &str = r#"
#define MAP(name, kind, k, v, n) struct { __uint(type, BPF_MAP_TYPE_##kind); __uint(max_entries, n); \
    __type(key, k); __type(value, v); } name SEC(".maps")
enum action { PASS, DROP, ODD = -3 };
struct rule {
    __u32 address; short weight; __u8 mac[6]; char name[8]; enum action action;
    _Bool on; unsigned low : 3; int high : 5;
    union { __u32 v4; __u32 v6[4]; };
    __u64 bytes;
};
MAP(rules, HASH, __u16, struct rule, 2);
MAP(counts, PERCPU_ARRAY, __u32, __u64, 100);
struct { __uint(type, BPF_MAP_TYPE_LRU_HASH); __uint(max_entries, 2); __uint(key_size, 2); __uint(value_size, 12); } raw SEC(".maps");
struct { __uint(type, BPF_MAP_TYPE_QUEUE); __uint(max_entries, 4); __type(value, int); } queue SEC(".maps");
struct { __uint(type, BPF_MAP_TYPE_RINGBUF); __uint(max_entries, 4096); } ring SEC(".maps");
struct inner { __uint(type, BPF_MAP_TYPE_ARRAY); __uint(max_entries, 1); __type(key, int); __type(value, int); } small SEC(".maps");
struct { __uint(type, BPF_MAP_TYPE_HASH_OF_MAPS); __uint(max_entries, 2); __type(key, __u64); __array(values, struct inner); } outer SEC(".maps");
int kept = 5, changed = 6;
const volatile int constant = 1;
SEC("tc") int f(struct __sk_buff *skb) {
    struct rule *rule = bpf_map_lookup_elem(&rules, &(__u16){ 80 });
    __u64 *count = bpf_map_lookup_elem(&counts, &(__u32){ 7 });
    if (count) *count += constant;
    void *inner = bpf_map_lookup_elem(&outer, &(__u64){ 9 });
    int *value = inner ? bpf_map_lookup_elem(inner, &(int){ 0 }) : 0;
    if (value) *value += 1;
    return rule ? bpf_skb_change_tail(skb, sizeof(*rule), 0) || bpf_skb_store_bytes(skb, 0, rule, sizeof(*rule), 0) : 0;
}
SEC("tc") int idle(void *skb) { return 0; }
"#;

fn with_maps(maps: &Value) -> Folder {
    let folder = Folder::new(SOURCE);
    folder.write("maps", json!({"version": 1, "maps": maps}).to_string().as_bytes());
    folder
}

fn given() -> Value {
    json!({
        "rules": [
            {"key": 80, "value": {"address": "192.0.2.1", "weight": -2, "mac": "02:00:00:00:00:0A",
                "name": "wéb", "action": "ODD", "on": true, "low": 5, "high": -1,
                "v6": "2001:db8::1", "bytes": "0xffffffffffffffff"}},
            // Its padding is not zero.
            {"key": "0x51", "value": format!("hex:{}", "ff".repeat(56))},
        ],
        "counts": [{"key": 7, "value": 10}],
        "raw": [{"key": 258, "value": "hex:00010203 04050607 08090a0b"}],
        "queue": [{"value": 1}, {"value": -2}],
        "outer": [{"key": 9, "value": "small"}],
        ".data": [{"value": {"changed": 60}}],
    })
}

#[test]
fn entries_reach_the_program_and_are_printed_by_their_types() {
    let report = with_maps(&given()).agreed("--program f --packet frame --maps maps --print-maps");
    let rule = "c0000201 feff 02000000000a 77c3a96200000000 fdffffff 01fd0000 \
                20010db8000000000000000000000001 00000000 ffffffffffffffff";
    assert_eq!(report["runs"][0]["packet"], rule.replace(' ', ""));
    let expected = json!({
        "rules": [
            {"key": 80, "value": {"address": 0x010200c0, "weight": -2, "mac": "hex:02000000000a",
                "name": "wéb", "action": "ODD", "on": true, "low": 5, "high": -1,
                "v6": [0xb80d0120_u32, 0, 0, 0x01000000], "bytes": "18446744073709551615"}},
            {"key": 81, "value": format!("hex:{}", "ff".repeat(56))},
        ],
        "counts": [{"key": 7, "value": 11}],
        "raw": [{"key": "hex:0201", "value": "hex:000102030405060708090a0b"}],
        "queue": [{"value": 1}, {"value": -2}],
        "small": [{"key": 0, "value": 1}],
        "outer": [{"key": 9, "value": "small"}],
        ".data": [{"value": {"kept": 5, "changed": 60}}],
    });
    assert_eq!(report["maps"], expected);
}

#[test]
fn what_is_printed_loads_again() {
    let folder = with_maps(&given());
    let flags = "--program f --packet frame --maps maps --print-maps";
    let expected = folder.report(flags)["maps"].take();
    for format in ["human", "json"] {
        folder
            .write("printed", folder.run(&format!("{flags} --format {format}")).stdout.as_bytes());
        assert_eq!(folder.report("--program idle --maps printed --print-maps")["maps"], expected);
    }
    let output = folder.run(&format!("{flags}=.rodata,counts")).stdout;
    let maps = r#"{"version": 1, "maps": {
  "counts": [
    {"key": 7, "value": 11}],
  ".rodata": [
    {"value": {"constant": 1}}]
}}
"#;
    assert!(output.ends_with(maps), "{output}");
    folder.write("printed", output.as_bytes());
    assert!(folder.report("--program idle --maps printed")["maps"].is_null());
}

#[test]
fn a_dump_of_bpftool_loads() {
    let folder = Folder::new(SOURCE);
    let bytes = |first: &str, count: usize| {
        [vec![first.to_owned()], vec!["0x00".into(); count - 1]].concat()
    };
    let cpus =
        json!([{"cpu": 0, "value": bytes("0x2a", 8)}, {"cpu": 1, "value": bytes("0x01", 8)}]);
    let dump = json!([{"key": bytes("0x03", 4), "values": cpus, "formatted": {"key": 3}}]);
    folder.write("counts", dump.to_string().as_bytes());
    let dump = json!([{"key": bytes("0x01", 2), "value": bytes("0xab", 12)}]);
    folder.write("raw", dump.to_string().as_bytes());
    let flags = "--program idle --map counts=counts --map raw=raw --print-maps=counts,raw";
    let expected = json!({
        "counts": [{"key": 3, "value": 42}],
        "raw": [{"key": "hex:0100", "value": "hex:ab0000000000000000000000"}],
    });
    assert_eq!(folder.report(flags)["maps"], expected);
    assert!(folder.run(flags).stderr.contains("takes those of CPU 0"));
}

#[test]
fn bad_entries_are_named() {
    let folder = Folder::new(SOURCE);
    let rule = |value: Value| ("rules", json!([{"key": 1, "value": value}]));
    let twice = json!({"key": 1, "value": 0});
    let cases = [
        (("absent", json!([])), "no map `absent`, but rules, counts"),
        (("ring", json!([])), "map `ring` has no entries"),
        (("rules", json!({})), "expected a list of entries, not an object"),
        (("rules", json!([{"value": {}}])), "map `rules`, entry 1: it has no `key`"),
        (("rules", json!([{"key": 1}])), "it has no `value`"),
        (("rules", json!([{"key": 1, "vaule": 1}])), "`vaule` is not known"),
        (("rules", json!([{"key": 65536, "value": {}}])), "`key`: it holds 0 to 65535, not 65536"),
        (("rules", json!([{"key": 1.5, "value": {}}])), "`key`: expected a whole number"),
        (rule(json!({"wieght": 1})), "it has no `wieght`, but address, weight"),
        (rule(json!({"high": 16})), "`value.high`: it holds -16 to 15, not 16"),
        (rule(json!({"v6": [0, -1]})), "`value.v6[1]`: it holds 0 to 4294967295, not -1"),
        (rule(json!({"v6": [0, 0, 0, 0, 0]})), "it has 4 elements, not 5"),
        (rule(json!({"v4": 1, "v6": [2]})), "another member of its union"),
        (rule(json!({"name": "much too long"})), "it has 8 bytes, not 13"),
        (rule(json!({"action": "drop"})), "a name such as \"PASS\""),
        (rule(json!({"weight": "10.0.0.1"})), "it has 2 bytes, not 4"),
        (rule(json!("hex:0")), "needs two hexadecimal digits"),
        (("raw", json!([{"key": 1, "value": "00"}])), "\"hex:\" and the 24 digits of 12 bytes"),
        (("raw", json!([{}, {}, {}])), "3 entries are more than its `max_entries`, 2"),
        (("counts", json!([twice, twice])), "entry 2: its key is given twice"),
        (
            ("counts", json!([{"key": 100, "value": 1}])),
            "entry 1: the entry is past its `max_entries`",
        ),
        (("queue", json!([twice])), "has no keys"),
        (("outer", json!([{"key": 1, "value": "rules"}])), "`rules` differs from the maps"),
        ((".rodata", json!([{"value": {"constant": 2}}])), "set them with `-G`"),
    ];
    for ((map, entries), cause) in cases {
        folder.write("list", entries.to_string().as_bytes());
        folder.fails(&format!("-O0 --program idle --map {map}=list"), cause);
    }
    let files = [
        ("", "the file is empty"),
        ("{\"version\": 1,", "not valid JSON"),
        ("[]", "`--map NAME=FILE`"),
        ("{\"maps\": {}}", "no `version`"),
        ("{\"version\": 2}", "has version 2"),
        ("{\"version\": 1, \"map\": {}}", "`map` is not known"),
        ("{\"version\": 1, \"maps\": {\"raw\": [], \"raw\": []}}", "`raw` is given twice"),
    ];
    for (text, cause) in files {
        folder.write("maps", text.as_bytes());
        folder.fails("-O0 --program idle --maps maps", cause);
    }
    folder.fails("--program idle --print-maps=absent", "no map `absent`");
}
