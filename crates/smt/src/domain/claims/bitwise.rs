//! And, or and exclusive or of 64 bits.

fn is_bitwise(op: AluOp) -> bool {
    matches!(op, AluOp::And | AluOp::Or | AluOp::Xor)
}

/// The signed numbers of this many bits.
fn room(bits: u32) -> Range {
    let half = 1i128 << (bits - 1);
    hide(Range { lo: -half, hi: half - 1 })
}

#[claim(bits)]
#[about(Range::of_bits)]
fn range_of_bits(#[cases(64)] bits: u32, signed: bool) {
    require(1 <= bits && bits <= 64 && signed);
    ensure(Range::of_bits(bits, signed) == room(bits));
}

#[claim(bits)]
fn bitwise_bits(op: AluOp, a: Bits, b: Bits, x: u64, y: u64) {
    require(is_bitwise(op));
    let (must, z) = (a.has(x) && b.has(y), wide(op, x, y));
    let result = match op {
        AluOp::And => a.and(b),
        AluOp::Or => a.or(b),
        _ => a.xor(b),
    };
    let changes = |own: Bits, other: Bits| match op {
        AluOp::And => own.possible() & !other.ones,
        _ => other.possible(),
    };
    ensure(result.keeps(must, z));
    ensure(!must || (changes(a, b) != 0 || z == x) && (changes(b, a) != 0 || z == y));
}

#[claim(bits)]
fn bitwise_bounds(op: AluOp, width: Width, x: u64, y: u64) {
    require(is_bitwise(op));
    let [u, v, z] = [x, y, wide(op, x, y)].map(|number| View::new(width, false).read(number));
    match op {
        AluOp::And => ensure(z <= u && z <= v),
        AluOp::Or => ensure(u <= z && v <= z && z <= u + v),
        _ => ensure(z <= u + v),
    }
}

#[claim(bits)]
fn room_is_closed(op: AluOp, width: Width, bits: u32, x: u64, y: u64) {
    require(is_bitwise(op) && 1 <= bits && bits <= 64);
    let fits = |number: u64| room(bits).has(View::new(width, true).read(number));
    ensure(!fits(x) || !fits(y) || fits(wide(op, x, y)));
}

#[claim(bits)]
fn room_is_enough(most: i128) {
    require(0 <= most && most <= i64::MAX as i128);
    let zeros = most.leading_zeros();
    let room = room(129 - zeros);
    ensure(65 <= zeros && zeros <= 128 && room.lo == !room.hi);
    ensure(most <= room.hi && room.hi <= i64::MAX as i128);
    ensure(most > i32::MAX as i128 || room.hi <= i32::MAX as i128);
}

#[claim(integers)]
#[about(bitwise)]
fn bitwise(op: AluOp, a: Scalar, b: Scalar, x: u64, y: u64) {
    require(is_bitwise(op) && a.is_valid() && b.is_valid());
    let z = wide(op, x, y);
    lemma(bitwise_bits, op, a.bits, b.bits, x, y);
    lemma(bitwise_bounds, op, Width::W32, x, y);
    lemma(bitwise_bounds, op, Width::W64, x, y);
    given(range_of_bits, |view, both, bits| {
        let width = if view.bits() == 32 { Width::W32 } else { Width::W64 };
        lemma(room_is_enough, both.hi.max(!both.lo));
        lemma(room_is_closed, op, width, bits, x, y);
    });
    given(finish, || z);
    ensure(bitwise(op, a, b).is_none_or(|set| set.keeps(a.has(x) && b.has(y), z)));
}
