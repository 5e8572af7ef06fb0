//! `kopsc run` with a heap, as a user sees it.

#![cfg(target_arch = "x86_64")]

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::fixture;

const LEVELS: [&str; 3] = ["-O0", "-O1", "-O2"];

/// Runs a shell command in a folder with `prog.c`, and a packet of zeros in `frame`.
fn shell(source: &str, command: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("prog.c"), source).unwrap();
    fs::write(folder.path().join("frame"), [0; 14]).unwrap();
    let mut shell = Command::new("sh");
    shell.env("KOPSC", env!("CARGO_BIN_EXE_kopsc")).current_dir(&folder);
    shell.args(["-c", command]).output().unwrap()
}

fn run(source: &str, flags: &str) -> Output {
    shell(source, &format!("\"$KOPSC\" run prog.c --packet frame {flags}"))
}

#[track_caller]
fn report(source: &str, flags: &str) -> Value {
    let output = run(source, &format!("--format json {flags}"));
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_fails(output: &Output, cause: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && error.contains(cause), "{output:?}");
}

/// Its body is line 4.
fn program(gib: u32, body: &str) -> String {
    let header = fixture("unwinding/holder.h");
    format!(
        "#include {header:?}\nkflex_heap({gib}); kflex_spinlock_t lock;\n\
         SEC(\"xdp\") int prog(struct xdp_md *ctx) {{\n{body}\nreturn XDP_TX; }}"
    )
}

/// Each second run follows NULL.
const CRASH: &str = "if (counters[0]++ & 1) return *(volatile int *)counters[1];";

#[test]
fn a_cancellation_is_reported_with_its_cause_and_line() {
    let deadlock = "kflex_spin_lock(&lock); kflex_spin_lock(&lock); \
                    kflex_spin_unlock(&lock); kflex_spin_unlock(&lock);";
    let fault = "return *(volatile int *)counters[1];";
    for (body, cause) in [(fault, "fault"), ("while (!counters[1]);", "time"), (deadlock, "time")] {
        for level in LEVELS {
            let report = report(&program(1, body), &format!("{level} --time-limit 500us"));
            let (run, why) = (&report["runs"][0], &report["runs"][0]["cancellation"]);
            assert_eq!(
                json!([run["return"], run["cancelled"], run["leaked"]]),
                json!([2, true, 0])
            );
            assert_eq!(json!([why["cause"], why["stopped"]]), json!([cause, true]), "{level}");
            let is_own_line = why["line"] == 4 && why["file"].as_str().unwrap().ends_with("prog.c");
            assert!(why["insn"].is_u64() && (is_own_line || body == deadlock), "{level}: {why}");
        }
    }
}

#[test]
fn a_stopped_program_runs_no_more() {
    let endings = |flags: &str| {
        let report = report(&program(1, CRASH), &format!("--packet frame --packet frame {flags}"));
        let runs = report["runs"].as_array().unwrap().iter();
        let runs: Value =
            runs.map(|run| json!([run["return"], run["cancelled"], run["skipped"]])).collect();
        json!([runs, report["cancellations"], report["stopped"]])
    };
    let (whole, cut, skipped) =
        (json!([3, false, false]), json!([2, true, false]), json!([2, false, true]));
    for level in LEVELS {
        assert_eq!(endings(level), json!([[whole, cut, skipped], 1, true]));
        assert_eq!(
            endings(&format!("{level} --on-cancel continue")),
            json!([[whole, cut, whole], 1, false])
        );
        assert_eq!(
            endings(&format!("{level} --repeat 9")),
            json!([[whole, skipped, skipped], 1, true])
        );
        assert_eq!(
            endings(&format!("{level} --repeat 4 --on-cancel continue")),
            json!([[whole, whole, whole], 6, false])
        );
    }
}

#[test]
fn runs_that_did_not_happen_do_not_lower_the_mean() {
    let report = report(&program(1, "while (!counters[1]);"), "--repeat 1000 --time-limit 2ms");
    assert!(report["ns_per_run"].as_f64().unwrap() >= 2e6, "{report}");
}

#[test]
fn the_human_report_says_what_happened() {
    let output = run(&program(1, CRASH), "--packet frame --packet frame");
    let text = String::from_utf8(output.stdout).unwrap();
    let mut lines = text.lines().skip(1);
    for part in [
        "packet 2: XDP_PASS",
        "  cancelled: it touched a part of the heap that has no memory",
        "prog.c:4, instruction ",
        CRASH,
        "  the program is stopped; `--on-cancel continue` ends only the run",
        "packet 3: XDP_PASS, not run, since the program is stopped",
        "3 packets: 2 XDP_PASS, 1 XDP_TX; 1 run cancelled, and the program stopped; ",
    ] {
        assert!(lines.next().is_some_and(|line| line.contains(part)), "no `{part}` in:\n{text}");
    }
}

#[test]
fn a_large_heap_holds_more_than_4_gib() {
    let body = "volatile long *first = 0, *last = 0; \
                for (int i = 0; i < 80; i++) { \
                    if (!(last = kflex_malloc(64 << 20))) return XDP_ABORTED; \
                    *last = i; first = first ?: last; } \
                if (*first || *last != 79 || (long)last - (long)first < 4L << 30) return XDP_DROP;";
    for level in LEVELS {
        assert_eq!(
            report(&program(64, body), &format!("{level} --time-limit 10s"))["runs"][0]["return"],
            3
        );
    }
    assert_eq!(report(&program(1, body), "--time-limit 10s")["runs"][0]["return"], 0);
}

#[test]
fn a_heap_that_cannot_be_reserved_is_named() {
    let output = shell(&program(64, ""), "ulimit -v 16000000; \"$KOPSC\" run prog.c -O1");
    assert_fails(&output, "cannot reserve the heap of 64 GiB");
}

#[test]
fn sockets_come_from_the_command_line() {
    let body = "struct bpf_sock *socket = find(ctx, 0); if (!socket) return XDP_DROP; bpf_sk_release(socket);";
    for level in LEVELS {
        for (flags, verdict) in
            [("", 1), ("--socket tcp:53 --socket udp:54", 1), ("--socket udp:53", 3)]
        {
            assert_eq!(
                report(&program(1, body), &format!("{level} {flags}"))["runs"][0]["return"],
                verdict
            );
        }
    }
}

#[test]
fn bad_flags_are_named() {
    for (flags, cause) in [
        ("--time-limit 10", "`10ms`"),
        ("--time-limit 0s", "from 1us to 60s"),
        ("--time-limit 99999999999999999999999h", "`10ms`"),
        ("--on-cancel retry", "stop, continue"),
        ("--socket 53", "`udp:PORT`"),
        ("--socket udp:65536", "from 1 to 65535"),
    ] {
        assert_fails(&run("", flags), cause);
    }
}

#[test]
fn a_rejected_program_with_a_heap_faults_in_the_interpreter() {
    let output = run(&program(1, "*reserve() = packet_start(ctx)[20];"), "-O0");
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.code() == Some(1) && text.contains("outside the packet"), "{output:?}");
}
