//! Reports and exit statuses.

use std::process::Command;

use kopsc::{Arch, Level};
use serde_json::{Value, json};

use super::{compile, fixture, text};

const HOST: Arch = Arch::HOST.unwrap();

/// A fixture's module for one of its programs.
fn module(name: &str, program: &str, arch: Arch, level: Level) -> Vec<u8> {
    let mut object = kopsc::read_object(&fixture(name)).unwrap();
    object.programs.retain(|it| it.name == program);
    compile(&object, arch, level)
}

/// The exit status and the standard output.
fn audit(module: &[u8], name: &str, flags: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("prog.ko"), module).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_kopsc"));
    command.current_dir(&folder).args(["audit", "prog.ko", "--against"]).arg(fixture(name));
    let output = command.args(flags).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// The exit status, the verdict, and the report on the entry.
fn audit_json(module: &[u8], name: &str, program: &str) -> (i32, Value, Value) {
    let (status, out) = audit(module, name, &["--program", program, "--format", "json"]);
    let report: Value = serde_json::from_str(&out).unwrap();
    (status, report["verdict"].clone(), report["equivalence"]["functions"][0].clone())
}

#[test]
fn each_proven_function_is_named() {
    let module = module("equivalence/shapes.c", "calls", Arch::Aarch64, Level::Direct);
    let (status, out) = audit(&module, "equivalence/shapes.c", &["--program", "calls"]);
    assert!(out.ends_with("proven: calls\nproven: mix in calls\nprog.ko: audit passed\n"), "{out}");
    assert_eq!(status, 0);
}

#[test]
fn a_proof_with_a_heap_says_what_it_leaves_out() {
    let module = module("equivalence/heap.c", "counts", HOST, Level::Direct);
    let (status, out) = audit(&module, "equivalence/heap.c", &[]);
    assert!(out.contains("proven: counts, on runs that are not cancelled\n"), "{out}");
    assert_eq!(status, 0);
}

#[test]
fn what_has_no_model_is_tested_and_never_called_proven() {
    let module = module("equivalence/maps.c", "walk", HOST, Level::Direct);
    let (status, verdict, function) = audit_json(&module, "equivalence/maps.c", "walk");
    assert_eq!((status, verdict, &function["verdict"]), (0, json!("passed"), &json!("tested")));
    assert_eq!(function["obstacle"]["cause"], "unsupported");
    assert_eq!(function["test"]["reached"], function["test"]["instructions"]);
    let out = audit(&module, "equivalence/maps.c", &["--program", "walk"]).1;
    assert!(
        out.contains("tested: walk\n  not proven: the prover has no model for a callback"),
        "{out}"
    );
}

#[test]
fn what_cannot_be_run_either_is_inconclusive() {
    let module = module("equivalence/maps.c", "unrunnable", HOST, Level::Direct);
    let (status, verdict, function) = audit_json(&module, "equivalence/maps.c", "unrunnable");
    assert_eq!(
        (status, verdict, &function["verdict"]),
        (1, json!("inconclusive"), &json!("unchecked"))
    );
    assert!(function["untested"].as_str().unwrap().contains("no context"), "{function}");
}

#[test]
fn a_run_that_differs_fails_the_audit() {
    let mut module = module("equivalence/shapes.c", "calls", HOST, Level::Optimised);
    assert_eq!(audit_json(&module, "equivalence/shapes.c", "calls").0, 0);
    // A part of the factor: an immediate, or the field of a `movk`.
    let part: &[u8] = if HOST == Arch::X86_64 { &[0xb9, 0x79, 0x37] } else { &[0xc6, 0xf3, 0xf2] };
    let code = text(&module);
    let at = memchr::memmem::find(&module[code.clone()], part).unwrap();
    module[code][at] ^= 1;
    let (status, verdict, function) = audit_json(&module, "equivalence/shapes.c", "calls");
    assert_eq!((status, verdict, &function["verdict"]), (1, json!("failed"), &json!("differs")));
    assert_eq!(function["difference"]["message"], "the interpreter has another packet");
}

#[test]
fn another_object_is_named_as_such() {
    let module = module("equivalence/maps.c", "arrays", HOST, Level::Direct);
    let flags = ["--program", "arrays", "-G", "packets=1"];
    let (status, out) = audit(&module, "equivalence/maps.c", &flags);
    assert!(out.contains("not made of this object: the map `.bss` is not the same"), "{out}");
    assert_eq!(status, 1);
}
