//! Whole instructions: a result has what `eval` gives for any members of the operands.

fn extended(size: Size, signed: bool, x: u64) -> u64 {
    if signed { size.sign_extend(x) as u64 } else { size.truncate(x) }
}

#[claim(bits)]
fn extensions(size: Size, signed: bool, bits: Bits, x: u64) {
    require(size != Size::B8);
    let (view, room) = (View::new(Width::W64, signed), Range::of_bits(size.bits(), signed));
    let z = extended(size, signed, x);
    ensure(bits.permute(|bits| extended(size, signed, bits)).keeps(bits.has(x), z));
    ensure(room.has(view.read(z)) && (!room.has(view.read(x)) || z == x));
    ensure([View::U32, View::S32].iter().all(|low| alike(z, low.read(x), size.bits())));
}

#[claim(integers)]
#[about(Scalar::truncate)]
fn truncate(a: Scalar, size: Size, x: u64) {
    require(a.is_valid());
    let z = size.truncate(x);
    lemma(extensions, size, false, a.bits, x);
    given(parts_congruent, |low| (z, low.read(x)));
    given(finish, || z);
    ensure(a.truncate(size).keeps(a.has(x), z));
}

#[claim(integers)]
#[about(Scalar::sign_extend)]
fn sign_extend(a: Scalar, size: Size, x: u64) {
    require(a.is_valid());
    let z = size.sign_extend(x) as u64;
    lemma(extensions, size, true, a.bits, x);
    given(parts_congruent, |low| (z, low.read(x)));
    given(finish, || z);
    ensure(a.sign_extend(size).keeps(a.has(x), z));
}

#[claim(integers)]
#[about(shift_counts)]
fn shift_counts(width: Width, b: Scalar, y: u64) {
    require(b.is_valid());
    let most = u64::from(width.bits() - 1);
    for number in [y, most, y & most] {
        given(truncate, || number);
    }
    given(bitwise, || (y, most));
    let has = |counts: Range| !b.has(y) || counts.has((y & most) as i128);
    ensure(shift_counts(width, b).is_none_or(|by| are_counts(by.lo, by.hi) && has(by)));
}

/// The operands of the 64-bit operation that stands for one of this width.
fn widened(op: AluOp, width: Width, x: u64, y: u64) -> (u64, u64) {
    let (size, count) = (width.size(), y & u64::from(width.bits() - 1));
    let signed = |number: u64| size.sign_extend(number) as u64;
    match op {
        AluOp::Add | AluOp::Sub | AluOp::Mul => (x, y),
        AluOp::SDiv | AluOp::SMod => (signed(x), signed(y)),
        AluOp::Lsh => (x, count),
        AluOp::Rsh => (size.truncate(x), count),
        AluOp::Arsh => (signed(x), count),
        _ => (size.truncate(x), size.truncate(y)),
    }
}

#[claim(bits_with_products)]
fn products_cut_alike(x: u64, y: u64) {
    let size = Size::B4;
    ensure(size.truncate(x * y) == size.truncate(size.truncate(x) * size.truncate(y)));
}

#[claim(bits)]
fn a_result_is_a_wide_one_cut(op: AluOp, width: Width, x: u64, y: u64) {
    let (u, v) = widened(op, width, x, y);
    if op == AluOp::Mul {
        lemma(products_cut_alike, x, y);
    }
    ensure(eval::alu(op, width, x, y) == width.size().truncate(wide(op, u, v)));
}

#[claim(bits)]
fn zero_extends_to_zero(size: Size, x: u64) {
    ensure((size.truncate(x) == 0) == (size.sign_extend(x) == 0));
}

/// Every operation on two numbers, at both widths.
#[claim(integers)]
#[about(Scalar::alu)]
fn alu(op: AluOp, width: Width, a: Scalar, b: Scalar, x: u64, y: u64) {
    require(a.is_valid() && b.is_valid());
    let ((u, v), z) = (widened(op, width, x, y), eval::alu(op, width, x, y));
    lemma(a_result_is_a_wide_one_cut, op, width, x, y);
    if matches!(op, AluOp::SDiv | AluOp::SMod) {
        lemma(zero_extends_to_zero, width.size(), b.bits.ones);
        lemma(zero_extends_to_zero, width.size(), y);
    }
    for number in [x, y, wide(op, u, v)] {
        given(truncate, || number);
    }
    given(constant, || z);
    given(sign_extend, || x);
    given(sign_extend, || y);
    given(shift_counts, || y);
    given(ring, || (u, v));
    given(bitwise, || (u, v));
    given(divide, || (u, v));
    given(divide_signed, || (u, v));
    given(shift_left, || (u, v));
    given(shift_right, || (u, v));
    ensure(Scalar::alu(op, width, a, b).keeps(a.has(x) && b.has(y), z));
}

#[claim(bits)]
fn a_unary_result_is_another(op: UnaryOp, bits: Bits, x: u64) {
    let (z, half) = (eval::unary(op, x), Size::B4.truncate(x));
    ensure(match op {
        UnaryOp::Neg(width) => z == eval::alu(AluOp::Sub, width, 0, x),
        UnaryOp::Swap(_) => bits.permute(|bits| eval::unary(op, bits)).keeps(bits.has(x), z),
        UnaryOp::Rebase(_) if half == 0 => z == 0,
        UnaryOp::Rebase(upper) => z == wide(AluOp::Or, half, u64::from(upper) << 32),
        _ => true,
    });
}

/// Every operation on one number.
#[claim(integers)]
fn unary(op: UnaryOp, a: Scalar, x: u64) {
    require(a.is_valid());
    let z = eval::unary(op, x);
    lemma(a_unary_result_is_another, op, a.bits, x);
    given(truncate, || x);
    given(sign_extend, || x);
    given(of_bits, || z);
    given(contains, || ());
    given(join, || z);
    match op {
        UnaryOp::SignExtend(size, _) => given(truncate, || size.sign_extend(x) as u64),
        UnaryOp::Rebase(upper) => given(alu, || (Size::B4.truncate(x), u64::from(upper) << 32)),
        _ => given(alu, || (0u64, x)),
    }
    ensure(Scalar::unary(op, a).keeps(a.has(x), z));
}
