//! The normal form keeps the meaning of each operation, in numbers and to Z3.

use fastrand::Rng;
use kopsc_isa::{AluOp, Cond, Size, UnaryOp, Width, eval};

use super::*;
use crate::Solver;

const OPS: [AluOp; 20] = {
    use AluOp::*;
    [
        Add, Add, Add, Add, Add, Sub, Sub, Mul, Mul, Div, SDiv, Mod, SMod, And, And, Or, Xor, Lsh,
        Rsh, Arsh,
    ]
};
const CONDS: [Cond; 11] = {
    use Cond::*;
    [Eq, Ne, Gt, Ge, Lt, Le, SGt, SGe, SLt, SLe, Set]
};

/// A word, and what `eval` makes of it in each sample.
type Value = (Word, [u64; 64]);

fn edgy(random: &mut Rng) -> u64 {
    match random.u32(..6) {
        0 | 1 => random.u64(..10),
        2 => random.u64(..10).wrapping_neg(),
        3 => (1u64 << random.u32(..64)).wrapping_sub(random.u64(..2)),
        4 => random.u64(..) >> random.u32(..64),
        _ => random.u64(..),
    }
}

/// A variable of some bits, with samples at the edges.
fn input(circuit: &mut Circuit, random: &mut Rng) -> Value {
    let bits = [3, 8, 16, 32, 64, 64][random.usize(..6)];
    let values = [(); 64].map(|()| edgy(random) & u64::MAX >> (64 - bits));
    let word = circuit.word(bits);
    for (bit, samples) in word.iter().zip(transposed(values)).take(bits as usize) {
        circuit.samples[bit.node()] = samples;
    }
    (word, values)
}

fn operation(circuit: &mut Circuit, random: &mut Rng, values: &[Value]) -> Value {
    let [a, b, c] = [6, 3, 6].map(|odds| match random.u32(..odds) {
        0 => [edgy(random)].map(|value| (constant(value), [value; 64]))[0],
        1 => values[values.len() - 1],
        _ => values[random.usize(..values.len())],
    });
    let (width, size) = ([Width::W32, Width::W64][random.usize(..2)], Size::ALL[random.usize(..4)]);
    let each = |meaning: &dyn Fn(usize) -> u64| std::array::from_fn(meaning);
    match random.u32(..8) {
        0 => {
            use UnaryOp::*;
            let ops =
                [Neg(width), ZeroExtend(size), SignExtend(size, width), Swap(size), Rebase(5)];
            let op = ops[random.usize(..ops.len())];
            (circuit.unary(op, &a.0), each(&|at| eval::unary(op, a.1[at])))
        }
        1 => {
            let cond = CONDS[random.usize(..CONDS.len())];
            let holds = circuit.compare(cond, width, &a.0, &b.0);
            let chosen =
                |at| if eval::compare(cond, width, a.1[at], b.1[at]) { c } else { a }.1[at];
            (circuit.select(holds, &c.0, &a.0), each(&chosen))
        }
        _ => {
            let op = OPS[random.usize(..OPS.len())];
            (circuit.alu(op, width, &a.0, &b.0), each(&|at| eval::alu(op, width, a.1[at], b.1[at])))
        }
    }
}

/// Each round assumes that some upper bits are 0, and then forgets that, as paths do.
#[test]
fn random_expressions_keep_their_values() {
    for seed in 0..600 {
        let (mut circuit, mut random) = (Circuit::new(), Rng::with_seed(seed));
        let inputs = Vec::from_iter((0..3).map(|_| input(&mut circuit, &mut random)));
        for round in 0..3 {
            // All rounds make the same operations, so later ones meet the nodes of earlier ones.
            let (mut values, mut same) = (inputs.clone(), Rng::with_seed(seed));
            circuit.known = Known::default();
            for step in 0..16 {
                let (word, expected) = operation(&mut circuit, &mut same, &values);
                let actual = circuit.sampled(&word);
                for at in ones(circuit.valid_samples()) {
                    assert_eq!(actual[at], expected[at], "seed {seed}, round {round}, step {step}");
                }
                values.push((word, expected));
                let witness = ones(circuit.valid_samples()).next().unwrap();
                if round < 2 && random.u32(..3) == 0 {
                    let used = 64 - expected[witness].leading_zeros() as usize;
                    assert!(word[used..].iter().all(|&bit| circuit.assume(!bit)));
                }
            }
        }
    }
}

/// With the inputs assumed to be one sample, Z3 must find that sample's result, and no other.
#[test]
fn a_question_means_what_its_circuit_does() {
    let (mut solver, mut asked) = (Solver::for_circuits().unwrap(), 0);
    for seed in 0..60 {
        let (mut circuit, mut random) = (Circuit::new(), Rng::with_seed(seed));
        let mut values = Vec::from_iter((0..2).map(|_| input(&mut circuit, &mut random)));
        for _ in 0..4 {
            values.push(operation(&mut circuit, &mut random, &values));
        }
        for (word, samples) in &values[..2] {
            let mut bits = word.iter().zip(constant(samples[0]));
            assert!(bits.all(|(bit, is)| circuit.assume(bit.inverted_if(is == Bit::ZERO))));
        }
        let (word, samples) = values[5];
        for error in [0, 1 << random.u32(..64)] {
            let pairs = Vec::from_iter(word.into_iter().zip(constant(samples[0] ^ error)));
            let Some(question) = circuit.question(&pairs, Reach::All) else { continue };
            asked += 1;
            assert_eq!(solver.has_model(&question).unwrap(), Some(error != 0), "seed {seed}");
        }
    }
    assert!(asked > 100, "{asked}");
}

#[test]
fn a_question_about_a_sum_has_no_product() {
    let mut circuit = Circuit::new();
    let x = circuit.word(12);
    let product = circuit.alu(AluOp::Mul, Width::W64, &x, &constant(0x1234_5677));
    let question = circuit.question(&[(product[30], Bit::ZERO)], Reach::All).unwrap();
    assert!(question.contains("bvadd") && !question.contains("bvmul"));
}

/// Nor is Z3 asked about one, since it would not stop.
#[test]
fn long_sums_do_not_depend_on_when_constants_are_added() {
    let (mut circuit, mut expected) = (Circuit::new(), [200u64 * 7; 64]);
    let (mut early, mut late) = (constant(200 * 7), constant(0));
    for _ in 0..200 {
        let x = circuit.word(32);
        expected.iter_mut().zip(circuit.sampled(&x)).for_each(|(sum, x)| *sum += x);
        let mut add = |a, b| circuit.alu(AluOp::Add, Width::W64, &a, &b);
        let part = add(late, x);
        (early, late) = (add(early, x), add(part, constant(7)));
    }
    assert_eq!((early, circuit.sampled(&late)), (late, expected));
    assert_eq!(circuit.question(&[(late[20], Bit::ZERO)], Reach::All), None);
}

#[test]
fn sums_do_not_depend_on_their_spelling() {
    let mut circuit = Circuit::new();
    let (x, y) = (circuit.word(64), circuit.word(64));
    let mut apply = |op, width, a: Word, b: Word| circuit.alu(op, width, &a, &b);
    let ninefold = apply(AluOp::Mul, Width::W64, x, constant(9));
    let direct = apply(AluOp::Add, Width::W64, ninefold, y);
    let eightfold = apply(AluOp::Lsh, Width::W32, x, constant(3));
    let part = apply(AluOp::Add, Width::W32, y, eightfold);
    assert_eq!(apply(AluOp::Add, Width::W32, x, part), low_bytes(Size::B4, &direct));
    assert_eq!(apply(AluOp::Sub, Width::W64, direct, ninefold), y);
}
