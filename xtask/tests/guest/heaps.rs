//! Heaps and cancellation in a real kernel. One guest serves both levels.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kopsc::Arch::{self, Aarch64, X86_64};
use kopsc::load::{self, Cause, Heap, HeapError, OnCancel, Settings};

use crate::guest::{Guest, KOPSC, Mode, fixture};
use crate::host;

const LEVELS: &[&str] = &["O1", "O2"];
const TWO_CPUS: Mode = Mode { flags: &["--memory", "512"], proof: "[ $(nproc) = 2 ]" };
const ONE_CPU: Mode = Mode { flags: &["--icount"], proof: "[ $(nproc) = 1 ]" };

fn program(name: &str) -> PathBuf {
    fixture(&format!("programs/{name}.c"))
}

fn case(name: &str) -> PathBuf {
    fixture(&format!("../cases/heap/{name}.c"))
}

#[test]
fn heaps_work_on_two_x86_64_cpus() {
    use_two_cpus(X86_64);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn heaps_work_on_two_aarch64_cpus() {
    use_two_cpus(Aarch64);
}

fn use_two_cpus(arch: Arch) {
    let guest = Guest::new(arch, "");
    for name in ["list_store", "runaway_with_resources"] {
        guest.program_at(&case(name), name, LEVELS, &[]);
    }
    for name in ["arena", "cancel", "unwound", "wild"] {
        guest.program_at(&program(name), name, LEVELS, &[]);
    }
    guest.program_at(&program("open_loop"), "open_loop", LEVELS, &["--cancel"]);
    guest.program_at(&program("grow"), "grow", &["O2"], &[]);
    guest.program_at(&program("wild"), "unguarded", &["O2"], &["--unguarded-loads"]);
    guest.program_at(&case("list_store"), "untranslated", &["O2"], &["--no-translate"]);
    for source in [case("list_store"), program("cancel")] {
        fs::copy(&source, guest.path("").join(source.file_name().unwrap())).unwrap();
    }
    ["hoard", "meddle", "released", "run", "store", "wild"].iter().for_each(|it| guest.tool(it));
    let mut scripts =
        vec!["heap.sh", "sharing.sh", "cancellation.sh", "unwound.sh", "wild.sh", "arena.sh"];
    if Arch::HOST == Some(arch) {
        guest.own_tests();
        scripts.push("library.sh");
    }
    scripts.push("memory.sh");
    guest.passes_all(&scripts, TWO_CPUS);
}

#[test]
fn a_cancelled_security_hook_refuses_within_its_range() {
    let guest = Guest::new(X86_64, "");
    let program = |hook| {
        format!("SEC(\"lsm/{hook}\") int on_{hook}(void *ctx) {{ while (waits) {{}} return 0; }}\n")
    };
    let heading = "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\nvolatile int waits;\n\
        char LICENSE[] SEC(\"license\") = \"GPL\";\n";
    let source = [heading.into(), program("file_open"), program("inode_xattr_skipcap")].concat();
    fs::write(guest.path("policy.c"), source).unwrap();
    let mut kopsc = Command::new(&*KOPSC);
    kopsc
        .arg(guest.path("policy.c"))
        .args(["--cancel", "-O1", "--emit", "tables", "-o", "-", "--kernel"]);
    let tables = host::output(kopsc.arg(&guest.kernel.root)).unwrap();
    let verdicts =
        tables.lines().filter_map(|line| line.trim().strip_prefix("a cancelled run returns "));
    assert_eq!(Vec::from_iter(verdicts), ["-1", "0"], "{tables}");
}

#[test]
fn runs_end_on_time_on_one_x86_64_cpu() {
    use_one_cpu(X86_64);
}

#[test]
fn runs_end_on_time_on_one_aarch64_cpu() {
    use_one_cpu(Aarch64);
}

fn use_one_cpu(arch: Arch) {
    let guest = Guest::new(arch, "");
    for name in ["cancel", "grow"] {
        guest.program_at(&program(name), name, LEVELS, &[]);
    }
    ["released", "run"].iter().for_each(|name| guest.tool(name));
    guest.passes_all(&["heap.sh", "one_cpu.sh"], ONE_CPU);
}

#[test]
#[ignore = "`library.sh` runs it"]
fn the_library_inside_a_guest() {
    const PINS: &str = "/sys/fs/bpf/library";
    // Elsewhere there is no such file, and so nothing is loaded.
    let module = fs::read("/root/cancel_O2.ko").unwrap();
    let run = |name| host::output(Command::new("./run").args([PINS, name, "0"])).unwrap();
    let mut settings = Settings::default();
    settings.time_limit = Duration::from_millis(50);
    settings.on_cancel = Some(OnCancel::Continue);
    let loaded = load::load_with(&module, Path::new(PINS), &settings).unwrap();
    let pin = loaded.heap.unwrap().pin;
    let heap = Heap::open(&pin).unwrap();
    assert!(matches!(Heap::open(&pin), Err(HeapError::AddressTaken(_))));
    assert!(matches!(Heap::open(&loaded.programs[0].pin), Err(HeapError::NotAHeap(_))));

    let word = |name| heap.u64_at(heap.variable(name).unwrap().pointer).unwrap();
    assert_eq!(word("runs").swap(500, Relaxed), 100);
    assert_eq!(run("bystander"), "tx 501\n");

    let lock = heap.spin_lock(word("alias").load(Relaxed)).unwrap();
    let held = lock.lock();
    assert_eq!(run("deadlock"), "pass 0\n");
    drop(held);
    assert_eq!(run("deadlock"), "tx 0\n");
    let status = load::unload(&loaded.name).unwrap();
    let program = status.programs.into_iter().find(|program| program.name == "deadlock");
    let cancel = program.unwrap().cancel.unwrap();
    assert_eq!((cancel.count, cancel.stopped, cancel.last.unwrap().cause), (1, false, Cause::Time));
    assert_eq!(word("runs").load(Relaxed), 501);
}
