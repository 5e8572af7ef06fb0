//! `kopsc probe`, with `kops_probe.ko`.

use std::fs;

use kopsc::Arch::X86_64;
use kopsc_elf::ProbePoint;

use crate::guest::{Guest, Mode, fixture};
use crate::{ALIGNED_THUNKS, PLAIN, STUFFING, host};

const MODULE: [&str; 2] = ["--module", "modules/kops_probe"];

fn guest() -> Guest {
    let guest = Guest::new(X86_64, "-O2");
    for name in ["probed", "probed_heap"] {
        let source = fixture(&format!("programs/{name}.c"));
        guest.program_at(&source, name, &["O1", "O2"], &["--probe-pads"]);
    }
    // The scripts show that the trampoline keeps the flags only if some branch needs them.
    let module = fs::read(guest.path("probed_heap_O2.ko")).unwrap();
    let is_before_branch = |it: &[u8]| it[..5] == ProbePoint::PAD && it[5] >> 4 == 7;
    assert!(module.windows(6).any(is_before_branch), "no pad lies before a branch");
    fs::copy(fixture("programs/probed.c"), guest.path("probed.c")).unwrap();
    guest
}

fn passes(guest: &Guest, script: &str, Mode { flags, proof }: Mode) {
    guest.passes_all(
        &["probed.sh", script],
        Mode { flags: [flags, &MODULE].concat().leak(), proof },
    );
}

#[test]
fn lines_are_counted_and_handled_without_traps() {
    let (guest, example) = (guest(), host::workspace().join("examples/line_times.c"));
    guest.program_at(&example, "line_times", &["O2"], &["--probe-pads"]);
    passes(&guest, "probe.sh", ALIGNED_THUNKS);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn handlers_see_registers_and_what_is_unfit_is_refused() {
    let guest = guest();
    guest.object(&fixture("programs/probe_registers.c"), "probe_registers");
    passes(&guest, "probe_refusals.sh", PLAIN);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn probes_come_and_go_under_traffic() {
    let flags = &["--append", "preempt=full"];
    let proof = "dmesg | grep -q 'Dynamic Preempt: full'";
    passes(&guest(), "probe_churn.sh", Mode { flags, proof });
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn call_depth_tracking_leaves_only_windows() {
    passes(&guest(), "probe_stuffing.sh", STUFFING);
}
