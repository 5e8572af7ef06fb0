//! What the runs of generated programs start from.

use fastrand::Rng;
use kopsc_elf::Object;
use kopsc_runner::{CANARIES, Hex, Input};
use kopsc_runtime::MIN_PACKET;

use crate::wild::{FIELD, LINKS, Shape};
use crate::writer::{AREA, edgy};

/// How many runs of a seed every engine can repeat. In later ones, a program with a heap gets the
/// real addresses of the canaries.
pub const RUNS: u64 = 24;

fn rng(seed: u64, run: u64) -> Rng {
    Rng::with_seed(seed.wrapping_mul(RUNS).wrapping_add(run))
}

/// A packet, and the numbers in `inputs`. Every other run has small ones, which pass more checks.
pub fn numbers(seed: u64, run: u64) -> Input {
    let mut rng = rng(seed, run);
    let longest = [20, 40, 90][rng.usize(..3)];
    let packet: Vec<u8> =
        (0..rng.usize(MIN_PACKET..longest)).map(|_| edgy(&mut rng) as u8).collect();
    let most = [4, 16, AREA + 2][rng.usize(..3)];
    let input = |_| if run.is_multiple_of(2) { edgy(&mut rng) } else { rng.i64(0..most) };
    let inputs: Vec<u8> = (0..AREA / 8).map(input).flat_map(i64::to_le_bytes).collect();
    let entries = vec![("inputs".into(), Hex(vec![0; 4]), Hex(inputs))];
    Input { entries, ..Input::packet(packet) }
}

/// Some have few different bytes, so that comparisons find them equal.
pub fn long_packet(seed: u64, run: u64) -> Input {
    let (mut rng, mask) = (rng(seed, run), [0xff, 0xff, 0xff, 0x81, 0x21, 1][run as usize % 6]);
    Input::packet(Vec::from_iter((0..128).map(|_| rng.u8(..) & mask)))
}

/// Each run also finds good pointers in `links`, some with upper bits that do not count.
pub fn pointers(object: &Object, seed: u64, run: u64) -> Input {
    let (heap, shape) = (object.heap.as_ref().expect("the generator declares it"), Shape::of(seed));
    let (mut rng, mut input) = (Rng::with_seed(seed ^ run << 32), numbers(seed, run));
    let offset = |name| u64::from(heap.global(name).expect("the generator declares it").offset);
    let middle = heap.base + offset("field") + FIELD / 2;
    let link = |_| {
        let spans = if shape.unguarded_loads || rng.bool() { 0 } else { edgy(&mut rng) as u64 };
        (middle + rng.u64(..64)).wrapping_add(spans.wrapping_mul(heap.span()))
    };
    let links = (0..LINKS).map(link).flat_map(u64::to_le_bytes).collect();
    input.heap = vec![(offset("links"), Hex(links))];
    input.tells_addresses = run >= RUNS;
    if !input.tells_addresses {
        input.packet.0.extend((0..CANARIES).flat_map(|_| edgy(&mut rng).to_le_bytes()));
    }
    input
}
