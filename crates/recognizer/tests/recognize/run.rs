//! Runs an original and a lowered program side by side, in the interpreter.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;
use kopsc_isa::{Insn, InsnId, MapId};
use kopsc_platform::MapType;
use kopsc_recognizer::Recognized;
use kopsc_runtime::{Interpreter, Machine};
use kopsc_verifier::{Memory, Verified};

const RUNS: u64 = 12;
const PACKET: usize = 160;

/// All that a run leaves behind.
#[derive(PartialEq)]
struct Outcome {
    result: u64,
    packet: Vec<u8>,
    maps: Vec<Vec<(Vec<u8>, Vec<u8>)>>,
}

/// An access to memory that may be volatile.
#[derive(Debug)]
struct Access {
    at: InsnId,
    is_store: bool,
    /// Its map, and its addresses counted from the lowest that the run touches there.
    map: Option<MapId>,
    bytes: Range<u64>,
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

fn runs(program: &Verified) -> Vec<(Outcome, Vec<Access>)> {
    let (object, code) = (program.object(), program.code());
    let interpreter = Interpreter::new(program.program()).unwrap().with_code(code.clone()).strict();
    let mut machine = Machine::new(object).unwrap();
    let runs = (0..RUNS).map(|run| {
        machine.set_packet(&packet(run)).unwrap();
        let mut volatile = Vec::new();
        let result = interpreter.observe(&mut machine, |at, regs| {
            let facts = &program.facts().insns[at];
            if let Insn::Load { size, address, .. } | Insn::Store { size, address, .. } = code[at]
                && matches!(facts.memory.one(), Some(Memory::Value | Memory::Heap))
            {
                let start = regs[address.base].wrapping_add_signed(address.offset.into());
                let (is_store, map) = (matches!(code[at], Insn::Store { .. }), facts.map.one());
                volatile.push(Access {
                    at,
                    is_store,
                    map,
                    bytes: start..start + u64::from(size.bytes()),
                });
            }
        });
        let result = result.unwrap_or_else(|fault| panic!("{fault}, in\n{code}"));
        let maps = object.maps.values().iter().filter(|map| map.def.map_type != MapType::ARENA);
        let maps = maps.map(|map| machine.map(&map.name).unwrap().entries()).collect();
        (Outcome { result, packet: machine.packet().to_vec(), maps }, rebased(volatile))
    });
    runs.collect()
}

fn rebased(mut accesses: Vec<Access>) -> Vec<Access> {
    let mut lowest = BTreeMap::new();
    for Access { map, bytes, .. } in &accesses {
        lowest.entry(*map).and_modify(|old| *old = bytes.start.min(*old)).or_insert(bytes.start);
    }
    for Access { map, bytes, .. } in &mut accesses {
        *bytes = bytes.start - lowest[map]..bytes.end - lowest[map];
    }
    accesses
}

/// Whether the accesses of each instruction or site stand for the next ones of the original: they
/// touch the same bytes as often, and tear none.
fn keeps_accesses(recognized: &Recognized, mut original: &[Access], lowered: &[Access]) -> bool {
    let bytes = |accesses: &[Access]| {
        let each =
            |one: &Access| Vec::from_iter(one.bytes.clone().map(|at| (one.is_store, one.map, at)));
        let mut all: Vec<_> = accesses.iter().flat_map(each).collect();
        all.sort_unstable();
        all
    };
    let contains = |new: &Access, old: &Access| {
        (new.is_store, new.map) == (old.is_store, old.map)
            && new.bytes.start <= old.bytes.start
            && old.bytes.end <= new.bytes.end
    };
    let mut groups = lowered.chunk_by(|a, b| recognized.origin(a.at) == recognized.origin(b.at));
    let are_kept = groups.all(|group| {
        let count = (1..=original.len())
            .find(|&count| bytes(&original[..count]).len() >= bytes(group).len());
        let own;
        (own, original) = original.split_at(count.unwrap_or(0));
        bytes(own) == bytes(group)
            && own.iter().all(|old| group.iter().any(|new| contains(new, old)))
    });
    are_kept && original.is_empty()
}

/// Panics if the two differ, or if regions and sites do not match.
pub fn compare(recognized: &Recognized) {
    let (original, lowered) = (recognized.original(), recognized.lowered());
    for (expected, actual) in runs(original).into_iter().zip(runs(lowered)) {
        let both = || format!("{}\n{}", original.code(), lowered.code());
        assert!(expected.0 == actual.0, "these differ:\n{}", both());
        assert!(
            keeps_accesses(recognized, &expected.1, &actual.1),
            "these differ in accesses:\n{}",
            both()
        );
    }
    let taken = recognized.sites().iter().filter(|site| site.is_taken());
    let taken: Vec<InsnId> = taken.map(|site| site.at).collect();
    let mut origins: Vec<InsnId> =
        recognized.regions().iter().map(|region| recognized.origin(region.start)).collect();
    origins.sort_unstable();
    origins.dedup();
    assert_eq!(taken, origins, "each site that is taken has a region, and no other has");
}
