//! Each rule of the audit for ARM64, on code that clang assembles.

use std::collections::HashMap;
use std::process::Command;

use kopsc_audit::{Report, Violation, audit};
use kopsc_elf::{Native, RelocKind};
use kopsc_isa::MapId;
use kopsc_platform::{Export, Import};

const ENTER: &str = "paciasp; stp x29, x30, [sp, -16]!; mov x29, sp";
const LEAVE: &str = "ldp x29, x30, [sp], 16; autiasp; ret";

/// The functions are `f0`, which is an entry, `f1` and so on.
fn assemble(functions: &[impl AsRef<str>]) -> Native {
    let function = |(index, body): (usize, &str)| {
        format!(".type f{index}, @function\nf{index}: {body}\n.size f{index}, . - f{index}\n")
    };
    let code: String = functions.iter().map(AsRef::as_ref).enumerate().map(function).collect();
    let folder = tempfile::tempdir().unwrap();
    let source = code.replace("ENTER", ENTER).replace("LEAVE", LEAVE);
    let source = format!("{source}.section .rodata\n.balign 8\ntable: .quad 1, 2");
    std::fs::write(folder.path().join("a.s"), source).unwrap();
    let mut clang = Command::new("clang-19");
    clang.current_dir(&folder).args(["--target=aarch64-linux", "-march=armv9-a", "-c", "a.s"]);
    assert!(clang.status().expect("clang-19 is installed").success());
    let object = std::fs::read(folder.path().join("a.o")).unwrap();
    let imports = [Import::Export(Export::Memset), Import::Map(MapId(0))];
    Native::from_object(&object, imports, &HashMap::from([("f0".into(), "prog".into())])).unwrap()
}

fn check(functions: &[&str]) -> Result<Report, Violation> {
    audit(&assemble(functions))
}

/// Each body must have the problem. They are assembled together, and then audited one at a time.
fn refused(problem: &str, bodies: &[&str]) {
    let all = assemble(&[&["bti c; ret"], bodies].concat());
    for (function, body) in all.functions[1..].iter().zip(bodies) {
        let range = function.offset..function.offset + function.size;
        let mut one = Native { functions: vec![function.clone()], ..all.clone() };
        one.relocs.retain(|reloc| range.contains(&reloc.offset));
        one.text.truncate(range.end as usize);
        one.text[..range.start as usize].fill(0);
        assert_eq!(audit(&one).map_err(|violation| violation.problem), Err(problem), "{body}");
    }
}

#[test]
fn the_stack_of_a_chain_of_calls_and_the_features_are_measured() {
    let leaf = "sub sp, sp, 1, lsl 12; stadd x0, [sp]; add sp, sp, 1, lsl 12; ret";
    let middle = "paciasp; sub sp, sp, 48; stp x29, x30, [sp, 16]; add x29, sp, 16; bl f2; \
                  ldp x29, x30, [sp, 16]; add sp, sp, 48; autiasp; ret";
    let report = check(&["ENTER; bl f1; bl memset; LEAVE", middle, leaf]).unwrap();
    assert_eq!(report.stack["prog"], 16 + 48 + 4096);
    assert_eq!(Vec::from_iter(report.cpu_features), ["atomics"]);
}

#[test]
fn what_the_contract_allows_passes() {
    let body = "bti c; cbz x0, 2f; ENTER; str x19, [sp, -32]!; stur x1, [x29, -8]; mov x30, 1; \
        adrp x1, kops.map0; ldr x1, [x1, :lo12:kops.map0]; mrs x2, tpidr_el1; nop; \
        adrp x3, table; ldrsh w4, [x3, :lo12:table+2]; add x3, x3, :lo12:table; \
        1: ldxr x4, [x1]; stlxr w5, x4, [x1]; cbnz w5, 1b; dmb ish; prfm pldl1keep, [x1, 64]; \
        cmp sp, 1; cmn sp, x1; tst x1, 1; and xzr, x1, x2; add x1, sp, 8; ldrb w1, [sp, x2]; \
        ldp x1, x2, [x1]; stp xzr, xzr, [sp, 16]; ldr xzr, [x1], 8; tbz x1, 40, 1b; \
        add x1, x1, :lo12:kops.map0; ldr x19, [sp], 32; LEAVE; 2: ret";
    let report = check(&[body]).unwrap();
    assert_eq!((report.stack["prog"], report.cpu_features.len()), (48, 0));
}

#[test]
fn only_general_instructions_pass() {
    let others = ["fmov d0, x0", "ldr q0, [x0]", "stp d0, d1, [x0]", "add v0.2d, v0.2d, v0.2d"];
    refused("is not a general-purpose instruction", &others);
    let extensions = ["ldtr x0, [x1]", "ldapr x0, [x1]", "crc32b w0, w0, w1", "pacibsp", "isb"];
    refused("is not a general-purpose instruction", &extensions);
    refused("is invalid", &["ptrue p0.b", "ret; .inst -1"]);
    let system = ["mrs x0, sp_el0", "msr tpidr_el1, x0", "msr daifset, 2", "svc 0", "dc zva, x0"];
    refused("is a system instruction", &[&system[..], &["wfi", "bti j"]].concat());
    refused(
        "uses x18, which is the kernel's",
        &["mov x18, 0", "ldr x0, [x18]", "str x0, [x1, x18]"],
    );
    // An assembler refuses to write these.
    let twice = [
        ".inst 0xa9400020 // ldp x0, x0, [x1]",
        ".inst 0xf8408421 // ldr x1, [x1], 8",
        ".inst 0xa9810420 // stp x0, x1, [x1, 16]!",
        ".inst 0xc8017c20 // stxr w1, x0, [x1]",
    ];
    refused("uses one register twice, with an unpredictable result", &twice);
}

#[test]
fn control_stays_in_the_function() {
    let transfers = ["br x0", "blr x0", "ret x1", "retaa", "brk 0", "udf 0"];
    refused("transfers control in a way that kernel code may not", &transfers);
    let escapes = ["nop", "b .-4", "cbz x0, .+8; ret", "b.eq .+64; ret", "tbnz x0, 1, .-8; ret"];
    refused("is outside the function, yet can be reached", &escapes);
    refused("calls into the middle of a function", &["ENTER; bl .+4; LEAVE"]);
    refused("reaches a recursive call", &["1: ENTER; bl 1b; LEAVE"]);
    assert_eq!(check(&["ret"]).unwrap_err().problem, "is an entry without a landing pad");
}

#[test]
fn the_stack_pointer_moves_only_by_constants() {
    let moves = ["mov sp, x0", "add sp, sp, x0", "and sp, x0, -16", "add wsp, wsp, 16"];
    refused("moves the stack pointer by an unknown amount", &moves);
    refused("misaligns the stack", &["sub sp, sp, 8", "str x0, [sp, -8]!"]);
    refused("pops more than was pushed", &["add sp, sp, 16", "ldp x0, x1, [sp], 16"]);
    refused("returns with its stack unbalanced", &["sub sp, sp, 16; ret"]);
    refused(
        "is reached with two different frames",
        &["1: sub sp, sp, 16; b 1b", "1: paciasp; b 1b"],
    );
    refused("uses the red zone", &["stur x0, [sp, -8]", "ENTER; ldurb w0, [x29, -1]"]);
    refused("writes its caller's frame", &["strb w0, [sp]", "sub sp, sp, 16; stp x0, x1, [sp, 8]"]);
}

#[test]
fn the_frame_record_is_kept() {
    let unsigned = "stp x29, x30, [sp, -16]!; bl memset";
    let unlinked = "paciasp; stp x29, x30, [sp, -16]!; bl memset";
    refused("calls without a frame record", &["bl memset", unsigned, unlinked]);
    let frame_pointer = [
        "mov x29, 0",
        "ENTER; add x29, sp, 16",
        "ENTER; ldr x0, [x29], 8",
        "ENTER; swp x0, x29, [x1]",
        "ENTER; sub sp, sp, 16; ldp x29, x30, [sp]",
    ];
    refused("uses x29 as other than the frame pointer", &frame_pointer);
    let link =
        ["mov x30, 0", "paciasp; ldp x0, x30, [x1]", "stxr w30, x0, [x1]", "cas x30, x0, [x1]"];
    refused("destroys the return address", &link);
    let stores = ["ENTER; strb w0, [sp, 15]", "ENTER; sub sp, sp, 16; stur x0, [x29, -7]"];
    refused("overwrites its frame record", &stores);
    refused("pops its frame record", &["ENTER; add sp, sp, 16"]);
    refused("signs the return address twice", &["paciasp; paciasp"]);
    let wrong = ["autiasp", "ENTER; autiasp", "paciasp; sub sp, sp, 16; autiasp"];
    refused("authenticates what was not signed so", &wrong);
    refused("returns before it has restored its return address", &["paciasp; ret"]);
}

#[test]
fn addresses_come_only_from_relocations_that_suit_them() {
    refused("is an `adrp` without a relocation", &[".inst 0x90000000; ret"]);
    refused("takes an address in the code", &["adr x0, .; ret"]);
    refused("takes an address in the code that is no callback's gate", &["adrp x0, f0"]);
    refused("reads the code as data", &["ldr x0, .; ret"]);
    let unsuited = [
        "adrp x0, memset",
        "bl kops.map0",
        "bl memset+4",
        "bl table",
        "add x0, x0, :lo12:memset",
        "add sp, sp, :lo12:table",
        "ldr w0, [x0, :lo12:kops.map0]",
        "str x0, [x0, :lo12:kops.map0]",
    ];
    refused("has a relocation that does not suit it", &unsuited);
    let changed = |change: fn(&mut Native)| {
        let mut native = assemble(&["bti c; adrp x0, table; add x0, x0, :lo12:table; ret"]);
        change(&mut native);
        audit(&native).unwrap_err().problem
    };
    let load = |native: &mut Native| native.relocs[1].kind = RelocKind::LoadLow12 { shift: 0 };
    assert_eq!(changed(load), "has a relocation that does not suit it");
    assert!(changed(|native| native.relocs[1].offset += 1).starts_with("has relocations that"));
    assert_eq!(changed(|native| native.text.push(1)), "is neither one function nor padding");
    assert_eq!(changed(|native| native.functions[0].size += 4), "is not whole instructions");
}
