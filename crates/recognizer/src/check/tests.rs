//! Each rule refuses a region that the verifier accepts, and takes its sound neighbour.

use kopsc_elf::Object;
use kopsc_isa::{Address, Insn, InsnId, Operand, Reg, RegSet, Size, Width};

use super::check;
use crate::{Bulk, Contents, Direction, EInsn, Lea, Region, Rotate, Transfer, Wide};

/// Leaves the context in `r6`, 64 bytes of the packet at `r1`, and a small number in `r0`.
const PROLOGUE: &str = "mov %r6, %r1; ldxw %r2, [%r1+4]; ldxw %r1, [%r1+0]; mov %r0, %r1; \
    add %r0, 64; jle %r0, %r2, +2; mov %r0, 0; exit; ldxb %r0, [%r1+0]; and %r0, 7; ";
const FIRST: u32 = 10;

const R0: Reg = Reg::R0;
const R1: Reg = Reg::ARGS[0];
const R2: Reg = Reg::ARGS[1];
const R3: Reg = Reg::ARGS[2];

/// The regions lie at `<` and `>` in the text, and may spoil `r2`.
fn is_taken(text: &str, einsn: impl Into<EInsn>) -> bool {
    let place = |at: usize| {
        InsnId(
            FIRST + (text[..at].matches(';').count() + text[..at].matches("lddw").count()) as u32,
        )
    };
    let einsn = einsn.into();
    let marks = text.match_indices('<').zip(text.match_indices('>'));
    let region = |start, end| Region { start: place(start), end: place(end).next(), einsn };
    let regions = Vec::from_iter(marks.map(|(a, b)| (region(a.0, b.0), RegSet::from(R2))));
    let globals = ["a", "b"].map(|name| format!(".data {name} {};", "00".repeat(32))).concat();
    let maps = ".map inner array key=4 value=32 max=1; \
        .map outer array_of_maps key=4 value=4 max=1 inner=inner;";
    let source =
        format!("{globals}{maps}{PROLOGUE}{text}; exit").replace(['<', '>'], "").replace(';', "\n");
    let object = Object::from_text("case", &source).unwrap();
    let program = kopsc_verifier::verify(&object, &object.programs[0]).unwrap();
    check(&program, &regions, Insn::reads).is_ok()
}

fn rotate(count: i32) -> Rotate {
    let (width, direction) = (Width::W64, Direction::Left);
    Rotate { width, direction, dst: R0, src: R0, count: Operand::Imm(count) }
}

const ROTATE: &str = "<mov %r2, %r0; lsh %r2, 5; rsh %r0, 59; or %r0, %r2>";

#[test]
fn a_region_is_exactly_its_proof_sequence() {
    assert!(is_taken(ROTATE, rotate(5)));
    assert!(!is_taken(ROTATE, rotate(6)));
    assert!(!is_taken(&ROTATE.replace('>', "; add %r0, 1>"), rotate(5)));
}

#[test]
fn regions_do_not_overlap() {
    assert!(is_taken(&format!("{ROTATE}; {ROTATE}"), rotate(5)));
    assert!(!is_taken(&format!("<{ROTATE}>"), rotate(5)));
}

#[test]
fn what_a_region_spoils_is_dead() {
    assert!(is_taken(&format!("{ROTATE}; jeq %r0, 0, +1; mov %r2, %r0"), rotate(5)));
    assert!(!is_taken(&format!("{ROTATE}; jeq %r0, 0, +1; mov %r0, %r2"), rotate(5)));
}

#[test]
fn a_region_has_one_entry() {
    assert!(is_taken(&format!("mov %r2, 1; jeq %r0, 0, +0; {ROTATE}"), rotate(5)));
    assert!(is_taken(&format!("mov %r2, 1; jeq %r0, 0, +4; {ROTATE}"), rotate(5)));
    assert!(!is_taken(&format!("mov %r2, 1; jeq %r0, 0, +1; {ROTATE}"), rotate(5)));
}

#[test]
fn the_frame_pointer_is_no_input() {
    let lea =
        |base| Lea { width: Width::W64, dst: R3, base: Some(base), index: R0, shift: 0, offset: 0 };
    assert!(is_taken("<mov %r3, %r0; add %r3, %r1>", lea(R1)));
    assert!(!is_taken("<mov %r3, %r0; add %r3, %r10>", lea(Reg::FP)));
}

#[test]
fn a_region_does_not_touch_the_context() {
    let load = |base| {
        let address = Address { base, offset: 12 };
        Wide { transfer: Transfer::Load, size: Size::B4, reg: R0, address, big_endian: false }
    };
    assert!(is_taken("<ldxw %r0, [%r1+12]>", load(R1)));
    assert!(!is_taken("<ldxw %r0, [%r6+12]>", load(Reg::R6)));
}

#[test]
fn a_copy_does_not_overlap_itself() {
    let copies = |before: &str, (base, offset), (source, start)| {
        let (to, from) = (Address { base, offset }, Address { base: source, offset: start });
        let copy = EInsn::from(Bulk { to, contents: Contents::Copy(from), bytes: 16 });
        let proof = Vec::from_iter(copy.proof(R2.into()).unwrap().iter().map(Insn::to_string));
        is_taken(&format!("{before}; <{}>", proof.join("; ")), copy)
    };
    assert!(copies("mov %r0, 0", (R1, 16), (R1, 0)));
    assert!(!copies("mov %r0, 0", (R1, 15), (R1, 0)));
    assert!(!copies("mov %r0, 0", (R1, 0), (R1, 15)));
    assert!(copies("mov %r0, 0", (Reg::FP, -16), (R1, 0)));
    assert!(!copies("mov %r3, %r1; add %r3, %r0", (R3, 0), (R1, 0)));
    assert!(copies("lddw %r1, value a; lddw %r3, value b", (R3, 0), (R1, 0)));
    assert!(!copies("lddw %r1, value a; lddw %r3, value a+8", (R3, 0), (R1, 0)));
    let lookup = "mov %r2, %r10; add %r2, -4; call map_lookup_elem; jeq %r0, 0, exit; mov %r1, %r0";
    let inner = format!("stw [%r10-4], 0; lddw %r1, map outer; {lookup}; {lookup}");
    assert!(copies(&inner, (Reg::FP, -32), (R1, 0)));
    assert!(!copies(&format!("{inner}; lddw %r3, value b"), (R3, 0), (R1, 0)));
    assert!(copies("mov %r3, %r10", (R3, -32), (Reg::FP, -16)));
    assert!(!copies("mov %r3, %r10", (R3, -31), (Reg::FP, -16)));
    assert!(!copies("mov %r3, %r10; add %r3, %r0", (R3, -32), (Reg::FP, -16)));
}
