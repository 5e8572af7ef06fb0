//! `kopsc run`, as a user sees it.

#![cfg(target_arch = "x86_64")]

mod engines;
mod maps;
mod profile;
mod skb;
mod tail_calls;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const HEADERS: &str = r#"
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
char LICENSE[] SEC("license") = "GPL";
"#;

const LEVELS: [&str; 3] = ["-O0", "-O1", "-O2"];

/// Numbers the packets in their first bytes, reports each number, and drops the even ones.
const COUNTER: &str = r#"
struct { __uint(type, BPF_MAP_TYPE_RINGBUF); __uint(max_entries, 4096); } seen SEC(".maps");
unsigned char count;
SEC("xdp") int counter(struct xdp_md *ctx) {
    unsigned char *data = (void *)(long)ctx->data;
    if (data + 1 > (unsigned char *)(long)ctx->data_end) return XDP_ABORTED;
    *data = ++count;
    bpf_ringbuf_output(&seen, &count, 1, 0);
    return count & 1 ? XDP_PASS : XDP_DROP;
}"#;

struct Folder(TempDir);

struct Output {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    /// Holds `prog.c`, and a packet of 14 bytes in `frame`.
    fn new(source: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("prog.c", format!("{HEADERS}{source}").as_bytes());
        folder.write("frame", &[0xaa; 14]);
        folder
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn run(&self, flags: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kopsc"));
        command.current_dir(&self.0).args(["run", "prog.c"]).args(flags.split_whitespace());
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Output { status: output.status.code().unwrap(), stdout, stderr }
    }

    fn runs(&self, flags: &str) -> Vec<Value> {
        self.report(flags)["runs"].as_array().unwrap().clone()
    }

    /// The report that all levels give, without its time.
    fn agreed(&self, flags: &str) -> Value {
        let [model, others @ ..] = LEVELS.map(|level| {
            let mut report = self.report(&format!("{level} {flags}"));
            report["ns_per_run"].take();
            report
        });
        others.iter().for_each(|other| assert_eq!(*other, model));
        model
    }

    fn report(&self, flags: &str) -> Value {
        let output = self.run(&format!("--format json {flags}"));
        assert_eq!(output.status, 0, "{}", output.stderr);
        let report: Value = output.stdout.parse().unwrap();
        assert!(report["version"] == 1 && report["ns_per_run"].is_f64(), "{report}");
        report
    }

    #[track_caller]
    fn fails(&self, flags: &str, cause: &str) {
        let Output { status, stdout, stderr } = self.run(flags);
        assert!(status == 2 && stdout.is_empty() && stderr.contains(cause), "{status}: {stderr}");
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Packets of `0xbb`, each with its captured and its original length.
fn pcap(link: u32, lengths: &[(u32, u32)]) -> Vec<u8> {
    let record = |&(len, original): &(u32, u32)| {
        [words(&[0, 0, len, original]), vec![0xbb; len as usize]].concat()
    };
    let records = lengths.iter().flat_map(record).collect();
    [words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, link]), records].concat()
}

/// An enhanced and a simple packet of 16 bytes.
fn pcapng(link: u32) -> Vec<u8> {
    let data = vec![0xcc; 16];
    let section = words(&[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, !0, !0, 28, 1, 20, link, 0, 20]);
    let enhanced = [words(&[6, 48, 0, 0, 0, 16, 16]), data.clone(), words(&[48])].concat();
    [section, enhanced, words(&[3, 32, 16]), data, words(&[32])].concat()
}

#[test]
fn maps_persist_and_each_entry_is_the_first_repeat() {
    let folder = Folder::new(COUNTER);
    let run = |action: u32, count: &str| {
        json!({"return": action, "packet": count.to_owned() + &"aa".repeat(13), "cancelled": false,
            "leaked": 0, "metadata": "", "records": [{"map": "seen", "data": count}],
 "cancellation": null, "skipped": false})
    };
    for level in ["-O0", "-O2", ""] {
        let runs =
            folder.runs(&format!("{level} --packet frame --packet frame --repeat 3 -G count=16"));
        assert_eq!(runs, [run(2, "11"), run(1, "14")]);
    }
}

#[test]
fn both_kinds_of_capture_are_read() {
    let folder = Folder::new(COUNTER);
    folder.write("old", &pcap(1, &[(14, 14), (3520, 3520)]));
    folder.write("new", &pcapng(1));
    let packets =
        |flags| -> Vec<_> { folder.runs(flags).iter().map(|run| run["packet"].clone()).collect() };
    let packet = |count: &str, byte: &str, len: usize| count.to_owned() + &byte.repeat(len - 1);
    assert_eq!(packets("-O0 --pcap old"), [packet("01", "bb", 14), packet("02", "bb", 3520)]);
    let expected = [packet("01", "aa", 14), packet("02", "cc", 16), packet("03", "cc", 16)];
    assert_eq!(packets("-O0 --pcap new --packet frame"), expected);
}

#[test]
fn the_human_report_names_actions_and_records() {
    let output = Folder::new(COUNTER).run("--packet frame --packet frame");
    let expected = "packet 1: XDP_PASS, 14 bytes, 1 changed\n  record in seen: 01\n\
                    packet 2: XDP_DROP, 14 bytes, 1 changed\n  record in seen: 02\n\
                    2 packets: 1 XDP_DROP, 1 XDP_PASS";
    assert_eq!(output.stdout.split(';').next(), Some(expected), "{}", output.stderr);
}

#[test]
fn bad_packets_are_named() {
    let folder = Folder::new(COUNTER);
    let (whole, whole_ng) = (pcap(1, &[(20, 20), (20, 20)]), pcapng(1));
    let cases: [(&str, &[u8], &str); 14] = [
        ("--packet", &[], "empty"),
        ("--packet", &[0; 13], "13 bytes"),
        ("--packet", &[0; 3521], "3520 bytes"),
        ("--packet", &whole, "`--pcap`"),
        ("--pcap", &[], "empty"),
        ("--pcap", &[0; 64], "not a pcap"),
        ("--pcap", &whole[..10], "truncated"),
        ("--pcap", &whole[..whole.len() - 1], "packet 2: the capture is truncated"),
        ("--pcap", &whole_ng[..whole_ng.len() - 1], "packet 2: the capture is truncated"),
        ("--pcap", &pcap(1, &[]), "no packets"),
        ("--pcap", &pcap(113, &[(20, 20)]), "LINUX_SLL, and a run needs Ethernet"),
        ("--pcap", &pcapng(101), "needs Ethernet"),
        ("--pcap", &pcap(1, &[(20, 60)]), "only 20 of its 60 bytes"),
        ("--pcap", &pcap(1, &[(20, 20), (9000, 9000)]), "packet 2: the packet has more than"),
    ];
    for (flag, bytes, cause) in cases {
        folder.write("input", bytes);
        folder.fails(&format!("{flag} input"), cause);
    }
    folder.fails("--packet .", "folder");
    folder.fails("--pcap .", "folder");
    folder.fails("--pcap absent", "absent: No such file");
    folder.fails("-O3", "the levels are -O0, -O1 and -O2");
    folder.fails("--repeat 0", "--repeat");
}

#[test]
fn a_rejected_program_runs_only_in_the_interpreter() {
    let folder =
        Folder::new(r#"SEC("xdp") int f(struct xdp_md *c) { return *(char *)(long)c->data; }"#);
    let native = folder.run("-O2 --packet frame");
    assert!(native.status == 1 && !native.stdout.contains("per run"), "{}", native.stdout);
    let Output { status, stdout, stderr } = folder.run("-O0 --packet frame");
    assert!(
        status == 1 && stdout.contains("per run") && stderr.contains("`f` is rejected"),
        "{stdout}"
    );
}

#[test]
fn one_of_several_programs_is_picked() {
    let folder = Folder::new(
        r#"SEC("xdp") int a(void *c) { return 1; } SEC("xdp") int b(void *c) { return 3; }"#,
    );
    folder.fails("", "`--program`: a, b");
    assert_eq!(folder.runs("--program b")[0]["return"], 3);
}

#[test]
fn what_the_runtime_lacks_is_named() {
    let folder = Folder::new(
        r#"SEC("xdp") int f(void *c) { struct bpf_fib_lookup p = {}; return bpf_fib_lookup(c, &p, sizeof(p), 0); }
        struct { __uint(type, BPF_MAP_TYPE_BLOOM_FILTER); __uint(max_entries, 8); __type(value, int); } bloom SEC(".maps");
        struct { __uint(type, BPF_MAP_TYPE_SOCKMAP); __uint(max_entries, 1); __type(key, int); __type(value, int); } socks SEC(".maps");
        struct { __uint(type, BPF_MAP_TYPE_XSKMAP); __uint(max_entries, 1); __type(key, int); __type(value, int); } xsks SEC(".maps");
        SEC("xdp") int map(void *c) { int v = 1; return bpf_map_peek_elem(&bloom, &v); }
        SEC("tc") int socket(void *c) { int k = 0; return bpf_map_delete_elem(&socks, &k); }
        SEC("xdp") int queue(void *c) { int k = 0; struct bpf_xdp_sock *s = bpf_map_lookup_elem(&xsks, &k); return s ? s->queue_id : 0; }
        SEC("xdp") int kernel(void *c) { return ((volatile int *)&xsks)[7]; }
        SEC("tc") int flow(void *c) { return bpf_get_hash_recalc(c); }
        SEC("sockops") int hook(void *c) { return 1; }
        SEC("xdp") int fine(void *c) { return 3; }"#,
    );
    for level in LEVELS {
        let fails = |program, cause| folder.fails(&format!("{level} --program {program}"), cause);
        fails("f", "no helper `bpf_fib_lookup`");
        fails("map", "cannot hold the map `bloom`");
        fails("socket", "only redirect through a map of sockets such as `socks`");
        fails("flow", "`bpf_get_hash_recalc` needs");
    }
    folder.fails("--program f", "`f`, ./prog.c:5: ");
    folder.fails("--program queue", "the `queue_id` of an XDP socket");
    folder.fails("--program kernel", "a load from the kernel's structs");
    folder.fails("--program hook", "no context for the section `sockops`");
    assert_eq!(folder.agreed("--program fine")["runs"][0]["return"], 3);
}

#[test]
fn traces_read_the_stack_and_stay_text() {
    let folder = Folder::new(
        r#"SEC("xdp") int f(void *c) { char s[] = "a\033[2J"; bpf_printk("%s %s%d", s, 8L, -1); return 2; }"#,
    );
    for level in ["-O0", "-O2"] {
        assert_eq!(
            folder.run(&format!("{level} --packet frame")).stderr,
            "trace: a\\u{1b}[2J -1\n"
        );
    }
}
