//! Any instruction that the model accepts does the same under QEMU.

#[path = "../../../../jit-arm64/tests/execute/qemu.rs"]
mod qemu;

use std::collections::{BTreeMap, BTreeSet};

use kopsc_platform::{Arch, Cpu};
use kopsc_recognizer::Idiom;

use super::*;
use crate::prove::trial::{Snapshot, WINDOW};

/// A trial's memory is `x0` to `x30`, the flags and the window. `sp` points to it.
const WINDOW_AT: usize = 256;
const RECORD: usize = WINDOW_AT + WINDOW;
/// Before the first is the return address.
const FIRST: usize = 16;
/// The model's carry is the inverse of the first.
const FLAG_BITS: [u32; 4] = [29, 30, 31, 28];
const TRIALS: usize = 8000;

fn record(snapshot: &Snapshot) -> Vec<u8> {
    let flags =
        FLAG_BITS.iter().zip(snapshot.flags.unwrap()).map(|(bit, is_set)| u64::from(is_set) << bit);
    let words =
        snapshot.registers[..31].iter().copied().chain([flags.sum::<u64>() ^ 1 << FLAG_BITS[0]]);
    words.flat_map(u64::to_le_bytes).chain(snapshot.window.iter().copied()).collect()
}

/// Loads a record, runs the word, stores the record and goes on to the next.
fn around(word: u32) -> Vec<u32> {
    let pairs =
        |form: u32| (0..30).step_by(2).map(move |reg| form | reg << 15 | (reg + 1) << 10 | reg);
    // `ldr x0, [sp, #248]; msr nzcv, x0; ldr x30, [sp, #240]`, and `ldp` for the rest.
    let before = [0xf940_7fe0, 0xd51b_4200, 0xf940_7bfe].into_iter().chain(pairs(0xa940_03e0));
    // The other way round, and `add sp, sp, #RECORD`.
    let after = [0xf900_7bfe, 0xd53b_4200, 0xf900_7fe0, 0x9100_03ff | (RECORD as u32) << 10];
    before.chain([word]).chain(pairs(0xa900_03e0)).chain(after).collect()
}

/// One of each class that only whole functions have: `madd`, `udiv`, `lslv`, `add` of an extended
/// register, `ccmp`, `ldrsb`, `ldursh`, `ldr` with write-back and at a scaled index, `stp` and `ldp`
/// with write-back.
const OTHERS: [u32; 11] = [
    0x9b02_0c20,
    0x9ac2_0820,
    0x9ac2_2020,
    0x8b22_c820,
    0xfa42_1020,
    0x3980_0420,
    0x7880_1020,
    0xf840_8420,
    0xb862_5820,
    0xa9bf_0440,
    0xa8c1_0440,
];

/// Those, and the words of all emits, by their opcode.
fn emitted() -> Vec<Vec<u32>> {
    let mut words = BTreeMap::<_, BTreeSet<u32>>::new();
    for sample in Idiom::ALL.into_iter().flat_map(Idiom::samples) {
        let code = kopsc_jit_arm64::emit_einsn(sample, Cpu::baseline(Arch::Aarch64)).unwrap();
        for word in code.chunks(4).map(|word| u32::from_le_bytes(word.try_into().unwrap())) {
            words.entry(decode(word).unwrap().opcode.to_string()).or_default().insert(word);
        }
    }
    words.into_values().map(Vec::from_iter).chain(OTHERS.map(|word| vec![word])).collect()
}

#[test]
fn the_model_agrees_with_qemu() {
    let (mut random, seeds) = (fastrand::Rng::with_seed(1), emitted());
    // `mov sp, x0; str x30, [sp], #16`.
    let (mut code, mut data, mut trials) =
        (vec![0x9100_001f, 0xf801_07fe], vec![0; FIRST], Vec::new());
    while trials.len() < TRIALS {
        let seeds = &seeds[random.usize(..seeds.len())];
        let seed = seeds[random.usize(..seeds.len())];
        let word = (0..random.u32(..7)).fold(seed, |word, _| word ^ 1 << random.u32(..32));
        let (sp, Some(insn)) = (qemu::DATA + data.len() as u64, decode(word)) else { continue };
        let mut start = Snapshot::random(&mut random, 32, sp + WINDOW_AT as u64);
        start.registers[31] = sp;
        let expected = start.after(sp + WINDOW_AT as u64, |state, flags| {
            let mut machine = Machine { state, flags };
            machine.step(insn).map(|()| machine.flags)
        });
        if let Some(expected) = expected {
            code.extend(around(word));
            data.extend(record(&start));
            trials.push((insn, start, expected));
        }
    }
    // `mov x0, #DATA; ldr x30, [x0]; ret`.
    code.extend([0xd2a0_0000 | (qemu::DATA as u32) >> 16 << 5, 0xf940_001e, 0xd65f_03c0]);
    let data = qemu::run(&code.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>(), &data);
    for ((insn, start, expected), actual) in trials.iter().zip(data[FIRST..].chunks(RECORD)) {
        assert!(actual == record(expected), "`{insn}` from {start:x?}");
    }
    let opcodes: BTreeSet<_> = trials.iter().map(|trial| trial.0.opcode.to_string()).collect();
    assert_eq!(opcodes.len(), 56, "{opcodes:?}");
}
