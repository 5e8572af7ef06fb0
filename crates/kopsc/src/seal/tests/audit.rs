//! The audit must refuse sealed code that is broken in any one way.

use std::ops::Range;

use kopsc_elf::{Instruction, Native};
use kopsc_platform::{Arch, Cpu};

use super::script::{self, Program, assemble};
use super::{elaborate, sealed};

const GATE: &str = "kops_0_p";
const CALLBACK: &str = "kops_0_f.1.gate";
const PADS: &str = "kops_0_p.pads";
const POLL: &str = "kops_0_p.poll";

const NOT_RESTORED: &str = "returns without having restored a register";
const UNBALANCED: &str = "returns with its stack unbalanced";
const NO_ENTRY: &str = "may fault, yet has no exception entry";
const WRONG_POINT: &str = "unwinds with another point than its own";
const FOREIGN: &str = "is reached from behind a gate that is not its own";

/// Two programs with the same frames.
#[derive(Clone)]
struct Code(Native);

impl Code {
    fn new(arch: Arch) -> Self {
        let native = sealed(
            &[elaborate(), Program { on_cancel: false, ..elaborate() }],
            true,
            Cpu::baseline(arch),
        );
        kopsc_audit::audit(&native).unwrap();
        Self(native)
    }

    fn instructions(&self, function: &str) -> Vec<Instruction> {
        let function = self.0.functions.iter().find(|it| it.name == function).unwrap();
        let code = &self.0.text[function.offset as usize..][..function.size as usize];
        match self.0.arch {
            Arch::X86_64 => kopsc_jit_x86::text::disassemble(code, function.offset, &[]),
            Arch::Aarch64 => kopsc_jit_arm64::text::disassemble(code, function.offset, &[]),
        }
    }

    /// The bytes of each instruction that starts so.
    fn find(&self, function: &str, start: &str) -> Vec<Range<u32>> {
        let found = self.instructions(function).into_iter().filter(|it| it.text.starts_with(start));
        let found = Vec::from_iter(found.map(|it| it.offset..it.offset + it.size));
        assert!(!found.is_empty(), "{function} has no `{start}`");
        found
    }

    fn problem(&self, change: impl FnOnce(&mut Native)) -> &'static str {
        let mut native = self.0.clone();
        change(&mut native);
        kopsc_audit::audit(&native).map_or_else(|violation| violation.problem, |_| "none")
    }

    /// With `code` and no-ops in the place of an instruction.
    fn problem_with(&self, at: Range<u32>, code: &[u8]) -> &'static str {
        let nop: &[u8] = if self.0.arch == Arch::X86_64 { &[0x90] } else { &[0x1f, 0x20, 3, 0xd5] };
        self.problem(|native| {
            native.relocs.retain(|reloc| !at.contains(&reloc.offset));
            let bytes = code.iter().chain(nop.iter().cycle());
            let place = &mut native.text[at.start as usize..at.end as usize];
            place.iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
        })
    }

    fn first(&self, function: &str, start: &str) -> Range<u32> {
        self.find(function, start).remove(0)
    }

    fn last(&self, function: &str, start: &str) -> Range<u32> {
        self.find(function, start).pop().unwrap()
    }

    fn without(&self, at: Range<u32>) -> &'static str {
        self.problem_with(at, &[])
    }

    /// Each instruction that starts so must be needed.
    fn needs_each(&self, function: &str, start: &str) {
        for at in self.find(function, start) {
            assert_ne!(self.without(at.clone()), "none", "{function}: `{start}` at {at:x?}");
        }
    }
}

#[test]
fn code_that_is_not_sealed_is_refused() {
    for arch in Arch::ALL {
        let violation = kopsc_audit::audit(&assemble(&[elaborate()], arch)).unwrap_err();
        assert_eq!(violation.problem, "refers to a pad, and was not sealed");
    }
}

#[test]
fn exception_entries_are_complete_and_lead_to_their_own_gate() {
    for code in Arch::ALL.map(Code::new) {
        let faults = &code.0.faults;
        for index in 0..faults.len() {
            assert_eq!(code.problem(|native| _ = native.faults.remove(index)), NO_ENTRY);
        }
        let second = code.0.functions.iter().find(|it| it.name == "kops_1_f.0").unwrap().offset;
        let foreign = faults.iter().find(|fault| fault.offset > second).unwrap().fixup;
        assert_eq!(code.problem(|native| native.faults[0].fixup = foreign), FOREIGN);
        let outside = code.problem(|native| native.faults[0].fixup = native.text.len() as u32);
        let expected = match code.0.arch {
            Arch::X86_64 => "is outside the function, yet can be reached",
            Arch::Aarch64 => WRONG_POINT,
        };
        assert_eq!(outside, expected);
        let twice = code.problem(|native| native.faults.insert(0, faults[0]));
        assert_eq!(twice, "has an exception entry out of order");
        let stray = kopsc_elf::FaultSite { offset: 0, ..faults[0] };
        let stray = code.problem(|native| native.faults.insert(0, stray));
        assert_eq!(stray, "has an exception entry, but is no access behind a gate");
    }
}

#[test]
fn only_code_behind_a_gate_escapes() {
    let bodies = [
        (Arch::X86_64, "endbr64; jmp kops_0_other", "jmp __x86_return_thunk"),
        (Arch::Aarch64, "hint 34; b kops_0_other", "ret"),
    ];
    for (arch, entry, other) in bodies {
        let function = |(name, code)| {
            format!(".type {name}, @function; {name}: {code}; .size {name}, . - {name}\n")
        };
        let text = [(GATE, entry), ("kops_0_other", other)].map(function).concat();
        let violation = kopsc_audit::audit(&script::read(&text, arch, 1)).unwrap_err();
        assert_eq!(violation.problem, "leaves its function with no gate below");
    }
}

#[test]
fn a_gate_calls_only_its_body_and_what_changes_the_verdict() {
    let code = Code::new(Arch::X86_64);
    let at = code.last(GATE, "call");
    let calling = |name: &str| {
        let callee = code.0.functions.iter().find(|function| function.name == name).unwrap();
        let distance = callee.offset.wrapping_sub(at.end).to_le_bytes();
        code.problem_with(at.clone(), &[&[0xe8][..], &distance].concat())
    };
    assert_eq!(calling("kops_0_verdict"), "none");
    // That one polls.
    assert_eq!(calling("kops_0_f.4"), "leaves its function with no gate below");
    assert_eq!(calling("kops_1_p"), "calls a gate");
}

#[test]
fn x86_gates_restore_all_that_was_written() {
    let code = Code::new(Arch::X86_64);
    for function in [GATE, CALLBACK] {
        assert_eq!(
            code.without(code.first(function, "endbr64")),
            "is an entry without a landing pad"
        );
        ["push", "pop"].into_iter().for_each(|start| code.needs_each(function, start));
    }
    code.needs_each(GATE, "add $");
    // `pop %rax`.
    assert_eq!(code.problem_with(code.last(GATE, "pop %rbx"), &[0x58]), NOT_RESTORED);
    assert_eq!(code.without(code.last(CALLBACK, "pop %rcx")), NO_ENTRY);
    // `mov $-1, %rbx` in a function behind a callback's gate that does not save it.
    let spoil = code.first("kops_0_f.2", "mov $-1");
    assert_eq!(code.problem_with(spoil, &[0x48, 0xc7, 0xc3, 0xff, 0xff, 0xff, 0xff]), NOT_RESTORED);
    assert_eq!(code.without(code.first(GATE, "mov %rsp, %r13")), "calls a body without its record");
    let one = code.last(CALLBACK, "mov $1");
    assert_eq!(code.without(one), "lets its helper go on after a cancellation");
    let report = code.last("kops_1_p", "call");
    // A jump over it, since a function that lacks it is no gate.
    let skip = code.problem(|native| {
        native.text[report.start as usize - 3..][..3].copy_from_slice(&[0x90, 0xeb, 5]);
    });
    assert_eq!(skip, "returns without reporting the cancellation");
}

#[test]
fn x86_pads_drop_the_frames_of_every_chain() {
    let code = Code::new(Arch::X86_64);
    ["add", "lea", "cmp", "ja"].into_iter().for_each(|start| code.needs_each(PADS, start));
    for at in code.find(PADS, "add") {
        let amount = at.start as usize + 3;
        assert_ne!(code.problem(|native| native.text[amount] ^= 8), "none", "{at:x?}");
    }
    // A return address that is one byte off is taken for the next caller's.
    for at in code.find(PADS, "lea") {
        let earlier = |native: &mut Native| {
            let field = native.text[at.start as usize + 3..].first_chunk_mut().unwrap();
            *field = (i32::from_le_bytes(*field) - 1).to_le_bytes();
        };
        assert_ne!(code.problem(earlier), "none", "{at:x?}");
    }
    let point = code.first(PADS, "mov $");
    assert_eq!(code.problem_with(point.clone(), &[0xeb, 0xfe]), "unwinds without end");
    // `mov $0, %ebx`.
    assert_eq!(code.problem_with(point, &[0xbb, 0, 0, 0, 0]), "is no part of dropping a frame");
    assert_eq!(code.without(code.first(GATE, "add $")), UNBALANCED);
}

#[test]
fn a_poll_keeps_every_register() {
    const CHANGED: &str = "returns from a poll with a register changed";
    let code = Code::new(Arch::X86_64);
    ["push", "pop"].into_iter().for_each(|start| code.needs_each(POLL, start));
    // `pop %rax`.
    assert_eq!(code.problem_with(code.first(POLL, "pop %r11"), &[0x58]), CHANGED);
    let code = Code::new(Arch::Aarch64);
    ["stp", "ldp"].into_iter().for_each(|start| code.needs_each(POLL, start));
    assert_eq!(code.without(code.first(POLL, "ldp x14")), CHANGED);
}

#[test]
fn arm64_gates_restore_all_that_was_written() {
    let code = Code::new(Arch::Aarch64);
    for function in [GATE, CALLBACK] {
        assert_eq!(
            code.without(code.first(function, "paciasp")),
            "is an entry without a landing pad"
        );
        assert_eq!(code.without(code.first(function, "mov x29")), "calls without a frame record");
        ["stp x2", "ldp", "autiasp"].into_iter().for_each(|it| code.needs_each(function, it));
    }
    assert_eq!(code.without(code.last(GATE, "ldp x19")), NOT_RESTORED);
    let unknown = "moves the stack pointer by an unknown amount";
    assert_eq!(code.without(code.first(GATE, "sub x29")), unknown);
    let [x19, x28] = [0x9280_0013_u32, 0x9280_001c].map(u32::to_le_bytes);
    let spoil = code.first("kops_0_f.2", "mov x22");
    assert_eq!(code.problem_with(spoil.clone(), &x19), NOT_RESTORED);
    assert_eq!(code.problem_with(spoil, &x28), "writes x28 behind a gate");
}

#[test]
fn arm64_pads_find_the_innermost_gate() {
    let code = Code::new(Arch::Aarch64);
    for start in ["ldp", "autiasp", "mov sp", "cbz", "str x17"] {
        code.needs_each(PADS, start);
    }
    assert_ne!(code.without(code.first(CALLBACK, "str x29")), "none");
    assert_ne!(code.without(code.first(GATE, "stp xzr, xzr")), "none");
    let outer = "returns without having restored the outer gate";
    assert_eq!(code.without(code.last(CALLBACK, "str x17")), outer);
    assert_eq!(
        code.without(code.first(PADS, "mov w0")),
        "lets its helper go on after a cancellation"
    );
    assert_eq!(code.without(code.first(PADS, "mov w16")), WRONG_POINT);
    let point_end = code.first(PADS, "movk w16").end;
    let endless = code.problem_with(point_end..point_end + 4, &0x1400_0000_u32.to_le_bytes());
    assert_eq!(endless, "unwinds without end");
}
