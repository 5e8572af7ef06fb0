//! The allocator as a program has it, through `fixtures/kflex/allocator.c`.

use std::collections::BTreeMap;

use kopsc::Object;

use crate::{CLANG, Running, object, replies, word};

const GIB: u64 = 1 << 30;
const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Malloc { slot: u8, size: u64 },
    Calloc { slot: u8, count: u64, size: u64 },
    Free { slot: u8 },
    Grow { count: u64, size: u64 },
    Shrink { count: u64 },
}
use Order::{Calloc, Free, Grow, Malloc, Shrink};

impl Order {
    pub fn packet(self) -> Vec<u8> {
        let words = match self {
            Malloc { slot, size } => [0, slot.into(), 0, size, 0],
            Calloc { slot, count, size } => [1, slot.into(), count, size, 0],
            Free { slot } => [2, slot.into(), 0, 0, 0],
            Grow { count, size } => [3, 0, count, size, 0],
            Shrink { count } => [4, 0, count, 0, 0],
        };
        words.map(u64::to_le_bytes).concat()
    }

    fn result(self, running: &mut Running) -> u64 {
        word(running.reply(&self.packet()), 32)
    }
}

pub fn program(gib: u32) -> Object {
    object(&format!("{CLANG} -DGIB={gib}"), "fixtures/kflex/allocator.c")
}

fn results(object: &Object, orders: &[Order]) -> Vec<u64> {
    let replies = replies(object, orders.iter().map(|order| order.packet()));
    replies.iter().map(|reply| word(reply, 32)).collect()
}

/// Each fills an empty slot or frees a full one.
fn random_orders(seed: u64, count: usize) -> Vec<Order> {
    let (mut rng, mut is_full) = (fastrand::Rng::with_seed(seed), [false; 256]);
    let order = |_| {
        let (slot, bits) = (rng.u8(..), rng.u32(..22));
        let size = rng.u64(..=1 << bits);
        is_full[usize::from(slot)] ^= true;
        match is_full[usize::from(slot)] {
            false => Free { slot },
            true if bits < 12 && rng.bool() => Calloc { slot, count: rng.u64(..4), size },
            true => Malloc { slot, size },
        }
    };
    (0..count).map(order).collect()
}

#[test]
fn blocks_are_aligned_apart_and_reused() {
    let (object, orders) = (program(1), random_orders(1, 6000));
    let base = object.heap.as_ref().unwrap().base;
    let (mut slots, mut live, mut total) = ([0; 256], BTreeMap::new(), 0);
    for (&order, result) in orders.iter().zip(results(&object, &orders)) {
        let (slot, size) = match order {
            Malloc { slot, size } => (slot, size),
            Calloc { slot, count, size } => (slot, count * size),
            Free { slot } => {
                assert_eq!(result, 1, "the block of {order:?} was overwritten");
                live.remove(&slots[usize::from(slot)]);
                continue;
            }
            _ => unreachable!(),
        };
        let end = result + size.max(1);
        assert!(
            result % 16 == 0 && result > base && end < base + 48 * MIB,
            "{order:?}: {result:#x}"
        );
        assert!(live.range(..end).next_back().is_none_or(|(_, &other)| other <= result));
        live.insert(result, end);
        slots[usize::from(slot)] = result;
        total += size;
    }
    assert!(total > 4 * 48 * MIB);
}

#[test]
fn absurd_sizes_give_null() {
    let sizes = [GIB, GIB - 1, 1 << 32, (1 << 32) + 8, 1 << 63, u64::MAX - 7, u64::MAX];
    let mut orders = Vec::from(sizes.map(|size| Malloc { slot: 0, size }));
    let products = [(1 << 32, 1 << 32), (u64::MAX, u64::MAX), ((1 << 61) + 1, 8), (2, GIB)];
    orders.extend(products.map(|(count, size)| Calloc { slot: 0, count, size }));
    assert_eq!(results(&program(1), &orders), [0; 11]);
}

#[test]
fn a_full_heap_gives_null_and_freed_memory_serves_any_size() {
    let mut running = Running::optimised(&program(1));
    let mut result = |order: Order| order.result(&mut running);
    assert_ne!(result(Malloc { slot: 0, size: GIB - 8 * MIB }), 0);
    let mut capacities = Vec::new();
    for size in [16, 4096, 1 << 16, 64, 1 << 15, 16] {
        let count = result(Grow { count: u64::MAX, size });
        assert_eq!(result(Malloc { slot: 1, size }), 0);
        assert_eq!(result(Shrink { count: 1 }), 1);
        assert_eq!(result(Grow { count: 2, size }), 1);
        assert_eq!(result(Shrink { count: u64::MAX }), count);
        capacities.push(count * size);
    }
    assert!(capacities[0] > 7 * MIB && capacities.iter().all(|&it| it == capacities[0]));
    assert_eq!(result(Free { slot: 0 }), 1);
    let all = GIB - 8 * MIB + capacities[0];
    assert_eq!(result(Malloc { slot: 0, size: all + 1 }), 0);
    assert_ne!(result(Malloc { slot: 0, size: all }), 0);
}

#[test]
fn calloc_clears_a_large_block_that_was_used() {
    let fill = Calloc { slot: 0, count: 3, size: 1 << 15 };
    let found = results(&program(1), &[fill, Free { slot: 0 }, fill]);
    assert!(found[0] > 1 && found[2] == found[0]);
}

#[test]
fn a_heap_of_64_gib_has_blocks_past_4_gib() {
    let object = program(64);
    let mut orders = Vec::from_iter((0..10).map(|slot| Malloc { slot, size: GIB / 2 }));
    orders.push(Malloc { slot: 10, size: 24 });
    orders.extend((0..=10).map(|slot| Free { slot }));
    let found = results(&object, &orders);
    assert!(found[..11].is_sorted() && found[10] > object.heap.unwrap().base + 5 * GIB);
    assert_eq!(found[11..], [1; 11]);
}

#[test]
fn without_translation_a_pointer_is_an_offset() {
    let mut object = program(1);
    object.place_heap(None, false).unwrap();
    let fill = Malloc { slot: 0, size: 24 };
    let found = results(&object, &[fill, Free { slot: 0 }, fill]);
    assert!((1..MIB).contains(&found[0]) && found[1..] == [1, found[0]]);
}
