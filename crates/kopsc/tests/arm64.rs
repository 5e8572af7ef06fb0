//! What compiling for ARM64 must do that no comparison of results shows.

use kopsc::{Arch, CompileError, Cpu, Emit, Level, Object, Options};
use kopsc_platform::Profile;

const LEVELS: [Level; 2] = [Level::Direct, Level::Optimised];

fn object(text: &str) -> Object {
    Object::from_text("test", &text.replace(';', "\n")).unwrap()
}

/// The atomic instructions and barriers of a program, in order.
fn atomics(cpu: &str, level: Level, operation: &str) -> String {
    let object = object(&format!(
        ".data word 0000000000000000; lddw %r6, value word; mov %r0, 1; mov %r1, 2; \
         lock {operation} [%r6+0], %r1; add %r0, %r1; exit"
    ));
    let options = Options::new(Cpu::named(Arch::Aarch64, cpu).unwrap(), level);
    let (proof, profile) = (kopsc::verify(&object).unwrap(), Profile::built_in(Arch::Aarch64));
    let text = kopsc::compile(&proof, "a", &options, &profile, Emit::Asm).unwrap();
    let starts = ["ldx", "ldax", "stx", "stlx", "ldadd", "stadd", "swp", "cas", "dmb"];
    let text = String::from_utf8(text).unwrap();
    let mnemonics = text.lines().filter_map(|line| line.split_whitespace().next());
    let mut found =
        Vec::from_iter(mnemonics.filter(|word| starts.iter().any(|s| word.starts_with(s))));
    // LLVM may copy a barrier into both ways out of a loop.
    found.dedup();
    found.join(" ")
}

/// These are the sequences of Linux's own atomic operations.
#[test]
fn an_atomic_operation_is_a_full_barrier_if_it_has_a_result() {
    let sequences = [
        ("add", "ldxr stxr", &["stadd", "ldadd"][..]),
        ("fetch add", "ldxr stlxr dmb", &["ldaddal"]),
        ("xchg", "ldxr stlxr dmb", &["swpal"]),
        ("cmpxchg", "ldxr stlxr dmb", &["casal"]),
    ];
    for (operation, exclusive, single) in sequences {
        for level in LEVELS {
            let found = atomics("generic", level, operation);
            assert_eq!(found, exclusive, "{operation} at {level:?}");
            let found = atomics("neoverse-n1", level, operation);
            assert!(single.contains(&&*found), "{operation} at {level:?}: {found}");
        }
    }
}

#[test]
fn an_atomic_operation_that_would_fault_on_a_tries_value_is_refused() {
    let is_refused = |arch, map: &str, width: &str, level| {
        let object = object(&format!(
            ".map m {map} value=8 max=4 flags=1; mov %r2, %r10; add %r2, -24; lddw %r1, map m; \
             call map_lookup_elem; jeq %r0, 0, exit; mov %r1, 1; lock add{width} [%r0+0], %r1; \
             mov %r0, 0; exit"
        ));
        let options = Options::new(Cpu::baseline(arch), level);
        match kopsc::codegen(&kopsc::verify(&object).unwrap(), &options) {
            Err(CompileError::Misaligned { insn: 7, .. }) => true,
            other => other.map(|_| false).unwrap(),
        }
    };
    let cases = [
        ("lpm_trie key=8", "", true),
        ("lpm_trie key=8", "32", false),
        ("lpm_trie key=10", "32", true),
        ("lpm_trie key=20", "", false),
        ("hash key=8", "", false),
    ];
    for (map, width, is_misaligned) in cases {
        for level in LEVELS {
            assert_eq!(
                is_refused(Arch::Aarch64, map, width, level),
                is_misaligned,
                "{map} {width}"
            );
            assert!(!is_refused(Arch::X86_64, map, width, level));
        }
    }
}

/// With every register taken, LLVM would like to use the two that the contract keeps.
#[test]
fn a_function_that_calls_nothing_passes_the_audit_under_pressure() {
    let each = |line: &dyn Fn(usize) -> String| (1..=40).map(line).collect::<String>();
    let saves = each(&|n| format!("ldxdw %r0, [%r6+0]; stxdw [%r10-{}], %r0;", n * 8));
    let stores = each(&|n| format!("ldxdw %r0, [%r10-{}]; stxdw [%r6+0], %r0;", n * 8));
    let object = object(&format!(
        ".data word 0000000000000000; lddw %r6, value word; {saves} {stores} exit"
    ));
    let options = Options::new(Cpu::baseline(Arch::Aarch64), Level::Optimised);
    let compiled = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap();
    assert!(compiled.native.text.len() > 4 * 80);
}

/// LLVM aligns functions as the CPU likes, and would use what else the CPU has.
#[test]
fn the_code_for_every_cpu_passes_the_audit() {
    let spin = "call get_prandom_u32; ".repeat(60);
    let object = object(&format!("call local a; call local a; exit; a:; {spin} exit"));
    let proof = kopsc::verify(&object).unwrap();
    for cpu in Cpu::all(Arch::Aarch64) {
        let compiled = kopsc::codegen(&proof, &Options::new(cpu, Level::Optimised)).unwrap();
        assert_eq!((compiled.native.functions.len(), compiled.cpu_features.len()), (2, 0));
    }
}

#[test]
fn code_for_another_machine_is_not_run() {
    let other = Arch::ALL.into_iter().find(|&arch| Arch::HOST != Some(arch)).unwrap();
    let mut kopsc = std::process::Command::new(env!("CARGO_BIN_EXE_kopsc"));
    let output = kopsc.args(["run", "prog.o", "--target", other.name()]).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.contains(&format!("code for {other} cannot run on this machine")), "{error}");
    assert_eq!(output.status.code(), Some(2));
}

/// A kernel of which only the architecture is known.
#[derive(Debug)]
struct Bare(Arch);

impl kopsc_elf::Kernel for Bare {
    fn types(&self) -> Option<&kopsc_btf::Btf> {
        None
    }

    fn arch(&self) -> Option<Arch> {
        Some(self.0)
    }
}

fn probe(arch: Arch, section: &str, load: &str, offset: u32) -> Object {
    let text = format!(".section {section}; {load} %r0, [%r1+{offset}]; exit");
    Object { kernel: kopsc_elf::KernelLink::new(std::sync::Arc::new(Bare(arch))), ..object(&text) }
}

#[test]
fn a_probe_sees_the_registers_of_its_kernel() {
    for (arch, registers, sampled) in [(Arch::X86_64, 168, 168), (Arch::Aarch64, 336, 272)] {
        let accepts = |section, load, at| kopsc::verify(&probe(arch, section, load, at)).is_ok();
        assert!(accepts("kprobe", "ldxb", registers - 1) && !accepts("kprobe", "ldxb", registers));
        assert!(
            accepts("perf_event", "ldxw", sampled) && !accepts("perf_event", "ldxw", sampled - 8)
        );
        assert!(!accepts("perf_event", "ldxdw", sampled + 16));
    }
}

#[test]
fn a_probe_is_compiled_only_for_the_architecture_that_it_was_verified_for() {
    for (verified, target) in Arch::ALL.into_iter().flat_map(|a| Arch::ALL.map(|b| (a, b))) {
        let object = probe(verified, "kprobe", "ldxdw", 160);
        let options = Options::new(Cpu::baseline(target), Level::Direct);
        match kopsc::codegen(&kopsc::verify(&object).unwrap(), &options) {
            Err(CompileError::OtherRegisters { .. }) => assert_ne!(verified, target),
            other => assert!(other.is_ok() && verified == target),
        }
    }
}
