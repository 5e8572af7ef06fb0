//! Reading and linking objects as people build them, from the C in `fixtures/reader`.

mod command_line;
mod compilers;
mod damage;
mod functions;
mod heap;
mod kernel;
mod maps;
mod only_checked;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kopsc::Object;
use kopsc_elf::Program;
use kopsc_runtime::{Interpreter, Machine};
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/reader").join(name)
}

/// A folder in which a tool turns `in.o` into `out.o`.
struct Build(TempDir);

impl Build {
    fn new(input: &[u8]) -> Self {
        Self(tempfile::tempdir().unwrap()).with("in.o", input)
    }

    fn with(self, name: &str, bytes: &[u8]) -> Self {
        fs::write(self.0.path().join(name), bytes).unwrap();
        self
    }

    fn run(&self, command: &mut Command) -> Vec<u8> {
        let output = command.current_dir(self.0.path()).output();
        let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}; see `make test`"));
        assert!(output.status.success(), "{command:?}: {}", output.stderr.escape_ascii());
        fs::read(self.0.path().join("out.o")).unwrap()
    }

    fn strip(&self, flags: &[&str]) -> Vec<u8> {
        self.run(Command::new("bpf-objcopy").args(flags).args(["in.o", "out.o"]))
    }

    fn link(self, other: &[u8]) -> Vec<u8> {
        let args = ["gen", "object", "out.o", "in.o", "other.o"];
        self.with("other.o", other).run(Command::new("/usr/sbin/bpftool").args(args))
    }

    fn assemble(target: &str, source: &str) -> Vec<u8> {
        let args = ["-target", target, "-c", "in.s", "-o", "out.o"];
        Self::new(&[]).with("in.s", source.as_bytes()).run(Command::new("clang-19").args(args))
    }
}

fn compile(compiler: &str, name: &str, flags: &[&str]) -> Vec<u8> {
    let mut command = Command::new(compiler);
    Build::new(&[]).run(command.args(flags).arg("-c").arg(fixture(name)).args(["-o", "out.o"]))
}

/// The usual build, with more flags.
fn clang(name: &str, flags: &[&str]) -> Vec<u8> {
    compile("clang-19", name, &[&["--target=bpfel", "-O2", "-g"], flags].concat())
}

fn kernel_types() -> kopsc_btf::Btf {
    Object::read(&clang("kernel.c", &[])).unwrap().types
}

fn program<'a>(object: &'a Object, name: &str) -> &'a Program {
    object.programs.iter().find(|program| program.name == name).unwrap()
}

/// Why parts of a program could not be linked, or "".
fn unlinked(object: &Object, name: &str) -> String {
    Vec::from_iter(program(object, name).unlinked.values().map(|why| format!("{why:?}"))).concat()
}

/// What a program returns, with fresh maps.
fn result(object: &Object, name: &str) -> u32 {
    let interpreter = Interpreter::new(program(object, name)).unwrap();
    interpreter.run(&mut Machine::new(object).unwrap()).unwrap() as u32
}
