//! A stack, against the concrete bytes of every path that it stands for.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{Stack, Value};
use crate::domain::Scalar;

/// So few that accesses overlap in every way.
const BYTES: i32 = 20;

#[derive(Clone, Debug)]
enum Op {
    /// Stores the first number, of which the stack knows only that it is one of the two.
    Write(Range<i32>, [u64; 2]),
    /// Stores the number, and the stack knows only where.
    Forget(Range<i32>, u64),
    /// Takes either of two ways, and merges them.
    Fork(Vec<Op>, Vec<Op>),
}

fn place() -> impl Strategy<Value = Range<i32>> {
    let aligned = (select(vec![1, 2, 4, 8]), 1..3).prop_map(|(size, index)| (size, size * index));
    let any = (1..=8).prop_flat_map(|size| (Just(size), size..=BYTES));
    prop_oneof![aligned, any].prop_map(|(size, depth)| -depth..size - depth)
}

fn op() -> impl Strategy<Value = Op> {
    let number = || prop_oneof![0..3u64, any::<u64>()];
    let doubt = prop_oneof![Just(0), (0..64u32).prop_map(|bit| 1 << bit), any::<u64>()];
    let write = (place(), number(), doubt).prop_map(|(at, n, doubt)| Op::Write(at, [n, n ^ doubt]));
    let forget = (place(), number()).prop_map(|(at, number)| Op::Forget(at, number));
    prop_oneof![4 => write, 1 => forget].prop_recursive(2, 12, 3, |inner| {
        let way = || prop::collection::vec(inner.clone(), 0..3);
        (way(), way()).prop_map(|(left, right)| Op::Fork(left, right))
    })
}

#[derive(Clone)]
struct Model {
    stack: Stack,
    paths: Vec<[u8; BYTES as usize]>,
    big_endian: bool,
}

impl Model {
    /// The indexes of some bytes, from the least significant on.
    fn indexes(&self, bytes: &Range<i32>) -> Vec<usize> {
        let ascending = bytes.clone().map(|offset| (offset + BYTES) as usize);
        if self.big_endian { ascending.rev().collect() } else { ascending.collect() }
    }

    fn store(&mut self, bytes: &Range<i32>, number: u64) {
        for (index, byte) in self.indexes(bytes).into_iter().zip(number.to_le_bytes()) {
            self.paths.iter_mut().for_each(|path| path[index] = byte);
        }
    }

    fn run(&mut self, op: &Op) {
        match op {
            Op::Write(bytes, numbers) => {
                let fitting = numbers.map(|number| number & u64::MAX >> (64 - 8 * bytes.len()));
                let known = Scalar::of_values(fitting.into_iter()).unwrap();
                self.stack.write(bytes.clone(), known.into());
                self.store(bytes, numbers[0]);
                assert_eq!(self.stack.read(bytes.clone()), known.into());
            }
            Op::Forget(bytes, number) => {
                self.stack.forget(bytes.clone());
                self.store(bytes, *number);
            }
            Op::Fork(left, right) => {
                let mut other = self.clone();
                left.iter().for_each(|op| self.run(op));
                right.iter().for_each(|op| other.run(op));
                let join = |a: &Value, b: &Value| a.bits().scalar.join(&b.bits().scalar).into();
                self.stack = self.stack.join(&other.stack, join);
                self.paths.extend(other.paths);
                self.paths.sort_unstable();
                self.paths.dedup();
            }
        }
    }

    fn check(&self) {
        let cells = self.stack.cells();
        assert!(cells.is_sorted_by(|a, b| a.offset + a.size <= b.offset), "{cells:?}");
        let places = (1..=8).flat_map(|size| (-BYTES..=-size).map(move |at| at..at + size));
        for bytes in places {
            let (known, indexes) = (self.stack.read(bytes.clone()), self.indexes(&bytes));
            for path in &self.paths {
                let real = indexes.iter().rfold(0, |word, &at| word << 8 | u64::from(path[at]));
                assert!(known.bits().scalar.contains(real), "{bytes:?} hold {real:#x}: {known:x?}");
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_stack_holds_the_bytes_of_every_path(
        big_endian: bool,
        first: [u8; BYTES as usize],
        ops in prop::collection::vec(op(), 1..7),
    ) {
        let mut model = Model { stack: Stack::new(big_endian), paths: vec![first], big_endian };
        for op in &ops {
            model.run(op);
            model.check();
        }
    }
}
