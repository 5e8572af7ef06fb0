//! Compiled modules in a real kernel. Each test boots one guest, which runs a script of
//! `fixtures/guest/scripts`.

#[allow(dead_code)]
#[path = "../src/host.rs"]
mod host;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use kopsc_elf::{Native, Object};
use kopsc_isa::Slot;
use kopsc_platform::{Profile, helpers};

/// From Debian's `libxdp1`.
const FILTERS: &str = "/usr/lib/x86_64-linux-gnu/bpf";

struct Tools {
    kopsc: PathBuf,
    kernel: PathBuf,
    profile: Profile,
    /// Whether kopsc compiles for the test kernel without being told to.
    is_default: bool,
}

static TOOLS: LazyLock<Tools> = LazyLock::new(|| {
    let kernel = PathBuf::from(host::output(xtask().arg("kernel")).unwrap().trim_end());
    let profile = kopsc::kernel::profile(&kernel).unwrap();
    let is_default = kopsc::kernel::target(None, None).unwrap().profile == profile;
    Tools { kopsc: host::build_kopsc().unwrap(), kernel, profile, is_default }
});

fn xtask() -> Command {
    Command::new(env!("CARGO_BIN_EXE_xtask"))
}

fn fixture(path: &str) -> PathBuf {
    host::workspace().join("fixtures/guest").join(path)
}

/// The files that a guest will get.
struct Guest(tempfile::TempDir);

impl Guest {
    fn new() -> Self {
        LazyLock::force(&TOOLS);
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn clang(&self, source: &str, output: &str, flags: &[&str]) {
        let mut clang = Command::new(host::program("clang-19", "clang-19").unwrap());
        clang.args(["-O2", "-g", "-Wall", "-Werror"]).arg(fixture(source)).args(flags);
        clang.arg("-I").arg(host::workspace().join("loader"));
        host::output(clang.arg("-o").arg(self.path(output))).unwrap();
    }

    /// The guest has libbpf, since `ip` needs it.
    fn tool(&self, name: &str) {
        self.clang(&format!("tools/{name}.c"), name, &["-Wextra", "-lbpf"]);
    }

    fn program(&self, name: &str) {
        let flags = ["--target=bpf", "-mcpu=v3", "-idirafter/usr/include/x86_64-linux-gnu", "-c"];
        self.clang(&format!("programs/{name}.c"), &format!("{name}.o"), &flags);
        self.compile(name, true);
    }

    fn filter(&self, name: &str) {
        let file = format!("{name}.o");
        fs::copy(Path::new(FILTERS).join(&file), self.path(&file)).expect("libxdp1 is installed");
        self.compile(name, !TOOLS.is_default);
    }

    fn compile(&self, name: &str, names_kernel: bool) {
        let mut kopsc = Command::new(&TOOLS.kopsc);
        kopsc.current_dir(&self.0).args([&format!("{name}.o"), "-o", &format!("{name}.ko")]);
        if names_kernel {
            kopsc.arg("--kernel").arg(&TOOLS.kernel);
        }
        host::output(&mut kopsc).unwrap();
    }

    /// Copies a module, with the first byte of one run of bytes changed.
    fn alter(&self, from: &str, to: &str, (before, old): (&[u8], &[u8]), new: u8) {
        let (mut bytes, run) = (fs::read(self.path(from)).unwrap(), [before, old].concat());
        let at = bytes.windows(run.len()).position(|window| window == run).unwrap();
        bytes[at + before.len()] = new;
        fs::write(self.path(to), bytes).unwrap();
    }

    fn run(&self, flags: &[&str], command: &str) -> Output {
        let mut vm = xtask();
        vm.args(["vm", "--arch", "x86_64"]).args(flags);
        for file in fs::read_dir(&self.0).unwrap() {
            vm.arg("--file").arg(file.unwrap().path());
        }
        vm.args(["--", command]).output().unwrap()
    }

    fn passes(&self, script: &str, flags: &[&str]) {
        for name in ["common.sh", script] {
            fs::copy(fixture("scripts").join(name), self.path(name)).unwrap();
        }
        let output = self.run(flags, &format!(". ./common.sh; set -x; . ./{script}; set +x"));
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
        println!("{stdout}");
        assert!(output.status.success(), "{stderr}");
    }
}

#[test]
fn a_filter_on_a_veth_drops_one_port() {
    let guest = Guest::new();
    guest.filter("xdpfilt_alw_all");
    guest.tool("udp");
    guest.passes("block_a_port.sh", &[]);
}

#[test]
fn every_filter_gives_the_results_of_the_kernels_jit() {
    let guest = Guest::new();
    for policy in ["alw", "dny"] {
        for layer in ["all", "eth", "ip", "tcp", "udp"] {
            guest.filter(&format!("xdpfilt_{policy}_{layer}"));
        }
    }
    guest.tool("compare");
    // With this mitigation, how a return is patched depends on its address.
    guest.passes(
        "filters.sh",
        &["--append", "spectre_v2=retpoline indirect_target_selection=force"],
    );
}

#[test]
fn every_helper_and_section_gives_the_results_of_the_kernels_jit() {
    let guest = Guest::new();
    guest.program("helpers");
    guest.program("sections");
    guest.tool("compare");
    let object = kopsc::read_object(&guest.path("helpers.o")).unwrap();
    let slots = object.programs.iter().flat_map(|program| &program.slots);
    let calls = slots.filter(|slot| slot.opcode == Slot::CALL && slot.src == 0);
    let called: BTreeSet<u32> = calls.map(|slot| slot.imm as u32).collect();
    for helper in helpers::native() {
        assert!(called.contains(&helper.id.0), "helpers.c must call bpf_{}", helper.name());
    }
    // Call-depth tracking changes how the kernel patches calls and returns.
    guest.passes("helpers.sh", &["--append", "spectre_v2=retpoline retbleed=stuff,force"]);
}

#[test]
fn the_loader_refuses_what_was_not_verified() {
    let guest = Guest::new();
    guest.program("guarded");
    guest.tool("refusals");
    // The table's version, and then its counts of programs, maps and imports.
    let head = [1u32, 2, 2, 1].map(u32::to_le_bytes).concat();
    guest.alter("guarded.ko", "new_table.ko", (b"", &head), 2);
    guest.alter("guarded.ko", "other_map.ko", (b"\"max_entries\":", b"4"), b'3');
    guest.alter("guarded.ko", "other_layout.ko", (b"\"xdp_buff.data\":", b"0"), b'8');
    let (object, native, features) = (Object::default(), Native::default(), ["imaginary".into()]);
    let module =
        kopsc_elf::write_module("other_cpu", &object, &native, &features, &TOOLS.profile, &[]);
    fs::write(guest.path("other_cpu.ko"), module.unwrap()).unwrap();
    guest.passes("refusals.sh", &[]);
}

#[test]
fn output_and_status_come_back_and_a_warning_fails_a_script() {
    let guest = Guest::new();
    fs::copy(fixture("scripts/common.sh"), guest.path("common.sh")).unwrap();
    let warned = "(. ./common.sh; echo '<4>trouble' >/dev/kmsg) 2>/dev/null";
    let output = guest.run(&[], &format!("{warned}; echo $?; seq 9999; echo why >&2; exit 7"));
    let numbers: String = [1].into_iter().chain(1..=9999).map(|n| format!("{n}\n")).collect();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "why\n");
    assert!(output.stdout == numbers.as_bytes());
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn the_profile_has_the_crcs_that_kbuild_has() {
    let headers = format!("usr/src/linux-headers-{}/Module.symvers", TOOLS.profile.release);
    let symvers = fs::read_to_string(TOOLS.kernel.join(headers)).unwrap();
    for symbol in Profile::symbols(TOOLS.profile.arch) {
        let line = format!("{:#010x}\t{symbol}\t", TOOLS.profile.crcs[symbol]);
        assert!(symvers.contains(&line), "{line}");
    }
}
