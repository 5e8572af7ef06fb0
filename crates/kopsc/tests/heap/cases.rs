//! The programs of fixtures/cases/heap do what their comments say.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use kopsc::Object;
use kopsc_platform::cancel::Cause;
use kopsc_runner::{Input, Setup};

use crate::{Engine, XDP_DROP, XDP_PASS, XDP_TX, fixture, packet};

fn case(name: &str) -> Object {
    let mut clang = Command::new("clang-19");
    clang.current_dir(fixture("cases")).args(["-O2", "-g", "-target", "bpf", "-c", "-o", "-"]);
    clang.args(["-I.", "-I../../include", "-idirafter"]);
    clang.arg(format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH));
    let output = clang.arg(format!("heap/{name}")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Object::read_owned(output.stdout, None).unwrap()
}

fn request(words: [u32; 3]) -> Vec<u8> {
    [words.map(u32::to_le_bytes).as_flattened(), &[0; 2]].concat()
}

#[test]
fn the_list_is_a_store() {
    let (mut rng, mut model) = (fastrand::Rng::with_seed(1), HashMap::new());
    let (mut inputs, mut replies) = (Vec::new(), Vec::new());
    for _ in 0..600 {
        let [op, key, value] = [rng.u32(..3), rng.u32(..40), rng.u32(..)];
        let found = match op {
            0 => model.insert(key, value).map(|_| value).or(Some(value)),
            1 => model.get(&key).copied(),
            _ => model.remove(&key).map(|_| value),
        };
        inputs.push(Input::packet(request([op, key, value])));
        let verdict = if found.is_some() { XDP_TX } else { XDP_DROP };
        replies.push((verdict, request([op, key, found.unwrap_or(value)])));
    }
    for translates in [true, false] {
        let mut object = case("list_store.c");
        object.place_heap(None, translates).unwrap();
        for engine in Engine::all(&object) {
            for (outcome, reply) in engine.run(&Setup::default(), &inputs).into_iter().zip(&replies)
            {
                assert_eq!((outcome.cancelled, outcome.leaked), (None, 0), "{}", engine.name);
                assert_eq!(&(outcome.result, outcome.packet.0), reply, "{}", engine.name);
            }
        }
    }
}

#[test]
fn the_runaway_gives_everything_back() {
    let object = case("runaway_with_resources.c");
    assert_eq!(object.heap.as_ref().unwrap().locks.iter().map(|row| row.2).sum::<u64>(), 2);
    let inputs = [packet(0), packet(0), packet(0)];
    for engine in Engine::all(&object) {
        for continues in [true, false] {
            let setup =
                Setup { time_limit: Some(Duration::from_millis(1)), continues, ..Setup::default() };
            for (run, outcome) in engine.run(&setup, &inputs).into_iter().enumerate() {
                let runs = continues || run == 0;
                let found = (outcome.result, outcome.cancelled, outcome.skipped, outcome.leaked);
                assert_eq!(
                    found,
                    (XDP_PASS, runs.then_some(Cause::Time), !runs, 0),
                    "{}",
                    engine.name
                );
                assert!(outcome.records.is_empty());
            }
        }
    }
}
