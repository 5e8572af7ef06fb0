//! Known bits.

#[claim(bits)]
#[about(Bits::between)]
fn bits_between(min: u64, max: u64, x: u64) {
    let bits = Bits::between(min, max);
    ensure(bits.is_valid() && (x < min || max < x || bits.has(x)));
}

#[claim(bits)]
#[about(Bits::includes)]
fn bits_includes(a: Bits, b: Bits, x: u64) {
    require(a.is_valid());
    match a.includes(b) {
        true => ensure(!b.has(x) || a.has(x)),
        false => ensure(b != Bits::constant(x) || !a.has(x)),
    }
}

#[claim(bits)]
#[about(Bits::join)]
fn bits_join(a: Bits, b: Bits, x: u64) {
    ensure(a.join(b).keeps(a.has(x) || b.has(x), x));
}

#[claim(bits)]
#[about(Bits::meet)]
fn bits_meet(a: Bits, b: Bits, x: u64) {
    let must = a.has(x) && b.has(x);
    ensure(a.meet(b).map_or(!must, |both| both.keeps(must, x)));
}

#[claim(bits)]
#[about(Bits::forget)]
fn bits_forget(bits: Bits, mask: u64, x: u64, y: u64) {
    ensure(bits.forget(mask).keeps(bits.has(x) && x & !mask == y & !mask, y));
}

#[claim(bits)]
#[about(Bits::possible)]
fn bits_possible(bits: Bits, x: u64) {
    ensure(!bits.has(x) || bits.ones <= x && x <= bits.possible());
}

#[claim(bits)]
fn bits_bound_each_view(view: View, bits: Bits, x: u64) {
    let sign = bits.unknown & u64::from(view.full().lo < 0) << (view.bits() - 1);
    let (least, most) = (view.read(bits.ones | sign), view.read(bits.possible() & !sign));
    ensure(!bits.has(x) || least <= view.read(x));
    ensure(!bits.has(x) || view.read(x) <= most);
}

#[claim(bits)]
fn low_bits_are_known(bits: Bits, x: u64) {
    let known = bits.unknown.trailing_zeros();
    ensure(known <= 64 && (!bits.has(x) || alike(x, bits.ones as i128, known)));
}

#[claim(bits)]
#[about(Bits::add)]
fn bits_add(a: Bits, b: Bits, x: u64, y: u64) {
    ensure(a.add(b).keeps(a.has(x) && b.has(y), x + y));
}

#[claim(bits)]
#[about(Bits::sub)]
fn bits_sub(a: Bits, b: Bits, x: u64, y: u64) {
    ensure(a.sub(b).keeps(a.has(x) && b.has(y), x - y));
}

#[claim(bits)]
fn bits_of_a_row(short: Bits, long: Bits, place: u32, x: u64, y: u64) {
    require(short.has(x) && long.has(y));
    ensure(long.permute(|bits| bits << place).has(y << place));
    ensure(short.ones >> place & 1 != 1 || x >> place & 1 == 1);
}

#[claim(bits)]
fn only_possible_bits(bits: Bits, x: u64) {
    let zeros = bits.possible().trailing_zeros();
    ensure(zeros <= 64);
    ensure(!bits.has(x) || x & !bits.possible() == 0 && x & low(zeros) == 0);
}

#[claim(integers)]
#[about(Bits::mul)]
fn bits_mul(a: Bits, b: Bits, x: u64, y: u64) {
    let must = a.has(x) && b.has(y);
    let is_in_order = a.possible().count_ones() <= b.possible().count_ones();
    let (u, v) = if is_in_order { (x, y) } else { (y, x) };
    let done = |rest: u64| (u & !rest) * v;
    lemma(products_commute, x, y);
    lemma(zero_is_its_own_product, v);
    lemma(only_possible_bits, if is_in_order { a } else { b }, u);
    invariant(|round, short, mut rest, mut product| {
        rest.count_ones() + round == short.possible().count_ones()
            && (!must || product.has(done(rest)))
    });
    given(bits_join, |place| if u >> place & 1 == 1 { v << place } else { 0 });
    given(bits_add, |short, long, rest, place| {
        lemma(the_lowest_bit, rest);
        lemma(one_bit_fewer, rest, rest >> place >> 1, place);
        lemma(bits_of_a_row, short, long, place, u, v);
        lemma(one_more_row, u, v, rest);
        (done(rest), if u >> place & 1 == 1 { v << place } else { 0 })
    });
    given(bits_forget, |rest, long| {
        let (i, j) = (rest.trailing_zeros(), long.possible().trailing_zeros());
        lemma(only_possible_bits, long, v);
        lemma(a_mask_splits_a_number, u, rest);
        lemma(products_distribute, u & !rest, u & rest, v);
        lemma(low_zeros_add_up, u & rest, i, v, j);
        lemma(zeros_change_no_sum, done(rest), (u & rest) * v, i + j);
        (done(rest), u * v)
    });
    ensure(a.mul(b).keeps(must, x * y));
}
