//! The recognizer's generated programs as machine code: each does what it does in the interpreter.
//!
//! `KOPSC_COUNT` is how many programs to try on each target.

#[path = "../../recognizer/tests/recognize/generated/mod.rs"]
mod generated;

use kopsc::{Arch, Cpu, Level, Object, Options};
use kopsc_runner::{Input, execute, interpret};

/// The seed picks the policy and the level, and on this machine's architecture the CPU.
fn options(arch: Arch, seed: u64) -> Options {
    let native = Cpu::named(arch, Cpu::NATIVE).ok().filter(|_| seed % 4 >= 2);
    let level = if seed % 9 == 8 { Level::Optimised } else { Level::Direct };
    let mut options = Options::new(native.unwrap_or(Cpu::baseline(arch)), level);
    options.einsn = if seed.is_multiple_of(2) { "auto" } else { "all" }.parse().unwrap();
    options
}

fn compare(arch: Arch, default_count: u64) {
    let count = std::env::var("KOPSC_COUNT").map_or(default_count, |text| text.parse().unwrap());
    for seed in 0..count {
        let (text, options) = (generated::generate(seed), options(arch, seed));
        let object = Object::from_text("generated.s", &text).unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        let packet = |mask: u8| Input::packet(Vec::from_iter((0..128).map(|_| rng.u8(..) & mask)));
        let inputs = [0xff, 0xff, 0xff, 0x81, 0x21, 1].map(packet);
        let compiled = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options);
        let compiled = compiled.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        // SAFETY: the code is that of a verified object, for these layouts and a CPU that is here.
        #[allow(unsafe_code)]
        let actual = unsafe { execute(&object, &compiled.native, &options.layouts, &inputs) };
        let expected = interpret(&object, &inputs).unwrap();
        assert!(actual.unwrap() == expected, "seed {seed} differs on {arch}:\n{text}");
    }
}

#[test]
fn on_x86_64() {
    compare(Arch::X86_64, 300);
}

#[test]
fn on_arm64() {
    compare(Arch::Aarch64, 45);
}
