//! The operations of eBPF, on words of bits.

use std::array::from_fn;

use kopsc_isa::{AluOp, Cond, Size, UnaryOp, Width, eval};

use super::{Atom, Bit, Circuit, Node, transposed};

/// The lowest bit is the first.
pub(crate) type Word = [Bit; 64];

pub(crate) fn constant(value: u64) -> Word {
    from_fn(|at| Bit::of(value >> at & 1 == 1))
}

pub(super) fn as_constant(word: &Word) -> Option<u64> {
    word.iter().try_rfold(0, |all, bit| Some(all << 1 | u64::from(bit.value()?)))
}

/// With zeros above them.
pub(crate) fn low_bytes(size: Size, word: &Word) -> Word {
    from_fn(|at| if at < size.bits() as usize { word[at] } else { Bit::ZERO })
}

fn sign_extended(size: Size, word: &Word) -> Word {
    from_fn(|at| word[at.min(size.bits() as usize - 1)])
}

pub(super) fn shifted_left(word: &Word, count: usize) -> Word {
    from_fn(|at| at.checked_sub(count).map_or(Bit::ZERO, |from| word[from]))
}

fn shifted(op: AluOp, word: &Word, count: usize) -> Word {
    let fill = if op == AluOp::Arsh { word[63] } else { Bit::ZERO };
    match op {
        AluOp::Lsh => shifted_left(word, count),
        _ => from_fn(|at| word.get(at + count).copied().unwrap_or(fill)),
    }
}

impl Circuit {
    /// A new variable, with zeros above its bits.
    pub fn word(&mut self, bits: u32) -> Word {
        from_fn(|at| if at < bits as usize { self.variable() } else { Bit::ZERO })
    }

    pub fn resolved(&self, word: &Word) -> Word {
        word.map(|bit| self.known.resolve(bit))
    }

    /// `a` if the condition is set, or else `b`.
    pub fn select(&mut self, condition: Bit, a: &Word, b: &Word) -> Word {
        let (condition, a, b) = (self.known.resolve(condition), self.resolved(a), self.resolved(b));
        from_fn(|at| self.choose(condition, a[at], b[at]))
    }

    /// As [`eval::alu`].
    pub fn alu(&mut self, op: AluOp, width: Width, a: &Word, b: &Word) -> Word {
        let (size, bits) = (width.size(), width.bits() as usize);
        let [a, b] = [a, b].map(|word| self.resolved(&low_bytes(size, word)));
        if let (Some(a), Some(b)) = (as_constant(&a), as_constant(&b)) {
            return constant(eval::alu(op, width, a, b));
        }
        let result = match op {
            AluOp::Add => self.sum(&[(&a, 1), (&b, 1)], bits),
            AluOp::Sub => self.sum(&[(&a, 1), (&b, u64::MAX)], bits),
            AluOp::Mul => self.product(&a, &b, bits),
            AluOp::And => from_fn(|at| self.and(a[at], b[at])),
            AluOp::Or => from_fn(|at| self.or(a[at], b[at])),
            AluOp::Xor => from_fn(|at| self.xor(a[at], b[at])),
            AluOp::Lsh | AluOp::Rsh => self.shift(op, a, &b[..bits.ilog2() as usize]),
            AluOp::Arsh => self.shift(op, sign_extended(size, &a), &b[..bits.ilog2() as usize]),
            AluOp::Div | AluOp::Mod => self.divide(op, width, a, b),
            AluOp::SDiv | AluOp::SMod => {
                self.divide(op, width, sign_extended(size, &a), sign_extended(size, &b))
            }
        };
        low_bytes(size, &result)
    }

    fn shift(&mut self, op: AluOp, word: Word, count: &[Bit]) -> Word {
        count.iter().enumerate().fold(word, |word, (place, &bit)| match bit.value() {
            Some(false) => word,
            Some(true) => shifted(op, &word, 1 << place),
            None => self.select(bit, &shifted(op, &word, 1 << place), &word),
        })
    }

    /// The operands are extended to 64 bits. A remainder is what the quotient leaves.
    fn divide(&mut self, op: AluOp, width: Width, a: Word, b: Word) -> Word {
        let is_signed = matches!(op, AluOp::SDiv | AluOp::SMod) && [a[63], b[63]] != [Bit::ZERO; 2];
        let power = as_constant(&b).filter(|b| b.is_power_of_two() && (!is_signed || *b == 1));
        let quotient = match power {
            Some(power) => shifted(AluOp::Rsh, &a, power.ilog2() as usize),
            None => self.quotient([a, b], is_signed),
        };
        match (op, power) {
            (AluOp::Div | AluOp::SDiv, _) => quotient,
            (_, Some(power)) => self.alu(AluOp::And, width, &a, &constant(power - 1)),
            _ => {
                let is_narrow = [a, b].iter().all(|word| word[32..] == [Bit::ZERO; 32]);
                let width = if is_narrow { Width::W32 } else { width };
                let taken = self.alu(AluOp::Mul, width, &quotient, &b);
                self.alu(AluOp::Sub, width, &a, &taken)
            }
        }
    }

    /// The divisors that x86 tests for are choices here too, so that its branches decide them.
    fn quotient(&mut self, [a, b]: [Word; 2], is_signed: bool) -> Word {
        let plain = self.quotients.get(&([a, b], is_signed)).copied().unwrap_or_else(|| {
            let op = if is_signed { AluOp::SDiv } else { AluOp::Div };
            let [x, y] = [&a, &b].map(|word| self.sampled(word));
            let samples = transposed(from_fn(|at| eval::alu(op, Width::W64, x[at], y[at])));
            self.atoms.push(Atom::Quotient([a, b].into(), is_signed));
            let atom = self.atoms.len() as u32 - 1;
            let word =
                from_fn(|at| match !is_signed && a[at..].iter().all(|&it| it == Bit::ZERO) {
                    true => Bit::ZERO,
                    false => self.push(Node::Part(atom, at as u8), samples[at]),
                });
            self.quotients.insert(([a, b], is_signed), word);
            word
        });
        let is_zero = self.compare(Cond::Eq, Width::W64, &b, &constant(0));
        let plain = self.select(is_zero, &constant(0), &plain);
        if !is_signed {
            return plain;
        }
        let is_minus_one = self.compare(Cond::Eq, Width::W64, &b, &constant(u64::MAX));
        let negated = self.unary(UnaryOp::Neg(Width::W64), &a);
        self.select(is_minus_one, &negated, &plain)
    }

    /// As [`eval::unary`].
    pub fn unary(&mut self, op: UnaryOp, a: &Word) -> Word {
        match op {
            UnaryOp::Neg(width) => self.alu(AluOp::Sub, width, &constant(0), a),
            UnaryOp::ZeroExtend(size) => low_bytes(size, a),
            UnaryOp::SignExtend(size, width) => low_bytes(width.size(), &sign_extended(size, a)),
            UnaryOp::Swap(size) => {
                low_bytes(size, &from_fn(|at| a[at ^ (size.bits() as usize - 8)]))
            }
            UnaryOp::Rebase(upper) => {
                let is_null = self.compare(Cond::Eq, Width::W32, a, &constant(0));
                let mut whole = constant(u64::from(upper) << 32);
                whole[..32].copy_from_slice(&a[..32]);
                self.select(is_null, &constant(0), &whole)
            }
        }
    }

    /// As [`eval::compare`]. All are made of "equal" and "below", as a processor's conditions are.
    pub fn compare(&mut self, cond: Cond, width: Width, a: &Word, b: &Word) -> Bit {
        use Cond::*;
        let bits = width.bits() as usize;
        let (a, b) = (&self.resolved(a)[..bits], &self.resolved(b)[..bits]);
        let is_signed = matches!(cond, SGt | SGe | SLt | SLe);
        let holds = match cond {
            Set => a.iter().zip(b).fold(Bit::ZERO, |any, (&a, &b)| {
                let both = self.and(a, b);
                self.or(any, both)
            }),
            Eq | Ne => self.is_equal(a, b),
            Lt | Ge | SLt | SGe => self.is_below(a, b, is_signed),
            Le | Gt | SLe | SGt => {
                let (is_below, is_equal) = (self.is_below(a, b, is_signed), self.is_equal(a, b));
                self.or(is_below, is_equal)
            }
        };
        holds.inverted_if(matches!(cond, Ne | Ge | SGe | Gt | SGt))
    }

    fn is_equal(&mut self, a: &[Bit], b: &[Bit]) -> Bit {
        a.iter().zip(b).fold(Bit::ONE, |all, (&a, &b)| {
            let differs = self.xor(a, b);
            self.and(all, !differs)
        })
    }

    /// The highest bit in which they differ decides.
    fn is_below(&mut self, a: &[Bit], b: &[Bit], is_signed: bool) -> Bit {
        (0..a.len()).fold(Bit::ZERO, |so_far, at| {
            let is_sign = is_signed && at == a.len() - 1;
            let differs = self.xor(a[at], b[at]);
            let decided = if a[at].value().is_some() { !a[at] } else { b[at] };
            self.choose(differs, decided.inverted_if(is_sign), so_far)
        })
    }
}
