//! Compiled modules in a real kernel. Each test boots one guest, which runs scripts of
//! `fixtures/guest/scripts`.

#[allow(dead_code)]
#[path = "../../src/apt.rs"]
mod apt;
mod attachments;
mod calls;
mod cfi;
mod contexts;
mod cycles;
mod examples;
mod guest;
mod heaps;
#[allow(dead_code)]
#[path = "../../src/host.rs"]
mod host;
#[allow(dead_code)]
#[path = "../../src/initramfs.rs"]
mod initramfs;
mod loading;
mod memcached;
mod modules;
mod probe;
mod prototypes;
mod rust;
mod sandbox;
#[allow(dead_code)]
#[path = "../../src/userland.rs"]
mod userland;
mod versus_jit;

use std::fs;
use std::process::Command;

use kopsc::Arch::{self, Aarch64, X86_64};
use kopsc_elf::{Native, Object};
use kopsc_platform::Profile;

use crate::guest::{Guest, KOPSC, Kernel, Mode, fixture, xtask};

const PLAIN: Mode = Mode { flags: &[], proof: "true" };
/// How a return is patched depends on its address.
const ALIGNED_THUNKS: Mode = Mode {
    flags: &["--append", "spectre_v2=retpoline indirect_target_selection=force"],
    proof: "grep -q 'Aligned branch/return thunks' \
            /sys/devices/system/cpu/vulnerabilities/indirect_target_selection",
};
/// Call-depth tracking changes how the kernel patches calls and returns.
const STUFFING: Mode = Mode {
    flags: &["--append", "spectre_v2=retpoline retbleed=stuff,force"],
    proof: "grep -qx 'Mitigation: Stuffing' /sys/devices/system/cpu/vulnerabilities/retbleed",
};
/// The level decides which register holds a CPU's offset.
const EL1: Mode = Mode { flags: &[], proof: "dmesg | grep -q 'started at EL1'" };
const EL2: Mode =
    Mode { flags: &["--el2"], proof: "dmesg | grep -q 'detected: Virtualization Host Extensions'" };

/// The flags are kopsc's. The modes are for the filters and for the helpers.
macro_rules! on_each_back_end {
    ($($name:ident: $arch:ident, $flags:literal, $filters:ident, $helpers:ident;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn a_filter_on_a_veth_drops_one_port() {
                block_a_port(&Guest::new($arch, $flags));
            }

            #[test]
            fn the_filters_give_the_results_of_the_kernels_jit() {
                compare_filters(&Guest::new($arch, $flags), layers($arch), $filters);
            }

            #[test]
            fn every_helper_and_section_gives_the_results_of_the_kernels_jit() {
                compare_helpers(&Guest::new($arch, $flags), $helpers);
            }
        }
    )*};
}

on_each_back_end! {
    x86_64_o1: X86_64, "-O1", ALIGNED_THUNKS, STUFFING;
    x86_64_o2: X86_64, "-O2", ALIGNED_THUNKS, STUFFING;
    aarch64_o1: Aarch64, "-O1", EL2, EL1;
    aarch64_o2: Aarch64, "-O2 --cpu neoverse-n1", EL1, EL2;
}

fn block_a_port(guest: &Guest) {
    guest.filter("xdpfilt_alw_all");
    guest.tool("udp");
    guest.passes("block_a_port.sh", PLAIN);
}

/// The narrower filters are parts of the widest, and take long to load in an ARM64 guest.
fn layers(arch: Arch) -> &'static [&'static str] {
    if arch == Aarch64 { &["all"] } else { &["all", "eth", "ip", "tcp", "udp"] }
}

fn compare_filters(guest: &Guest, layers: &[&str], mode: Mode) {
    for policy in ["alw", "dny"] {
        layers.iter().for_each(|layer| guest.filter(&format!("xdpfilt_{policy}_{layer}")));
    }
    guest.tool("compare");
    guest.passes("filters.sh", mode);
}

fn compare_helpers(guest: &Guest, mode: Mode) {
    guest.program("helpers");
    guest.program("sections");
    guest.tool("compare");
    guest.passes("helpers.sh", mode);
}

#[test]
fn a_loaded_program_is_compared_with_a_module() {
    for arch in Arch::ALL {
        let guest = Guest::new(arch, "-O1");
        guest.program_from(&fixture("../inspect/count.c"), "count");
        guest.passes("inspect.sh", PLAIN);
    }
}

#[test]
fn the_loader_refuses_what_was_not_verified_on_x86_64() {
    try_refusals(X86_64, Aarch64);
}

#[test]
fn the_loader_refuses_what_was_not_verified_on_aarch64() {
    try_refusals(Aarch64, X86_64);
}

fn try_refusals(arch: Arch, other: Arch) {
    let guest = Guest::new(arch, "-O2");
    guest.program("guarded");
    guest.tool("refusals");
    // The table's version, and then its counts of programs, maps and imports.
    let head = [1u32, 3, 2, 1].map(u32::to_le_bytes).concat();
    guest.alter("guarded.ko", "new_table.ko", (b"", &head), 2);
    guest.alter("guarded.ko", "other_map.ko", (b"\"max_entries\":", b"4"), b'3');
    guest.alter("guarded.ko", "other_layout.ko", (b"\"xdp_buff.data\":", b"0"), b'8');
    for (name, profile) in
        [("other_cpu", &guest.kernel.profile), ("other_arch", &Profile::built_in(other))]
    {
        let (object, native) =
            (Object::default(), Native { arch: profile.arch, ..Native::default() });
        let module =
            kopsc_elf::write_module(name, &object, &native, &["imaginary".into()], profile, &[]);
        fs::write(guest.path(&format!("{name}.ko")), module.unwrap()).unwrap();
    }
    guest.passes("refusals.sh", PLAIN);
}

#[test]
fn output_and_status_come_back_and_a_warning_fails_a_script() {
    for arch in Arch::ALL {
        let guest = Guest::new(arch, "");
        fs::copy(fixture("scripts/common.sh"), guest.path("common.sh")).unwrap();
        let warned = "(. ./common.sh; echo '<4>trouble' >/dev/kmsg) 2>/dev/null";
        let output = guest.run(&[], &format!("{warned}; echo $?; seq 9999; echo why >&2; exit 7"));
        let numbers: String = [1].into_iter().chain(1..=9999).map(|n| format!("{n}\n")).collect();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "why\n");
        assert!(output.stdout == numbers.as_bytes());
        assert_eq!(output.status.code(), Some(7));
    }
}

#[test]
fn kopsc_compiles_and_runs_code_on_an_arm64_machine() {
    let guest = Guest::new(Aarch64, "-O1 --emit obj");
    guest.filter("xdpfilt_dny_all");
    guest.passes("own_machine.sh", PLAIN);
}

#[test]
fn the_profile_has_the_crcs_that_kbuild_has() {
    for Kernel { root, profile, .. } in Arch::ALL.map(Kernel::get) {
        let headers = format!("usr/src/linux-headers-{}/Module.symvers", profile.release);
        let symvers = fs::read_to_string(root.join(headers)).unwrap();
        for symbol in Profile::symbols(profile.arch) {
            let line = format!("{:#010x}\t{symbol}\t", profile.crcs[symbol]);
            assert!(symvers.contains(&line), "{line}");
        }
    }
}

#[test]
fn a_kernel_of_another_architecture_than_the_target_is_refused() {
    for (arch, other) in [(X86_64, Aarch64), (Aarch64, X86_64)] {
        let mut kopsc = Command::new(&*KOPSC);
        kopsc.args(["prog.o", "--target", other.name(), "--kernel"]).arg(&Kernel::get(arch).root);
        let error = host::output(&mut kopsc).unwrap_err().to_string();
        let cause = format!("this kernel is for {arch}, and `--target` asks for {other}");
        assert!(error.contains("status: 2") && error.ends_with(&cause), "{error}");
    }
}

#[test]
fn counts_are_exact() {
    let folder = tempfile::tempdir().unwrap();
    for (name, rounds) in [("few", 1), ("many", 201)] {
        fs::copy(fixture("programs/rounds.c"), folder.path().join(format!("{name}.c"))).unwrap();
        fs::write(folder.path().join(format!("{name}.packet")), [rounds; 64]).unwrap();
    }
    let table = host::output(xtask().args(["count", "-O1"]).arg(folder.path())).unwrap();
    let count = |name: &str| {
        let row = table.lines().find_map(|line| line.strip_prefix(&format!("| {name} | ")));
        row.unwrap().split(' ').next().unwrap().parse::<u32>().unwrap()
    };
    assert_eq!(count("many") - count("few"), 200 * 4, "{table}");
}
