//! What makes code fast, and that it still does what the interpreter does.
//!
//! `KOPSC_COUNT` is how many programs of a generated kind to try on each target.

mod copies;
mod direct_calls;
mod facts;
mod pieces;

use std::num::NonZero;

use kopsc::{Arch, Cpu, Emit, Level, Object, Options};
use kopsc_elf::Native;
use kopsc_platform::Profile;
use kopsc_runner::{Input, Outcome, execute, interpret};

/// A `;` parts instructions.
fn assemble(text: &str) -> Object {
    Object::from_text("prog", &text.replace(';', "\n")).unwrap()
}

fn count(default: u64) -> u64 {
    std::env::var("KOPSC_COUNT").map_or(default, |text| text.parse().unwrap())
}

fn options(arch: Arch, level: Level) -> Options {
    Options::new(Cpu::baseline(arch), level)
}

fn run(object: &Object, options: &Options, inputs: &[Input]) -> (Native, Vec<Outcome>) {
    let native = kopsc::codegen(&kopsc::verify(object).unwrap(), options).unwrap().native;
    // SAFETY: the code is that of a verified object, for these layouts and a baseline CPU.
    #[allow(unsafe_code)]
    let outcomes = unsafe { execute(object, &native, &options.layouts, inputs) }.unwrap();
    (native, outcomes)
}

/// Holds `-O2` to the interpreter.
fn compare(text: &str, arch: Arch, inputs: &[Input]) -> Native {
    let object = assemble(text);
    let (native, outcomes) = run(&object, &options(arch, Level::Optimised), inputs);
    assert!(outcomes == interpret(&object, inputs).unwrap(), "it differs on {arch}:\n{text}");
    native
}

fn emit(object: &Object, options: &Options, emit: Emit) -> Vec<u8> {
    let profile = Profile::built_in(options.cpu.arch());
    kopsc::compile(&kopsc::verify(object).unwrap(), "prog", options, &profile, emit).unwrap()
}

fn packet(random: &mut fastrand::Rng, size: usize) -> Vec<u8> {
    (0..size).map(|_| random.u8(..)).collect()
}

#[test]
fn the_number_of_threads_changes_no_byte_and_progress_reaches_the_end() {
    let mut object = assemble(
        ".rodata table 0a0b0c0d; ldxw %r2, [%r1+16]; and %r2, 3
        lddw %r1, value table+0; add %r1, %r2; ldxb %r0, [%r1+0]; exit",
    );
    let named =
        |number| kopsc_elf::Program { name: format!("p{number}"), ..object.programs[0].clone() };
    object.programs = (0..5).map(named).collect();
    let (sender, seen) = std::sync::mpsc::channel();
    let mut options = options(Arch::X86_64, Level::Optimised);
    options.progress = kopsc::Progress::new(move |done, all| sender.send((done, all)).unwrap());
    let modules = [1, 4].map(|jobs| {
        options.jobs = NonZero::new(jobs);
        emit(&object, &options, Emit::Ko)
    });
    assert!(modules[0] == modules[1]);
    assert!(seen.try_iter().eq((0..=5).chain(0..=5).map(|done| (done, 5))));
    let native = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
    assert_eq!(native.rodata, [10, 11, 12, 13], "all share one copy");
}
