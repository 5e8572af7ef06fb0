//! `--profile-out` and `--profile`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Folder, HEADERS, pcap};

/// Counts short packets, and tail-calls a program that counts long ones.
const SORTER: &str = r#"
int rest(struct xdp_md *ctx);
struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY); __uint(max_entries, 1); __type(key, __u32);
    __array(values, int(struct xdp_md *));
} stages SEC(".maps") = { .values = { rest } };
long seen[2];
SEC("xdp") int sort(struct xdp_md *ctx) {
    if ((void *)(long)ctx->data + 30 > (void *)(long)ctx->data_end) { seen[0]++; return XDP_DROP; }
    bpf_tail_call(ctx, &stages, 0);
    return XDP_ABORTED;
}
SEC("xdp") int rest(struct xdp_md *ctx) {
    if ((void *)(long)ctx->data + 60 > (void *)(long)ctx->data_end) return XDP_PASS;
    seen[1]++;
    return XDP_TX;
}"#;

/// Has the profile `NAME.json` of a capture with so many packets of 20, 40 and 80 bytes.
fn profiled(folder: &Folder, name: &str, counts: [usize; 3]) -> Value {
    let lengths =
        [20, 40, 80].into_iter().zip(counts).flat_map(|(size, count)| vec![(size, size); count]);
    folder.write("traffic", &pcap(1, &Vec::from_iter(lengths)));
    folder.report(&format!("--pcap traffic --repeat 3 --profile-out {name}.json"));
    fs::read_to_string(folder.0.path().join(format!("{name}.json"))).unwrap().parse().unwrap()
}

/// The object's bytes, and the warnings.
fn compile(folder: &Folder, flags: &str) -> (Vec<u8>, Vec<String>) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kopsc"));
    command.current_dir(&folder.0).args(["prog.c", "--emit=obj", "-o-"]);
    let output = command.args(flags.split_whitespace()).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    (
        output.stdout,
        stderr.lines().filter(|it| it.starts_with("warning")).map(String::from).collect(),
    )
}

#[test]
fn each_branch_of_each_program_is_counted_once_for_a_packet() {
    let profile = profiled(&Folder::new(SORTER), "p", [3, 50, 7]);
    let ways = |program: &Value| {
        let [only] = &program["branches"].as_array().unwrap()[..] else { panic!("{program}") };
        let mut ways = ["taken", "not_taken"].map(|way| only[way].as_u64().unwrap());
        ways.sort();
        json!([program["name"], ways])
    };
    let counts = Vec::from_iter(profile["programs"].as_array().unwrap().iter().map(ways));
    assert_eq!(counts, [json!(["sort", [3, 57]]), json!(["rest", [7, 50]])]);
}

#[test]
fn a_profile_moves_code_at_both_levels_and_changes_no_result() {
    let folder = Folder::new(SORTER);
    profiled(&folder, "short", [200, 1, 0]);
    profiled(&folder, "long", [1, 1, 200]);
    for level in ["-O1", "-O2"] {
        let [short, long] = ["short", "long"].map(|it| format!("{level} --profile {it}.json"));
        let [one, other] = [&short, &long].map(|flags| compile(&folder, flags));
        assert!(one.0 != other.0 && one.1.is_empty() && other.1.is_empty(), "{level}");
        let runs = |flags: &str| folder.runs(&format!("--pcap traffic {flags}"));
        assert!(runs(&short) == runs(level) && runs(&long) == runs(level));
    }
}

#[test]
fn a_stale_profile_is_ignored_with_a_warning() {
    let folder = Folder::new(SORTER);
    profiled(&folder, "p", [200, 0, 0]);
    let rewrite = |source: String| folder.write("prog.c", format!("{HEADERS}{source}").as_bytes());
    rewrite(format!("\n\n/* Only the lines have moved. */{SORTER}"));
    assert_eq!(compile(&folder, "--profile p.json").1, [""; 0]);

    rewrite(SORTER.replace("30", "31"));
    let (code, warnings) = compile(&folder, "--profile p.json");
    assert!(code == compile(&folder, "").0);
    assert_eq!(
        warnings,
        [
            "warning: p.json: `sort` has changed since the profile was taken, so its counts are ignored"
        ]
    );

    rewrite(SORTER.replace("sort", "a").replace("rest", "b"));
    assert!(compile(&folder, "--profile p.json").1[0].contains("none of the object's programs"));
}

#[test]
fn a_bad_profile_and_a_bad_place_for_one_are_errors() {
    let folder = Folder::new(SORTER);
    for (text, cause) in [
        ("", "bad: it is not a profile"),
        (r#"{"version": 1, "programs": [{"name": "sort"}]}"#, "missing field `code`"),
        (r#"{"version": 2, "programs": 5}"#, "version 2, and this kopsc reads version 1"),
    ] {
        folder.write("bad", text.as_bytes());
        folder.fails("--packet frame --profile bad", cause);
    }
    folder.fails("--packet frame --profile absent", "absent: No such file");
    folder.fails("--packet frame --profile-out frame", "would replace an input");
    folder.fails("--packet frame --profile-out -", "give a file");
}

#[test]
fn counts_at_any_place_and_of_any_size_do_no_harm() {
    let folder = Folder::new(SORTER);
    let mut profile = profiled(&folder, "p", [5, 5, 5]);
    let branch = |insn: u32| json!({"insn": insn, "taken": u64::MAX, "not_taken": u64::MAX, "missed": u64::MAX});
    profile["programs"][0]["branches"] = (0..40).chain([u32::MAX]).map(branch).collect();
    folder.write("wild", profile.to_string().as_bytes());
    for level in ["-O1", "-O2"] {
        let runs = |flags: &str| folder.runs(&format!("--pcap traffic {level} {flags}"));
        assert_eq!(runs("--profile wild --profile wild"), runs(""));
    }
}

#[test]
fn a_stored_profile_of_version_1_is_read() {
    let text = "ldxw %r2, [%r1+16]\nmov %r0, 1\njeq %r2, 0, +1\nmov %r0, 2\nexit";
    let mut object = kopsc::Object::from_text("prog", text).unwrap();
    let stored =
        kopsc::BranchProfile::from_json(include_str!("../../../../fixtures/profiles/v1.json"));
    assert_eq!(stored.unwrap().apply(&mut object), []);
    let counts = object.programs[0].branches[&kopsc_isa::InsnId(2)];
    assert_eq!((counts.taken, counts.not_taken, counts.missed), (90, 10, 12));
}
