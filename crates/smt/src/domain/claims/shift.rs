//! Shifts of 64 bits.

fn are_counts(lo: i128, hi: i128) -> bool {
    0 <= lo && lo <= hi && hi <= 63
}

#[claim(bits)]
fn powers_ascend(less: i128, more: i128) {
    require(are_counts(less, more));
    ensure(1i128 << less <= 1i128 << more);
}

#[claim(bits_with_products)]
fn a_wide_shift_is_a_product(x: i128, #[cases(63)] count: u64) {
    require(count <= 63);
    ensure((x * (1i128 << count)) as u64 == (x as u64) << count);
}

#[claim(bits)]
fn a_shift_moves_what_is_seen(view: View, x: u64, least: i128, count: u64) {
    require(are_counts(least, count as i128));
    lemma(a_wide_shift_is_a_product, view.read(x), count);
    let seen = (view.bits() + least as u32).min(64);
    ensure(alike(wide(AluOp::Lsh, x, count), view.read(x) * (1i128 << count), seen));
}

#[claim(bits)]
fn bits_shift_left(bits: Bits, by: u32, x: u64, count: u64) {
    require(by <= 63);
    let moved = bits.permute(|bits| bits << by);
    ensure(moved.keeps(bits.has(x) && count == by as u64, wide(AluOp::Lsh, x, count)));
}

#[claim(integers)]
#[about(shift_left)]
fn shift_left(a: Scalar, counts: Range, x: u64, count: u64) {
    require(a.is_valid() && are_counts(counts.lo, counts.hi));
    let (z, factor) = (wide(AluOp::Lsh, x, count), 1i128 << count);
    let must = a.has(x) && counts.has(count as i128);
    lemma(bits_shift_left, a.bits, counts.lo as u32, x, count);
    invariant(|round, mut reduced| reduced.keeps(must && count as i128 <= round, z));
    given(bits_join, |last| {
        lemma(bits_shift_left, a.bits, (last + 1) as u32, x, count);
        z
    });
    lemma(powers_ascend, counts.lo, count as i128);
    lemma(powers_ascend, count as i128, counts.hi);
    given(range_mul, |view| (view.read(x), factor));
    given(parts_congruent, |view| {
        lemma(a_shift_moves_what_is_seen, view, x, counts.lo, count);
        (z, view.read(x) * factor)
    });
    given(finish, || z);
    ensure(shift_left(a, counts).is_none_or(|set| set.keeps(must, z)));
}

fn to_the_right(view: View) -> AluOp {
    if view == View::U64 { AluOp::Rsh } else { AluOp::Arsh }
}

#[claim(integers)]
fn shifts_follow_the_number(less: i128, more: i128, #[cases(63)] count: i128) {
    require(less <= more && are_counts(0, count));
    ensure(less >> count <= more >> count && (less < 0) == (less >> count < 0));
}

#[claim(bits)]
fn one_more_place(x: i128, #[cases(62)] count: i128) {
    require(are_counts(0, count) && count < 63);
    ensure(x >> (count + 1) == x >> count >> 1);
}

#[claim(integers)]
fn longer_shifts_shrink(x: i128, less: i128, more: i128) {
    require(are_counts(less, more));
    let shrinks = |to: i128| if x < 0 { x >> less <= x >> to } else { x >> to <= x >> less };
    invariant(|round| shrinks(round));
    for count in less..more {
        lemma(shifts_follow_the_number, x, x, count);
        lemma(one_more_place, x, count);
    }
    ensure(shrinks(more));
}

#[claim(bits)]
fn a_right_shift_is_exact(view: View, x: u64, count: u64) {
    require(view.bits() == 64 && count <= 63);
    ensure(alike(wide(to_the_right(view), x, count), view.read(x) >> count, 64));
}

#[claim(bits)]
fn bits_shift_right(view: View, bits: Bits, by: u32, x: u64, count: u64) {
    require(view.bits() == 64 && by <= 63);
    let moved = bits.permute(|bits| (view.read(bits) >> by) as u64);
    ensure(moved.keeps(bits.has(x) && count == by as u64, wide(to_the_right(view), x, count)));
}

#[claim(integers)]
#[about(shift_right)]
fn shift_right(view: View, a: Scalar, counts: Range, x: u64, count: u64) {
    require(view.bits() == 64 && a.is_valid() && are_counts(counts.lo, counts.hi));
    let (xs, by, z) = (a.range(view), count as i128, wide(to_the_right(view), x, count));
    let must = a.has(x) && counts.has(count as i128);
    lemma(bits_shift_right, view, a.bits, counts.lo as u32, x, count);
    invariant(|round, mut reduced| reduced.keeps(must && count as i128 <= round, z));
    given(bits_join, |last| {
        lemma(bits_shift_right, view, a.bits, (last + 1) as u32, x, count);
        z
    });
    lemma(a_right_shift_is_exact, view, x, count);
    lemma(shifts_follow_the_number, xs.lo, view.read(x), by);
    lemma(shifts_follow_the_number, view.read(x), xs.hi, by);
    for end in [xs.lo, xs.hi] {
        lemma(longer_shifts_shrink, end, counts.lo, by);
        lemma(longer_shifts_shrink, end, by, counts.hi);
    }
    given(parts_congruent, || (z, view.read(x) >> count));
    given(finish, || z);
    ensure(shift_right(view, a, counts).is_none_or(|set| set.keeps(must, z)));
}
