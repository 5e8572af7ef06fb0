//! `cargo xtask corpus` on two of the cases, with a script in PREVAIL's place and no kernel.

#[allow(dead_code)]
#[path = "../src/host.rs"]
mod host;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

const PREVAIL: &str = r#"#!/bin/sh
case "$*" in
--version | "--termination --section=xdp --function=prog -- objects/safe/"*) exit 0 ;;
*) exit 1 ;;
esac
"#;

fn compile(dir: &Path, case: &str) {
    let object = dir.join(format!("objects/{case}.o"));
    fs::create_dir_all(object.parent().unwrap()).unwrap();
    let mut clang = Command::new(host::program("clang-19", "clang-19").unwrap());
    clang.args(["-O2", "-g", "-target", "bpf", "-idirafter", "/usr/include/x86_64-linux-gnu"]);
    let cases = host::workspace().join("fixtures/cases");
    clang.arg("-I").arg(&cases).arg("-c").arg(cases.join(format!("{case}.c")));
    host::output(clang.arg("-o").arg(object)).unwrap();
}

/// The exit status, and all that is printed, with one space between words.
fn corpus(dir: &Path, rows: &str) -> (Option<i32>, String) {
    fs::write(dir.join("table.tsv"), format!("verdict\tobject\tprogram\n{rows}")).unwrap();
    let mut task = Command::new(env!("CARGO_BIN_EXE_xtask"));
    task.current_dir(dir).args(["corpus", "objects", "--no-kernel", "--list"]);
    let output = task.args(["--prevail=./prevail", "--verdicts=table.tsv"]).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), text.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[test]
fn verdicts_are_counted_and_compared() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    compile(dir, "safe/checked_under_a_flag");
    compile(dir, "unsafe/lookup_unchecked");
    fs::write(dir.join("objects/broken.o"), "text").unwrap();
    fs::write(dir.join("prevail"), PREVAIL).unwrap();
    fs::set_permissions(dir.join("prevail"), fs::Permissions::from_mode(0o755)).unwrap();

    let expect = |rows: &str, status: i32, parts: &[&str]| {
        let (code, text) = corpus(dir, rows);
        assert_eq!(code, Some(status), "{text}");
        parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in: {text}"));
    };
    expect(
        "accepted\tsafe/checked_under_a_flag.o\tprog\nrejected\tlookup_unchecked\tprog\n",
        0,
        &[
            "objects/broken.o: unreadable: this is not an ELF file",
            "lookup_unchecked.o prog kopsc rejected",
            "objects/safe 1 0 1 0 0 ",
            "objects/unsafe 1 0 0 1 0 ",
            "all 3 1 1 1 0 ",
            "objects/safe 1 1 1 ",
            "objects/unsafe 1 0 0 0.00 0.00 - -",
            "2 agree, 0 only kopsc accepts",
        ],
    );
    expect("rejected\tchecked_under_a_flag\tprog\n", 0, &["1 only kopsc accepts"]);
    expect("accepted\tlookup_unchecked\tprog\n", 1, &["FAILED objects/unsafe/lookup_unchecked.o"]);
    expect("accepted\tbroken\tprog\n", 1, &["FAILED objects/broken.o prog: this is not an ELF"]);
    expect("accepted\tchecked_under_a_flag\tother\n", 1, &["no such program"]);
    expect("accepted\tunder_a_flag\tprog\n", 2, &["names none of these objects"]);
    expect("maybe\tbroken\tprog\n", 2, &["table.tsv: line 2"]);
}
