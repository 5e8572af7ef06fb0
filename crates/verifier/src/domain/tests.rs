//! Every operation on abstract numbers, against concrete execution.

use kopsc_isa::{AluOp, Cond, Size, UnaryOp, Width, eval};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{Bits, Linear, Range, Relations, Scalar, Sym, Test, View};

const WIDTHS: [Width; 2] = [Width::W32, Width::W64];

/// Numbers near the edges at which operations wrap, and a few others.
fn number() -> impl Strategy<Value = u64> {
    let edges = select(vec![0u64, 64, 1 << 8, 1 << 15, 1 << 31, 1 << 32, 1 << 63, u64::MAX << 31]);
    let near_edge = (edges, -9i64..9).prop_map(|(edge, step)| edge.wrapping_add_signed(step));
    let few_bits = (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift);
    prop_oneof![3 => near_edge, 1 => few_bits, 1 => any::<u64>()]
}

/// A set, and some numbers that it must hold.
fn scalar() -> impl Strategy<Value = (Scalar, Vec<u64>)> {
    prop_oneof![2 => any_scalar(), 1 => small_scalar()]
}

/// Its members take the short cuts for numbers below 2^31, or just miss them.
fn small_scalar() -> impl Strategy<Value = (Scalar, Vec<u64>)> {
    let member =
        prop_oneof![3 => 0..20u64, 1 => 0..1u64 << 31, 1 => (1u64 << 31) - 4..(1 << 31) + 2];
    (prop::collection::vec(member, 1..4), 0..4u32, 0..8u64).prop_map(|(members, zeros, low)| {
        let aligned = |member: u64| member >> zeros << zeros | low & ((1 << zeros) - 1);
        let members: Vec<u64> = members.into_iter().map(aligned).collect();
        (Scalar::of_values(members.iter().copied()).unwrap(), members)
    })
}

fn any_scalar() -> impl Strategy<Value = (Scalar, Vec<u64>)> {
    let spread = prop_oneof![Just(0), Just(u64::MAX << 32), 0..256u64, number()];
    let members = (number(), prop::collection::vec((number(), any::<bool>()), 0..4), spread);
    members.prop_map(|(first, others, spread)| {
        let near = |(other, is_sum): (u64, bool)| match is_sum {
            true => first.wrapping_add(other & spread),
            false => first ^ other & spread,
        };
        let members: Vec<u64> = others.into_iter().map(near).chain([first]).collect();
        (Scalar::of_values(members.iter().copied()).unwrap(), members)
    })
}

fn pairs<'a>(xs: &'a [u64], ys: &'a [u64]) -> impl Iterator<Item = (u64, u64)> + 'a {
    xs.iter().flat_map(move |&x| ys.iter().map(move |&y| (x, y)))
}

fn unary_ops() -> Vec<UnaryOp> {
    let of_size = |size| {
        let extensions = WIDTHS.map(|width| UnaryOp::SignExtend(size, width));
        extensions.into_iter().chain([UnaryOp::ZeroExtend(size), UnaryOp::Swap(size)])
    };
    Size::ALL
        .into_iter()
        .flat_map(of_size)
        .chain(WIDTHS.map(UnaryOp::Neg))
        .chain([UnaryOp::Rebase(0x2000)])
        .collect()
}

/// An expression over three symbols.
fn linear() -> impl Strategy<Value = Linear> {
    ([-4i64..5, -4..5, -4..5], -40i64..40).prop_map(|(factors, constant)| {
        let terms = (0..).zip(factors);
        terms.fold(Linear::constant(constant), |sum, (symbol, factor)| {
            sum.add_scaled(&Linear::symbol(Sym(symbol)), factor).unwrap()
        })
    })
}

fn value_of(expr: &Linear, values: [i64; 3]) -> i128 {
    let terms = expr.terms().map(|(symbol, factor)| values[symbol.0 as usize] * factor);
    (expr.constant + terms.sum::<i64>()).into()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 6000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arithmetic_holds_every_result((a, xs) in scalar(), (b, ys) in scalar()) {
        for (op, width) in AluOp::all().flat_map(|op| WIDTHS.map(|width| (op, width))) {
            let result = Scalar::alu(op, width, &a, &b);
            for (x, y) in pairs(&xs, &ys) {
                prop_assert!(result.contains(eval::alu(op, width, x, y)), "{op:?} {width:?} {x:#x} {y:#x}");
            }
        }
    }

    #[test]
    fn conversions_hold_every_result((a, xs) in scalar()) {
        for op in unary_ops() {
            let result = Scalar::unary(op, &a);
            prop_assert!(xs.iter().all(|&x| result.contains(eval::unary(op, x))), "{op:?}");
        }
    }

    #[test]
    fn a_branch_keeps_the_numbers_that_take_it((a, xs) in scalar(), (b, ys) in scalar()) {
        for (cond, width) in Cond::all().flat_map(|cond| WIDTHS.map(|width| (cond, width))) {
            let refined = [false, true].map(|holds| Test::new(cond, width, holds).refine(&a, &b));
            for (x, y) in pairs(&xs, &ys) {
                let kept = refined[usize::from(eval::compare(cond, width, x, y))];
                prop_assert!(kept.is_some_and(|(a, b)| a.contains(x) && b.contains(y)), "{cond:?} {width:?} {x:#x} {y:#x}");
            }
        }
    }

    #[test]
    fn join_widen_and_meet_keep_their_members((a, xs) in scalar(), (b, ys) in scalar()) {
        for merged in [a.join(&b), a.widen(&b, &[]), a.widen(&b, &[-1, 0, 255, 1 << 32])] {
            prop_assert!(xs.iter().chain(&ys).all(|&x| merged.contains(x)));
        }
        for &x in xs.iter().filter(|&&x| b.contains(x)) {
            prop_assert!(a.meet(&b).is_some_and(|both| both.contains(x)));
        }
    }

    #[test]
    fn a_range_modulo_keeps_its_members((a, xs) in scalar(), laps in -2i128..3, below in 0i128..99, above in 0i128..99) {
        let x = i128::from(xs[0]) + (laps << 64);
        prop_assert!(a.congruent(Range::new(x - below, x + above)).is_some_and(|a| a.contains(xs[0])));
    }

    #[test]
    fn low_bits_keep_their_members((a, xs) in scalar(), bits in 1..=64u32, laps in -2i128..3, below in 0i128..300, above in 0i128..4) {
        let x = i128::from(xs[0] & u64::MAX >> (64 - bits)) + (laps << bits);
        for range in [Range::new(x - below, x + above), Range::new(x - above, x + below)] {
            prop_assert!(a.congruent_modulo(range, bits).is_some_and(|a| a.contains(xs[0])), "{range:?}");
        }
    }

    #[test]
    fn bits_and_a_range_keep_their_members(x in number(), unknown in number(), below in 0i128..9, above in 0i128..9) {
        for middle in [View::U64.read(x), View::S64.read(x)] {
            let set = Scalar::of_bits_in(Bits::constant(x).forget(unknown), Range::new(middle - below, middle + above));
            prop_assert!(set.is_some_and(|set| set.contains(x)));
        }
    }

    #[test]
    fn bytes_hold_exactly_what_fits(x in number(), bytes in 1..=8u32) {
        let fitting = x & u64::MAX >> (64 - 8 * bytes);
        prop_assert!(Scalar::of_bytes(bytes).contains(fitting));
        prop_assert_eq!(Scalar::of_bytes(bytes).contains(x), x == fitting);
    }

    #[test]
    fn a_meet_modulo_ends_at_its_outermost_members(
        starts in [number(), number()],
        laps in [-2i128..2, -2..2],
        spans in [0i128..40, 0..40],
        bits in prop_oneof![0..7u32, Just(32), Just(64)],
    ) {
        let [own, other] = [0, 1].map(|side| {
            let lo = i128::from(starts[side]) + (laps[side] << 64);
            Range::new(lo, lo + spans[side])
        });
        let has_twin = |x: &i128| (other.lo..=other.hi).any(|y| (x - y) % (1 << bits) == 0);
        let members = (own.lo..=own.hi).filter(has_twin).map(Range::point);
        prop_assert_eq!(own.meet_modulo(other, bits), members.reduce(Range::join));
    }

    #[test]
    fn relations_keep_a_true_assignment(
        values in [-20i64..20, -20..20, -20..20],
        slack in [0i128..30, 0..30, 0..30],
        facts in prop::collection::vec((linear(), 0i128..3), 0..6),
        query in linear(),
        is_thorough: bool,
    ) {
        let mut relations = Relations::new(is_thorough);
        for (symbol, (value, slack)) in (0..).zip(values.map(i128::from).into_iter().zip(slack)) {
            relations.restrict(Sym(symbol), Range::new(value - slack, value + 29 - slack)).unwrap();
        }
        for (fact, slack) in facts {
            let fact = fact.plus(-value_of(&fact, values) - slack).unwrap();
            prop_assert!(relations.assume(&fact, &mut Vec::new()).is_ok());
        }
        let truth = value_of(&query, values);
        prop_assert!(relations.values(&query).includes(Range::point(truth)));
        prop_assert!(truth <= 0 || !relations.proves(&query));
        prop_assert!(relations.stated_max(&query).is_none_or(|max| truth <= max));
        prop_assert_eq!(value_of(&relations.simplify(&query), values), truth);
        for bits in [4, 6, 8] {
            let low = truth & ((1 << bits) - 1);
            if let Some(exact) = relations.exact(&query, Range::new((low - slack[0]).max(0), low), bits) {
                prop_assert_eq!(value_of(&exact, values), low);
            }
        }
    }
}

#[test]
fn views_and_bits_tighten_each_other() {
    let even = Scalar::of_bits(Bits { ones: 0, unknown: 0xfe });
    assert_eq!(
        even.within(View::S32, Range::new(3, 9)).unwrap().range(View::U64),
        Range::new(4, 8)
    );
    let small = Scalar::ANY.within(View::U32, Range::new(0, 9)).unwrap();
    assert_eq!(small.truncate(Size::B4).range(View::S64), Range::new(0, 9));
    assert_eq!(even.within(View::U64, Range::point(7)), None);
}

#[test]
fn a_count_may_have_a_range_that_is_looser_than_its_bits() {
    let sparse = Scalar::of_bits(Bits { ones: 0, unknown: 0x8000_0107 });
    let count = sparse.within(View::U32, Range::new(0, 0xff)).unwrap();
    assert_eq!((count.bits().possible(), count.range(View::U64).hi), (7, 0xff));
    for op in [AluOp::Lsh, AluOp::Rsh, AluOp::Arsh] {
        for (width, by) in WIDTHS.into_iter().flat_map(|width| [(width, 0), (width, 7)]) {
            let result = Scalar::alu(op, width, &Scalar::constant(0x300), &count);
            assert!(result.contains(eval::alu(op, width, 0x300, by)), "{op:?} {width:?} {by}");
        }
    }
}
