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

/// An object of one C function's body, with the mark of safe Rust.
fn marked(section: &str, functions: &str, body: &str) -> tempfile::NamedTempFile {
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let source = format!(
        "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\nchar mark SEC(\"kflex_cancel\") = 1;
         {functions} SEC(\"{section}\") int prog(struct xdp_md *c) {{ {body} }}"
    );
    std::fs::write(&file, source).unwrap();
    file
}

#[test]
fn linux_has_no_helper_for_a_panic() {
    let id = kopsc_platform::cancel::PANIC.0;
    let object = marked(
        "xdp",
        "",
        &format!("if (c->ingress_ifindex == 3) ((void (*)(void)){id})(); return 2;"),
    );
    assert!(kopsc("check", object.path(), &[]).status.success());
    assert!(refusal(object.path(), &["--as-linux", "6.12"]).contains("does not allow a panic"));
}

#[test]
fn metadata_gets_no_check_that_would_always_fail() {
    let body =
        "if (bpf_xdp_adjust_meta(c, -4)) return 1; *(char *)(long)c->data_meta = 1; return 3;";
    assert!(refusal(marked("xdp", "", body).path(), &[]).contains("K0101"));
}

#[test]
fn a_first_call_is_never_an_overflow() {
    let words =
        |count| format!("volatile __u64 b[{count}]; for (int i = 0; i < {count}; i++) b[i] = n;");
    let deep = format!(
        "static __noinline __u64 deep(__u64 n) {{ {} return n ? deep(n - 1) % 9 + b[0] : 7; }}",
        words(32)
    );
    let object = marked("kprobe/f", &deep, &format!("int n = 0; {} return deep(b[0]);", words(36)));
    let report = kopsc("run", object.path(), &["-O0", "--format=json"]).stdout;
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&report).unwrap()["runs"][0]["return"],
        7
    );
}
