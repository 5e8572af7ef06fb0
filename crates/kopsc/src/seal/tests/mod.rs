//! Sealing, on bodies that are written in assembly for both targets from one [`script`].

mod audit;
mod model;
mod run;
mod script;

use kopsc_elf::Native;
use kopsc_platform::cancel::Release;
use kopsc_platform::{Arch, Cpu};

use self::script::Op::*;
use self::script::{Program, assemble, gates};
use super::seal;

/// Faults and polls at several depths, in functions that the body and nested callbacks share, while
/// slots of every kind are held.
fn elaborate() -> Program {
    let body = vec![
        Spoil(0),
        Touch,
        Hold(1),
        Call(3),
        Deeper(32, vec![Hold(3), Call(3), Poll, Deeper(208, vec![Call(4), Touch])]),
        Hold(0),
        Walk(0),
        Owe { slot: 4, is_lost: true },
        Hold(2),
        Poll,
        Call(3),
    ];
    let outer = vec![Spoil(1), Deeper(16, vec![Touch, Walk(1), Call(4)]), Poll];
    let inner = vec![Spoil(2), Call(3), Touch];
    let middle = vec![Spoil(3), Touch, Deeper(48, vec![Call(4)]), Call(4)];
    let leaf = vec![Spoil(4), Poll, Deeper(16, vec![Touch])];
    let slots = [&Release::PLAIN[..], &[Release::Debt, Release::Debt]].concat();
    let functions = vec![body, outer, inner, middle, leaf];
    Program { functions, callbacks: 2, slots, on_cancel: true }
}

fn sealed(programs: &[Program], may_fault: bool, cpu: Cpu) -> Native {
    seal(assemble(programs, cpu.arch()), &gates(programs), may_fault, cpu).unwrap()
}

/// The instructions of a function, as `--emit asm` has them.
fn listing(native: &Native, function: &str) -> Vec<String> {
    let text = crate::inspect::assembly(native);
    let lines = text.lines().skip_while(|line| *line != format!("{function}:"));
    let lines = lines.filter_map(|line| line.strip_prefix('\t'));
    lines.take_while(|line| !line.starts_with(".size")).map(String::from).collect()
}

#[test]
fn a_gate_does_only_what_its_body_needs() {
    let check = |ops, arch, expected: &str| {
        let native = sealed(&[Program::of(vec![ops])], true, Cpu::baseline(arch));
        let lines = listing(&native, "kops_0_p");
        let stems = lines.iter().map(|line| line.split(".L").next().unwrap().trim_end());
        let expected = Vec::from_iter(expected.split("; "));
        assert_eq!(Vec::from_iter(stems.take(expected.len())), expected);
    };
    let x86 = |ops, middle| {
        let start = "endbr64; mov kops.control0(%rip), %rax; mov (%rax), %rax; test %rax, %rax; js";
        check(ops, Arch::X86_64, &format!("{start}; {middle}; jmp __x86_return_thunk"));
    };
    x86(vec![Touch], "call kops_0_f.0");
    x86(vec![Spoil(5), Touch], "push %r13; call kops_0_f.0; pop %r13");
    x86(
        vec![Spoil(0), Poll],
        "push %rbx; push %r13; sub $0x10, %rsp; push $0; push $0; push %rax; mov %rsp, %r13; \
         call kops_0_f.0; add $0x28, %rsp; pop %r13; pop %rbx",
    );
    let arm64 = |ops, record| {
        let expected = format!(
            "paciasp; stp x29, x30, [sp, #-0x50]!; mov x29, sp; adrp x16, kops.control0; \
             ldr x16, [x16, :lo12:kops.control0]; ldr x16, [x16]; tbnz x16, #0x3f,; \
             stp x19, x28, [sp, #0x10]; {record}add x28, sp, #0x20; bl kops_0_f.0; \
             ldp x19, x28, [sp, #0x10]; ldp x29, x30, [sp], #0x50; autiasp; ret"
        );
        check(ops, Arch::Aarch64, &expected);
    };
    arm64(vec![Spoil(0), Touch], "");
    arm64(vec![Spoil(0), Poll], "stp x16, xzr, [sp, #0x20]; str xzr, [sp, #0x30]; ");
}

#[test]
fn the_same_input_gives_the_same_code() {
    for cpu in Arch::ALL.map(Cpu::baseline) {
        let (bodies, gates) = (assemble(&[elaborate()], cpu.arch()), gates(&[elaborate()]));
        let [one, other] = [(); 2].map(|()| seal(bodies.clone(), &gates, true, cpu).unwrap());
        assert!(one == other);
        assert!(one.functions.iter().all(|function| function.program() == Some(0)));
        assert!(one.origins.is_sorted_by_key(|origin| origin.offset));
        assert!(seal(bodies.clone(), &[], true, cpu).unwrap() == bodies);
    }
}

/// Each of 8 functions calls the next from 40 depths, which makes 40⁸ chains.
#[test]
fn pads_grow_with_the_calls_and_not_with_the_chains() {
    let calls = |next| Vec::from_iter((1..=40).map(|depth| Deeper(16 * depth, vec![Call(next)])));
    let functions = (1..=8).map(calls).chain([vec![Touch, Poll]]).collect();
    let native = sealed(&[Program::of(functions)], true, Cpu::default());
    kopsc_audit::audit(&native).unwrap();
    let pads = native.functions.iter().find(|function| function.name == "kops_0_p.pads");
    assert!(pads.unwrap().size < 8 * 40 * 32);
}

#[test]
fn the_stack_counts_the_gate_the_poll_and_chains_through_callbacks() {
    let stack = |program: &Program, arch| {
        let native = sealed(std::slice::from_ref(program), true, Cpu::baseline(arch));
        kopsc_audit::audit(&native).unwrap().stack["p0"]
    };
    let functions = vec![vec![Deeper(64, vec![Walk(0)])], vec![Deeper(256, vec![Poll])]];
    let program = Program { callbacks: 1, ..Program::of(functions) };
    // Each has a return address: the gate with r13 and the record, the body, the callback's gate with
    // r13 and the record's address, its body, and the poll.
    assert_eq!(stack(&program, Arch::X86_64), 5 * 8 + (8 + 40) + 64 + 16 + 256 + 9 * 8);
    // Each has a frame record, and both gates save x28.
    assert_eq!(stack(&program, Arch::Aarch64), 5 * 16 + (8 + 40) + 64 + 16 + 256 + 18 * 8);
}

#[test]
fn the_assembly_text_unwinds_as_the_code_does() {
    let mut program = elaborate();
    program.slots.fill(Release::Socket);
    program.functions[0].retain(|op| !matches!(op, Owe { .. }));
    for arch in Arch::ALL {
        let native = sealed(std::slice::from_ref(&program), false, Cpu::baseline(arch));
        let again = script::read(&crate::inspect::assembly(&native), arch, 1);
        assert_eq!(kopsc_audit::audit(&again).unwrap(), kopsc_audit::audit(&native).unwrap());
    }
}

#[test]
fn bodies_that_break_the_contract_are_refused() {
    let (programs, cpu) = ([elaborate()], Cpu::default());
    let bodies = assemble(&programs, cpu.arch());
    let error = |change: fn(&mut kopsc_platform::cancel::Gate)| {
        let mut gates = gates(&programs);
        change(&mut gates[0]);
        let error = seal(bodies.clone(), &gates, true, cpu).unwrap_err().to_string();
        error
            .strip_prefix("internal error: the machine code cannot be sealed: ")
            .unwrap()
            .to_owned()
    };
    assert_eq!(error(|gate| gate.body = "gone".into()), "it has no function `gone`");
    assert_eq!(error(|gate| gate.callbacks.truncate(1)), "it has no callback 1");
    assert_eq!(
        error(|gate| gate.program = 1),
        "`kops_0_f.4` is behind the gate of another program"
    );
    assert_eq!(
        error(|gate| gate.on_cancel = Some("kops_0_f.3".into())),
        "`kops_0_f.3` reaches a pad, and has no gate"
    );
}
