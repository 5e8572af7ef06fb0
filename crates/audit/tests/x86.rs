//! Each rule of the audit for x86-64, on code that is written out byte by byte.

use kopsc_audit::{Report, Violation, audit};
use kopsc_elf::{FaultSite, Native, NativeFunction, Reloc, RelocKind, Target};
use kopsc_platform::{Export, Import};

/// Each function is hexadecimal, where `return` stands for the jump to the kernel's thunk.
fn assemble(functions: &[&str]) -> Native {
    let mut native = Native::default();
    for (index, words) in functions.iter().enumerate() {
        let offset = native.text.len() as u32;
        for word in words.split_whitespace() {
            if word == "return" {
                let target = Target::Import(Import::Export(Export::ReturnThunk));
                let offset = native.text.len() as u32 + 1;
                native.relocs.push(Reloc {
                    offset,
                    kind: RelocKind::Relative32,
                    target,
                    addend: -4,
                });
            }
            let digits = if word == "return" { "e900000000" } else { word };
            let bytes =
                (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16));
            native.text.extend(bytes.map(Result::unwrap));
        }
        let (name, size) = (format!("f{index}"), native.text.len() as u32 - offset);
        native.functions.push(NativeFunction {
            name,
            offset,
            size,
            entry_of: (index == 0).then(|| "prog".into()),
        });
    }
    native
}

fn check(functions: &[&str]) -> Result<Report, Violation> {
    audit(&assemble(functions))
}

#[test]
fn the_stack_of_a_chain_of_calls_and_the_features_are_measured() {
    // endbr64; push rbx; call f1; pop rbx.  Then: sub rsp, 32; popcnt eax, eax; add rsp, 32.
    let report =
        check(&["f30f1efa 53 e806000000 5b return", "4883ec20 f30fb8c0 4883c420 return"]).unwrap();
    assert_eq!(report.stack["prog"], 8 + 8 + 8 + 32);
    assert_eq!(Vec::from_iter(report.cpu_features), ["popcnt"]);
}

#[test]
fn each_instruction_has_its_frame() {
    // endbr64; push rbx; push rbp; xor ebp, ebp; push rbp; pop rbp; pop rbp; pop rbx; return; int3.
    // Then a body that destroys rbp before it pushes it.
    let frames = check(&["f30f1efa 53 55 31ed 55 5d 5d 5b return cc", "31ed 55 5d return"]);
    let frames = frames.unwrap().frames.into_iter();
    let runs = frames.map(|run| (run.offset, run.frame.map(|it| (it.depth, it.saved_rbp))));
    let (bare, saved) = (|depth| Some((depth, None)), |depth| Some((depth, Some(16))));
    #[rustfmt::skip]
    let expected = [
        (0, bare(0)), (5, bare(8)), (6, saved(16)), (9, saved(24)), (10, saved(16)), (11, bare(8)),
        (12, bare(0)), (17, None), (18, bare(0)), (21, bare(8)), (22, bare(0)),
    ];
    assert_eq!(Vec::from_iter(runs), expected);
}

#[test]
fn a_fence_and_an_epilogue_that_keeps_the_flags_are_allowed() {
    // endbr64; sub rsp, 96; mfence; lea rsp, [rsp+96].
    let report = check(&["f30f1efa 4883ec60 0faef0 488d642460 return"]).unwrap();
    assert_eq!((report.stack["prog"], report.cpu_features.len()), (8 + 96, 0));
}

#[test]
fn code_that_a_kernel_cannot_run_is_refused() {
    let cases = [
        ("0f57c0 return", "is not a general-purpose instruction"),
        ("d9e8 return", "is not a general-purpose instruction"),
        ("fa return", "is invalid or privileged"),
        ("c3", "transfers control in a way that kernel code may not"),
        ("ffe0", "transfers control in a way that kernel code may not"),
        ("ffd0 return", "transfers control in a way that kernel code may not"),
        ("0f0b", "transfers control in a way that kernel code may not"),
        ("fd return", "is a system instruction"),
        ("8ed8 return", "is a system instruction"),
        ("66eb00 return", "is invalid or privileged"),
        ("return 06", "is invalid or privileged"),
        ("eb01 b090 return", "is in the middle of an instruction"),
        ("b8 return 909090", "has a relocation that does not suit it"),
        ("8b0500000000 return", "reads the code as data"),
        ("658b00 return", "uses a segment for other than this CPU's offset"),
        ("90", "is outside the function, yet can be reached"),
        ("53 return", "returns with its stack unbalanced"),
        ("5b return", "pops more than was pushed"),
        ("53 ebfd", "is reached with two depths of stack"),
        ("4883e4f0 return", "moves the stack pointer by an unknown amount"),
        ("48894424f8 return", "uses the red zone"),
        ("e800000000 return", "calls into the middle of a function"),
        ("e8f7ffffff return", "reaches a recursive call"),
    ];
    for (body, problem) in cases {
        assert_eq!(check(&[&format!("f30f1efa {body}")]).unwrap_err().problem, problem, "{body}");
    }
    assert_eq!(check(&["return"]).unwrap_err().problem, "is an entry without a landing pad");
}

#[test]
fn without_a_gate_an_exception_entry_may_only_skip_an_access() {
    // endbr64; mov eax, [rdi]; nop.
    let with_entry = |offset, fixup| {
        let faults = vec![FaultSite { offset, fixup }];
        audit(&Native { faults, ..assemble(&["f30f1efa 8b07 90 return"]) })
            .err()
            .map(|it| it.problem)
    };
    assert_eq!(with_entry(4, 6), None);
    assert_eq!(with_entry(4, 7), Some("leaves its function with no gate below"));
    assert_eq!(with_entry(6, 7), Some("has an exception entry, but is no access behind a gate"));
}
