//! Functions that are large enough to be cut.

use fastrand::Rng;
use kopsc::equivalence::Standing;
use kopsc::inspect::Dump;
use kopsc::{Arch, Emit, Level};
use kopsc_runner::Input;

use crate::{assemble, compare, count, emit, options, packet};

const UNITS: usize = 1500;

/// `r7` to `r9` and eight words of the stack hold numbers throughout, and `r6` the packet.
fn unit(random: &mut Rng, number: usize, is_straight: bool) -> String {
    let [a, b] = [(); 2].map(|()| format!("%r{}", random.u8(7..10)));
    let (slot, byte) = (16 + 8 * random.u8(..8), random.u8(..64));
    let text = match random.u8(..if is_straight { 12 } else { 20 }) {
        ..6 => format!(
            "ldxb %r1, [%r6+{byte}]; add {a}, %r1; mul {a}, 77777; mov %r1, {a}; rsh %r1, 17; lsh {a}, 47; or {a}, %r1"
        ),
        6..9 => format!(
            "ldxdw %r1, [%r10-{slot}]; xor %r1, {b}; add {a}, %r1; stxdw [%r10-{slot}], {a}"
        ),
        9..12 => format!("stxh [%r10-{}], {a}; ldxw %r1, [%r10-{slot}]; sub {b}, %r1", slot - 2),
        12..15 => format!("jset {a}, 16, +1; xor {b}, {number}"),
        15 => format!(
            "mov %r1, {a}; and %r1, 255; jeq %r1, 7, at{}",
            random.usize(number + 1..=UNITS)
        ),
        16 => format!(
            "ldxb %r1, [%r6+{byte}]; mul {a}, 3; add {a}, %r1; add %r1, 60; jlt %r1, 256, -4"
        ),
        17 => format!(
            "stxw [%r10-4], {a}; lddw %r1, map seen; mov %r2, %r10; add %r2, -4; call map_lookup_elem; jeq %r0, 0, +1; add {b}, 1"
        ),
        18 => format!("mov %r1, %r10; add %r1, -8; mov %r2, {a}; call local bump; add {b}, %r0"),
        _ => format!("mov %r0, {a}; and %r0, 1023; jne %r0, 5, +1; exit"),
    };
    format!("at{number}:; {text};")
}

/// The large function is the entry, or is called by it.
fn program(random: &mut Rng, is_straight: bool, is_called: bool) -> String {
    let entry = "ldxw %r2, [%r1+4]; ldxw %r1, [%r1+0]; mov %r0, 0; mov %r3, %r1; add %r3, 64; jle %r3, %r2, +1; exit";
    let call = if is_called { "call local large; add %r0, 1; exit; large:" } else { "" };
    let units = String::from_iter((0..UNITS).map(|number| unit(random, number, is_straight)));
    format!(
        ".map seen hash key=4 value=8 max=4; {entry}; {call}; mov %r6, %r1; ldxdw %r7, [%r6+0]; ldxdw %r8, [%r6+8]; mov %r9, 1
         {units} at{UNITS}:; mov %r1, %r10; add %r1, -8; mov %r2, %r7; call local bump; xor %r0, %r8; add %r0, %r9; exit
         bump:; ldxw %r0, [%r1+0]; add %r0, %r2; stxw [%r1+0], %r0; exit"
    )
}

#[test]
fn the_pieces_do_what_the_whole_does() {
    for seed in 0..count(5) {
        let random = &mut Rng::with_seed(seed);
        let text = program(random, seed % 4 == 0, seed % 2 == 1);
        let inputs = Vec::from_iter((0..100).map(|_| Input::packet(packet(random, 64))));
        let native =
            compare(&text, if seed % 5 == 3 { Arch::Aarch64 } else { Arch::X86_64 }, &inputs);
        let pieces = native.functions.iter().filter(|it| it.name.contains(".piece"));
        assert!(pieces.count() >= 2, "seed {seed}");
    }
}

#[test]
fn a_module_in_pieces_is_dumped_whole_and_tested() {
    let object = assemble(&program(&mut Rng::with_seed(0), true, false));
    let module = emit(&object, &options(Arch::HOST.unwrap(), Level::Optimised), Emit::Ko);
    let text = Dump::of_module(&module).unwrap().render("prog.ko", false);
    assert!(text.matches("mul").count() > UNITS / 3, "{text}");
    let (audited, verified) =
        (kopsc_audit::audit_module(&module).unwrap(), kopsc::verify(&object).unwrap());
    let found = kopsc::equivalence::compare(&module, &audited, &verified).unwrap();
    assert_eq!(found.functions[0].verdict, Standing::Tested, "{found:?}");
}
