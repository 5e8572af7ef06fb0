//! The rules that need the values of registers, on code that clang assembles. Those for code behind
//! a gate are tested on whole modules, in `crates/kopsc/tests/audit`.

use std::collections::HashMap;
use std::process::Command;

use kopsc_audit::{Evidence, Heap, audit_values};
use kopsc_elf::Native;
use kopsc_isa::MapId;
use kopsc_platform::{Arch, Export, Import};

const HEAP: Heap = Heap { storage: Import::Storage(MapId(0)), span: 1 << 32 };
const CALLERS_FRAME: &str = "writes its caller's frame";
const NOT_RESTORED: &str = "returns without having restored a register";

/// Of an entry with this code between its landing pad and its return.
fn follow(arch: Arch, body: &str) -> Result<Evidence, &'static str> {
    let (first, last) = match arch {
        Arch::X86_64 => (".intel_syntax noprefix; endbr64", "jmp __x86_return_thunk"),
        Arch::Aarch64 => ("bti c", "ret"),
    };
    let body = body.replace("HEAP", &HEAP.storage.to_string());
    let source = format!(".type f, @function\nf: {first}; {body}; {last}\n.size f, . - f\n");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.s"), source).unwrap();
    let mut clang = Command::new("clang-19");
    clang.current_dir(&folder).args([&format!("--target={arch}-linux"), "-c", "a.s"]);
    assert!(clang.status().expect("clang-19 is installed").success());
    let object = std::fs::read(folder.path().join("a.o")).unwrap();
    let imports = [Export::ReturnThunk, Export::Memset].map(Import::Export);
    let (imports, entries) =
        (imports.into_iter().chain([HEAP.storage]), [("f".into(), "prog".into())]);
    let native = Native::from_object(&object, imports, &HashMap::from(entries)).unwrap();
    audit_values(&native, Some(HEAP)).map(|it| it.1).map_err(|violation| violation.problem)
}

#[test]
fn saved_registers_come_back_from_where_they_were_kept() {
    let kept = [
        (
            Arch::X86_64,
            "push rbx; push r12; xor ebx, ebx; mov r12, rdi; call memset; pop r12; pop rbx",
        ),
        (Arch::X86_64, "mov rax, rbx; xor ebx, ebx; mov rbx, rax"),
        (Arch::Aarch64, "stp x19, x20, [sp, -16]!; mov x19, 1; mov w20, 2; ldp x19, x20, [sp], 16"),
    ];
    for (arch, body) in kept {
        assert_eq!(follow(arch, body), Ok(Evidence::default()), "{body}");
    }
    let lost = [
        (Arch::X86_64, "test edi, edi; je 1f; mov bl, 1; 1:"),
        (Arch::X86_64, "push rbx; push r12; pop rbx; pop r12"),
        (Arch::X86_64, "mov rax, rbx; xor ebx, ebx; call memset; mov rbx, rax"),
        (Arch::X86_64, "push rbx; mov byte ptr [rsp+7], 0; pop rbx"),
        (Arch::X86_64, "push rbx; push rax; mov rdi, rsp; mov ecx, 2; rep stosq; pop rax; pop rbx"),
        (Arch::X86_64, "xchg rax, rbp"),
        (Arch::Aarch64, "str w19, [sp, -16]!; ldr w19, [sp], 16"),
        (Arch::Aarch64, "stp x19, x20, [sp, -16]!; ldp x20, x19, [sp], 16"),
        (Arch::Aarch64, "ldr x0, [x21], 8"),
    ];
    for (arch, body) in lost {
        assert_eq!(follow(arch, body), Err(NOT_RESTORED), "{body}");
    }
}

#[test]
fn no_store_reaches_the_return_address() {
    let bodies = [
        (Arch::X86_64, "mov [rsp], rdi"),
        (Arch::X86_64, "push rax; lea rcx, [rsp+4]; mov [rcx], rdi; pop rax"),
        (Arch::Aarch64, "add x1, sp, 8; str x0, [x1]"),
    ];
    for (arch, body) in bodies {
        assert_eq!(follow(arch, body), Err(CALLERS_FRAME), "{body}");
    }
}

/// Stores with a known index, and the harm that each does. A branch may take the place of `SKIP`.
const INDEXED: [(Arch, &str, &str); 5] = [
    (Arch::X86_64, "push rbx; SKIP; mov ecx, 1; mov [rsp+8*rcx], rax; 1: pop rbx", CALLERS_FRAME),
    (Arch::X86_64, "push rbx; SKIP; mov ecx, 0; mov [rsp+8*rcx], rax; 1: pop rbx", NOT_RESTORED),
    (Arch::Aarch64, "SKIP; mov x1, 1; str x0, [sp, x1, lsl 3]; 1:", CALLERS_FRAME),
    (
        Arch::Aarch64,
        "str x19, [sp, -16]!; SKIP; mov x1, 8; add x1, sp, x1; str x0, [x1, -8]; 1: ldr x19, [sp], 16",
        NOT_RESTORED,
    ),
    (
        Arch::Aarch64,
        "paciasp; stp x29, x30, [sp, -16]!; SKIP; mov x1, 8; str x0, [sp, x1]
        1: ldp x29, x30, [sp], 16; autiasp",
        NOT_RESTORED,
    ),
];

/// A conditional branch, but for its label.
fn branch(arch: Arch) -> &'static str {
    if arch == Arch::X86_64 { "test edi, edi; je" } else { "cbz x0," }
}

#[test]
fn a_known_index_gives_a_fixed_place_on_every_run() {
    for (arch, body, problem) in INDEXED {
        for before in ["nop".into(), format!("{} 2f; nop; 2:", branch(arch))] {
            assert_eq!(follow(arch, &body.replace("SKIP", &before)), Err(problem), "{body}");
        }
    }
}

#[test]
fn it_needs_a_claim_where_a_branch_or_a_loop_may_keep_runs_away() {
    for (arch, body, _) in INDEXED {
        for before in [format!("{} 1f", branch(arch)), format!("2: {} 2b", branch(arch))] {
            let evidence = follow(arch, &body.replace("SKIP", &before)).unwrap();
            assert_eq!(evidence.dead_stores.len(), 1, "{body}");
            assert_eq!(evidence.dead_stores, evidence.claims.pointer_stores, "{body}");
        }
    }
    let harmless = "push rax; test edi, edi; je 1f; mov ecx, 0; mov [rsp+rcx], rax; 1: pop rax";
    assert!(follow(Arch::X86_64, harmless).unwrap().dead_stores.is_empty());
}

#[test]
fn a_choice_between_equal_places_is_that_place() {
    let bodies = [
        (Arch::X86_64, "mov rcx, rsp; mov rdx, rsp; cmove rcx, rdx; mov [rcx], rdi"),
        (Arch::Aarch64, "mov x1, sp; mov x2, sp; csel x1, x1, x2, eq; str x0, [x1]"),
    ];
    for (arch, body) in bodies {
        let body = format!("{} 1f; {body}; 1:", branch(arch));
        assert_eq!(follow(arch, &body), Err(CALLERS_FRAME), "{body}");
    }
}

#[test]
fn each_access_outside_the_frame_needs_a_claim() {
    let body =
        "mov eax, [rdi]; add [rsi], eax; push rax; mov [rsp+rdx], al; mov ecx, [rsp]; pop rax";
    let claims = follow(Arch::X86_64, body).unwrap().claims;
    assert_eq!((claims.pointer_loads, claims.pointer_stores), (vec![4, 6], vec![6, 9]));
    let cell = "adrp x1, HEAP; ldr x2, [x1, :lo12:HEAP]; ldr x2, [x0, :lo12:HEAP]";
    assert_eq!(follow(Arch::Aarch64, cell).unwrap().claims.pointer_loads, [12]);
}

#[test]
fn a_heap_access_needs_an_exception_entry_on_whichever_path_it_is_one() {
    let bodies = [
        (Arch::X86_64, "mov rax, [rip+HEAP]; mov edi, edi; mov eax, [rax+rdi]"),
        (Arch::X86_64, "test esi, esi; je 1f; add rdi, [rip+HEAP]; 1: mov eax, [rdi]"),
        (
            Arch::Aarch64,
            "adrp x1, HEAP; ldr x1, [x1, :lo12:HEAP]; csel x0, x0, x1, eq; ldr x0, [x0]",
        ),
    ];
    for (arch, body) in bodies {
        assert_eq!(follow(arch, body), Err("may fault, yet has no exception entry"), "{body}");
    }
}

#[test]
fn each_nest_of_loops_needs_a_claim() {
    let body = "1: nop; 2: cbz x0, 2b; cbz x1, 1b; b 4f; 3: nop; b 5f; 4: nop; cbz x2, 3b; b 6f; 5: b 4b; 6:";
    let loops = follow(Arch::Aarch64, body).unwrap().claims.loops;
    assert_eq!(loops, [vec![(4, 16)], vec![(20, 36), (40, 44)]]);
}
