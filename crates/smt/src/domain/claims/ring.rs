//! Addition, subtraction and multiplication of 64 bits.

fn is_of_ring(op: AluOp) -> bool {
    matches!(op, AluOp::Add | AluOp::Sub | AluOp::Mul)
}

/// The result on the operands as a view reads them.
fn exact(op: AluOp, view: View, x: u64, y: u64) -> i128 {
    match op {
        AluOp::Add => view.read(x) + view.read(y),
        AluOp::Sub => view.read(x) - view.read(y),
        _ => view.read(x) * view.read(y),
    }
}

#[claim(bits_with_products)]
fn rings_wrap_alike(op: AluOp, view: View, x: u64, y: u64) {
    require(is_of_ring(op));
    ensure(alike(wide(op, x, y), exact(op, view, x, y), view.bits()));
}

#[claim(integers)]
#[about(ring)]
fn ring(op: AluOp, a: Scalar, b: Scalar, x: u64, y: u64) {
    require(is_of_ring(op) && a.is_valid() && b.is_valid());
    let z = wide(op, x, y);
    for view in View::ALL {
        lemma(rings_wrap_alike, op, view, x, y);
    }
    given(bits_add, || (x, y));
    given(bits_sub, || (x, y));
    given(bits_mul, || (x, y));
    given(range_add, |view| (view.read(x), view.read(y)));
    given(range_sub, |view| (view.read(x), view.read(y)));
    given(range_mul, |view| (view.read(x), view.read(y)));
    given(of_bits_in, || (z, exact(op, View::S64, x, y)));
    given(parts_congruent, |view| (z, exact(op, view, x, y)));
    given(finish, || z);
    // For the caller, `None` means any number.
    ensure(ring(op, a, b).is_none_or(|set| set.keeps(a.has(x) && b.has(y), z)));
}
