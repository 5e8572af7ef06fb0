//! Panics and recursion give back what is held: each later run takes both locks again.

use crate::{LEVELS, Outcome, TX, cancelled, object, run};

const SOURCE: &str = "fixtures/rust/src/bin/holding.rs";

pub fn request(argument: i64, result: u64) -> Vec<u8> {
    [argument.to_le_bytes(), result.to_le_bytes()].concat()
}

pub fn gives(argument: i64, result: u64) -> (i64, Outcome) {
    (argument, Outcome::Returned(TX, request(argument, result)))
}

pub fn expect(input: &std::path::Path, flags: &[&str], cases: Vec<(i64, Outcome)>) {
    let (packets, expected): (Vec<_>, Vec<_>) =
        cases.into_iter().map(|it| (request(it.0, 0), it.1)).unzip();
    for level in LEVELS {
        assert_eq!(run(input, &[flags, &[level]].concat(), &packets), expected, "{level}");
    }
}

fn holding(program: &str, cases: Vec<(i64, Outcome)>) {
    expect(&object("fixtures/rust", "holding"), &["--program", program], cases);
}

#[test]
fn each_panic_has_its_own_line() {
    let at = |text| cancelled("panic", SOURCE, text);
    holding(
        "divide",
        vec![(3, at("// index")), gives(0, 20), (1, at("// division")), gives(2, 50)],
    );
}

#[test]
fn recursion_ends_where_the_stack_does() {
    let deep = || cancelled("stack", SOURCE, "// recursion");
    holding("descend", vec![gives(0, 0), (100, deep()), gives(20, 20), (-1, deep()), gives(1, 1)]);
}

#[test]
fn maps_keep_their_values() {
    const E2BIG: u64 = 7;
    let cases = [(1, 101), (1, 202), (5, 107), (6, 100 * E2BIG + 13), (0, 13), (1, 114)];
    holding("count", cases.map(|(key, result)| gives(key, result)).into());
}

#[test]
fn an_access_that_is_not_proven_is_checked() {
    let outside = |at| (at, cancelled("panic", SOURCE, "// stray"));
    let cases = vec![
        gives(15, 0),
        outside(16),
        outside(-1),
        outside(1 << 32),
        outside(i64::MIN),
        gives(0, 0),
    ];
    holding("stray", cases);
}

#[test]
fn only_a_change_that_is_cut_short_poisons_a_mutex() {
    let at = |text| cancelled("panic", SOURCE, text);
    let (reading, changing, taking) = (at("// reading"), at("// changing"), at("// taking"));
    holding("poison", vec![gives(0, 1), (1, reading), gives(0, 2), (2, changing), (0, taking)]);
}
