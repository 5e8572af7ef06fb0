//! Generated programs, many of them nearly safe. Those that the verifier accepts must run without
//! a fault, keep to its facts and ranges, and do the same when compiled.
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `KOPSC_SEED` | The seed of the first program. Each next program has the next seed. |
//! | `KOPSC_COUNT` | How many programs to try. |
//! | `KOPSC_OPTIMISED` | One seed in this many is compiled at `-O2` as well as at `-O1`. |
//! | `KOPSC_FOREIGN` | One seed in this many also runs as code of the other architecture, under QEMU. |
//!
//! If the test dies of a signal, run it with `--nocapture` to see the seed.

mod check;
mod confined;
mod open;
mod rounds;

use std::panic::catch_unwind;

use check::Verdict;
use kopsc::{Arch, Level};
use kopsc_generator::{Family, Style};

const DEFAULT_COUNT: u64 = 800;
const DEFAULT_WILD_COUNT: u64 = 160;
const DEFAULT_LEAVING_COUNT: u64 = 160;
const DEFAULT_FOREIGN: u64 = 4;

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}

/// How many programs were tried, and what became of them.
#[derive(Debug, Default)]
struct Tally {
    count: u64,
    accepted: u64,
    thorough: u64,
    chained: u64,
    /// How the runs of those with a heap ended.
    faults: u64,
    returns: u64,
}

fn programs(family: Family) -> impl Fn(u64) -> String {
    move |seed| family.program(seed, Style::Probed)
}

type Check = fn(&str, u64, &[(Arch, Level)]) -> Verdict;

/// By default, checks `count` programs, and compiles one in `optimised` at `-O2` as well.
fn try_all(generate: impl Fn(u64) -> String, check: Check, count: u64, optimised: u64) -> Tally {
    let (first, count) = (setting("KOPSC_SEED", 0), setting("KOPSC_COUNT", count));
    let optimised = setting("KOPSC_OPTIMISED", optimised);
    let foreign = setting("KOPSC_FOREIGN", DEFAULT_FOREIGN);
    let (mut tally, mut failed) = (Tally { count, ..Tally::default() }, Vec::new());
    for seed in (0..count).map(|index| first.wrapping_add(index)) {
        let text = generate(seed);
        let levels = &[Level::Direct, Level::Optimised][..=seed.is_multiple_of(optimised).into()];
        let is_tried = |&arch: &Arch| Arch::HOST == Some(arch) || seed.is_multiple_of(foreign);
        let arches = Arch::ALL.into_iter().filter(is_tried);
        let engines = arches.flat_map(|arch| levels.iter().map(move |&level| (arch, level)));
        match catch_unwind(|| check(&text, seed, &Vec::from_iter(engines))) {
            Ok(Verdict::Refused) => {}
            Ok(Verdict::Accepted { is_thorough, is_chained }) => {
                tally.chained += u64::from(is_chained);
                tally.accepted += 1;
                tally.thorough += u64::from(is_thorough);
            }
            Ok(Verdict::Confined { faults, returns }) => {
                tally.accepted += 1;
                (tally.faults, tally.returns) = (tally.faults + faults, tally.returns + returns);
            }
            Err(_) => {
                eprintln!("KOPSC_SEED={seed} KOPSC_COUNT=1 fails on this program:\n{text}");
                failed.push(seed);
            }
        }
    }
    eprintln!("{tally:?}");
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    tally
}

#[test]
fn accepted_programs_are_safe_and_compile_faithfully() {
    let generate = |seed| check::aim_probes(&Family::Mixed.program(seed, Style::Probed), seed);
    let Tally { count, accepted, thorough, .. } = try_all(generate, check::check, DEFAULT_COUNT, 3);
    if count >= DEFAULT_COUNT {
        assert!((30..=80).contains(&(100 * accepted / count)), "too few or too many are accepted");
        assert!(thorough * 8 > accepted, "too few need a thorough proof");
    }
}

#[test]
fn tangles_compile_faithfully() {
    let Tally { count, accepted, .. } =
        try_all(programs(Family::Tangle), check::check, DEFAULT_COUNT, 20);
    assert!(accepted * 10 >= count * 9, "too few are accepted");
}

#[test]
fn tail_calls_and_exceptions_compile_faithfully() {
    let Tally { count, chained, .. } =
        try_all(programs(Family::Leaving), check::check, DEFAULT_LEAVING_COUNT, 3);
    assert!(count < DEFAULT_LEAVING_COUNT || chained * 6 >= count, "too few make a tail call");
}

#[test]
fn wild_pointers_stay_in_the_heap() {
    let Tally { count, accepted, faults, returns, .. } =
        try_all(programs(Family::Wild), confined::check, DEFAULT_WILD_COUNT, 1);
    if count >= DEFAULT_WILD_COUNT {
        assert!(accepted * 2 >= count, "too few are accepted");
        assert!(faults * 10 >= returns && returns >= faults, "too few or too many runs fault");
    }
}
