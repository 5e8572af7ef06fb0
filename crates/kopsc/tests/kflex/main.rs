//! The headers in `include/`, and the data structures in `examples/` that are built on them.

#![allow(unsafe_code)]

mod allocator;
mod cancelled;
mod headers;
mod requests;
mod structures;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kopsc::{Arch, Cpu, Level, Object, Options};
use kopsc_elf::Native;
use kopsc_runner::{Input, Outcome, Setup};
use kopsc_runtime::{Image, Machine};

const XDP_PASS: u64 = 2;
const XDP_TX: u64 = 3;
const CLANG: &str = "clang-19 --target=bpf -O2 -g";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|e| panic!("{command:?}: {e}; see `make test`"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A compiler and its flags, with `include/` on the path and every warning an error.
fn compiler(build: &str, source: &str, output: &Path) -> Command {
    let mut words = build.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["-Wall", "-Wextra", "-Werror", "-I"]).arg(repository("include"));
    command.args(["-idirafter", &format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH)]);
    command.arg(repository(source)).arg("-o").arg(output);
    command
}

fn object(build: &str, source: &str) -> Object {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.o");
    succeed(compiler(build, source, &path).arg("-c"));
    Object::read(&fs::read(path).unwrap()).unwrap_or_else(|e| panic!("{build} {source}: {e}"))
}

/// The code for both targets at both levels, each with a name.
fn every_native(object: &Object) -> Vec<(String, Native)> {
    let verified = kopsc::verify(object).unwrap_or_else(|refusal| panic!("{refusal}"));
    let build = |arch, level| {
        let compiled = kopsc::codegen(&verified, &Options::new(Cpu::baseline(arch), level));
        (format!("{arch} at {level:?}"), compiled.unwrap().native)
    };
    let levels = |arch| [Level::Direct, Level::Optimised].map(|level| build(arch, level));
    Arch::ALL.into_iter().flat_map(levels).collect()
}

/// The packets that the interpreter sends back, once both levels on both targets have sent the same.
fn replies(object: &Object, packets: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let inputs = Vec::from_iter(packets.into_iter().map(Input::packet));
    let sent = |outcomes: Vec<Outcome>, engine: &str| {
        let all_sent = outcomes.iter().all(|it| (it.result, it.leaked) == (XDP_TX, 0));
        assert!(all_sent && outcomes.len() == inputs.len(), "{engine}");
        Vec::from_iter(outcomes.into_iter().map(|outcome| outcome.packet.0))
    };
    let expected = sent(kopsc_runner::interpret(object, &inputs).unwrap(), "the interpreter");
    let layouts = Options::default().layouts;
    for (engine, code) in every_native(object) {
        // SAFETY: the compiler made this code for this object, these layouts and any CPU.
        let outcomes = unsafe { kopsc_runner::execute(object, &code, &layouts, &inputs) };
        let found = sent(outcomes.unwrap(), &engine);
        assert_eq!(found.iter().zip(&expected).position(|(a, b)| a != b), None, "{engine}");
    }
    expected
}

/// A program as native code of this machine, for tests whose packets depend on its replies.
struct Running {
    program: String,
    machine: Machine,
    image: Image,
}

impl Running {
    fn optimised(object: &Object) -> Self {
        let verified = kopsc::verify(object).unwrap_or_else(|refusal| panic!("{refusal}"));
        let options = Options::new(Cpu::baseline(Arch::HOST.unwrap()), Level::Optimised);
        let native = kopsc::codegen(&verified, &options).unwrap().native;
        let mut machine = Machine::new(object).unwrap();
        Setup::default().apply(&mut machine).unwrap();
        // SAFETY: the compiler made this code for this object, the built-in layouts and any CPU.
        let image = unsafe { Image::load(&native, &machine) }.unwrap();
        Self { program: object.programs[0].name.clone(), machine, image }
    }

    fn run(&mut self, packet: &[u8]) -> u64 {
        self.machine.set_packet(packet).unwrap();
        self.image.run(&self.program, &mut self.machine).unwrap()
    }

    fn reply(&mut self, packet: &[u8]) -> &[u8] {
        assert_eq!(self.run(packet), XDP_TX, "{:?}", self.machine.ending());
        self.machine.packet()
    }
}

fn word(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(*bytes[offset..].first_chunk().unwrap())
}
