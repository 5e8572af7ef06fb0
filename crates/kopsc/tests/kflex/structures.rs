//! Each data structure of `examples/` against a model, on every engine.

use std::collections::{BTreeMap, HashMap};

use kopsc_runtime::Heap;

use crate::requests::{
    self, Answer, BATCH, DELETE, DONE, LOOKUP, NOT_FOUND, NOT_SUPPORTED, Request, UPDATE, example,
};
use crate::{Running, XDP_PASS, object, replies};

fn compare<'a>(
    requests: &[Request],
    replies: impl IntoIterator<Item = &'a Vec<u8>>,
    mut model: impl FnMut(Request) -> Answer,
) {
    let answers = Vec::from_iter(replies.into_iter().flat_map(|reply| requests::answers(reply)));
    assert_eq!(answers.len(), requests.len());
    for (index, (&request, answer)) in requests.iter().zip(answers).enumerate() {
        assert_eq!(answer, model(request), "request {index}: {request:?}");
    }
}

fn check(name: &str, requests: &[Request], model: impl FnMut(Request) -> Answer) {
    let packets = requests.chunks(BATCH).map(requests::packet);
    compare(requests, &replies(&example(name), packets), model);
}

fn dictionary(entries: &mut BTreeMap<u64, u64>, request: Request) -> Answer {
    let Request { operation, key, value } = request;
    let found = match operation {
        LOOKUP => entries.get(&key).copied(),
        UPDATE => Some(*entries.entry(key).and_modify(|old| *old = value).or_insert(value)),
        DELETE => entries.remove(&key).map(|_| value),
        _ => return (NOT_SUPPORTED, value),
    };
    found.map_or((NOT_FOUND, value), |value| (DONE, value))
}

fn check_dictionary(name: &str, keys: usize) {
    let mut entries = BTreeMap::new();
    check(name, &requests::random(1, keys, 10 * keys), |it| dictionary(&mut entries, it));
}

#[test]
fn hash_table() {
    // Some hundreds of these keys share a bucket.
    check_dictionary("hash_table", 6000);
}

#[test]
fn linked_list() {
    check_dictionary("linked_list", 300);
}

#[test]
fn red_black_tree() {
    check_dictionary("red_black_tree", 1500);
}

#[test]
fn skip_list() {
    check_dictionary("skip_list", 1500);
}

#[test]
fn other_compilers_give_the_same_answers() {
    let requests = requests::random(2, 200, 2000);
    for build in ["clang-14 -mcpu=v1", "clang-19 -mcpu=v3", "clang-22 -mcpu=v4"] {
        for name in ["hash_table", "linked_list", "red_black_tree", "skip_list"] {
            let object =
                object(&format!("{build} --target=bpf -O2 -g"), &format!("examples/{name}.c"));
            let (mut running, mut entries) = (Running::optimised(&object), BTreeMap::new());
            let reply = |batch| running.reply(&requests::packet(batch)).to_vec();
            let replies = Vec::from_iter(requests.chunks(BATCH).map(reply));
            compare(&requests, &replies, |request| dictionary(&mut entries, request));
        }
    }
}

/// Checks the subtree's colours and links, appends its keys, and returns its black height.
fn black_height(heap: &Heap, node: u64, parent: (u64, bool), keys: &mut Vec<u64>) -> u32 {
    if node == 0 {
        return 0;
    }
    let field = |index: u64| heap.word(heap.offset(node) + 8 * index).unwrap();
    let is_red = field(5) as u8 != 0;
    assert!(field(2) == parent.0 && !(is_red && parent.1));
    let left = black_height(heap, field(0), (node, is_red), keys);
    keys.push(field(3));
    assert_eq!(left, black_height(heap, field(1), (node, is_red), keys));
    left + u32::from(!is_red)
}

#[test]
fn the_red_black_tree_stays_balanced() {
    let (mut running, mut entries) =
        (Running::optimised(&example("red_black_tree")), BTreeMap::new());
    for batch in requests::random(3, 200, 20_000).chunks(5) {
        running.reply(&requests::packet(batch));
        batch.iter().for_each(|&request| _ = dictionary(&mut entries, request));
        let (heap, mut keys) = (running.machine.heap().unwrap(), Vec::new());
        let root = heap.word(heap.global("root").unwrap().start).unwrap();
        black_height(heap, root, (0, true), &mut keys);
        assert!(keys.iter().eq(entries.keys()));
    }
}

/// Holds a sketch to a model of its counters, and returns each estimate's error. `sign` is given a
/// row's hash, and `choose` the rows' estimates, in order.
fn sketch_errors(
    name: &str,
    rows: u64,
    sign: fn(u64) -> i64,
    choose: fn(&[i64]) -> i64,
) -> Vec<i64> {
    let cell = |key: u64, row: u64| {
        let mut hash = key.wrapping_add(row.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        hash ^= hash >> 31;
        ((row, hash as u16), sign(hash))
    };
    let (mut counters, mut totals) = (HashMap::<_, i64>::new(), HashMap::<_, i64>::new());
    let (mut errors, mut disagreements) = (Vec::new(), 0);
    check(name, &requests::random(4, 12_000, 30_000), |Request { operation, key, value }| {
        let (cells, total) = ((0..rows).map(|row| cell(key, row)), totals.entry(key).or_default());
        match operation {
            LOOKUP => {
                let estimates = cells.map(|(at, sign)| sign * counters.get(&at).unwrap_or(&0));
                let mut estimates = Vec::from_iter(estimates);
                estimates.sort_unstable();
                disagreements += u32::from(estimates.first() != estimates.last());
                errors.push(choose(&estimates) - *total);
                (DONE, choose(&estimates) as u64)
            }
            UPDATE => {
                *total += value as i64;
                cells
                    .for_each(|(at, sign)| *counters.entry(at).or_default() += sign * value as i64);
                (DONE, value)
            }
            _ => (NOT_SUPPORTED, value),
        }
    });
    assert!(disagreements > 1000, "too few keys share counters");
    assert!(errors.iter().filter(|&&error| error != 0).count() * 100 < errors.len());
    errors
}

#[test]
fn count_min_sketch() {
    let errors = sketch_errors("count_min_sketch", 4, |_| 1, |estimates| estimates[0]);
    assert!(errors.iter().all(|&error| error >= 0));
}

#[test]
fn count_sketch() {
    sketch_errors("count_sketch", 5, |hash| hash as i64 >> 63 | 1, |estimates| estimates[2]);
}

#[test]
fn other_packets_pass_and_a_short_batch_is_cut() {
    let mut running = Running::optimised(&example("linked_list"));
    let mut packet = requests::packet(&[Request { operation: LOOKUP, key: 1, value: 0 }; 3]);
    assert_eq!(running.reply(&packet[..packet.len() - 1])[14..16], [2, 0]);
    packet[13] = 0;
    assert_eq!(running.run(&packet), XDP_PASS);
}
