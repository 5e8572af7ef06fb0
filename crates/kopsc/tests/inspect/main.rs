//! `kopsc dump`, `kopsc diff` and `--emit asm`.
//!
//! Snapshots are of machine code that is stored or written out here, so no compiler changes them.

mod assembly;
mod bpftool;
mod diff;
mod dump;
mod hostile;
mod module;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kopsc::inspect::{Dump, Machine};
use kopsc::{Arch, Cpu, Level, Object, Options};
use serde_json::Value;
use tempfile::TempDir;

const HEADERS: &str = "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\n";

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/inspect").join(path)
}

/// Each level, on each target.
fn back_ends() -> impl Iterator<Item = Options> {
    let levels =
        |arch| [Level::Direct, Level::Optimised].map(|it| Options::new(Cpu::baseline(arch), it));
    Arch::ALL.into_iter().flat_map(levels)
}

fn dump_text(text: &str, options: &Options) -> Dump {
    Dump::of_object(&Object::from_text("prog.s", text).unwrap(), options).unwrap()
}

fn code(dump: &Dump) -> Vec<&Machine> {
    dump.programs.iter().flat_map(|program| program.code()).collect()
}

#[derive(Debug)]
struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// It exits 2, and says only this.
    #[track_caller]
    fn fails_with(self, cause: &str) {
        let is_one_error = self.err.starts_with("error: ") && self.err.lines().count() == 1;
        assert!(self.status == 2 && self.out.is_empty() && is_one_error, "{self:?}");
        assert!(self.err.contains(cause), "{self:?}");
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A folder to work in.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `count.o`.
    fn with_count() -> Self {
        let project = Self::new();
        project.build("count", &fs::read_to_string(fixture("count.c")).unwrap());
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes `NAME.c`, and compiles it to `NAME.o`.
    fn build(&self, name: &str, source: &str) {
        let [c, o] = ["c", "o"].map(|extension| format!("{name}.{extension}"));
        fs::write(self.path(&c), format!("{HEADERS}{source}")).unwrap();
        let headers = format!("-idirafter/usr/include/{}-linux-gnu", std::env::consts::ARCH);
        let flags = ["--target=bpfel", "-mcpu=v3", "-O2", "-g", "-w", &headers, "-c", &c, "-o", &o];
        self.run("clang-19", &flags).exits(0);
    }

    fn run(&self, program: &str, args: &[&str]) -> Ran {
        let output = Command::new(program).current_dir(&self.0).args(args).output().expect(program);
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ran { status: output.status.code().expect("no signal"), out, err }
    }

    /// `line` is split as a shell would.
    fn kopsc(&self, line: &str) -> Ran {
        let words = shlex::split(line).unwrap();
        self.run(env!("CARGO_BIN_EXE_kopsc"), &Vec::from_iter(words.iter().map(String::as_str)))
    }
}
