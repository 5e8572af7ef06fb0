//! Each theory allows the value that an operation really has, and the exact one allows no other.

use crate::domain::theory::{Answer, Prover, Theory};
use crate::domain::word::{Op, Ty, Word, Words};

const TYPES: [&str; 5] = ["i8", "u8", "i32", "u64", "i128"];

fn results(words: &mut Words, a: Word, b: Word) -> Vec<Word> {
    use Op::*;
    let ops = [And, Or, Xor, Add, Sub, Mul, Div, Rem, Shl, Shr, Eq, Less, MulFits];
    let mut all: Vec<_> = ops.map(|op| words.binary(op, a, b)).into();
    all.extend(TYPES.map(|ty| words.cast(a, Ty::named(ty).unwrap())));
    all.push(words.not(a));
    all
}

/// That two variables have these values, and that all operations on them give what folding does.
fn question(words: &mut Words, ty: Ty, x: u128, y: u128) -> (Word, Word) {
    let (a, b) = (words.variable(ty), words.variable(ty));
    let (x, y) = (words.constant(ty, x), words.constant(ty, y));
    let folded = results(words, x, y);
    let open = [results(words, a, b), results(words, a, y)].concat();
    let mut are_equal = |pairs: Vec<(Word, Word)>| {
        pairs.into_iter().fold(Word::TRUE, |all, (a, b)| {
            let next = words.binary(Op::Eq, a, b);
            words.and(all, next)
        })
    };
    let results = open.into_iter().zip(folded.into_iter().cycle()).collect();
    (are_equal(vec![(a, x), (b, y)]), are_equal(results))
}

fn check(theory: &str, types: &[&str]) {
    let (mut prover, mut words) = (Prover::new().unwrap(), Words::new());
    for ty in types.iter().map(|ty| Ty::named(ty).unwrap()) {
        let edges = [0, 3, ty.max(), ty.max() / 2 + 1, ty.min() as u128, -1i128 as u128];
        for (x, y) in edges[1..].iter().flat_map(|&x| edges.map(|y| (x, y))) {
            let (inputs, right) = question(&mut words, ty, x, y);
            let wrong = words.not(right);
            let mut ask =
                |goal| prover.ask(Theory::named(theory).unwrap(), &words, &[inputs, goal]);
            assert!(matches!(ask(right), Ok(Answer::Possible(_))), "{ty:?} {x:#x} {y:#x}");
            if theory == "bits_with_products" {
                assert!(matches!(ask(wrong), Ok(Answer::Impossible)), "{ty:?} {x:#x} {y:#x}");
            }
        }
    }
}

#[test]
fn bits() {
    check("bits", &TYPES[..2]);
    check("bits_with_products", &TYPES[..2]);
}

#[test]
fn integers() {
    check("integers", &TYPES[3..]);
    check("integers_with_products", &TYPES[2..]);
}
