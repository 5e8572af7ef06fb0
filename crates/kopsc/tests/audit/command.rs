//! Reports and exit statuses.

use std::process::Command;

use kopsc::{Arch, Level};
use serde_json::{Value, json};

use super::{assemble, compile, replaced, section};

/// The exit status, the standard output and the standard error.
fn audit(module: &[u8], flags: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("prog.ko"), module).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_kopsc"));
    let output = command.current_dir(&folder).args(["audit", "prog.ko"]).args(flags).output();
    let output = output.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn audit_json(module: &[u8], status: i32) -> Value {
    let ran = audit(module, &["--format", "json"]);
    assert_eq!((ran.0, &*ran.2), (status, ""));
    serde_json::from_str(&ran.1).unwrap()
}

fn module() -> Vec<u8> {
    compile(&assemble("ldxw %r0, [%r1+0]; and %r0, 1; exit"), Arch::X86_64, Level::Direct)
}

#[test]
fn a_module_that_passes_is_described_signed_or_not() {
    let module = [&module()[..], b"~Module signature appended~\n"].concat();
    let (status, out, err) = audit(&module, &[]);
    assert_eq!((status, &*err), (0, ""));
    assert!(
        out.contains("stack: 8 bytes in ") && out.ends_with("prog.ko: audit passed\n"),
        "{out}"
    );
    let report = audit_json(&module, 0);
    assert_eq!((&report["verdict"], &report["violation"]), (&json!("passed"), &Value::Null));
    assert_eq!(report["module"]["code_bytes"], section(&module, ".text").len());
    assert_eq!(report["module"]["entries"][0]["stack_bytes"], 8);
}

#[test]
fn what_is_shown_and_what_is_claimed_are_counted() {
    let object = assemble(
        ".heap; .global play 64; ldxw %r0, [%r1+0]; ldxw %r2, [%r1+4]; sub %r2, %r0; mov %r3, 0
        count:; add %r3, 1; jlt %r3, 9, count
        walk:; ldxdw %r2, [%r2+0]; jne %r2, 0, walk; mov %r0, %r3; exit",
    );
    let module = compile(&object, Arch::X86_64, Level::Direct);
    let report = &audit_json(&module, 0)["module"];
    assert_eq!(report["shown"], json!({"confined_accesses": 1, "polls": 1, "slots": 0}));
    let claimed = json!({"pointers": 2, "probes": 0, "bounded": 0, "spilled": 0, "loops": 1, "slot_stores": 0});
    assert_eq!(report["claimed"], claimed);
    let words = "word:\n  accesses through a verified pointer: 2\n  bounded loops: 1\n";
    assert!(audit(&module, &[]).1.contains(words));
    for (claim, problem) in [("pointer_loads", "neither confined nor"), ("loops", "is in a cycle")]
    {
        let claims = section(&module, ".kops.claims");
        let mut json: Value = serde_json::from_slice(&module[claims.clone()]).unwrap();
        json[claim] = json!([]);
        let mut silent = module.clone();
        let text = format!("{:1$}", json.to_string(), claims.len());
        silent[claims].copy_from_slice(text.as_bytes());
        let (status, out, _) = audit(&silent, &[]);
        assert!(status == 1 && out.contains(problem), "{out}");
    }
}

#[test]
fn a_violation_is_named_and_exits_1() {
    let mut module = module();
    let text = section(&module, ".text");
    module[text][..4].fill(0x90);
    let (status, out, err) = audit(&module, &[]);
    assert_eq!((status, &*err), (1, ""));
    assert!(
        out.ends_with("+0x0 is an entry without a landing pad\nprog.ko: audit failed\n"),
        "{out}"
    );
    let report = audit_json(&module, 1);
    assert_eq!((&report["verdict"], &report["module"]), (&json!("failed"), &Value::Null));
    assert_eq!(report["violation"]["problem"], "is an entry without a landing pad");
}

#[test]
fn a_name_in_the_file_stays_text() {
    let (status, out, _) = audit(&replaced(&module(), ".modinfo", "\x1b[2J\nabc"), &[]);
    assert_eq!(status, 1);
    assert!(out.starts_with("error: \\u{1b}[2J\\nabc+0x0 is no section that"), "{out}");
}

#[test]
fn what_cannot_be_audited_exits_2() {
    let module = module();
    let mut later = module.clone();
    later[section(&module, ".kops.claims")][..12].copy_from_slice(b"{\"version\":2");
    let cases = [
        (&b"text"[..], "is not a module that kopsc wrote"),
        (&module[..module.len() / 2], "the module is damaged"),
        (&replaced(&module, ".kops.claims", ".kops.others"), "`.kops.claims` is missing"),
        (&later, "has version 2, and only version 1 is known"),
    ];
    for (bytes, cause) in cases {
        let (status, out, err) = audit(bytes, &[]);
        assert_eq!((status, &*out), (2, ""));
        assert!(err.starts_with("error: prog.ko: ") && err.contains(cause), "{err}");
    }
}
