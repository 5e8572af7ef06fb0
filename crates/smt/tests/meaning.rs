//! Z3 gives each operation the meaning that `kopsc_isa::eval` does.

use kopsc_isa::{AluOp, Cond, Size, UnaryOp, Width, eval};
use kopsc_smt::{Answer, Solver, Term, Terms};

const EDGES: [u64; 9] =
    [0, 1, 33, 64, 1 << 31, 0xffff_ffff, 1 << 63, u64::MAX, 0x8123_4567_f9ab_cd8f];
const WIDTHS: [Width; 2] = [Width::W32, Width::W64];

/// Proves that an operation on two variables gives `expected` wherever both are edge values.
fn check(
    name: String,
    term: impl Fn(&mut Terms, Term, Term) -> Term,
    expected: impl Fn(u64, u64) -> u64,
) {
    let (mut terms, mut solver) = (Terms::default(), Solver::new().unwrap());
    let (mut conditions, mut agreements) = (Vec::new(), Vec::new());
    for (a, b) in EDGES.into_iter().flat_map(|a| EDGES.map(|b| (a, b))) {
        let [x, y] = [a, b].map(|value| {
            let variable = terms.variable(64);
            conditions.push(terms.is(variable, Cond::Eq, Term::Const(value)));
            variable
        });
        let result = term(&mut terms, x, y);
        agreements.push(terms.is(result, Cond::Eq, Term::Const(expected(a, b))));
    }
    let agrees = terms.all(&agreements);
    let Answer::Satisfied(model) = solver.solve(&terms, &conditions).unwrap() else { panic!() };
    assert_eq!(model.evaluate(&terms).of(agrees), 1, "{name}");
    conditions.push(terms.not(agrees));
    assert_eq!(solver.solve(&terms, &conditions), Ok(Answer::Impossible), "{name}");
}

#[test]
fn arithmetic() {
    use AluOp::*;
    for op in [Add, Sub, Mul, Div, SDiv, Mod, SMod, And, Or, Xor, Lsh, Rsh, Arsh] {
        for width in WIDTHS {
            let term = |terms: &mut Terms, a, b| terms.alu(op, width, a, b);
            check(format!("{op:?} {width:?}"), term, |a, b| eval::alu(op, width, a, b));
        }
    }
}

#[test]
fn comparisons() {
    use Cond::*;
    for cond in [Eq, Ne, Gt, Ge, Lt, Le, SGt, SGe, SLt, SLe, Set] {
        for width in WIDTHS {
            let term = |terms: &mut Terms, a, b| terms.compare(cond, width, a, b);
            check(format!("{cond:?} {width:?}"), term, |a, b| {
                eval::compare(cond, width, a, b).into()
            });
        }
    }
}

#[test]
fn operations_on_one_value() {
    let mut ops = WIDTHS.map(UnaryOp::Neg).to_vec();
    ops.push(UnaryOp::Rebase(0x2000));
    for size in Size::ALL {
        ops.extend([UnaryOp::ZeroExtend(size), UnaryOp::Swap(size)]);
        ops.extend(WIDTHS.map(|width| UnaryOp::SignExtend(size, width)));
    }
    for op in ops {
        check(format!("{op:?}"), |terms, a, _| terms.unary(op, a), |a, _| eval::unary(op, a));
    }
}

#[test]
fn equal_indices_give_one_byte() {
    let mut terms = Terms::default();
    let (array, index) = (terms.array(), terms.variable(1));
    let [fixed, other] = [Term::ONE, index].map(|index| terms.byte(array, index));
    let differ = terms.is(fixed, Cond::Ne, other);
    let mut solver = Solver::new().unwrap();
    assert_eq!(solver.solve(&terms, &[differ, index]), Ok(Answer::Impossible));
    let Answer::Satisfied(model) = solver.solve(&terms, &[differ]).unwrap() else { panic!() };
    assert_eq!(model.evaluate(&terms).of(differ), 1);
}

#[test]
fn a_hard_question_is_given_up_and_the_next_is_answered() {
    let mut terms = Terms::default();
    let [a, b] = [(); 2].map(|()| terms.variable(32));
    let product = terms.wide(AluOp::Mul, a, b);
    // The number is prime, so the only answer is a proof that there are no factors.
    let factors = terms.is(product, Cond::Eq, Term::Const((1 << 61) - 1));
    let mut solver = Solver::new().unwrap();
    assert_eq!(solver.solve(&terms, &[factors]), Ok(Answer::Undecided));
    assert!(solver.work() >= 2_000_000, "{}", solver.work());
    assert!(matches!(solver.solve(&terms, &[a]), Ok(Answer::Satisfied(_))));
}
