//! Rewrites generated programs for both targets.
//!
//! `KOPSC_SEED` is the seed of the first program, and `KOPSC_COUNT` how many to try.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use kopsc_elf::Object;
use kopsc_generator::{Family, Style};
use kopsc_recognizer::{Idiom, Outcome, Site, recognize};

use crate::{run, settings};

const DEFAULT_COUNT: u64 = 300;
const SETTINGS: [(&str, &str); 4] =
    [("x86-64", "auto"), ("x86-64", "all"), ("aarch64", "auto"), ("aarch64", "all")];

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}

fn check(text: &str) -> Vec<Site> {
    let object = Object::from_text("generated.s", text).expect("the generator writes valid text");
    let verified = kopsc_verifier::verify(&object, &object.programs[0]).expect("it is safe");
    let each = SETTINGS.into_iter().flat_map(|(cpu, policy)| {
        let recognized = recognize(&verified, settings(cpu, policy));
        run::compare(&recognized);
        recognized.sites().to_vec()
    });
    each.collect()
}

#[test]
fn lowered_programs_do_what_their_originals_do() {
    let (first, count) = (setting("KOPSC_SEED", 0), setting("KOPSC_COUNT", DEFAULT_COUNT));
    let (mut taken, mut refused) = (BTreeMap::<Idiom, u64>::new(), Vec::new());
    for seed in first..first + count {
        let text = Family::Idioms.program(seed, Style::Plain);
        let sites = catch_unwind(|| check(&text))
            .unwrap_or_else(|_| panic!("KOPSC_SEED={seed} KOPSC_COUNT=1 fails on:\n{text}"));
        for site in sites {
            *taken.entry(site.idiom).or_default() += u64::from(site.is_taken());
            let is_refused = matches!(site.outcome, Outcome::Left(why) if why.contains("verifier"));
            refused.extend(is_refused.then_some((seed, site.at)));
        }
    }
    eprintln!("{count} programs; taken: {taken:?}");
    // No bound here rests on what a site computes, so a refusal is a fault that was caught.
    assert!(refused.is_empty(), "the sites of these seeds are refused: {refused:?}");
    for idiom in Idiom::ALL.into_iter().filter(|&idiom| idiom != Idiom::Prefetch) {
        assert!(count < DEFAULT_COUNT || taken[&idiom] > count / 2, "too few {idiom}s are taken");
    }
}
