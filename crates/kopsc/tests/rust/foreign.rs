//! Objects that are not built with the `kflex` crate.

use std::path::Path;
use std::process::Command;

use crate::unwinding::{expect, gives};
use crate::{cancelled, kopsc, root};

const TRAPS: &str = "fixtures/rust/traps.c";

/// Older versions have no trap.
fn traps() -> tempfile::NamedTempFile {
    let (object, mut clang) = (tempfile::NamedTempFile::new().unwrap(), Command::new("clang-22"));
    clang.args([
        "-O2",
        "-g",
        "-Wall",
        "-Werror",
        "--target=bpf",
        "-idirafter/usr/include/x86_64-linux-gnu",
    ]);
    assert!(
        clang
            .arg("-c")
            .arg(root().join(TRAPS))
            .arg("-o")
            .arg(object.path())
            .status()
            .unwrap()
            .success()
    );
    object
}

/// The report of a check that must fail.
fn refusal(object: &Path, flags: &[&str]) -> String {
    let output = kopsc("check", object, flags);
    assert!(!output.status.success(), "{flags:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn c_may_trap_and_recurse_if_it_can_be_cancelled() {
    let object = traps();
    let with = |program, cases| expect(object.path(), &["--cancel", "--program", program], cases);
    with("trap", vec![gives(8, 4), (7, cancelled("panic", TRAPS, "/* odd */")), gives(0, 0)]);
    with("mutual", vec![gives(20, 30), (500, cancelled("stack", TRAPS, "/* even */"))]);
    with("large", vec![gives(2, 5), (3, cancelled("stack", TRAPS, "/* large */"))]);
}

#[test]
fn otherwise_it_is_told_of_that() {
    let object = traps();
    for (program, message) in [("trap", "may reach a trap"), ("mutual", "this call is recursive")] {
        let report = refusal(object.path(), &["--program", program]);
        assert!(report.contains(message) && report.contains("pass `--cancel`"), "{report}");
        let report =
            refusal(object.path(), &["--program", program, "--cancel", "--as-linux", "6.12"]);
        assert!(report.contains(message) && !report.contains("pass `--cancel`"), "{report}");
    }
}

#[test]
fn the_deepest_chains_fit_the_stack_of_both_targets() {
    let (object, folder) = (traps(), tempfile::tempdir().unwrap());
    let module = folder.path().join("traps.ko");
    for flags in ["x86_64", "aarch64"]
        .map(|target| ["-O1", "-O2"].map(|level| ["--target", target, level]))
        .concat()
    {
        let mut kopsc = Command::new(env!("CARGO_BIN_EXE_kopsc"));
        let output = kopsc
            .arg(object.path())
            .arg("--cancel")
            .args(flags)
            .args(["--emit", "obj", "-o"])
            .arg(&module)
            .output()
            .unwrap();
        assert!(output.status.success(), "{flags:?}: {output:?}");
    }
}

#[test]
fn a_panic_handler_that_only_loops_is_a_cancellation() {
    let object = crate::object("fixtures/rust", "bare");
    let panics = cancelled("panic", "fixtures/rust/src/bin/bare.rs", "// index");
    expect(&object, &[], vec![gives(0x701, 7), (16, panics), gives(0, 0)]);
    assert!(refusal(&object, &["--as-linux", "6.12"]).contains("pick: rejected"));
}

#[test]
fn a_report_names_inlined_functions_as_rust_does() {
    let report = refusal(&crate::object("fixtures/rust", "refused"), &[]);
    assert!(
        report.contains("K0401") && report.contains("`lock`") && !report.contains("_3C_"),
        "{report}"
    );
}
