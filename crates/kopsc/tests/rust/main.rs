//! Programs in Rust, and the traps and recursion that they share with C, under `kopsc run`.

#![cfg(target_arch = "x86_64")]

mod cache;
mod foreign;
mod language;
mod unwinding;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

const LEVELS: [&str; 3] = ["-O0", "-O1", "-O2"];
const PASS: u64 = 2;
const TX: u64 = 3;

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// Builds a package, and gives one of its objects.
fn object(package: &str, name: &str) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(root().join("scripts/bpf-cargo"));
    cargo.env("CARGO_TARGET_DIR", target).arg(root().join(package));
    let output = cargo.args(["build", "--release", "--quiet"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    target.join("bpf/bpfel-unknown-none/release").join(name)
}

fn kopsc(command: &str, input: &Path, flags: &[&str]) -> Output {
    let mut kopsc = Command::new(env!("CARGO_BIN_EXE_kopsc"));
    kopsc.arg(command).arg(input).args(flags).output().unwrap()
}

/// What became of a packet.
#[derive(Debug, PartialEq)]
enum Outcome {
    Returned(u64, Vec<u8>),
    /// The cause, the name of the file, and the line.
    Cancelled(String, String, u64),
}

/// No run may leak.
fn run(input: &Path, flags: &[&str], packets: &[Vec<u8>]) -> Vec<Outcome> {
    let mut capture = [0xa1b2_c3d4, 0x4_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
    for packet in packets {
        let size = packet.len() as u32;
        capture.extend([0, 0, size, size].map(u32::to_le_bytes).concat().iter().chain(packet));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, capture).unwrap();
    let own = ["--time-limit", "5s", "--on-cancel", "continue", "--format", "json", "--pcap"];
    let output = kopsc("run", input, &[flags, &own, &[file.path().to_str().unwrap()]].concat());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let runs = report["runs"].as_array().filter(|runs| runs.len() == packets.len());
    let runs = runs.unwrap_or_else(|| panic!("{flags:?}: {output:?}"));
    let outcome = |run: &Value| {
        assert_eq!(run["leaked"], 0, "{run}");
        let (verdict, text) =
            (run["return"].as_u64().unwrap(), |it: &Value| it.as_str().unwrap().to_owned());
        if run["cancelled"] == false {
            return Outcome::Returned(verdict, hex::decode(text(&run["packet"])).unwrap());
        }
        let how = &run["cancellation"];
        assert_eq!(verdict, PASS);
        Outcome::Cancelled(
            text(&how["cause"]),
            name_of(&text(&how["file"])),
            how["line"].as_u64().unwrap(),
        )
    };
    runs.iter().map(outcome).collect()
}

fn name_of(path: &str) -> String {
    path.rsplit('/').next().unwrap().into()
}

/// A cancellation at the line of a file that has this text.
fn cancelled(cause: &str, path: &str, text: &str) -> Outcome {
    let source = fs::read_to_string(root().join(path)).unwrap();
    let line = source.lines().position(|line| line.contains(text)).unwrap() + 1;
    Outcome::Cancelled(cause.into(), name_of(path), line as u64)
}
