//! Generated programs, many of them nearly safe. Those that the verifier accepts must run without
//! a fault, keep to its facts and ranges, and do the same when compiled.
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `KOPSC_SEED` | The seed of the first program. Each next program has the next seed. |
//! | `KOPSC_COUNT` | How many programs to try. |
//! | `KOPSC_NATIVE` | One seed in this many is also compiled. |
//!
//! If the test dies of a signal, run it with `--nocapture` to see the seed.

mod access;
mod assembly;
mod check;
mod halves;
mod helpers;
mod lengths;
mod loops;
mod program;
mod switch;
mod wrapping;
mod writer;

use std::panic::catch_unwind;

use check::Verdict;

const DEFAULT_COUNT: u64 = 800;
/// Compiling takes longer than all the rest.
const DEFAULT_NATIVE: u64 = 3;

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}

#[test]
fn accepted_programs_are_safe_and_compile_faithfully() {
    let (first, count) = (setting("KOPSC_SEED", 0), setting("KOPSC_COUNT", DEFAULT_COUNT));
    let native_share = setting("KOPSC_NATIVE", DEFAULT_NATIVE);
    let (mut accepted, mut thorough, mut compiled, mut failed) = (0, 0, 0, Vec::new());
    for seed in (0..count).map(|index| first.wrapping_add(index)) {
        let text = check::aim_probes(&program::generate(seed), seed);
        let also_native = seed.is_multiple_of(native_share);
        match catch_unwind(|| check::check(&text, seed, also_native)) {
            Ok(Verdict::Refused) => {}
            Ok(Verdict::Accepted { is_thorough }) => {
                accepted += 1;
                thorough += u64::from(is_thorough);
                compiled += u64::from(also_native);
            }
            Err(_) => {
                eprintln!("KOPSC_SEED={seed} KOPSC_COUNT=1 fails on this program:\n{text}");
                failed.push(seed);
            }
        }
    }
    eprintln!("{count} programs, {accepted} accepted, {thorough} thoroughly, {compiled} compiled");
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    if count >= DEFAULT_COUNT {
        assert!((30..=80).contains(&(100 * accepted / count)), "too few or too many are accepted");
        assert!(thorough * 8 > accepted, "too few need a thorough proof");
        assert!(compiled * native_share * 2 > accepted, "too few are compiled");
    }
}
