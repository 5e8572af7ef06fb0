//! The meaning of each operation. Every one is total: eBPF has no undefined behaviour.

use crate::{AluOp, AtomicOp, Cond, UnaryOp, Width};

/// `a op b`.
///
/// Division by zero gives zero, and its remainder is the dividend. The smallest signed number
/// divided by -1 gives itself. A shift uses only the low 5 or 6 bits of its count.
pub fn alu(op: AluOp, width: Width, a: u64, b: u64) -> u64 {
    let size = width.size();
    let (signed_a, signed_b) = (size.sign_extend(a), size.sign_extend(b));
    let (a, b) = (size.truncate(a), size.truncate(b));
    let count = b & u64::from(width.bits() - 1);
    size.truncate(match op {
        AluOp::Add => a.wrapping_add(b),
        AluOp::Sub => a.wrapping_sub(b),
        AluOp::Mul => a.wrapping_mul(b),
        AluOp::Div | AluOp::SDiv if b == 0 => 0,
        AluOp::Mod | AluOp::SMod if b == 0 => a,
        AluOp::Div => a / b,
        AluOp::Mod => a % b,
        AluOp::SDiv => signed_a.wrapping_div(signed_b) as u64,
        AluOp::SMod => signed_a.wrapping_rem(signed_b) as u64,
        AluOp::And => a & b,
        AluOp::Or => a | b,
        AluOp::Xor => a ^ b,
        AluOp::Lsh => a << count,
        AluOp::Rsh => a >> count,
        AluOp::Arsh => (signed_a >> count) as u64,
    })
}

/// `op a`.
pub fn unary(op: UnaryOp, a: u64) -> u64 {
    match op {
        UnaryOp::Neg(width) => width.size().truncate(a.wrapping_neg()),
        UnaryOp::ZeroExtend(size) => size.truncate(a),
        UnaryOp::SignExtend(size, width) => width.size().truncate(size.sign_extend(a) as u64),
        UnaryOp::Swap(size) => a.swap_bytes() >> (64 - size.bits()),
        UnaryOp::Rebase(_) if a as u32 == 0 => 0,
        UnaryOp::Rebase(upper) => u64::from(upper) << 32 | u64::from(a as u32),
    }
}

/// Whether `a cond b` holds.
pub fn compare(cond: Cond, width: Width, a: u64, b: u64) -> bool {
    let size = width.size();
    let (signed_a, signed_b) = (size.sign_extend(a), size.sign_extend(b));
    let (a, b) = (size.truncate(a), size.truncate(b));
    match cond {
        Cond::Eq => a == b,
        Cond::Ne => a != b,
        Cond::Gt => a > b,
        Cond::Ge => a >= b,
        Cond::Lt => a < b,
        Cond::Le => a <= b,
        Cond::SGt => signed_a > signed_b,
        Cond::SGe => signed_a >= signed_b,
        Cond::SLt => signed_a < signed_b,
        Cond::SLe => signed_a <= signed_b,
        Cond::Set => a & b != 0,
    }
}

/// What memory that held `old` holds after an atomic operation. `r0` matters only to a
/// compare-and-exchange. The register that [`AtomicOp::result`] names gets `old`, zero-extended.
pub fn atomic(op: AtomicOp, width: Width, old: u64, src: u64, r0: u64) -> u64 {
    width.size().truncate(match op {
        AtomicOp::Modify { op, .. } => alu(op, width, old, src),
        AtomicOp::Exchange => src,
        AtomicOp::CompareExchange if compare(Cond::Eq, width, old, r0) => src,
        AtomicOp::CompareExchange => old,
    })
}
