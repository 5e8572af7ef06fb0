//! Quotients and remainders of 64 bits.

/// The result in true integers.
fn divided(op: AluOp, x: u64, y: u64) -> i128 {
    let view = View::new(Width::W64, matches!(op, AluOp::SDiv | AluOp::SMod));
    let (u, v) = (view.read(x), view.read(y));
    match op {
        AluOp::Div | AluOp::SDiv => {
            if v == 0 {
                0
            } else {
                u / v
            }
        }
        _ => {
            if v == 0 {
                u
            } else {
                u % v
            }
        }
    }
}

#[claim(integers_with_products)]
fn quotients_shrink(x: i128, y: i128) {
    require(x != i128::MIN && y != i128::MIN && y != 0);
    ensure(Range::around([-x, x]).has(x / y));
    ensure(if (x < 0) == (y < 0) { x / y >= 0 } else { x / y <= 0 });
}

#[claim(integers_with_products)]
fn quotients_follow_the_dividend(less: i128, more: i128, y: i128) {
    require(i128::MIN < less && less <= more && y != 0);
    ensure(if y > 0 { less / y <= more / y } else { more / y <= less / y });
}

#[claim(integers_with_products)]
fn quotients_oppose_the_divisor(x: i128, less: i128, more: i128) {
    require(x != i128::MIN && less <= more && (0 < less || more < 0));
    ensure(if x < 0 { x / less <= x / more } else { x / more <= x / less });
}

#[claim(integers_with_products)]
fn remainders_shrink(x: i128, y: i128) {
    require(x != i128::MIN && y != i128::MIN && y != 0);
    ensure(-y.abs() < x % y && x % y < y.abs() && Range::around([0, x]).has(x % y));
    ensure(x < 0 || y <= x || x % y == x);
}

#[claim(integers_with_products)]
fn division_is_exact(op: AluOp, x: u64, y: u64) {
    require(matches!(op, AluOp::Div | AluOp::Mod | AluOp::SDiv | AluOp::SMod));
    ensure(alike(wide(op, x, y), divided(op, x, y), 64));
}

/// A quotient lies between those of the corners, and a remainder within the divisor.
fn bound(op: AluOp, view: View, a: Scalar, b: Scalar, x: u64, y: u64) {
    let (xs, ys, u, v) = (a.range(view), b.range(view), view.read(x), view.read(y));
    lemma(division_is_exact, op, x, y);
    lemma(remainders_shrink, u, v);
    lemma(quotients_shrink, u, v);
    lemma(quotients_follow_the_dividend, xs.lo, u, v);
    lemma(quotients_follow_the_dividend, u, xs.hi, v);
    for end in [xs.lo, xs.hi] {
        lemma(quotients_oppose_the_divisor, end, ys.lo, v);
        lemma(quotients_oppose_the_divisor, end, v, ys.hi);
    }
    given(of_range, || (wide(op, x, y), divided(op, x, y)));
}

#[claim(integers)]
#[about(divide)]
fn divide(op: AluOp, a: Scalar, b: Scalar, x: u64, y: u64) {
    require(matches!(op, AluOp::Div | AluOp::Mod) && a.is_valid() && b.is_valid());
    bound(op, View::U64, a, b, x, y);
    ensure(divide(op, a, b).is_none_or(|set| set.keeps(a.has(x) && b.has(y), wide(op, x, y))));
}

#[claim(integers)]
#[about(divide_signed)]
fn divide_signed(op: AluOp, a: Scalar, b: Scalar, x: u64, y: u64) {
    require(matches!(op, AluOp::SDiv | AluOp::SMod) && a.is_valid() && b.is_valid());
    bound(op, View::S64, a, b, x, y);
    let must = a.has(x) && b.has(y);
    ensure(divide_signed(op, a, b).is_none_or(|set| set.keeps(must, wide(op, x, y))));
}
