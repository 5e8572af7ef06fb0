//! The bytes of a frame that a helper may read must be in memory, also after a tail call.

use kopsc_elf::Object;
use kopsc_isa::FuncId;
use kopsc_lower::{Frame, Saved, TailCalls};

/// `r6` is the context, and `r7` the address of a word that no instruction loads.
const START: &str = ".license GPL; .map jumps prog_array key=4 value=4 max=1; .data out 0000000000000000; \
    .rodata format 257300; mov %r6, %r1; stdw [%r10-16], 0x6968; mov %r7, %r10; add %r7, -16";
const TAIL_CALL: &str = "mov %r1, %r6; lddw %r2, map jumps; mov %r3, 0; call tail_call";

/// Whether the word is in memory, and whether a tail call between the two parts saves it.
fn is_kept(before: &str, after: &str) -> [bool; 2] {
    let text = format!(
        "{START}; {before}; {TAIL_CALL}; lddw %r1, value out+0; mov %r2, 8; {after}; mov %r0, 0; exit"
    );
    let object = Object::from_text("case", &text.replace(';', "\n")).unwrap();
    let program = kopsc_verifier::verify(&object, &object.programs[0]).unwrap();
    let mut saved = TailCalls::new(&program).sites.remove(0).saved.into_iter();
    let is_saved = saved.any(|it| matches!(it.0, Saved::Bytes(-16, _)));
    [Frame::new(&program, FuncId::ENTRY).is_shared(-16), is_saved]
}

#[test]
fn an_address_may_reach_a_helper_by_any_way() {
    let print = "lddw %r3, value format+0; mov %r4, %r10; add %r4, -24; mov %r5, 8; call snprintf";
    assert_eq!(is_kept("stxdw [%r10-24], %r7", print), [true; 2]);
    let through_map = "ldxdw %r3, [%r1+0]; call probe_read_kernel";
    assert_eq!(is_kept("lddw %r1, value out+0; stxdw [%r1+0], %r7", through_map), [true; 2]);
    assert_eq!(is_kept("and %r7, -8", "mov %r3, %r7; call probe_read_kernel"), [true; 2]);
}

#[test]
fn a_spill_alone_gives_nothing_away() {
    assert_eq!(is_kept("stxdw [%r10-24], %r7", "mov %r3, 0; call probe_read_kernel"), [false; 2]);
}
