//! The programs of fixtures/unwinding are cancelled at every poll and at every access that may
//! fault, on each of their paths. Nothing stays held, and the next run is as if nothing had happened.

use std::time::Duration;

use kopsc_platform::cancel::Cause;
use kopsc_runner::{Input, Interruption, Outcome, Setup};

use crate::{Engine, XDP_DROP, XDP_PASS, XDP_TX, packet, read};

const PATHS: u8 = 8;
/// After a leak each run waits for its time limit, so no machine is given more places than this.
const BATCH: usize = 8;

struct Sweep<'a> {
    engine: &'a Engine<'a>,
    setup: &'a Setup,
    /// What each path does when it is left alone.
    whole: &'a [Outcome],
    verdict: u64,
}

impl Sweep<'_> {
    /// How many polls the longest path has.
    fn polls(&self) -> usize {
        let batch = |first| Vec::from_iter((first..).take(BATCH).map(Interruption::Poll));
        let cancelled = (0..).step_by(BATCH).flat_map(|first| self.run(&batch(first), Cause::Time));
        cancelled.take_while(|&it| it).count()
    }

    /// How many of the exception entries lead to a fault on any path.
    fn faults(&self, entries: usize) -> usize {
        let sites = Vec::from_iter((0..entries).map(Interruption::Fault));
        let cancelled = sites.chunks(BATCH).flat_map(|batch| self.run(batch, Cause::Fault));
        cancelled.filter(|&it| it).count()
    }

    /// For each place, whether a run on any path was cancelled there.
    fn run(&self, places: &[Interruption], cause: Cause) -> Vec<bool> {
        let trials = places.iter().flat_map(|&place| (0..PATHS).map(move |path| (place, path)));
        let pair =
            |(place, path)| [Input { interruption: Some(place), ..packet(path) }, packet(path)];
        let outcomes = self.engine.run(self.setup, &Vec::from_iter(trials.clone().flat_map(pair)));
        let check = |((place, path), [cut, next]): ((Interruption, u8), &[Outcome; 2])| {
            let context = format!("{}, path {path}, {place:?}", self.engine.name);
            let seen = |it: &Outcome| (it.result, it.cancelled, it.leaked, it.records.clone());
            let whole = seen(&self.whole[usize::from(path)]);
            match cut.cancelled {
                Some(found) => assert_eq!(
                    (found, cut.result, cut.leaked),
                    (cause, self.verdict, 0),
                    "{context}"
                ),
                None => assert_eq!(seen(cut), whole, "{context}"),
            }
            assert_eq!(seen(next), whole, "after {context}");
            cut.cancelled.is_some()
        };
        let cancelled: Vec<bool> = trials.zip(outcomes.as_chunks().0).map(check).collect();
        cancelled.chunks(PATHS.into()).map(|paths| paths.contains(&true)).collect()
    }
}

fn sweep(name: &str, verdict: u64) {
    let mut object = read(&format!("unwinding/{name}.c"));
    object.allows_open_loops = true;
    let sockets = vec!["udp:53".into(), "tcp:53".into()];
    let time_limit = Some(Duration::from_millis(50));
    let setup = &Setup { time_limit, continues: true, sockets, ..Setup::default() };
    let engines = Engine::all(&object);
    let whole = &engines[0].run(setup, &Vec::from_iter((0..PATHS).map(packet)));
    assert!(whole.iter().all(|it| it.result == XDP_TX && it.leaked == 0 && !it.records.is_empty()));
    for engine in &engines {
        let sweep = Sweep { engine, setup, whole, verdict };
        assert!(sweep.polls() >= 2, "{}", engine.name);
        if let Some((native, _)) = &engine.native {
            // The others are in code that only a contended lock or a full allocator runs.
            let entries = native.faults.len();
            assert!(4 * sweep.faults(entries) >= entries, "{}", engine.name);
            assert_eq!(entries > 0, object.heap.is_some());
        }
    }
}

#[test]
fn different_things_on_different_paths() {
    sweep("paths", XDP_PASS);
}

#[test]
fn things_given_back_in_any_order() {
    sweep("orders", XDP_PASS);
}

#[test]
fn across_frames() {
    sweep("frames", XDP_PASS);
}

#[test]
fn in_callbacks() {
    sweep("callbacks", XDP_PASS);
}

#[test]
fn under_a_lock_of_the_kernel() {
    sweep("kernel_lock", XDP_PASS);
}

#[test]
fn with_a_verdict_of_its_own() {
    sweep("own_verdict", XDP_DROP);
}

#[test]
fn without_a_heap() {
    sweep("no_heap", XDP_PASS);
}
