//! The tasks that set modules beside the kernel's JIT.

use std::fs;

use kopsc::Arch::X86_64;

use crate::guest::{Guest, fixture, xtask};
use crate::host;

#[test]
fn the_differential_task_finds_each_kind_of_difference_and_no_other() {
    let guest = Guest::new(X86_64, "-O1");
    guest.object(&fixture("programs/skewed.c"), "skewed");
    guest.object(&host::workspace().join("examples/firewall.c"), "lacks_skew");
    let mut task = xtask();
    task.arg("differential").arg(guest.path("")).args(["-O1", "--list", "--", "-Gskew=1"]);
    let output = task.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    for (start, middle) in [
        ("FAILED to compile", "no global variable `skew`"),
        ("FAILED to agree", "in_result: after 0 runs, result: byte 0 is 0x1"),
        ("FAILED to agree", "in_tail_call: after 0 runs, result"),
        ("FAILED to agree", "in_packet: after 0 runs, packet"),
        ("FAILED to agree", "in_context: after 0 runs, context"),
        ("FAILED to agree", "in_events: after 0 runs, events"),
        ("FAILED to agree", "runs, map table"),
        ("agrees", "time_and_chance"),
        ("loads", "no_test_run"),
        ("8 of 9 programs compile and load", "7 were run, 1 agree, 6 differ; 0 failed"),
    ] {
        let is_it = |line: &str| line.starts_with(start) && line.contains(middle);
        assert!(stdout.lines().any(is_it), "no `{start}`, `{middle}` in:\n{stdout}{stderr}");
    }
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn the_load_balancer_and_debians_dispatcher_agree_with_the_jit() {
    let guest = Guest::new(X86_64, "-O2");
    guest.object(&host::workspace().join("examples/load_balancer.c"), "load_balancer");
    let debians = "/usr/lib/x86_64-linux-gnu/bpf/xdp-dispatcher.o";
    fs::copy(debians, guest.path("dispatcher.o")).expect("libxdp1 is installed");
    let said = host::output(xtask().arg("differential").arg(guest.path(""))).unwrap();
    assert!(
        said.contains("6 of 6 programs compile and load (100.0%); 6 were run, 6 agree"),
        "{said}"
    );
}

#[test]
fn a_packet_that_is_filtered_or_balanced_takes_fewer_instructions_than_under_the_jit() {
    let output = xtask().arg("packet-cost").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let count = |cell: &str| cell.split_whitespace().next()?.parse::<u32>().ok();
    let row = |line| match Vec::from_iter(str::split(line, '|'))[..] {
        [_, _, packet, jit, _, optimised, _] => Some((packet, count(optimised)? < count(jit)?)),
        _ => None,
    };
    let rows = Vec::from_iter(stdout.lines().filter_map(row));
    assert_eq!(rows.len(), 7, "{stdout}{stderr}");
    assert!(rows.iter().all(|row| row.1) && output.status.success(), "{stdout}{stderr}");
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn the_applications_take_fewer_instructions_than_under_the_jit() {
    let said = host::output(xtask().args(["bench", "--applications", "--rounds=1"])).unwrap();
    assert_eq!(said.matches("-O2 takes 0.").count(), 4, "{said}");
}
