//! The requests of the heap suite, in the protocol of `examples/requests.h`.

use fastrand::Rng;

use self::Operation::{Delete, Lookup, Update};

const ELEMENTS: usize = 1 << 16;
/// The requests in a packet.
const BATCH: usize = 128;
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Lookup,
    Update,
    Delete,
}

#[derive(Debug)]
pub struct Structure {
    pub name: &'static str,
    /// In the order of a round. The updates insert again what the deletions have removed.
    pub operations: &'static [Operation],
    /// Whether an operation walks the keys below its own. Then a round has fewer of them, and the
    /// structure is filled from the largest key down.
    is_linear: bool,
}

const fn dictionary(name: &'static str, is_linear: bool) -> Structure {
    Structure { name, operations: &[Lookup, Delete, Update], is_linear }
}

const fn sketch(name: &'static str) -> Structure {
    Structure { name, operations: &[Lookup, Update], is_linear: false }
}

pub static STRUCTURES: [Structure; 6] = [
    dictionary("hash_table", false),
    dictionary("linked_list", true),
    dictionary("red_black_tree", false),
    dictionary("skip_list", false),
    sketch("count_min_sketch"),
    sketch("count_sketch"),
];

/// A packet with one request for each key.
pub fn packet(operation: Operation, keys: &[u64]) -> Vec<u8> {
    let count = (keys.len() as u16).to_le_bytes();
    let mut bytes = [&[2; 12][..], &[0x88, 0xb5], &count].concat();
    let unanswered = u64::from(u32::MAX) << 32;
    for &key in keys {
        let value = if operation == Update { key >> 48 } else { 0 };
        bytes.extend([operation as u64 | unanswered, key, value].map(u64::to_le_bytes).concat());
    }
    bytes
}

fn packets(operation: Operation, keys: &[u64]) -> Vec<Vec<u8>> {
    keys.chunks(BATCH).map(|batch| packet(operation, batch)).collect()
}

/// Whether every request of a reply has succeeded.
pub fn is_done(reply: &[u8]) -> bool {
    reply[HEADER_BYTES..].chunks(REQUEST_BYTES).all(|request| request[4..8] == [0; 4])
}

/// The packets of one round.
pub struct Round {
    /// Lookups that bring the structure back into the caches.
    pub warm_up: Vec<Vec<u8>>,
    /// The packets of each operation, and how many requests they have in all.
    pub timed: Vec<(Vec<Vec<u8>>, usize)>,
    /// One lookup of the least key.
    pub single: Vec<u8>,
}

pub struct Workload<'a> {
    structure: &'a Structure,
    keys: Vec<u64>,
    rng: Rng,
}

impl<'a> Workload<'a> {
    pub fn new(structure: &'a Structure) -> Self {
        let mut rng = Rng::with_seed(1);
        Self { structure, keys: (0..ELEMENTS).map(|_| rng.u64(..)).collect(), rng }
    }

    /// The packets that insert every key.
    pub fn fill(&mut self) -> Vec<Vec<u8>> {
        if self.structure.is_linear {
            self.keys.sort_unstable_by(|a, b| b.cmp(a));
        }
        packets(Update, &self.keys)
    }

    /// A quarter of the keys at most are deleted, so the structure keeps about its size.
    pub fn round(&mut self) -> Round {
        let lookups = if self.structure.is_linear { BATCH } else { ELEMENTS };
        let mut draw = |count: usize| {
            self.rng.shuffle(&mut self.keys);
            self.keys[..count].to_vec()
        };
        let (warm, looked_up, mut changed) = (draw(lookups), draw(lookups), draw(lookups / 4));
        let step = |&operation: &Operation| {
            self.rng.shuffle(&mut changed);
            let keys = if operation == Lookup { &looked_up } else { &changed };
            (packets(operation, keys), keys.len())
        };
        let timed = self.structure.operations.iter().map(step).collect();
        let least = Vec::from_iter(self.keys.iter().min().copied());
        Round { warm_up: packets(Lookup, &warm), timed, single: packet(Lookup, &least) }
    }
}
