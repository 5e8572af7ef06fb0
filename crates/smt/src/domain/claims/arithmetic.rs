//! Facts about products, for the theories that cannot see them. Here a shift by 64 gives 0.

#[claim(bits_with_products)]
fn zero_is_its_own_product(y: u64) {
    ensure(0 * y == 0);
}

#[claim(bits_with_products)]
fn products_commute(x: u64, y: u64) {
    ensure(x * y == y * x);
}

#[claim(bits_with_products)]
fn products_distribute(u: u64, v: u64, y: u64) {
    ensure((u + v) * y == u * y + v * y);
}

#[claim(bits_with_products)]
fn products_regroup(p: u64, x: u64, q: u64, y: u64) {
    ensure((p * x) * (q * y) == p * (q * (x * y)));
}

#[claim(bits_with_products)]
fn a_shift_is_a_product(x: u64, #[cases(64)] count: u32) {
    require(count <= 64);
    ensure((1u64 << count) * x == x << count);
}

#[claim(bits)]
fn shifts_make_zeros(x: u64, #[cases(64)] i: u32, j: u32) {
    require(i <= 64 && j <= 64);
    ensure(x << j << i & low(i + j) == 0);
    ensure(x & low(i) != 0 || x >> i << i == x);
}

#[claim(integers)]
fn low_zeros_add_up(x: u64, i: u32, y: u64, j: u32) {
    require(i <= 64 && j <= 64 && x & low(i) == 0 && y & low(j) == 0);
    let (u, v) = (x >> i, y >> j);
    lemma(shifts_make_zeros, x, i, j);
    lemma(shifts_make_zeros, y, j, i);
    lemma(shifts_make_zeros, u * v, i, j);
    lemma(products_regroup, 1u64 << i, u, 1u64 << j, v);
    lemma(a_shift_is_a_product, u, i);
    lemma(a_shift_is_a_product, v, j);
    lemma(a_shift_is_a_product, u * v, j);
    lemma(a_shift_is_a_product, (1u64 << j) * (u * v), i);
    ensure(x * y & low(i + j) == 0);
}

#[claim(bits)]
fn one_bit_fewer(x: u64, above: u64, #[cases(63)] place: u32) {
    require(place <= 63 && x == (above << 1 | 1) << place);
    ensure((x & (x - 1)).count_ones() + 1 == x.count_ones());
}

#[claim(bits)]
fn the_lowest_bit(x: u64) {
    let place = x.trailing_zeros();
    ensure(x == 0 || place <= 63 && x == (x >> place >> 1 << 1 | 1) << place);
    ensure(x != 0 || x.count_ones() == 0);
}

/// Long multiplication, in which the bits of `rest` are still to come.
#[claim(bits)]
fn one_more_row(x: u64, y: u64, rest: u64) {
    let place = rest.trailing_zeros();
    let (done, bit) = (x & !rest, 1u64 << place);
    lemma(products_distribute, done, bit, y);
    lemma(a_shift_is_a_product, y, place);
    let row = if x >> place & 1 == 1 { y << place } else { 0 };
    ensure((x & !(rest & (rest - 1))) * y == done * y + row);
}

#[claim(bits)]
fn zeros_change_no_sum(x: u64, y: u64, zeros: u32) {
    ensure(y & low(zeros) != 0 || (x + y) & low(zeros) == x & low(zeros));
}

#[claim(bits)]
fn a_mask_splits_a_number(x: u64, mask: u64) {
    ensure((x & !mask) + (x & mask) == x);
    ensure(mask.trailing_zeros() <= 64 && x & mask & low(mask.trailing_zeros()) == 0);
}
