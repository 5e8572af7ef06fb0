//! Runs an original and a lowered program side by side, in the interpreter.

use fastrand::Rng;
use kopsc_isa::{Insn, InsnId};
use kopsc_recognizer::{Idiom, Recognized, Region};
use kopsc_runtime::{Interpreter, Machine};
use kopsc_verifier::{Memory, Verified};

const RUNS: u64 = 12;
const PACKET: usize = 160;

/// All that a run leaves behind.
#[derive(Debug, PartialEq)]
struct Outcome {
    result: u64,
    packet: Vec<u8>,
    maps: Vec<Vec<(Vec<u8>, Vec<u8>)>>,
    volatile: Vec<Access>,
}

/// An access to memory that may be volatile: whether it writes, its size, and its address.
type Access = (bool, u32, u64);

/// Stores of single bytes that follow one another may be merged, and so have no order.
fn normalise(accesses: &mut [Access]) {
    let is_byte_store = |access: &Access| access.0 && access.1 == 1;
    let runs = accesses.chunk_by_mut(|a, b| is_byte_store(a) && is_byte_store(b));
    runs.for_each(<[Access]>::sort_unstable);
    let lowest = accesses.iter().map(|access| access.2).min().unwrap_or(0);
    accesses.iter_mut().for_each(|access| access.2 -= lowest);
}

/// Some packets have few different bytes, so that comparisons find them equal.
fn packet(run: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(run);
    let byte = |_| match run % 3 {
        0 => rng.choice([0, 0, 0, 0, 1, 32, 0x80, 0xff]).unwrap(),
        _ => rng.u8(..),
    };
    (0..PACKET).map(byte).collect()
}

fn outcomes(program: &Verified, regions: &[Region]) -> Vec<Outcome> {
    let (object, code) = (program.object(), program.code());
    let interpreter = Interpreter::new(program.program()).unwrap().with_code(code.clone()).strict();
    let is_volatile = |at: InsnId| program.facts().insns[at].memory.one() == Some(Memory::Value);
    let is_merged = |at: InsnId| {
        let region = regions.iter().find(|region| (region.start..region.end).contains(&at));
        region.is_some_and(|region| region.einsn.idiom() != Idiom::Swap)
    };
    let mut machine = Machine::new(object).unwrap();
    let outcomes = (0..RUNS).map(|run| {
        machine.set_packet(&packet(run)).unwrap();
        let mut volatile = Vec::new();
        let result = interpreter.observe(&mut machine, |at, regs| {
            if let Insn::Load { size, address, .. } | Insn::Store { size, address, .. } = code[at]
                && is_volatile(at)
            {
                let place = regs[address.base].wrapping_add_signed(address.offset.into());
                let (is_store, bytes) = (matches!(code[at], Insn::Store { .. }), size.bytes());
                match is_store && is_merged(at) {
                    true => volatile.extend((0..bytes).map(|i| (true, 1, place + u64::from(i)))),
                    false => volatile.push((is_store, bytes, place)),
                }
            }
        });
        let result = result.unwrap_or_else(|fault| panic!("{fault}, in\n{code}"));
        normalise(&mut volatile);
        let maps = object.maps.values().iter();
        let maps = maps.map(|map| machine.map(&map.name).unwrap().entries()).collect();
        Outcome { result, packet: machine.packet().to_vec(), maps, volatile }
    });
    outcomes.collect()
}

/// Panics if the two differ, or if regions and sites do not match.
pub fn compare(recognized: &Recognized) {
    let (original, lowered) = (recognized.original(), recognized.lowered());
    for (expected, actual) in
        outcomes(original, &[]).into_iter().zip(outcomes(lowered, recognized.regions()))
    {
        assert!(expected == actual, "these differ:\n{}\n{}", original.code(), lowered.code());
    }
    let taken = recognized.sites().iter().filter(|site| site.is_taken());
    let taken: Vec<InsnId> = taken.map(|site| site.at).collect();
    let mut origins: Vec<InsnId> =
        recognized.regions().iter().map(|region| recognized.origin(region.start)).collect();
    origins.sort_unstable();
    origins.dedup();
    assert_eq!(taken, origins, "each site that is taken has a region, and no other has");
}
