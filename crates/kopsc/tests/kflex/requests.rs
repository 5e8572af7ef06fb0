//! The protocol of `examples/requests.h`.

use kopsc::Object;

use crate::{CLANG, object, word};

pub const LOOKUP: u32 = 0;
pub const UPDATE: u32 = 1;
pub const DELETE: u32 = 2;

pub const DONE: u32 = 0;
pub const NOT_FOUND: u32 = 1;
pub const NOT_SUPPORTED: u32 = 3;

pub const BATCH: usize = 100;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub operation: u32,
    pub key: u64,
    pub value: u64,
}

/// A status and a value.
pub type Answer = (u32, u64);

pub fn example(name: &str) -> Object {
    object(CLANG, &format!("examples/{name}.c"))
}

pub fn packet(requests: &[Request]) -> Vec<u8> {
    let count = (requests.len() as u16).to_le_bytes();
    let mut bytes = [&[1; 6][..], &[2; 6], &[0x88, 0xb5], &count].concat();
    for request in requests {
        let first = u64::from(request.operation) | 0xffff << 32;
        bytes.extend([first, request.key, request.value].map(u64::to_le_bytes).as_flattened());
    }
    bytes
}

pub fn answers(reply: &[u8]) -> impl Iterator<Item = Answer> {
    assert_eq!(reply[..12], [[2; 6], [1; 6]].concat());
    reply[16..].chunks(24).map(|request| ((word(request, 0) >> 32) as u32, word(request, 16)))
}

/// Requests for a few keys, in phases that mostly add and phases that mostly remove.
pub fn random(seed: u64, key_count: usize, count: usize) -> Vec<Request> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let keys = [0, 1, 1 << 63, u64::MAX].into_iter().chain(std::iter::repeat_with(|| rng.u64(..)));
    let keys = Vec::from_iter(keys.take(key_count));
    let request = |index: usize| {
        let operation = match rng.u8(..20) {
            0 => 3,
            1..6 => LOOKUP,
            6..8 => UPDATE,
            8..10 => DELETE,
            _ => [UPDATE, DELETE][index / (3 * key_count) % 2],
        };
        Request { operation, key: keys[rng.usize(..keys.len())], value: rng.u64(..1000) }
    };
    (0..count).map(request).collect()
}
