//! Reports and `kopsc explain`, as a user sees them.

mod advice;
mod lines;
mod pages;
mod paths;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A folder to build and check programs in.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes `prog.c`, and compiles it to `prog.o`.
    fn build(&self, source: &str, flags: &[&str]) {
        fs::write(self.path("prog.c"), source).unwrap();
        self.clang(&[flags, &["prog.c", "-o", "prog.o"]].concat());
    }

    fn clang(&self, args: &[&str]) {
        let mut clang = Command::new("clang-19");
        clang.args(["-target", "bpfel", "-mcpu=v3", "-O2", "-g", "-Werror", "-c"]);
        clang.arg(format!("-idirafter/usr/include/{}-linux-gnu", std::env::consts::ARCH));
        clang.arg("-I").arg(repository("include"));
        clang.arg(format!("-ffile-prefix-map={}=/include", repository("include").display()));
        let output =
            clang.arg("-fdebug-compilation-dir=.").args(args).current_dir(&self.0).output();
        let output = output.expect("these tests need clang-19");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// The exit status, standard output and standard error.
    fn kopsc(&self, args: &[&str]) -> (i32, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kopsc"));
        let output = command.current_dir(&self.0).args(args).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), stdout, stderr)
    }
}
