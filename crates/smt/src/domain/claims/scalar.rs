//! Making, reading, joining and narrowing sets of numbers.

#[claim(bits)]
fn a_view_has_the_low_bits(view: View, bits: u32, x: u64, y: i128) {
    let seen = if view.bits() == 32 { bits.min(32) } else { bits };
    ensure(!alike(x, y, bits) || alike(view.read(x) as u64, y, seen));
    ensure(alike(x, view.read(x), view.bits()));
}

#[claim(integers)]
#[about(Parts::congruent)]
fn parts_congruent(mut parts: Parts, range: Range, bits: u32, x: u64, y: i128) {
    require(parts.is_valid() && bits <= 64);
    for view in View::ALL {
        lemma(a_view_has_the_low_bits, view, bits, x, y);
        given(range_meet_modulo, || (view.read(x), y));
    }
    let must = parts.has(x) && range.has(y) && alike(x, y, bits);
    let done = parts.congruent(range, bits);
    ensure(parts.is_valid() && (!must || done.is_some() && parts.has(x)));
}

#[claim(integers)]
#[about(Parts::ranges_from_bits)]
fn ranges_from_bits(mut parts: Parts, x: u64) {
    require(parts.is_valid());
    for view in View::ALL {
        lemma(bits_bound_each_view, view, parts.bits, x);
    }
    lemma(low_bits_are_known, parts.bits, x);
    given(parts_congruent, |ones| (x, ones as i128));
    let must = parts.has(x);
    let done = parts.ranges_from_bits();
    ensure(parts.is_valid() && (!must || done.is_some() && parts.has(x)));
}

#[claim(integers)]
#[about(Scalar::constant)]
fn constant(value: u64, x: u64) {
    let set = Scalar::constant(value);
    ensure(set.is_valid() && set.has(x) == (x == value));
}

#[claim(integers)]
#[about(Scalar::small)]
fn small(bits: Bits, range: Range, x: u64) {
    require(bits.is_valid() && SMALL.includes(range));
    given(bits_between, || x);
    given(bits_meet, || x);
    given(bits_possible, || x);
    given(range_meet_modulo, |bits| {
        lemma(low_bits_are_known, bits, x);
        (x as i128, bits.ones as i128)
    });
    ensure(keeps(Scalar::small(bits, range), bits.has(x) && range.has(x as i128), x));
}

/// The parts tighten each other, and lose no number.
#[claim(integers)]
#[about(Parts::finish)]
fn finish(parts: Parts, x: u64) {
    require(parts.is_valid());
    let half = x as u32 as u64;
    given(small, || x);
    given(ranges_from_bits, || x);
    given(parts_congruent, |view| {
        lemma(a_view_has_the_low_bits, view, 64, x, x as i128);
        (x, view.read(x))
    });
    given(constant, || x);
    given(bits_includes, || x);
    given(bits_between, || x);
    given(bits_between, || half);
    given(bits_forget, || (half, x));
    given(bits_meet, || x);
    ensure(keeps(parts.finish(), parts.has(x), x));
}

#[claim(bits)]
fn any(x: u64) {
    ensure(Scalar::ANY.keeps(true, x) && Scalar::ANY_WORD.keeps(x <= 0xffff_ffff, x));
}

#[claim(integers)]
#[about(Scalar::includes)]
fn includes(a: Scalar, b: Scalar, x: u64) {
    require(a.is_valid());
    given(bits_includes, || x);
    ensure(!a.includes(b) || !b.has(x) || a.has(x));
}

#[claim(integers)]
#[about(Scalar::contains)]
fn contains(a: Scalar, x: u64) {
    require(a.is_valid());
    given(bits_includes, || x);
    ensure(a.contains(x) == a.has(x));
}

#[claim(integers)]
fn readers(a: Scalar, x: u64) {
    require(a.has(x));
    ensure(a.as_constant().is_none_or(|only| only == x));
    ensure(a.bits().has(x) && a.signed().has(x as i64 as i128));
}

#[claim(bits)]
fn of_bytes(#[cases(8)] bytes: u32, x: u64) {
    require(1 <= bytes && bytes <= 8);
    ensure(Scalar::of_bytes(bytes).keeps(x & !low(8 * bytes) == 0, x));
}

#[claim(integers)]
#[about(Scalar::of_bits)]
fn of_bits(bits: Bits, x: u64) {
    require(bits.is_valid());
    given(finish, || x);
    ensure(Scalar::of_bits(bits).keeps(bits.has(x), x));
}

#[claim(integers)]
#[about(Scalar::of_bits_in)]
fn of_bits_in(bits: Bits, range: Range, x: u64, y: i128) {
    require(bits.is_valid());
    given(small, || x);
    given(parts_congruent, || (x, y));
    given(finish, || x);
    let must = bits.has(x) && range.has(y) && alike(x, y, 64);
    ensure(keeps(Scalar::of_bits_in(bits, range), must, x));
}

#[claim(integers)]
#[about(Scalar::of_range)]
fn of_range(range: Range, x: u64, y: i128) {
    given(of_bits_in, || (x, y));
    ensure(Scalar::of_range(range).keeps(range.has(y) && alike(x, y, 64), x));
}

#[claim(integers)]
fn of_values(values: [u64; 3], x: u64) {
    given(constant, || x);
    given(bits_join, || x);
    given(finish, || x);
    ensure(keeps(Scalar::of_values(values.into_iter()), values.contains(x), x));
}

#[claim(integers)]
#[about(Scalar::join)]
fn join(a: Scalar, b: Scalar, x: u64) {
    require(a.is_valid() && b.is_valid());
    given(includes, || x);
    given(bits_join, || x);
    given(finish, || x);
    ensure(a.join(b).keeps(a.has(x) || b.has(x), x));
}

#[claim(integers)]
fn widen(a: Scalar, b: Scalar, stops: [i128; 2], x: u64) {
    require(a.is_valid() && b.is_valid());
    given(includes, || x);
    given(bits_join, || x);
    given(bits_forget, || (x, x));
    given(finish, || x);
    ensure(a.widen(b, stops).keeps(a.has(x) || b.has(x), x));
}

#[claim(integers)]
#[about(Scalar::meet)]
fn meet(a: Scalar, b: Scalar, x: u64) {
    require(a.is_valid() && b.is_valid());
    given(includes, || x);
    given(bits_meet, || x);
    given(finish, || x);
    ensure(keeps(a.meet(b), a.has(x) && b.has(x), x));
}

#[claim(integers)]
#[about(Scalar::within)]
fn within(a: Scalar, view: View, range: Range, x: u64) {
    require(a.is_valid());
    given(finish, || x);
    ensure(keeps(a.within(view, range), a.has(x) && range.has(view.read(x)), x));
}

#[claim(integers)]
#[about(Scalar::congruent_modulo)]
fn congruent_modulo(a: Scalar, range: Range, bits: u32, x: u64, y: i128) {
    require(a.is_valid() && bits <= 64);
    given(parts_congruent, || (x, y));
    given(finish, || x);
    let must = a.has(x) && range.has(y) && alike(x, y, bits);
    ensure(keeps(a.congruent_modulo(range, bits), must, x));
}

#[claim(integers)]
fn congruent(a: Scalar, range: Range, x: u64, y: i128) {
    require(a.is_valid());
    given(congruent_modulo, || (x, y));
    ensure(keeps(a.congruent(range), a.has(x) && range.has(y) && alike(x, y, 64), x));
}
