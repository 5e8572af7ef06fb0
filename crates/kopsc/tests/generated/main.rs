//! Generated programs, many of them nearly safe. Those that the verifier accepts must run without
//! a fault, keep to its facts, and do the same when compiled.
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `KOPSC_SEED` | The seed of the first program. Each next program has the next seed. |
//! | `KOPSC_COUNT` | How many programs to try. |
//!
//! If the test dies of a signal, run it with `--nocapture` to see the seed.

mod access;
mod assembly;
mod check;
mod helpers;
mod loops;
mod program;
mod switch;
mod writer;

use std::panic::catch_unwind;

const DEFAULT_COUNT: u64 = 800;
/// One seed in this many is also compiled, which takes longer than all the rest.
const NATIVE_SHARE: u64 = 3;

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}

#[test]
fn accepted_programs_are_safe_and_compile_faithfully() {
    let (first, count) = (setting("KOPSC_SEED", 0), setting("KOPSC_COUNT", DEFAULT_COUNT));
    let (mut accepted, mut compiled, mut failed) = (0, 0, Vec::new());
    for seed in (0..count).map(|index| first.wrapping_add(index)) {
        let text = check::aim_probes(&program::generate(seed), seed);
        let also_native = seed % NATIVE_SHARE == 0;
        match catch_unwind(|| check::check(&text, seed, also_native)) {
            Ok(is_accepted) => {
                accepted += u64::from(is_accepted);
                compiled += u64::from(is_accepted && also_native);
            }
            Err(_) => {
                eprintln!("KOPSC_SEED={seed} KOPSC_COUNT=1 fails on this program:\n{text}");
                failed.push(seed);
            }
        }
    }
    eprintln!("{count} programs, {accepted} accepted, {compiled} compiled");
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    if count >= DEFAULT_COUNT {
        assert!((30..=80).contains(&(100 * accepted / count)), "too few or too many are accepted");
        assert!(compiled * NATIVE_SHARE * 2 > accepted, "too few are compiled");
    }
}
