//! Copies and fills as loops and as long runs, at every length and distance.

use fastrand::Rng;
use kopsc::{Arch, Emit, Level};
use kopsc_isa::FuncId;
use kopsc_lower::copy_loop::copy_loops;
use kopsc_runner::Input;

use crate::{assemble, compare, count, emit, options, packet};

/// `r6` and `r7` are the packet's ends, with at least 400 bytes between. The stack has 256 of them.
fn prologue() -> String {
    let fill = (0..256)
        .step_by(8)
        .map(|at| format!("ldxdw %r0, [%r6+{at}]; stxdw [%r10-{}], %r0;", 256 - at));
    let bytes = String::from_iter((0..=255_u8).map(|it| format!("{:02x}", it.wrapping_mul(37))));
    format!(
        ".data globals {bytes}; .rodata table {bytes}; .data out {bytes}
         ldxw %r6, [%r1+0]; ldxw %r7, [%r1+4]; mov %r0, 0; mov %r2, %r6; add %r2, 400; jle %r2, %r7, +1; exit; {}",
        String::from_iter(fill)
    )
}

/// It shows the stack, and both the counter and what else the loop has left.
fn epilogue() -> String {
    let show = (0..256)
        .step_by(8)
        .map(|at| format!("ldxdw %r1, [%r10-{}]; stxdw [%r2+{at}], %r1;", 256 - at));
    format!(
        "done:; lsh %r8, 16; xor %r0, %r8; lddw %r2, value out+0; {} exit",
        String::from_iter(show)
    )
}

/// Points a register into some memory, at a place that a byte of the packet picks.
fn point(reg: &str, memory: u8, byte: u8) -> String {
    let start = match memory {
        0 => format!("mov {reg}, %r6; add {reg}, 16"),
        1 => format!("lddw {reg}, value globals+0"),
        2 => format!("mov {reg}, %r10; add {reg}, -256"),
        _ => format!("lddw {reg}, value table+0"),
    };
    format!("{start}; ldxb %r1, [%r6+{byte}]; and %r1, 15; add {reg}, %r1;")
}

/// A loop with its counter in `r0`, and whether words can go ahead of it.
fn copy_loop(random: &mut Rng) -> (String, bool) {
    let (to, from, shift) = (random.u8(..3), random.u8(..6), random.u8(..5).saturating_sub(2));
    let (size, is_copy) = (["b", "h", "w"][usize::from(shift)], from < 4);
    let miss = random.u8(..24);
    let index = match (random.u8(..4), miss) {
        (_, 0) => "mov %r1, %r0; xor %r1, 1;",
        (0, _) => "mov32 %r1, %r0;",
        (1, _) => "mov %r1, %r0; lsh %r1, 32; arsh %r1, 32;",
        (2, _) => "mov %r1, %r0; and %r1, 63;",
        _ => "mov %r1, %r0;",
    };
    let value = match from {
        ..4 => format!("mov %r9, %r3; add %r9, %r1; ldx{size} %r9, [%r9+0];"),
        4 => "mov %r9, -91;".into(),
        _ => "mov %r9, %r8;".into(),
    };
    let extra = match miss {
        1 => "add %r9, %r0;",
        2 => "add %r8, %r9; xor %r8, %r0;",
        3 if is_copy => "xor %r9, 1;",
        _ => "",
    };
    let check =
        ["", "mov %r1, %r6; add %r1, %r0; add %r1, 380; jgt %r1, %r7, done;"][random.usize(..2)];
    let back = random.choice([
        "jlt %r0, %r5, round",
        "jle32 %r0, %r5, round",
        "jsgt %r5, %r0, round",
        "jge %r0, %r5, done; jne %r0, 200, round",
        "add %r5, -1; jsgt %r5, 0, +1; ja done; jlt %r0, 50, round",
    ]);
    let (add, most) = (["add", "add32"][random.usize(..2)], 220 >> shift);
    let text = format!(
        "{}{}{} ldxb %r5, [%r6+2]; ldxb %r8, [%r6+3]; mov %r0, 0; jgt %r5, {most}, done
         round:; {check} {index} lsh %r1, {shift}; {value} {extra} add %r1, %r4; stx{size} [%r1+0], %r9
         {add} %r0, 1; {}; {}",
        prologue(),
        point("%r3", from, 0),
        point("%r4", to, 1),
        back.unwrap(),
        epilogue()
    );
    let could_tear = shift > 0 && (to == 1 || from == 1);
    (text, miss != 0 && extra.is_empty() && !could_tear)
}

fn inputs(random: &mut Rng) -> Vec<Input> {
    let input = |_| {
        let size = random.usize(400..640);
        let mut bytes = packet(random, size);
        bytes[2] >>= random.u8(..4);
        Input::packet(bytes)
    };
    (0..40).map(input).collect()
}

fn try_loops(arch: Arch, count: u64) {
    let mut found = 0;
    for seed in 0..count {
        let random = &mut Rng::with_seed(seed);
        let (text, is_plain) = copy_loop(random);
        let (object, options) = (assemble(&text), options(arch, Level::Optimised));
        let Ok(proof) = kopsc_verifier::verify(&object, &object.programs[0]) else { continue };
        let confined = kopsc_sfi::confine(
            kopsc_recognizer::recognize(&proof, options.recognizer()),
            options.sandbox,
            true,
        );
        let is_found = !copy_loops(&confined, FuncId::ENTRY).is_empty();
        assert!(is_plain || !is_found, "seed {seed} is no copy:\n{text}");
        found += u64::from(is_found);
        compare(&text, arch, &inputs(random));
    }
    assert!(found > count / 3, "only {found} of {count} are found");
}

#[test]
fn loops_on_x86_64() {
    try_loops(Arch::X86_64, count(120));
}

#[test]
fn loops_on_arm64() {
    try_loops(Arch::Aarch64, count(16));
}

/// Pairs of a load and a store between two places in the globals or the packet, which may overlap.
fn copy_run(
    is_shared: bool,
    (size, step): (&str, usize),
    bytes: usize,
    descends: bool,
    end: &str,
) -> String {
    let mut offsets = Vec::from_iter((0..bytes).step_by(step));
    if descends {
        offsets.reverse();
    }
    let pairs =
        offsets.iter().map(|at| format!("ldx{size} %r1, [%r3+{at}]; stx{size} [%r4+{at}], %r1;"));
    let data = String::from_iter((0..2200_u32).map(|it| format!("{:02x}", it * it / 7 % 251)));
    let start = if is_shared { "lddw %r3, value globals+0" } else { "mov %r3, %r6; add %r3, 4" };
    format!(
        ".data globals {data}; ldxw %r6, [%r1+0]; ldxw %r7, [%r1+4]; mov %r0, 0; mov %r2, %r6; add %r2, 2200
         jle %r2, %r7, +1; exit; {start}; mov %r4, %r3; ldxh %r1, [%r6+0]; jgt %r1, 1100, done; add %r3, %r1
         ldxh %r1, [%r6+2]; jgt %r1, 1100, done; add %r4, %r1; {} {end} done:; exit",
        String::from_iter(pairs)
    )
}

#[test]
fn a_run_that_overlaps_keeps_its_order() {
    let random = &mut Rng::with_seed(0);
    for (number, (size, bytes)) in
        [(("dw", 8), 1024), (("dw", 8), 264), (("b", 1), 771), (("b", 1), 259)]
            .into_iter()
            .enumerate()
    {
        let distances = [0, 1, 7, 8, bytes - 8, bytes - 1, bytes, bytes + 1];
        let places = distances.into_iter().flat_map(|it| [[0, it], [it, 0]]);
        let input = |places: [usize; 2]| {
            Input::packet(
                [places.map(|it| (it as u16).to_le_bytes()).concat(), packet(random, 2200)]
                    .concat(),
            )
        };
        let inputs = Vec::from_iter(places.map(input));
        for (is_shared, descends) in [(false, false), (false, true), (true, false), (true, true)] {
            let arch = if number == 0 && descends { Arch::Aarch64 } else { Arch::X86_64 };
            let native = compare(&copy_run(is_shared, size, bytes, descends, ""), arch, &inputs);
            assert!(native.text.len() < 600, "{} bytes of code copy {bytes}", native.text.len());
        }
        compare(&copy_run(true, size, bytes, false, "mov %r0, %r1;"), Arch::X86_64, &inputs);
    }
}

#[test]
fn a_loop_whose_pointer_is_either_operand_still_stores() {
    let text = "stdw [%r10-120], 0; stdw [%r10-56], 0; mov %r1, %r10; add %r1, -64; mov %r2, 0; call local fill
        mov %r2, %r10; add %r2, -128; mov %r1, 0; call local fill
        ldxb %r0, [%r10-120]; ldxb %r1, [%r10-56]; add %r0, %r1; exit
        fill:; mov %r0, 0; round:; mov %r3, %r1; add %r3, %r2; add %r3, %r0; stb [%r3+0], 7
        add %r0, 1; jlt %r0, 33, round; exit";
    compare(text, Arch::X86_64, &[Input::packet(vec![0; 64])]);
}

#[test]
fn without_bulk_each_shared_access_keeps_its_size_and_order() {
    let fill = format!(
        ".data globals {}; mov %r0, 0; round:; lddw %r1, value globals+0; add %r1, %r0
         stb [%r1+0], 7; add %r0, 1; jlt %r0, 100, round; exit",
        "00".repeat(100)
    );
    for (text, accesses) in [(fill, 1), (copy_run(true, ("dw", 8), 320, true, ""), 80)] {
        let [merged, kept] = ["auto", "-wide,-bulk"].map(|policy| {
            let mut options = options(Arch::X86_64, Level::Optimised);
            options.einsn = policy.parse().unwrap();
            String::from_utf8(emit(&assemble(&text), &options, Emit::LlvmIr)).unwrap()
        });
        assert_ne!(merged, kept);
        assert!(kept.matches("volatile").count() >= accesses, "{kept}");
        assert!(
            !kept.contains("rep ") && (accesses > 1 || !kept.contains("volatile i64")),
            "{kept}"
        );
    }
}
