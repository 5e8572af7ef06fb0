//! Idioms as machine code: it passes the audit, and does what the interpreter does.
//!
//! `KOPSC_COUNT` is how many programs to try on each target.

use kopsc::{Arch, Cpu, Idiom, Level, Object, Options};
use kopsc_generator::{Family, Style};
use kopsc_isa::RegSet;
use kopsc_lower::direct::{Block, End, Op, Plan, Routine, Step};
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
        let (text, options) = (Family::Idioms.program(seed, Style::Plain), options(arch, seed));
        let object = Object::from_text("generated.s", &text).unwrap();
        let inputs = Vec::from_iter((0..6).map(|run| Family::Idioms.input(&object, seed, run)));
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

#[test]
fn every_emit_passes_the_audit() {
    for (arch, newer) in [(Arch::X86_64, "znver4"), (Arch::Aarch64, "neoverse-n1")] {
        let cpus = [Cpu::baseline(arch), Cpu::named(arch, newer).unwrap()];
        for (cpu, idiom) in cpus.into_iter().flat_map(|cpu| Idiom::ALL.map(|idiom| (cpu, idiom))) {
            let emitted = idiom.samples().into_iter().filter(|einsn| einsn.has_emit(cpu));
            let steps = emitted
                .map(|einsn| Step { op: Op::EInsn(einsn), origin: None, live: RegSet::ALL })
                .collect();
            let block =
                Block { steps, end: End::Return, end_origin: None, depth: 0, starts_loop: false };
            let routine = Routine {
                symbol: idiom.name().into(),
                entry_of: Some("prog".into()),
                from_c: true,
                frame: 0,
                saved: RegSet::NONE,
                is_leaf: true,
                blocks: vec![block].into(),
            };
            let plan = Plan { routines: vec![routine], rodata: Vec::new() };
            let native = match arch {
                Arch::X86_64 => kopsc_jit_x86::compile(&plan, cpu),
                Arch::Aarch64 => kopsc_jit_arm64::compile(&plan, cpu).unwrap(),
            };
            assert_eq!(kopsc_audit::audit(&native).err(), None, "{}", cpu.name());
        }
    }
}

#[test]
fn a_prefetch_is_emitted_and_changes_nothing() {
    let text = ".map large array key=4 value=512 max=2048
        ldxw %r2, [%r1+16]; stxw [%r10-4], %r2; mov %r2, %r10; add %r2, -4; lddw %r1, map large
        call map_lookup_elem; mov %r6, %r0; jeq %r6, 0, +3; call get_smp_processor_id
        stw [%r6+256], 7; ldxdw %r0, [%r6+256]; exit";
    let object = Object::from_text("test", &text.replace(';', "\n")).unwrap();
    let (verified, inputs) = (kopsc::verify(&object).unwrap(), [Input::packet([0; 64])]);
    let expected = interpret(&object, &inputs).unwrap();
    for (arch, mnemonic) in [(Arch::X86_64, "prefetcht0"), (Arch::Aarch64, "prfm")] {
        for level in [Level::Direct, Level::Optimised] {
            let mut options = Options::new(Cpu::baseline(arch), level);
            options.einsn = "prefetch".parse().unwrap();
            let profile = kopsc_platform::Profile::built_in(arch);
            let text =
                kopsc::compile(&verified, "test", &options, &profile, kopsc::Emit::Asm).unwrap();
            assert!(String::from_utf8_lossy(&text).contains(mnemonic), "{arch}, {level:?}");
            let native = kopsc::codegen(&verified, &options).unwrap().native;
            // SAFETY: the code is that of a verified object, for these layouts and any CPU.
            #[allow(unsafe_code)]
            let actual = unsafe { execute(&object, &native, &options.layouts, &inputs) };
            assert!(actual.unwrap() == expected, "{arch}, {level:?}");
        }
    }
}
