//! What `-O1` makes of generated programs is mostly proven. They are written to be awkward.

use kopsc::equivalence::Cause;
use kopsc::{Cpu, Level, Object, Options};
use kopsc_generator::{Family, Style};

use super::{TARGETS, compile_with, prove};

/// The largest heap that a module may have.
const MOST_HEAP: u64 = 4 << 30;

/// Why each function of a seed's program is not proven, on each target.
fn causes(family: Family, seed: u64) -> Vec<Option<Cause>> {
    let mut object = Object::from_text("prog", &family.program(seed, Style::Plain)).unwrap();
    object.place_heap(None, true).unwrap();
    let is_too_large = object.heap.as_ref().is_some_and(|heap| heap.span() > MOST_HEAP);
    if is_too_large || kopsc::verify(&object).is_err() {
        return Vec::new();
    }
    let functions = TARGETS.into_iter().flat_map(|arch| {
        let cpus = Vec::from_iter(Cpu::all(arch));
        let options = Options::new(cpus[seed as usize % cpus.len()], Level::Direct);
        prove(&compile_with(&object, &options), &object).functions
    });
    functions.map(|function| function.obstacle.map(|it| it.cause)).collect()
}

#[test]
fn most_generated_functions_with_a_model_are_proven() {
    let seeds = std::env::var("KOPSC_SEEDS").map_or(24, |it| it.parse().unwrap());
    for family in [Family::Mixed, Family::Tangle, Family::Idioms, Family::Leaving, Family::Wild] {
        let all = Vec::from_iter((0..seeds).flat_map(|seed| causes(family, seed)));
        let [proven, unmodelled] = [None, Some(Cause::Unsupported)]
            .map(|cause| all.iter().filter(|&&it| it == cause).count());
        let others = all.len() - proven - unmodelled;
        println!("{}: {proven} proven, {unmodelled} with no model, {others} others", family.name());
        assert!(proven > 2 * others);
    }
}
