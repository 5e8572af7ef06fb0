//! Programs in Rust: panics, recursion, and the cache of `examples/rust`.

use std::fs;
use std::process::Command;

use kopsc::Arch::{self, Aarch64, X86_64};

use crate::guest::{Guest, KOPSC, Mode};
use crate::host;

/// Each instruction takes a nanosecond.
const COUNTED: Mode = Mode { flags: &["--icount"], proof: "[ $(nproc) = 1 ]" };

#[test]
fn rust_works_on_x86_64() {
    work(X86_64);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn rust_works_on_aarch64() {
    work(Aarch64);
}

/// With `--nocapture` it shows the instructions of each request.
#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn the_cache_answers_as_its_twin_in_c_does() {
    let guest = Guest::new(X86_64, "");
    module(&guest, "examples/rust", "cache", &["O2"]);
    guest.program_at(&host::workspace().join("examples/rust/cache.c"), "twin", &["O2"], &[]);
    guest.tool("cached");
    guest.passes_all(&["heap.sh", "twins.sh"], COUNTED);
}

fn work(arch: Arch) {
    let guest = Guest::new(arch, "");
    module(&guest, "fixtures/rust", "holding", &["O1", "O2"]);
    module(&guest, "examples/rust", "cache", &["O1"]);
    let source = host::workspace().join("fixtures/rust/src/bin/holding.rs");
    fs::copy(source, guest.path("holding.rs")).unwrap();
    ["cached", "released", "run"].iter().for_each(|it| guest.tool(it));
    guest.passes_all(&["heap.sh", "rust.sh"], COUNTED);
}

/// Makes `NAME_LEVEL.ko` of a package's object.
fn module(guest: &Guest, package: &str, name: &str, levels: &[&str]) {
    let mut cargo = Command::new(host::workspace().join("scripts/bpf-cargo"));
    cargo.env("CARGO_TARGET_DIR", host::target_dir()).arg(host::workspace().join(package));
    host::output(cargo.args(["build", "--release", "--quiet"])).unwrap();
    let object = host::target_dir().join("bpf/bpfel-unknown-none/release").join(name);
    for level in levels {
        let mut kopsc = Command::new(&*KOPSC);
        kopsc.arg(&object).arg(format!("-{level}")).arg("--kernel").arg(&guest.kernel.root);
        host::output(kopsc.arg("-o").arg(guest.path(&format!("{name}_{level}.ko")))).unwrap();
    }
}
