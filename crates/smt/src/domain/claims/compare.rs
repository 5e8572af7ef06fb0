//! Branches: an outcome keeps every pair of numbers that has it.

#[claim(bits)]
fn a_comparison_reads_a_view(width: Width, x: u64, y: u64) {
    let (size, signed) = (width.size(), View::new(width, true));
    ensure(size.sign_extend(x) as i128 == signed.read(x));
    ensure((size.truncate(x) == size.truncate(y)) == (signed.read(x) == signed.read(y)));
}

#[claim(bits)]
fn bits_in_common(width: Width, own: Bits, other: Bits, x: u64, y: u64) {
    require(own.has(x) && other.has(y));
    let (seen, only) =
        (width.size().truncate(x), own.possible() & other.possible() & low(width.bits()));
    let share = eval::compare(Cond::Set, width, x, y);
    ensure(share == eval::compare(Cond::Set, width, y, x));
    ensure(share || Bits { ones: 0, unknown: !other.ones }.has(seen));
    ensure(!share || only != 0 && seen != 0);
    ensure(!share || !only.is_power_of_two() || Bits { ones: only, unknown: !only }.has(seen));
}

/// Both outcomes of every comparison, at both widths.
#[claim(integers)]
fn refine(cond: Cond, width: Width, holds: bool, a: Scalar, b: Scalar, x: u64, y: u64) {
    require(a.is_valid() && b.is_valid());
    for (own, other, x, y) in [(a, b, x, y), (b, a, y, x)] {
        lemma(a_comparison_reads_a_view, width, x, y);
        if cond == Cond::Set {
            lemma(bits_in_common, width, own.bits, other.bits, x, y);
        }
        given(bits_forget, || (if cond == Cond::Set { width.size().truncate(x) } else { y }, x));
        given(of_bits, || x);
        given(meet, || x);
        given(within, || x);
    }
    let must = a.has(x) && b.has(y) && eval::compare(cond, width, x, y) == holds;
    let refined = Test::new(cond, width, holds).refine(a, b);
    ensure(refined.map_or(!must, |(a, b)| a.keeps(must, x) && b.keeps(must, y)));
}
