//! Intervals. The other operations are simple enough to be run wherever they are called.

#[claim(integers)]
#[about(Range::add)]
fn range_add(a: Range, b: Range, x: i128, y: i128) {
    require(a.is_of_words() && b.is_of_words());
    let sums = a.add(b);
    ensure(!a.has(x) || !b.has(y) || sums.has(x + y));
}

#[claim(integers)]
#[about(Range::sub)]
fn range_sub(a: Range, b: Range, x: i128, y: i128) {
    require(a.is_of_words() && b.is_of_words());
    let differences = a.sub(b);
    ensure(!a.has(x) || !b.has(y) || differences.has(x - y));
}

#[claim(integers_with_products)]
#[about(Range::mul)]
fn range_mul(a: Range, b: Range, x: i128, y: i128) {
    let products = a.mul(b);
    ensure(!a.has(x) || !b.has(y) || products.is_none_or(|products| products.has(x * y)));
}

#[claim(bits)]
fn low_bits_are_a_remainder(x: u64, bits: u32) {
    require(bits <= 64);
    let mask = low(bits);
    ensure(mask == u64::MAX.checked_shr(64 - bits).unwrap_or(0) && x & mask & mask == x & mask);
    ensure(x & mask <= mask && (x > mask || x & mask == x));
}

#[claim(bits)]
fn sums_stay_alike(x: u64, y: u64, by: u64, bits: u32) {
    let mask = low(bits);
    require(x & mask == y & mask);
    ensure((by + x) & mask == (by + y) & mask);
    ensure((by - x) & mask == (by - y) & mask);
    ensure((x - by) & mask == (y - by) & mask);
}

#[claim(bits)]
fn differences_wrap_alike(x: i128, y: i128) {
    ensure((x - y) as u64 == x as u64 - y as u64);
}

#[claim(integers)]
#[about(Range::meet_modulo)]
fn range_meet_modulo(own: Range, other: Range, bits: u32, x: i128, y: i128) {
    require(own.is_of_words() && bits <= 64);
    // At each end: how far inside its range each number is, and how the ranges are offset.
    let lower = [(x, own.lo), (y, other.lo), (own.lo, other.lo)];
    let upper = [(own.hi, x), (other.hi, y), (other.hi, own.hi)];
    for (end, ends) in [(other.lo, lower), (other.hi, upper)] {
        let [inside, twin, offset] = ends.map(|(to, from)| {
            lemma(differences_wrap_alike, to, from);
            to as u64 - from as u64
        });
        lemma(sums_stay_alike, x as u64, y as u64, end as u64, bits);
        lemma(sums_stay_alike, offset & low(bits), offset, inside, bits);
        for number in [twin, offset, inside + (offset & low(bits))] {
            lemma(low_bits_are_a_remainder, number, bits);
        }
    }
    let must = own.has(x) && other.has(y) && alike(x as u64, y, bits);
    let is_part = |part: Range| part.is_valid() && own.has(part.lo) && own.has(part.hi);
    let met = own.meet_modulo(other, bits);
    ensure(met.map_or(!must, |met| is_part(met) && (!must || met.has(x))));
}
