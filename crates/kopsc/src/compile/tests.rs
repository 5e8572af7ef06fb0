//! What becomes of code that a back end has got wrong, or that the audit cannot follow.

use std::path::Path;

use kopsc_runner::{Input, Setup};

use super::*;
use crate::Object;

const PROLOGUE: &str = ".heap; .global play 64; .map ring ringbuf key=0 value=0 max=4096
    ldxw %r6, [%r1+0]; ldxw %r2, [%r1+4]; sub %r2, %r6; mov %r0, 0; jge %r2, 16, +1; exit
    ldxdw %r7, [%r6+0]; ldxdw %r8, [%r6+8]";

/// `r7` and `r8` are two words of the packet.
fn object(body: &str) -> Object {
    Object::from_text("case", &format!("{PROLOGUE}; {body}; exit").replace(';', "\n")).unwrap()
}

/// The problem of ARM64 code at each level, once `change` has rewritten its words.
fn problems(body: &str, change: impl Fn(u32) -> u32) -> [&'static str; 2] {
    let object = object(body);
    let (verified, free) = (crate::verify(&object).unwrap(), Restraint::default());
    [Level::Direct, Level::Optimised].map(|level| {
        let options = Options::new(Cpu::baseline(Arch::Aarch64), level);
        let programs = confine(&verified, &options);
        let mut bodies = match level {
            Level::Direct => emit_directly(&programs, &options).unwrap(),
            Level::Optimised => optimised::emit(&programs, &options, free).unwrap(),
        };
        finish(&programs, bodies.clone(), &options, free).unwrap();
        for word in bodies.text.as_chunks_mut().0 {
            *word = change(u32::from_le_bytes(*word)).to_le_bytes();
        }
        match finish(&programs, bodies, &options, free) {
            Err(CompileError::Audit(violation)) => violation.problem,
            _ => "none",
        }
    })
}

/// Whether it is `str xN, [xM, wK, uxtw]`.
fn is_guarded_store(word: u32) -> bool {
    word & 0xffe0_fc00 == 0xf820_4800
}

#[test]
fn a_lost_guard_gets_no_claim() {
    let store = "stxdw [%r7+0], %r7";
    // `lsl` for `uxtw`, or all of `mov xN, xM` for its low half.
    let whole = |word: u32| match word {
        _ if is_guarded_store(word) => word | 1 << 13,
        _ if word & 0xffe0_ffe0 == 0x2a00_03e0 => word | 1 << 31,
        _ => word,
    };
    assert_eq!(problems(store, whole), ["touches the heap without a guard that confines it"; 2]);
    // The stored value in the place of the heap's address.
    let is_store = |word: u32| word & 0xffe0_0c00 == 0xf820_0800;
    let bare = |word: u32| if is_store(word) { word & !(31 << 5) | (word & 31) << 5 } else { word };
    assert_eq!(problems(store, bare), ["stands for a heap access, but has another address"; 2]);
}

#[test]
fn a_loop_that_never_polls_gets_no_claim() {
    let walk = "L:; ldxdw %r7, [%r7+0]; jne %r7, 0, L";
    // Each `sub` or `subs` of a constant from other than the stack pointer takes 0.
    let is_sub = |word: u32| word & 0xdf80_0000 == 0xd100_0000 && word >> 5 & 31 != 31;
    let weightless = |word: u32| if is_sub(word) { word & !(0xfff << 10) } else { word };
    let problem = "is in a cycle that has no cancellation point, and is no bounded loop";
    assert_eq!(problems(walk, weightless), [problem; 2]);
}

#[test]
fn a_store_to_the_wrong_slot_gets_no_claim() {
    let holds_two = "lddw %r1, map ring; mov %r2, 8; mov %r3, 0; call ringbuf_reserve; mov %r6, %r0
        jeq %r6, 0, end
        lddw %r1, map ring; mov %r2, 8; mov %r3, 0; call ringbuf_reserve; mov %r9, %r0
        jeq %r9, 0, one; stxdw [%r7+0], %r8; mov %r1, %r9; mov %r2, 0; call ringbuf_submit
        one:; mov %r1, %r6; mov %r2, 0; call ringbuf_submit; end:; mov %r0, 0";
    // `str xN, [x28, #40]`, some words further on.
    let moved =
        |by: u32| move |word: u32| if word & !31 == 0xf900_1780 { word + (by << 10) } else { word };
    assert_eq!(problems(holds_two, moved(1)), ["changes a slot that is not its call's"; 2]);
    let problem = "touches the record where its object table has no slot";
    assert_eq!(problems(holds_two, moved(2)), [problem; 2]);
}

#[test]
fn a_guard_that_only_llvm_can_do_without_is_pinned() {
    let object = object("mov %r1, %r7; or %r1, %r8; jgt %r1, 0xfffff, +1; stxdw [%r7+0], %r8");
    let verified = crate::verify(&object).unwrap();
    for arch in Arch::ALL {
        let options = Options::new(Cpu::baseline(arch), Level::Optimised);
        assert!(codegen(&verified, &options).unwrap().restraint.is_pinned, "{arch}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn pinned_code_passes_and_keeps_its_meaning() {
    let pinned = Restraint { is_pinned: true, small_frames: false };
    let packet = |step: u64| {
        [u64::from(step.is_multiple_of(3)), step * 7 % 11, step, 0].map(u64::to_le_bytes).concat()
    };
    let inputs = Vec::from_iter((0..40).map(packet).map(Input::packet));
    let setup = Setup { continues: true, ..Setup::default() };
    for source in ["split/plain.c", "unwinding/orders.c"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(source);
        let object = crate::read_object(&path).unwrap();
        let verified = crate::verify(&object).unwrap();
        let [native, _] = [Arch::X86_64, Arch::Aarch64].map(|arch| {
            let options = Options::new(Cpu::baseline(arch), Level::Optimised);
            let programs = confine(&verified, &options);
            let bodies = optimised::emit(&programs, &options, pinned).unwrap();
            finish(&programs, bodies, &options, pinned).unwrap().native
        });
        // SAFETY: the compiler has just made this code for this object, and for a baseline CPU.
        let found = unsafe { setup.execute(&object, &native, &Layouts::built_in(), &inputs) };
        assert_eq!(found.unwrap(), setup.interpret(&object, &inputs).unwrap(), "{source}");
    }
}
