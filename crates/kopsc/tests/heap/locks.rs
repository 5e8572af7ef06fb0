//! Waiting for a lock ends.

use std::time::Duration;

use kopsc_platform::cancel::Cause;
use kopsc_runner::{Hex, Input, Setup};

use crate::{Engine, XDP_PASS, XDP_TX, packet, read};

/// Each input, and whether its run is cancelled and how many locks are held after it.
fn check(script: impl Fn(u64) -> Vec<(Input, bool, u64)>) {
    let object = read("unwinding/deadlock.c");
    let second = object.heap.as_ref().unwrap().global("second").unwrap().offset;
    let script = script(second.into());
    let inputs: Vec<Input> = script.iter().map(|step| step.0.clone()).collect();
    let setup =
        Setup { time_limit: Some(Duration::from_millis(1)), continues: true, ..Setup::default() };
    for engine in Engine::all(&object) {
        for (outcome, &(_, waits, held)) in engine.run(&setup, &inputs).iter().zip(&script) {
            let expected = if waits { (XDP_PASS, Some(Cause::Time)) } else { (XDP_TX, None) };
            let found = ((outcome.result, outcome.cancelled), outcome.leaked);
            assert_eq!(found, (expected, held), "{}", engine.name);
        }
    }
}

#[test]
fn a_deadlock_ends_and_frees_its_lock() {
    check(|_| vec![(packet(1), true, 0), (packet(0), false, 0), (packet(1), true, 0)]);
}

#[test]
fn the_lock_of_a_dead_process_cancels_runs_until_it_is_reset() {
    check(|second| {
        let with =
            |word: u64| Input { heap: vec![(second, Hex(word.to_le_bytes().into()))], ..packet(0) };
        vec![(with(1), true, 1), (packet(0), true, 1), (with(0), false, 0)]
    });
}
