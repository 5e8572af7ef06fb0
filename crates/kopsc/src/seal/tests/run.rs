//! Runs sealed scripts, cancels each at every point, and compares what the host sees with the model.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use kopsc_elf::Native;
use kopsc_platform::cancel::Release;
use kopsc_platform::{Arch, Cpu};

use super::script::Op::{self, *};
use super::script::Program;
use super::{elaborate, model, sealed};

/// What `host.c` must know of the code. Offsets count from the first entry.
fn header(native: &Native, programs: usize) -> String {
    let mut text = String::from("#define PROGRAMS(each)");
    (0..programs).for_each(|number| write!(text, " each({number})").unwrap());
    text += "\n#define FAULTS";
    let base = i64::from(native.entry("p0").unwrap().offset);
    for fault in &native.faults {
        let [from, to] = [fault.offset, fault.fixup].map(|offset| i64::from(offset) - base);
        write!(text, " {{{from}, {to}}},").unwrap();
    }
    text + "\n"
}

fn output(command: &mut Command) -> String {
    let output = command.output().expect("`make test` installs the tools");
    let [out, error] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(
        output.status.success(),
        "{}: {error}{}",
        output.status,
        out.lines().last().unwrap_or("")
    );
    out.into()
}

fn check_on(programs: &[Program], cpu: Cpu) {
    let (native, arch) = (sealed(programs, true, cpu), cpu.arch());
    kopsc_audit::audit(&native).unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("code.o"), kopsc_elf::write_object(&native)).unwrap();
    std::fs::write(folder.path().join("code.h"), header(&native, programs.len())).unwrap();
    let host = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/seal/host.c");
    let mut gcc = Command::new(format!("{arch}-linux-gnu-gcc"));
    gcc.current_dir(&folder).args(["-Wall", "-Wextra", "-Werror", "-static", "-I.", "code.o"]);
    output(gcc.arg(host));
    let path = folder.path().join("a.out");
    // That processor checks signed return addresses.
    let mut qemu = Command::new(format!("qemu-{arch}"));
    let seen = match (Arch::HOST == Some(arch), arch) {
        (true, _) => output(&mut Command::new(path)),
        (_, Arch::Aarch64) => output(qemu.args(["-cpu", "max,pauth-impdef=on"]).arg(path)),
        (_, Arch::X86_64) => output(qemu.arg(path)),
    };
    let mut seen = seen.lines();
    for program in programs {
        for line in model::traces(program) {
            assert_eq!(seen.next(), Some(&*line), "{}: {program:?}", cpu.name());
        }
    }
    assert_eq!(seen.next(), None);
}

fn check(programs: &[Program]) {
    let with_lse = Cpu::named(Arch::Aarch64, "neoverse-n1").unwrap();
    for cpu in [Cpu::baseline(Arch::X86_64), Cpu::baseline(Arch::Aarch64), with_lse] {
        check_on(programs, cpu);
    }
}

#[test]
fn every_point_unwinds_to_its_gate() {
    let without_record = Program::of(vec![vec![Spoil(5), Touch, Call(1)], vec![Spoil(0), Touch]]);
    let never_cancelled = Program::of(vec![vec![Spoil(1)]]);
    let never_returns = Program::of(vec![vec![Deeper(16, vec![Call(1)])], vec![Touch, Cancel]]);
    let idle_callback = vec![vec![Walk(0), Touch], vec![Spoil(2)]];
    // Only what nothing reaches has a poll, a cancellation or a callback.
    let unreached = vec![vec![Touch], vec![Poll], vec![Poll, Walk(0), Cancel]];
    let [idle_callback, unreached] =
        [idle_callback, unreached].map(|it| Program { callbacks: 1, ..Program::of(it) });
    // No pair of registers reaches all of this record.
    let slots = [[Release::Socket; 70], [Release::Debt; 70]].concat();
    let large = vec![vec![Touch, Hold(0), Hold(69), Hold(139), Poll]];
    let large = Program { slots, ..Program::of(large) };
    check(&[
        elaborate(),
        without_record,
        never_cancelled,
        never_returns,
        idle_callback,
        unreached,
        large,
    ]);
}

/// A function refers only to later ones.
fn random_ops(rng: &mut Rng, program: &Program, function: usize, nesting: u32) -> Vec<Op> {
    let (bodies, count) = (1 + program.callbacks, program.functions.len());
    let op = |_| match rng.u32(..20) {
        0..3 => Touch,
        3..5 => Poll,
        5 if rng.u32(..8) == 0 => Cancel,
        6..10 if function + 1 < count => Call(rng.usize(bodies.max(function + 1)..count)),
        10..13 if function + 1 < bodies => Walk(rng.usize(function..program.callbacks)),
        13..16 if nesting < 2 => {
            Deeper(16 * rng.u32(1..12), random_ops(rng, program, function, nesting + 1))
        }
        16..18 if !program.slots.is_empty() => Hold(rng.usize(..program.slots.len())),
        _ => Spoil(rng.usize(..5)),
    };
    (0..4 - nesting).map(op).collect()
}

#[test]
fn random_programs_unwind_from_every_point() {
    let random = |seed| {
        let mut rng = Rng::with_seed(seed);
        let (callbacks, on_cancel) = (rng.usize(..3), rng.bool());
        let slots = Release::PLAIN.into_iter().filter(|_| rng.bool()).collect();
        let functions = vec![Vec::new(); callbacks + rng.usize(2..6)];
        let mut program = Program { functions, callbacks, slots, on_cancel };
        for function in 0..program.functions.len() {
            program.functions[function] = random_ops(&mut rng, &program, function, 0);
        }
        program
    };
    check(&Vec::from_iter((0..150).map(random)));
}
