//! `kopsc cfi`, with a module that redirects a function pointer of its own.

use std::fs;
use std::process::Command;

use kopsc::Arch::{self, Aarch64, X86_64};

use crate::guest::{Guest, KOPSC, Mode, fixture};
use crate::{PLAIN, STUFFING, host};

const MODULES: [&str; 4] = ["--module", "modules/kops_cfi", "--module", "fixtures/guest/redirect"];

/// Each mitigation gives a site of x86-64 another form.
const RETPOLINES: Mode = Mode {
    flags: &["--append", "spectre_v2=retpoline,generic"],
    proof: "grep -q 'Mitigation: Retpolines' /sys/devices/system/cpu/vulnerabilities/spectre_v2",
};
const FENCES: Mode = Mode {
    flags: &["--append", "spectre_v2=retpoline,lfence"],
    proof: "grep -q LFENCE /sys/devices/system/cpu/vulnerabilities/spectre_v2",
};
const UNMITIGATED: Mode = Mode {
    flags: &["--append", "mitigations=off"],
    proof: "grep -q ^Vulnerable /sys/devices/system/cpu/vulnerabilities/spectre_v2",
};
const COUNTING: Mode = Mode { flags: &["--icount"], proof: "true" };

#[test]
fn a_graph_is_learnt_swapped_and_enforced_on_x86_64() {
    enforce(&guest(X86_64, "-O2"), RETPOLINES);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn a_graph_is_learnt_swapped_and_enforced_on_aarch64() {
    enforce(&guest(Aarch64, "-O2"), PLAIN);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn sites_are_checked_under_each_mitigation() {
    let guest = guest(X86_64, "-O1");
    for mode in [UNMITIGATED, FENCES, STUFFING] {
        enforce(&guest, mode);
    }
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn what_does_not_fit_the_kernel_is_refused() {
    let guest = guest(X86_64, "-O2");
    // The note of its build id: the sizes of its owner and of the id, its type, and its owner.
    let note = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
    let mut image = fs::read(guest.path("vmlinuz")).unwrap();
    let notes =
        Vec::from_iter((0..image.len()).step_by(4).filter(|&at| image[at..].starts_with(note)));
    notes.into_iter().for_each(|at| image[at + note.len()] ^= 1);
    fs::write(guest.path("other_vmlinuz"), image).unwrap();
    guest.tool("cfi_requests");
    passes(&guest, "cfi_refusals.sh", PLAIN);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn every_site_is_attached_on_x86_64() {
    passes(&guest(X86_64, "-O2"), "cfi_everywhere.sh", PLAIN);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn every_site_is_attached_on_aarch64() {
    passes(&guest(Aarch64, "-O2"), "cfi_everywhere.sh", PLAIN);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn checks_are_counted_in_instructions_on_x86_64() {
    passes(&guest(X86_64, "-O2"), "cfi_cost.sh", COUNTING);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn checks_are_counted_in_instructions_on_aarch64() {
    passes(&guest(Aarch64, "-O2"), "cfi_cost.sh", COUNTING);
}

/// It has the policies, and its kernel's image, unpacked since an emulated CPU is slow at that.
fn guest(arch: Arch, level: &'static str) -> Guest {
    let guest = Guest::new(arch, level);
    fs::write(guest.path("vmlinuz"), kopsc::kernel::unpack(&guest.kernel.root).unwrap()).unwrap();
    let example = host::workspace().join("examples/call_graph.c");
    for (name, source, flags) in [
        ("learn", &example, &[][..]),
        ("enforce", &example, &["-G", "enforce=1"]),
        ("small", &example, &["--max-entries", "ekcfi_edges=1"]),
        ("cfi_tasks", &fixture("programs/cfi_tasks.c"), &[]),
        ("cfi_allow", &fixture("programs/cfi_allow.c"), &[]),
    ] {
        let mut kopsc = Command::new(&*KOPSC);
        kopsc.arg(source).arg(level).args(flags).arg("--kernel").arg(guest.path("vmlinuz"));
        host::output(kopsc.arg("-o").arg(guest.path(&format!("{name}.ko")))).unwrap();
    }
    guest
}

/// Whether the scripts passed, their output, and their trace with the console of a guest that stopped.
fn run(guest: &Guest, scripts: &[&str], Mode { flags, proof }: Mode) -> (bool, String, String) {
    let scripts = [&["common.sh", "cfi_common.sh"], scripts].concat();
    for name in &scripts {
        fs::copy(fixture("scripts").join(name), guest.path(name)).unwrap();
    }
    let command = format!("set -ex; {proof}; . ./{}; set +x", scripts.join("; . ./"));
    let output = guest.run(&[&MODULES, flags, &["--timeout", "1800"]].concat(), &command);
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
    (output.status.success(), stdout, stderr)
}

fn passes(guest: &Guest, script: &str, mode: Mode) {
    let (passed, stdout, stderr) = run(guest, &[script], mode);
    println!("{stdout}");
    assert!(passed, "{stderr}");
}

fn enforce(guest: &Guest, mode: Mode) {
    let (passed, stdout, stderr) = run(guest, &["cfi.sh", "cfi_panic.sh"], mode);
    assert!(!passed && stdout.contains("only the panic is left"), "{stderr}");
    let panic = "Kernel panic - not syncing: kops_cfi: the policy forbids call+0x";
    let line = stderr.lines().find(|line| line.contains(panic));
    assert!(line.is_some_and(|line| line.contains("[redirect] -> unusual+0x0/")), "{stderr}");
}
