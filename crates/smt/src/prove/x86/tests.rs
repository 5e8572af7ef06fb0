//! Any instruction that the model accepts does the same on this machine's processor.

#![allow(unsafe_code)]

use std::collections::HashMap;

use kopsc_platform::Arch;

use super::*;
use crate::prove::trial::{Snapshot, WINDOW};

/// Offsets in the test's memory, after the code and a stack.
const WINDOW_AT: usize = 0x4000;
const REGISTERS_AT: usize = 0x5000;
const SIZE: usize = 0x6000;
const FLAG_BITS: [u32; 4] = [0, 6, 7, 11];
const PUSH_RBX: u8 = 0x53;

/// Random bytes after the start of some opcode.
fn candidate(random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = vec![[0x66, 0xf3, 0x40][random.usize(..3)]; usize::from(random.u32(..4) == 0)];
    bytes.extend(random.bool().then(|| 0x40 + random.u8(..16)));
    match random.u32(..8) {
        0..3 => bytes.push(0x0f),
        3 => bytes.extend([0x0f, 0x38, 0xf0 + random.u8(..2)]),
        4 => bytes = vec![0xc4, random.u8(..) & 0xe0 | 2, random.u8(..) & !4, 0xf7],
        5 if random.bool() => bytes = vec![0xc4, 0xe3, random.u8(..) & 0x80 | 0x7b, 0xf0],
        5 if random.bool() => bytes = vec![0xf3, 0x48, [0xa5, 0xab][random.usize(..2)]],
        6 if random.u32(..4) == 0 => bytes.extend([0xf7, 0xf0 + random.u8(..16)]),
        _ => {}
    }
    bytes.extend((0..12).map(|_| random.u8(..)));
    bytes
}

/// Runs code from a snapshot.
///
/// # Safety
///
/// `memory` is executable and lies below 2 GiB. The code touches only the window and its stack.
unsafe fn on_processor(memory: *mut u8, code: &[u8], start: &Snapshot) -> Snapshot {
    let absolute = |opcode: u8, reg: u8, slot: u8| {
        let address = (memory.addr() + REGISTERS_AT + 8 * usize::from(slot)) as u32;
        [&[0x48 | reg >> 3 << 2, opcode, (reg & 7) << 3 | 4, 0x25], &address.to_le_bytes()[..]]
            .concat()
    };
    let all = |opcode, first: u8| {
        (0..16).flat_map(|reg| absolute(opcode, reg, first + reg)).collect::<Vec<_>>()
    };
    let (store, load) = (0x89, 0x8b);
    // `push rdi; popf`, and later `pushf; pop rax; ret`.
    let parts = [
        &[0x57, 0x9d][..],
        &all(store, 16),
        &all(load, 0),
        code,
        &all(store, 0),
        &all(load, 16),
        &[0x9c, 0x58, 0xc3],
    ];
    let function = parts.concat();
    let flags =
        FLAG_BITS.iter().zip(start.flags.unwrap()).map(|(bit, is_set)| u64::from(is_set) << bit);
    // SAFETY: all of it lies in the mapping, and the function restores every register but `rax`.
    unsafe {
        let (window, registers) = (memory.add(WINDOW_AT), memory.add(REGISTERS_AT).cast::<u64>());
        memory.copy_from(function.as_ptr(), function.len());
        window.copy_from(start.window.as_ptr(), WINDOW);
        registers.copy_from(start.registers.as_ptr(), 16);
        let flags = std::mem::transmute::<*mut u8, extern "C" fn(u64) -> u64>(memory)(flags.sum());
        Snapshot {
            registers: std::slice::from_raw_parts(registers, 16).into(),
            flags: Some(FLAG_BITS.map(|bit| flags >> bit & 1 == 1)),
            window: std::slice::from_raw_parts(window, WINDOW).into(),
        }
    }
}

#[test]
fn the_model_agrees_with_this_processor() {
    let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
    // SAFETY: a new anonymous mapping replaces nothing.
    let memory = unsafe { libc::mmap(std::ptr::null_mut(), SIZE, protection, kind, -1, 0) };
    assert_ne!(memory, libc::MAP_FAILED);
    let (cpu, address) =
        (Cpu::named(Arch::X86_64, Cpu::NATIVE).unwrap(), (memory.addr() + WINDOW_AT) as u64);
    let (mut random, mut tried) = (fastrand::Rng::with_seed(1), HashMap::<_, u32>::new());
    for _ in 0..100_000 {
        let bytes = candidate(&mut random);
        let insn = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
        let code = [&[PUSH_RBX], &bytes[..insn.len()]].concat();
        let mut start = Snapshot::random(&mut random, 16, address);
        start.registers[usize::from(RSP)] = address;
        if matches!(insn.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) {
            start.registers[2] = random.u64(..2).wrapping_neg();
        }
        let Some(expected) = start.after(address, |state, flags| {
            let mut machine = Machine { state, flags, pushed: Vec::new() };
            machine.run(&code, &[cpu]).ok().map(|()| machine.flags)
        }) else {
            continue;
        };
        // SAFETY: the mapping is as required, and the model has followed each access.
        let mut actual = unsafe { on_processor(memory.cast(), &code, &start) };
        actual.flags = expected.flags.and(actual.flags);
        assert_eq!(actual, expected, "{code:x?} from {start:x?}");
        *tried.entry(insn.mnemonic()).or_default() += 1;
    }
    let optional = [(Feature::Bmi1, 1), (Feature::Bmi2, 4), (Feature::Movbe, 1)];
    let optional: usize = optional.iter().filter(|row| cpu.has(row.0)).map(|row| row.1).sum();
    assert_eq!(tried.values().filter(|&&count| count >= 5).count(), 61 + optional, "{tried:?}");
}
