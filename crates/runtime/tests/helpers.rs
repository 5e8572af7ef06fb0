//! Helpers whose results fixtures/runtime cannot compare on every kernel.

use std::sync::mpsc;

use kopsc_elf::Object;
use kopsc_runtime::{Interpreter, Machine};

/// Runs statements that `;` separates.
fn run(machine: &mut Machine, text: &str) -> i64 {
    let object = Object::from_text("test", &format!("{}\nexit", text.replace(';', "\n"))).unwrap();
    Interpreter::new(&object.programs[0]).unwrap().run(machine).unwrap() as i64
}

fn machine() -> Machine {
    Machine::new(&Object::default()).unwrap()
}

#[test]
fn metadata_has_limits_and_moves_with_the_head() {
    let machine = &mut machine();
    let results =
        [-3, -220, 4, -8].map(|by| run(machine, &format!("mov %r2, {by}; call xdp_adjust_meta")));
    assert_eq!(results, [-13, -22, -22, 0]);
    run(machine, "ldxw %r1, [%r1+8]; stdw [%r1+0], 0x0201");
    let results =
        [-209, -208].map(|by| run(machine, &format!("mov %r2, {by}; call xdp_adjust_head")));
    assert_eq!(results, [-22, 0]);
    assert_eq!(machine.metadata(), [1, 2, 0, 0, 0, 0, 0, 0]);
    machine.set_packet(&[0; 14]).unwrap();
    assert!(machine.metadata().is_empty());
}

#[test]
fn a_checksum_has_32_bits_and_takes_whole_words() {
    let sum = |size| {
        let text = format!(
            "stw [%r10-8], -2; stw [%r10-4], 0x12345678; mov %r1, 0; mov %r2, 0; \
             mov %r3, %r10; add %r3, -8; mov %r4, {size}; mov %r5, 3; call csum_diff"
        );
        run(&mut machine(), &text)
    };
    assert_eq!([sum(8), sum(4), sum(6)], [0x1234_567a, 2, -22]);
}

#[test]
fn a_seed_repeats_the_random_numbers() {
    let draw = |seed| {
        let mut machine = machine();
        machine.seed(seed);
        [(); 2].map(|()| run(&mut machine, "call get_prandom_u32"))
    };
    assert_eq!(draw(1), draw(1));
    assert!(draw(1) != draw(2) && draw(1)[0] != draw(1)[1]);
}

#[test]
fn a_format_reads_strings_of_the_program() {
    let (mut machine, (sender, lines)) = (machine(), mpsc::channel());
    machine.on_trace(move |line| sender.send(line.to_owned()).unwrap());
    // "%s%s\n" of "hi" and of no address.
    let text = "stw [%r10-8], 0x73257325; stw [%r10-4], 10; stw [%r10-12], 0x6968; mov %r1, %r10; \
                add %r1, -8; mov %r2, 8; mov %r3, %r10; add %r3, -12; mov %r4, 1; call trace_printk";
    assert_eq!(run(&mut machine, text), 3);
    assert_eq!(lines.try_recv().unwrap(), "hi");
}
