//! `kopsc audit --against`: what is proven, what is only tested, and that damage is never proven.

mod command;
mod damage;
mod generated;
mod points;
mod unwinding;

use std::ops::Range;
use std::path::{Path, PathBuf};

use goblin::elf::Elf;
use kopsc::equivalence::{self, Cause, Equivalence, Standing};
use kopsc::{Arch, Cpu, Emit, Level, Object, Options};
use kopsc_audit::audit_module;
use kopsc_elf::Heap;
use kopsc_platform::Profile;
use kopsc_platform::stub::Needs;
use kopsc_smt::equal::Pair;

const TARGETS: [Arch; 2] = [Arch::X86_64, Arch::Aarch64];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

/// A `;` parts instructions.
fn assemble(text: &str) -> Object {
    Object::from_text("prog", &text.replace(';', "\n")).unwrap()
}

fn compile_with(object: &Object, options: &Options) -> Vec<u8> {
    let (verified, profile) =
        (kopsc::verify(object).unwrap(), Profile::built_in(options.cpu.arch()));
    kopsc::compile(&verified, "prog", options, &profile, Emit::Ko).unwrap()
}

fn compile(object: &Object, arch: Arch, level: Level) -> Vec<u8> {
    compile_with(object, &Options::new(Cpu::baseline(arch), level))
}

fn prove(module: &[u8], object: &Object) -> Equivalence {
    let (audited, verified) = (audit_module(module).unwrap(), kopsc::verify(object).unwrap());
    equivalence::prove(module, &audited, &verified).unwrap()
}

/// Where a module's file has its code.
fn text(module: &[u8]) -> Range<usize> {
    let elf = Elf::parse(module).unwrap();
    let mut headers = elf.section_headers.iter();
    let header = headers.find(|header| elf.shdr_strtab.get_at(header.sh_name) == Some(".text"));
    header.unwrap().file_range().unwrap()
}

#[test]
fn direct_code_is_proven_with_any_cpu_and_idioms() {
    for name in [
        "equivalence/shapes.c",
        "equivalence/maps.c",
        "equivalence/heap.c",
        "equivalence/points.c",
        "einsn/idioms.c",
    ] {
        let object = kopsc::read_object(&fixture(name)).unwrap();
        for arch in TARGETS {
            for (cpu, idioms) in
                [(Cpu::baseline(arch), "auto"), (Cpu::all(arch).last().unwrap(), "all")]
            {
                let mut options = Options::new(cpu, Level::Direct);
                options.einsn = idioms.parse().unwrap();
                let functions = prove(&compile_with(&object, &options), &object).functions;
                assert!(functions.len() >= object.programs.len());
                for function in functions {
                    let has_no_model = ["walk", "unrunnable"].contains(&&*function.program);
                    let cause = function.obstacle.as_ref().map(|obstacle| obstacle.cause);
                    let context = format!("{name}, {arch}, {idioms}: {function:?}");
                    assert_eq!(cause, has_no_model.then_some(Cause::Unsupported), "{context}");
                }
            }
        }
    }
}

#[test]
fn optimised_code_with_few_paths_is_proven() {
    let mut object = kopsc::read_object(&fixture("equivalence/shapes.c")).unwrap();
    object.programs.retain(|program| ["table", "spills"].contains(&&*program.name));
    for arch in TARGETS {
        let functions = prove(&compile(&object, arch, Level::Optimised), &object).functions;
        assert_eq!(functions[0].verdict, Standing::Proven, "{arch}: {functions:?}");
    }
}

#[test]
fn an_atomic_operation_must_keep_its_lock_and_its_barrier() {
    let mut object = kopsc::read_object(&fixture("equivalence/maps.c")).unwrap();
    object.programs.retain(|program| program.name == "atomics");
    // `lock` and `dmb ish` become `nop`.
    let changes: [[&[u8]; 2]; 2] =
        [[&[0xf0, 0x48], &[0x90, 0x48]], [&[0xbf, 0x3b, 0x03, 0xd5], &[0x1f, 0x20, 0x03, 0xd5]]];
    for (arch, [old, new]) in TARGETS.into_iter().zip(changes) {
        let (module, verified) = (compile(&object, arch, Level::Direct), kopsc::verify(&object));
        let mut audited = audit_module(&module).unwrap();
        let at = memchr::memmem::find(&audited.native.text, old).unwrap();
        audited.native.text[at..at + new.len()].copy_from_slice(new);
        let mut report = equivalence::prove(&module, &audited, &verified.unwrap()).unwrap();
        let obstacle = report.functions.remove(0).obstacle.unwrap();
        assert_eq!(obstacle.cause, Cause::Mismatch, "{arch}: {obstacle:?}");
    }
}

/// No module can be made without the kernel's types, so this goes to the prover itself.
#[test]
fn a_load_that_may_fault_needs_its_exception_entry() {
    let object = kopsc::read_object(&fixture("equivalence/probes.c")).unwrap();
    let program = &kopsc_verifier::verify(&object, &object.programs[0]).unwrap();
    for arch in TARGETS {
        let options = Options::new(Cpu::baseline(arch), Level::Direct);
        let mut native = kopsc::codegen(&kopsc::verify(&object).unwrap(), &options).unwrap().native;
        let is_proven = |native: &_| {
            let (starts, layouts) = (&vec![Some(0)].into(), &options.layouts);
            let needs = &kopsc_lower::needs(program);
            let pair = Pair { program, index: 0, native, starts, layouts, needs, is_direct: true };
            kopsc_smt::equal::prove(&pair).unwrap()[0].obstacle.is_none()
        };
        assert!(is_proven(&native), "{arch}");
        native.faults.pop().unwrap();
        assert!(!is_proven(&native), "{arch}");
    }
}

#[test]
fn a_stub_must_make_the_tail_calls_that_are_asked_for() {
    let mut object = kopsc::read_object(&fixture("equivalence/maps.c")).unwrap();
    object.programs.retain(|program| program.name == "tail_calls");
    let (module, verified) = (compile(&object, TARGETS[0], Level::Direct), kopsc::verify(&object));
    let changes: [fn(&mut Needs); 2] = [|it| it.tail_calls.reverse(), |it| it.state_bytes -= 8];
    for change in changes {
        let mut audited = audit_module(&module).unwrap();
        change(&mut audited.description.programs[0].needs);
        let mut report = equivalence::prove(&module, &audited, verified.as_ref().unwrap()).unwrap();
        assert!(report.functions.remove(0).obstacle.unwrap().message.starts_with("its stub"));
    }
}

#[test]
fn the_heap_must_be_the_objects_and_start_as_it_does() {
    let mut object = kopsc::read_object(&fixture("equivalence/points.c")).unwrap();
    object.programs.retain(|program| program.name == "locks");
    let changes: [fn(&mut Heap); 5] = [
        |it| *it.contents.last_mut().unwrap().1.last_mut().unwrap() ^= 2,
        |it| it.contents.last_mut().unwrap().0 += 8,
        |it| it.fixed.end += 1 << 16,
        |it| it.address *= 2,
        |it| it.globals[0].offset += 8,
    ];
    for arch in TARGETS {
        let module = compile(&object, arch, Level::Direct);
        assert!(prove(&module, &object).is_complete(), "{arch}");
        for change in changes {
            let mut other = object.clone();
            change(other.heap.as_mut().unwrap());
            let foreign = prove(&module, &other).foreign;
            assert!(foreign.is_some_and(|it| it.starts_with("the heap `")), "{arch}");
        }
    }
}

/// Each row is a program, and one that differs from it in a way that few inputs show.
#[test]
fn the_code_of_a_near_twin_is_not_proven() {
    let tail = "mov %r1, %r6; lddw %r2, map stages; mov %r3, 1; call tail_call";
    let maps = ".data words 0000000000000000; .map stages prog_array key=4 value=4 max=2";
    let packet = "mov %r6, %r1; ldxw %r2, [%r1+4]; ldxw %r1, [%r1+0]; mov %r3, %r1; add %r3, 32; mov %r0, 1; jgt %r3, %r2, out";
    let twins = [
        ("ldxw %r3, [%r1+0]; jne %r3, @, out; mov %r0, 2", ["0x12345678", "0x12345679"]),
        ("ldxdw %r3, [%r1+0]; @ %r3, 77, out; mov %r0, 2", ["jgt", "jge"]),
        ("mov %r3, 0; again:; add %r3, 1; jlt %r3, @, again; stxdw [%r1+0], %r3", ["5000", "5001"]),
        // The load sees the store only if the index is 0.
        (
            "ldxb %r3, [%r1+9]; and %r3, 7; add %r3, %r1; @; stxb [%r1+20], %r4",
            ["stb [%r3+0], 5; ldxb %r4, [%r1+0]", "ldxb %r4, [%r1+0]; stb [%r3+0], 5"],
        ),
        (
            "ldxb %r3, [%r1+9]; and %r3, 7; add %r3, %r1; @",
            ["stb [%r3+0], 5; stb [%r1+0], 6", "stb [%r1+0], 6; stb [%r3+0], 5"],
        ),
        ("call get_prandom_u32; @; mov %r0, 2", ["call get_prandom_u32", "mov %r0, 0"]),
        (
            "ldxb %r3, [%r1+0]; mov %r0, 0; again:; may_goto out; add %r0, @; jne %r0, %r3, again",
            ["1", "3"],
        ),
        (
            "lddw %r2, value words+0; ldxdw %r3, [%r1+0]; @ [%r2+0], %r3; add %r0, %r3",
            ["lock xchg", "lock cmpxchg"],
        ),
        (
            "lddw %r2, value words+0; ldxdw %r3, [%r1+0]; mov %r0, @; lock cmpxchg [%r2+0], %r3",
            ["5", "6"],
        ),
        ("lddw %r2, value words+0; ldxdw %r0, [%r1+0]; lock fetch @ [%r2+0], %r0", ["or", "xor"]),
        // An atomic operation on the stack is a barrier too, and no load may sink past it.
        (
            "lddw %r2, value words+0; stdw [%r10-8], 0; @; mov %r0, %r4",
            [
                "ldxdw %r4, [%r2+0]; lock fetch add [%r10-8], %r0",
                "lock fetch add [%r10-8], %r0; ldxdw %r4, [%r2+0]",
            ],
        ),
        // These differ only after a tail call that has failed.
        (
            "ldxb %r7, [%r1+0]; ldxb %r8, [%r1+1]; TAIL; @; mov %r0, %r7",
            ["sub %r7, %r8", "add %r7, %r8"],
        ),
        ("ldxb %r7, [%r1+0]; ldxb %r8, [%r1+1]; TAIL; mov %r0, @", ["%r7", "%r8"]),
    ];
    for (body, holes) in twins {
        let filled = |it| body.replace('@', it).replace("TAIL", tail);
        let [own, twin] =
            holes.map(|it| assemble(&format!("{maps}; {packet}; {}; out:; exit", filled(it))));
        for arch in TARGETS {
            for level in [Level::Direct, Level::Optimised] {
                let module = compile(&own, arch, level);
                let is_proven =
                    |object| prove(&module, object).functions[0].verdict == Standing::Proven;
                assert!(is_proven(&own) || level != Level::Direct, "{arch}: {body}");
                assert!(!is_proven(&twin), "{arch}, {level:?}: {body}");
            }
        }
    }
}
