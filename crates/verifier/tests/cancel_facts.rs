//! The facts that guards, polls and object tables are made from.

use kopsc_elf::Object;
use kopsc_isa::{FuncId, Insn, InsnId, Reg};
use kopsc_verifier::{Agreed, Facts, HeapBuffer, Memory, verify};

const MAPS: &str = ".map ring ringbuf max=4096; .map array array key=4 value=16 max=4;";
const HEAP: &str = ".heap; .global root 64; lddw %r6, heap root; ldxdw %r6, [%r6+0];";
const OPEN: u32 = u32::MAX;

/// The facts of a program, and its calls of helpers. Verifying it again must give the same.
fn facts(text: &str) -> (Facts, Vec<InsnId>) {
    let object = Object::from_text("case", &format!("{MAPS}{text}").replace(';', "\n")).unwrap();
    let verified = verify(&object, &object.programs[0]).unwrap();
    let again = verified.verify_rewritten(verified.code().clone()).unwrap();
    assert_eq!(format!("{:?}", again.facts()), format!("{:?}", verified.facts()));
    let calls = verified.code().insns().iter().filter(|it| matches!(it.1, Insn::CallHelper(_)));
    (verified.facts().clone(), calls.map(|it| it.0).collect())
}

fn rounds(text: &str) -> Vec<u32> {
    facts(text).0.insns.values().iter().map(|it| it.rounds).filter(|&it| it != 0).collect()
}

#[test]
fn rounds_count_the_edges_back() {
    let counted = "mov %r0, 0; a:; mov %r1, 0; b:; add %r1, 1; jlt %r1, 5, b; add %r0, 1; jlt %r0, 100, a; exit";
    assert_eq!(rounds(counted), [99, 4]);
    assert_eq!(rounds(&format!(".cancel; {counted}")), [99, 4]);
    assert_eq!(rounds("mov %r0, 0; a:; may_goto b; ja a; b:; exit"), [OPEN]);
    assert_eq!(rounds(".cancel; a:; ja a; exit"), [OPEN]);
    assert_eq!(rounds(".cancel; mov %r0, 0; jeq %r0, 0, b; a:; ja a; b:; exit"), [0; 0]);
    let inside =
        "a:; mov %r1, 0; b:; add %r1, 1; jlt %r1, 5, b; call ktime_get_ns; jne %r0, 0, a; exit";
    assert_eq!(rounds(&format!(".cancel; {inside}")), [OPEN, 4]);
}

#[test]
fn rounds_are_the_most_of_all_calls() {
    let count = "exit; count:; mov %r0, 0; a:; add %r0, 1; jlt %r0, %r1, a; exit";
    assert_eq!(
        rounds(&format!("mov %r1, 9; call local count; mov %r1, 3; call local count; {count}")),
        [8]
    );
}

#[test]
fn a_call_that_repeats_names_its_callback_and_its_most_calls() {
    let rest = "mov %r3, 0; mov %r4, 0; lddw %r2, function f";
    for (first, call, most) in [
        ("mov %r1, 7", "loop", 7),
        ("mov %r1, %r0", "loop", 1 << 23),
        ("lddw %r1, map array", "for_each_map_elem", OPEN),
    ] {
        let (facts, calls) = facts(&format!(
            "call ktime_get_ns; {first}; {rest}; call {call}; exit; f:; mov %r0, 0; exit"
        ));
        let own = facts.insns[calls[1]];
        assert_eq!((own.callback, own.rounds), (Agreed::One(FuncId(1)), most));
    }
}

#[test]
fn a_buffer_has_the_sizes_of_every_path() {
    let output = "lddw %r1, map ring; mov %r2, %r6; mov %r4, 0; call ringbuf_output; exit";
    let [_, reg, size, ..] = Reg::ARGS;
    for (sizes, size) in
        [("mov %r3, 24", None), ("mov %r3, 24; jeq %r6, 1, +1; mov %r3, 8", Some(size))]
    {
        let (facts, calls) = facts(&format!("{HEAP} {sizes}; {output}"));
        assert_eq!(facts.cancel.buffers[&calls[0]], [HeapBuffer { reg, size, most: 24 }]);
    }
}

#[test]
fn the_key_of_an_array_is_a_buffer_with_a_base() {
    let lookup = "lddw %r1, map array; lddw %r2, heap root; call map_lookup_elem; mov %r0, 0; exit";
    let (facts, calls) = facts(&format!("{HEAP} {lookup}"));
    assert_eq!(facts.insns[calls[0]].memory, Agreed::One(Memory::Heap));
    assert_eq!(
        facts.cancel.buffers[&calls[0]],
        [HeapBuffer { reg: Reg::ARGS[1], size: None, most: 4 }]
    );
    let bases = Vec::from_iter(facts.cancel.bases.values());
    assert!(matches!(bases[..], [load, key] if load == key && key.0 == key.1), "{bases:?}");
}

#[test]
fn paths_that_hold_different_things_each_have_a_list() {
    let reserve = "lddw %r1, map ring; mov %r2, 8; mov %r3, 0; call ringbuf_reserve";
    let claim = "mov %r1, %r6; mov %r2, 0; mov %r3, 1; mov %r4, -1; call kflex_claim";
    let spin =
        "mov %r1, %r10; call local f; exit; f:; stb [%r1-1], 0; c:; call kflex_relax; ja c; exit";
    let (facts, calls) =
        facts(&format!("{HEAP} jeq %r6, 1, a; {reserve}; ja b; a:; {claim}; b:; {spin}"));
    assert_eq!(facts.cancel.held[&calls[2]], [vec![calls[0]], vec![calls[1]]].into());
    assert!(!facts.cancel.held.contains_key(&calls[0]) && facts.cancel.apart.is_empty());
}

#[test]
fn a_try_apart_that_fails_leaves_nothing_reached() {
    let call = "call ktime_get_ns; mov %r1, %r0; and %r1, 7; mov %r2, %r1; call local f; exit";
    let (facts, calls) = facts(&format!(
        ".cancel; {call}; f:; jeq %r1, %r2, a; call 9999; a:; call ktime_get_ns; jne %r0, 0, a; exit"
    ));
    assert!(!facts.insns[calls[1]].reached && facts.cancel.apart.is_empty());
}

#[test]
fn a_function_that_is_verified_apart_says_so() {
    let reserve = "lddw %r1, map ring; mov %r2, 8; mov %r3, 0; call ringbuf_reserve";
    let (facts, calls) = facts(&format!(
        "{HEAP} {reserve}; call local spin; exit; spin:; call kflex_relax; ja spin; exit"
    ));
    assert_eq!(facts.cancel.apart, [FuncId(1)].into());
    assert_eq!(facts.cancel.held[&calls[0].next()], [vec![calls[0]]].into());
}
