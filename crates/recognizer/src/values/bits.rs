//! Where the bits of a value come from.

use kopsc_isa::{AluOp, UnaryOp, Width, eval};

use super::{Def, Use, ValueId, Values};

/// How many operations a field is followed through. Stopping early can only lose a match.
const MAX_STEPS: usize = 24;

/// Where a field comes from. Fields of one length with equal origins are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Const(u64),
    /// The field of this value that starts at this bit.
    Bits(ValueId, u32),
}

/// At the `faithful` bits, a result equals an operand that is shifted left by `shift`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub from: ValueId,
    pub shift: i32,
    pub faithful: u64,
}

pub(crate) fn low_bits(count: u32) -> u64 {
    u64::MAX.checked_shr(64 - count).unwrap_or(0)
}

/// The bits that a result may have, given those of the operands, and the second if it is known.
pub(super) fn possible(op: AluOp, width: Width, a: u64, b: u64, second: Option<u64>) -> u64 {
    let size = width.size();
    let (a, b) = (size.truncate(a), size.truncate(b));
    let up_to = |most: u64| low_bits(64 - most.leading_zeros());
    size.truncate(match (op, second) {
        (AluOp::And, _) => a & b,
        (AluOp::Or | AluOp::Xor, _) => a | b,
        (AluOp::Add, _) if a & b == 0 => a | b,
        (AluOp::Add, _) => up_to(a.saturating_add(b)) & !low_bits((a | b).trailing_zeros()),
        (AluOp::Lsh | AluOp::Rsh | AluOp::Arsh, Some(count)) => eval::alu(op, width, a, count),
        (AluOp::Rsh | AluOp::Div | AluOp::Mod, _) => up_to(a),
        _ => u64::MAX,
    })
}

impl Values {
    /// The origin of `length` bits of a value, from bit `start` on.
    pub fn origin(&self, mut id: ValueId, mut start: u32, length: u32) -> Origin {
        for _ in 0..MAX_STEPS {
            let field = low_bits(length) << start;
            (id, start) = match self[id].def {
                _ if self[id].possible & field == 0 => return Origin::Const(0),
                Def::Const(number) => return Origin::Const((number & field) >> start),
                Def::Unary(UnaryOp::Swap(size), a) if length == 8 && start.is_multiple_of(8) => {
                    (a.id, size.bits() - 8 - start)
                }
                _ => {
                    let mut routes = self.routes(id).into_iter().flatten();
                    let Some(route) = routes.find(|route| field & !route.faithful == 0) else {
                        break;
                    };
                    (route.from, start.wrapping_add_signed(-route.shift))
                }
            };
        }
        Origin::Bits(id, start)
    }

    /// The route of a value that only shifts, masks or extends another.
    pub fn movement(&self, id: ValueId) -> Option<Route> {
        match self.routes(id) {
            [route, None] => route,
            _ => None,
        }
    }

    /// A value, and those that it is a [movement](Self::movement) of, nearest first.
    pub fn sources(&self, id: ValueId) -> impl Iterator<Item = Route> {
        let own = Route { from: id, shift: 0, faithful: u64::MAX };
        let further = |near: &Route| {
            let far = self.movement(near.from)?;
            let faithful = match near.shift {
                left @ 0.. => far.faithful.checked_shl(left as u32)?,
                right => far.faithful.checked_shr(right.unsigned_abs())?,
            };
            let shift = near.shift + far.shift;
            Some(Route { from: far.from, shift, faithful: faithful & near.faithful })
        };
        std::iter::successors(Some(own), further).take(5)
    }

    fn routes(&self, id: ValueId) -> [Option<Route>; 2] {
        // A bit that an operation clears is still faithful if it was clear before.
        let keeping = |a: Use, kept: u64| Route {
            from: a.id,
            shift: 0,
            faithful: kept | !a.possible & !self[id].possible,
        };
        let only = |route| [Some(route), None];
        let (op, all, a, b) = match self[id].def {
            Def::Alu(op, width, [a, b]) => (op, low_bits(width.bits()), a, b),
            Def::Unary(UnaryOp::ZeroExtend(size) | UnaryOp::SignExtend(size, _), a) => {
                return only(keeping(a, low_bits(size.bits())));
            }
            _ => return [None; 2],
        };
        let count = |number: u64| number as u32 % all.count_ones();
        match (op, self.constant(a.id), self.constant(b.id)) {
            (AluOp::Lsh, _, Some(by)) => only(Route {
                from: a.id,
                shift: count(by) as i32,
                faithful: all & all << count(by),
            }),
            (AluOp::Rsh | AluOp::Arsh, _, Some(by)) => {
                only(Route { from: a.id, shift: -(count(by) as i32), faithful: all >> count(by) })
            }
            (AluOp::And, _, Some(mask)) => only(keeping(a, mask & all)),
            (AluOp::And, Some(mask), _) => only(keeping(b, mask & all)),
            (AluOp::Or | AluOp::Xor | AluOp::Add, ..) => {
                let carries = if op == AluOp::Add { a.possible & b.possible } else { 0 };
                let plain = all & low_bits(carries.trailing_zeros());
                [Some(keeping(a, plain & !b.possible)), Some(keeping(b, plain & !a.possible))]
            }
            _ => [None; 2],
        }
    }
}
