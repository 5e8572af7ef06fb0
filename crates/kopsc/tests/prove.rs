//! `kopsc prove`, as a user sees it. `kopsc-smt` has the tests of broken emits, and of
//! wrong transfer functions.

use std::process::Command;

use kopsc::{Arch, Idiom};
use kopsc_isa::{AluOp, Cond};
use serde_json::{Value, json};

/// The exit status, standard output and standard error.
fn prove(args: &[&str], z3: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kopsc"));
    command.envs((!z3.is_empty()).then_some(("KOPSC_Z3", z3)));
    let output = command.arg("prove").args(args).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn every_emit_is_proven_on_both_targets() {
    let (status, stdout, stderr) = prove(&["--format=json"], "");
    assert_eq!((status, &*stderr), (0, ""), "{stdout}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(report["version"], 1);
    let mut proofs = report["proofs"].as_array().unwrap().iter();
    for (arch, idiom) in
        Arch::ALL.into_iter().flat_map(|arch| Idiom::ALL.map(|idiom| (arch, idiom)))
    {
        let mut samples = idiom.samples();
        samples.retain(|sample| kopsc::Cpu::all(arch).any(|cpu| sample.has_emit(cpu)));
        let proof = proofs.next().unwrap();
        let fields = ["target", "idiom", "verdict", "samples", "failure"].map(|name| &proof[name]);
        assert_eq!(
            json!(fields),
            json!([arch.name(), idiom.name(), "proven", samples.len(), null])
        );
        assert!(proof["cases"].as_u64().unwrap() > 10 * samples.len() as u64, "{proof}");
    }
    assert_eq!(proofs.next(), None);
}

#[test]
fn the_verifiers_domain_is_proven() {
    let (status, stdout, stderr) = prove(&["--domain", "--format=json"], "");
    assert_eq!((status, &*stderr), (0, ""), "{stdout}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(report["version"], 1);
    let claims = report["claims"].as_array().unwrap();
    for claim in claims {
        assert_eq!(json!([claim["verdict"], claim["failure"]]), json!(["proven", null]));
        assert_ne!(claim["questions"], 0, "{claim}");
    }
    let cases = |name| &claims.iter().find(|claim| claim["name"] == name).unwrap()["cases"];
    assert_eq!(cases("alu"), 2 * AluOp::all().count());
    assert_eq!(cases("refine"), 4 * Cond::all().count());
}

#[test]
fn flags_narrow_it() {
    let (status, stdout, _) = prove(&["--target=aarch64", "--einsn=prefetch,lea"], "");
    let starts: Vec<_> =
        stdout.lines().map(|line| line.split_whitespace().take(3).collect::<Vec<_>>()).collect();
    let expected =
        [["aarch64", "lea", "proven"], ["aarch64", "prefetch", "proven"], ["2", "proven,", "0"]];
    assert_eq!((status, starts), (0, expected.map(Vec::from).into()));
}

#[test]
fn nothing_is_proven_without_z3_or_an_idiom() {
    for (args, z3, cause) in [
        ("--einsn=all", "/nowhere", "cannot open Z3"),
        ("--einsn=none", "", "no idiom"),
        ("--domain", "/nowhere", "cannot open Z3"),
    ] {
        let (status, stdout, stderr) = prove(&[args], z3);
        assert_eq!((status, &*stdout), (2, ""));
        assert!(stderr.contains(cause), "{stderr}");
    }
}
