//! The prover reads the domain as rustc does: its words come to what the compiled code gives.

use std::fmt::Debug;

use super::compiled::probes;
use crate::domain::rust::source::{Entry, Origin};
use crate::domain::rust::value::{Kind, Value};
use crate::domain::rust::{Machine, Mode};
use crate::domain::word::{Ty, Words};
use crate::domain::{Domain, Failure};

const SAMPLES: usize = 300;

/// A number near an edge at which something wraps, or near another number.
fn number(random: &mut fastrand::Rng, other: u64) -> u64 {
    let edges = [0, 0, 64, 1 << 8, 1 << 31, 1 << 32, 1 << 63, u64::MAX << 31];
    match random.u8(..6) {
        0 => random.u64(..) >> random.u32(..64),
        1 => other ^ 1 << random.u32(..64),
        2 => other.wrapping_add(random.u64(..3)),
        _ => edges[random.usize(..edges.len())].wrapping_add_signed(random.i64(-9..9)),
    }
}

/// Runs the probe once, on variables, and then gives them values.
fn agree<T: Debug>(name: &str, compiled: fn([u64; 2], [u64; 2]) -> T) {
    let mut domain = Domain::shipped();
    domain.files.push(("probes.rs", Origin::Product, include_str!("probes.rs").into()));
    let source = domain.source().unwrap();
    let Some(Entry::Function(probe)) = source.get(name) else { panic!("no `{name}`") };
    let mut words = Words::new();
    let variables = [(); 4].map(|()| words.variable(Ty::named("u64").unwrap()));
    let pair =
        |pair: &[_]| Value::Group(Kind::Array, pair.iter().copied().map(Value::Word).collect());
    let mut machine = Machine::new(&source, words, Mode::Plain);
    let result = machine.run(probe, "", variables.chunks(2).map(pair).collect());
    let result = result.map_err(Failure::from).unwrap();

    let (mut random, mut last) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..SAMPLES {
        let numbers @ [a, b, c, d] = [(); 4].map(|()| {
            last = number(&mut random, last);
            last
        });
        let values = variables.into_iter().zip(numbers.map(u128::from)).collect();
        let bits = machine.words.evaluate(&values);
        let expected = format!("{:?}", compiled([a, b], [c, d]));
        assert_eq!(result.show(&machine.words, &bits), expected, "{numbers:#x?}");
        assert_eq!(bits[machine.proof.panics.0], 0, "{numbers:#x?}");
    }
}

#[test]
fn arithmetic() {
    agree("arithmetic", probes::arithmetic);
}

#[test]
fn conversions() {
    agree("conversions", probes::conversions);
}

#[test]
fn branches() {
    agree("branches", probes::branches);
}

#[test]
fn lattice() {
    agree("lattice", probes::lattice);
}
