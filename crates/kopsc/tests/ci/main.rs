//! `kopsc check` and `kopsc stat` as a CI job runs them.

mod baseline;
mod config;
mod formats;
mod hooks;
mod hostile;
mod inputs;
mod stat;
mod warnings;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const KOPSC: &str = env!("CARGO_BIN_EXE_kopsc");

const HEADERS: &str = "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\n";

const SAFE: &str = "SEC(\"xdp\") int pass(struct xdp_md *ctx) { return XDP_PASS; }\n";

/// With the headers, it gets K0201 on line 8, and a note on line 7.
const UNSAFE: &str = r#"struct { __uint(type, BPF_MAP_TYPE_HASH); __uint(max_entries, 1);
         __type(key, int); __type(value, int); } seen SEC(".maps");
SEC("xdp") int look(struct xdp_md *ctx) {
    int key = 0;
    int *value = bpf_map_lookup_elem(&seen, &key);
    return *value;
}
"#;

/// With the headers, it gets W0001 on line 5.
const COSTLY: &str = r#"struct { long words[32]; } from, to;
SEC("xdp") int copy(struct xdp_md *ctx) {
    to = from;
    return XDP_PASS;
}
"#;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[derive(Debug, PartialEq)]
struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Self { status: output.status.code().unwrap(), out, err }
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no `{text}` in {self:?}");
        self
    }
}

/// A user's working folder.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn copy(&self, from: &str, to: &str) -> &Self {
        self.write(to, self.read(from))
    }

    /// Makes `STEM.c` and `STEM.o`.
    fn build(&self, stem: &str, source: &str) -> &Self {
        let (c, object) = (format!("{stem}.c"), format!("{stem}.o"));
        self.write(&c, [HEADERS, source].concat());
        let headers = format!("-I/usr/include/{}-linux-gnu", std::env::consts::ARCH);
        let mut clang = self.command("clang-19");
        Ran::of(clang.args(["--target=bpf", "-O2", "-g", &headers, "-c", &c, "-o", &object]))
            .exits(0);
        self
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path());
        command
    }

    /// Runs kopsc with arguments that hold no spaces.
    fn run(&self, line: &str) -> Ran {
        self.run_in("", line)
    }

    fn run_in(&self, folder: &str, line: &str) -> Ran {
        Ran::of(Command::new(KOPSC).current_dir(self.path(folder)).args(line.split_whitespace()))
    }

    /// The paths of the objects that `check` reports on.
    fn checked(&self, line: &str) -> Vec<String> {
        let report = self.run(&format!("check --format=json {line}")).json();
        let objects = report["objects"].as_array().unwrap().iter();
        objects.map(|object| object["path"].as_str().unwrap().into()).collect()
    }
}

/// A text as editors and shells save it.
fn savings(text: &str) -> [Vec<u8>; 5] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    let (little, big) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
    [text.trim_end().into(), text.replace('\n', "\r").into(), marked.into(), little, big]
}
