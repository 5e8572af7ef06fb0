//! A user's working folder, and the commands that run in it.
#![allow(dead_code)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub const KOPSC: &str = env!("CARGO_BIN_EXE_kopsc");

pub const HEADERS: &str = "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>\n";

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[derive(Debug, PartialEq)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Self { status: output.status.code().unwrap(), out, err }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no `{text}` in {self:?}");
        self
    }
}

/// A user's working folder.
pub struct Project(pub TempDir);

impl Project {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn copy(&self, from: &str, to: &str) -> &Self {
        self.write(to, self.read(from))
    }

    /// Makes `STEM.c` and `STEM.o`.
    pub fn build(&self, stem: &str, source: &str) -> &Self {
        let (c, object) = (format!("{stem}.c"), format!("{stem}.o"));
        self.write(&c, [HEADERS, source].concat());
        let headers = format!("-I/usr/include/{}-linux-gnu", std::env::consts::ARCH);
        let mut clang = self.command("clang-19");
        Ran::of(clang.args(["--target=bpf", "-O2", "-g", &headers, "-c", &c, "-o", &object]))
            .exits(0);
        self
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path());
        command
    }

    /// Runs kopsc with arguments that hold no spaces.
    pub fn run(&self, line: &str) -> Ran {
        self.run_in("", line)
    }

    pub fn run_in(&self, folder: &str, line: &str) -> Ran {
        Ran::of(Command::new(KOPSC).current_dir(self.path(folder)).args(line.split_whitespace()))
    }
}
