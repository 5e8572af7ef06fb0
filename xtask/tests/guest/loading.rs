//! What `kopsc load` does with maps, what it refuses, and what replacing and killing leave.

use std::{env, fs};

use kopsc::Arch::{self, Aarch64, X86_64};

use crate::guest::{Guest, Mode, fixture};

/// Makes `NAME_LEVEL.ko` from a program of `programs/loading`, with a macro defined.
fn variant(guest: &Guest, name: &str, (source, definition): (&str, &str), level: &str) {
    let (source, file) =
        (fixture(&format!("programs/loading/{source}.c")), guest.path("variant.c"));
    fs::write(&file, format!("#define {definition}\n#include {source:?}\n")).unwrap();
    guest.program_at(&file, name, &[level], &[]);
}

fn program(guest: &Guest, name: &str, level: &str) {
    guest.program_at(&fixture(&format!("programs/loading/{name}.c")), name, &[level], &[]);
}

/// Copies a module, with a text replaced by another of the same length wherever it stands.
fn rewrite(guest: &Guest, (from, to): (&str, &str), old: &str, new: &str) {
    let mut bytes = fs::read(guest.path(from)).unwrap();
    let places = bytes.windows(old.len()).enumerate().filter(|(_, text)| *text == old.as_bytes());
    let places = Vec::from_iter(places.map(|(at, _)| at));
    assert!(!places.is_empty(), "{from} has no `{old}`");
    places.iter().for_each(|&at| bytes[at..][..old.len()].copy_from_slice(new.as_bytes()));
    fs::write(guest.path(to), bytes).unwrap();
}

/// `start` comes before the scripts.
fn passes(guest: &Guest, start: String, scripts: &[&str]) {
    let mode = Mode { flags: &["--timeout", "7200"], proof: "[ $(nproc) = 2 ]" };
    for name in scripts.iter().chain(&["../common.sh"]) {
        let source = fixture("scripts/loading").join(name);
        fs::copy(&source, guest.path("").join(source.file_name().unwrap())).unwrap();
    }
    let command = format!(
        ". ./common.sh; {start}; set -x; {}; . ./{}; set +x",
        mode.proof,
        scripts.join("; . ./")
    );
    let output = guest.run(mode.flags, &command);
    println!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn maps_and_stubs_are_as_verified_on_x86_64() {
    use_maps_and_stubs(X86_64, "O2");
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn maps_and_stubs_are_as_verified_on_aarch64() {
    use_maps_and_stubs(Aarch64, "O1");
}

fn use_maps_and_stubs(arch: Arch, level: &str) {
    let guest = Guest::new(arch, "");
    ["maps", "hooks"].iter().for_each(|name| program(&guest, name, level));
    variant(&guest, "others", ("maps", "OTHERS"), level);
    let hooks = &*format!("hooks_{level}.ko");
    guest.alter(hooks, "other_types.ko", (b"\"assumptions\":{\"types\":\"", b""), b'x');
    rewrite(&guest, (hooks, "absent.ko"), "bpf_fentry_test1", "no_such_function");
    rewrite(&guest, (hooks, "in_module.ko"), "bpf_fentry_test1", "veth_get_drvinfo");
    rewrite(&guest, (hooks, "untargeted.ko"), ":\"bpf_fentry_test1\"", &format!(":\"\"{:16}", ""));
    ["run", "stubs"].iter().for_each(|name| guest.tool(name));
    passes(&guest, format!("L={level}"), &["maps.sh", "stubs.sh"]);
}

#[test]
fn a_module_is_replaced_and_a_killed_load_is_cleared_on_x86_64() {
    replace_and_kill(X86_64);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn a_module_is_replaced_and_a_killed_load_is_cleared_on_aarch64() {
    replace_and_kill(Aarch64);
}

fn live_modules(arch: Arch) -> Guest {
    let guest = Guest::new(arch, "");
    program(&guest, "live", "O1");
    variant(&guest, "marked", ("live", "MARK 2"), "O2");
    guest
}

/// `KOPSC_KILL_STRIDE=1` kills a load before each of its steps, and not only before some.
fn replace_and_kill(arch: Arch) {
    let guest = live_modules(arch);
    variant(&guest, "shifted", ("live", "SHIFTED"), "O1");
    guest.tool("kill_at");
    let stride = env::var("KOPSC_KILL_STRIDE").map_or(9, |text| text.parse::<u32>().unwrap());
    passes(&guest, format!("STRIDE={stride}"), &["replacing.sh", "killed.sh"]);
}

/// `KOPSC_CYCLES=1000` is the full test.
#[test]
fn cycles_under_traffic_lose_no_packet_and_no_memory() {
    let guest = live_modules(Arch::HOST.expect("the guest runs this program"));
    guest.tool("switch");
    guest.own_tests();
    let count = env::var("KOPSC_CYCLES").map_or(4, |text| text.parse::<u32>().unwrap());
    passes(&guest, format!("export CYCLES={count}"), &["cycles.sh"]);
}

#[test]
fn a_direct_tail_call_follows_its_slot_on_x86_64() {
    follow_slots(Arch::X86_64);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn a_direct_tail_call_follows_its_slot_on_aarch64() {
    follow_slots(Arch::Aarch64);
}

fn follow_slots(arch: Arch) {
    let guest = Guest::new(arch, "");
    guest.program_at(&fixture("programs/direct.c"), "direct", &["O1", "O2"], &[]);
    guest.passes("direct.sh", Mode { flags: &[], proof: "true" });
}
