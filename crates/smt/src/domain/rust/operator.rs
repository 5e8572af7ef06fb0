//! Operators, and where they panic with overflow checks on.

use syn::{BinOp, UnOp};

use super::source::type_name;
use super::value::{Kind, Value};
use super::{Flow, Machine, refuse};
use crate::domain::word::{Op, Ty, Word};

/// The operation, and whether its result is assigned to the left operand.
fn arithmetic(op: &BinOp) -> Option<(Op, bool)> {
    Some(match op {
        BinOp::Add(_) => (Op::Add, false),
        BinOp::Sub(_) => (Op::Sub, false),
        BinOp::Mul(_) => (Op::Mul, false),
        BinOp::Div(_) => (Op::Div, false),
        BinOp::Rem(_) => (Op::Rem, false),
        BinOp::BitAnd(_) => (Op::And, false),
        BinOp::BitOr(_) => (Op::Or, false),
        BinOp::BitXor(_) => (Op::Xor, false),
        BinOp::Shl(_) => (Op::Shl, false),
        BinOp::Shr(_) => (Op::Shr, false),
        BinOp::AddAssign(_) => (Op::Add, true),
        BinOp::SubAssign(_) => (Op::Sub, true),
        BinOp::BitAndAssign(_) => (Op::And, true),
        BinOp::BitOrAssign(_) => (Op::Or, true),
        _ => return None,
    })
}

impl Machine<'_> {
    pub fn unary(&mut self, unary: &syn::ExprUnary) -> Flow<Value> {
        match (&unary.op, self.expr(&unary.expr)?.plain()) {
            (UnOp::Deref(_), value) => Ok(value),
            (UnOp::Not(_), Value::Word(word)) => Ok(Value::Word(self.words.not(word))),
            (UnOp::Neg(_), value) => {
                let zero = self.words.loose(0);
                self.checked(Op::Sub, &zero, &value)
            }
            _ => refuse("`!` on a number of no known type"),
        }
    }

    pub fn binary(&mut self, binary: &syn::ExprBinary) -> Flow<Value> {
        if let Some((op, true)) = arithmetic(&binary.op) {
            let (right, place) = (self.expr(&binary.right)?.plain(), self.place(&binary.left)?);
            let result = self.checked(op, &place.get(), &right)?;
            return self.write(&place, &result).map(|()| Value::UNIT);
        }
        let left = self.expr(&binary.left)?.plain();
        if let BinOp::And(_) | BinOp::Or(_) = binary.op {
            let (test, goes_on) = (self.condition(&left)?, matches!(binary.op, BinOp::And(_)));
            let decided = Value::Word(if goes_on { Word::FALSE } else { Word::TRUE });
            return self.branch(test, &mut |machine, holds| {
                if holds == goes_on { machine.expr(&binary.right) } else { Ok(decided.clone()) }
            });
        }
        let right = self.expr(&binary.right)?.plain();
        if let Some((op, _)) = arithmetic(&binary.op) {
            return self.checked(op, &left, &right);
        }
        let test = match binary.op {
            BinOp::Eq(_) | BinOp::Ne(_) => self.words.equal(&left, &right)?,
            BinOp::Lt(_) | BinOp::Ge(_) => self.less(&left, &right)?,
            BinOp::Gt(_) | BinOp::Le(_) => self.less(&right, &left)?,
            _ => return refuse("an assignment with `*=`, `/=`, `%=`, `^=` or a shift"),
        };
        let is_opposite = matches!(binary.op, BinOp::Ne(_) | BinOp::Ge(_) | BinOp::Le(_));
        Ok(Value::Word(if is_opposite { self.words.not(test) } else { test }))
    }

    pub fn less(&mut self, a: &Value, b: &Value) -> Flow<Word> {
        match self.words.pair(a, b)? {
            (a, b, _) if self.words.ty(a) != Ty::BOOL => Ok(self.words.binary(Op::Less, a, b)),
            _ => refuse("an order of `bool`s"),
        }
    }

    fn checked(&mut self, op: Op, left: &Value, right: &Value) -> Flow<Value> {
        if let Op::Shl | Op::Shr = op {
            return self.shift(op, left, right);
        }
        let (a, b, value) = self.words.pair(left, right)?;
        let (result, words) = (self.words.binary(op, a, b), &mut self.words);
        let ty = words.ty(a);
        let panics = match op {
            Op::Add if !ty.signed => words.binary(Op::Less, result, a),
            Op::Sub if !ty.signed => words.binary(Op::Less, a, b),
            Op::Add | Op::Sub => {
                let [a, b, result] = [a, b, result].map(|word| words.is_negative(word));
                let pulls_away = words.binary(if op == Op::Add { Op::Eq } else { Op::Xor }, a, b);
                let flips = words.binary(Op::Xor, a, result);
                words.and(pulls_away, flips)
            }
            Op::Mul => {
                let fits = words.binary(Op::MulFits, a, b);
                words.not(fits)
            }
            Op::Div | Op::Rem => {
                let [by_zero, by_ones, of_least] =
                    [(b, 0), (b, -1), (a, ty.min())].map(|(word, n)| {
                        let number = words.constant(ty, n.cast_unsigned());
                        words.binary(Op::Eq, word, number)
                    });
                let overflows = if ty.signed { words.and(by_ones, of_least) } else { Word::FALSE };
                words.or(by_zero, overflows)
            }
            _ => Word::FALSE,
        };
        self.panic_if(panics);
        Ok(value(result))
    }

    fn shift(&mut self, op: Op, left: &Value, right: &Value) -> Flow<Value> {
        let ((a, _, value), (count, ..)) =
            (self.words.pair(left, left)?, self.words.pair(right, right)?);
        let (ty, words) = (self.words.ty(a), &mut self.words);
        let unsigned = Ty { signed: false, ..words.ty(count) };
        let (most, count) =
            (words.constant(unsigned, (ty.bits - 1).into()), words.cast(count, unsigned));
        let (is_long, count) = (words.binary(Op::Less, most, count), words.cast(count, ty));
        self.panic_if(is_long);
        Ok(value(self.words.binary(op, a, count)))
    }

    pub fn cast(&mut self, cast: &syn::ExprCast) -> Flow<Value> {
        let to = type_name(&cast.ty).and_then(|name| self.number_type(&name));
        Ok(Value::Word(match (self.expr(&cast.expr)?, to) {
            (Value::Word(word), Some(to)) => self.words.cast(word, to),
            (Value::Group(Kind::Data(shape), _), Some(to)) => {
                self.words.constant(to, shape.discriminant)
            }
            _ => return refuse("a cast from or to no known type of number"),
        }))
    }

    /// `T::try_from(word).ok()`.
    pub fn try_from(&mut self, to: Ty, word: Word) -> Value {
        let (from, words) = (self.words.ty(word), &mut self.words);
        let least = words.constant(from, to.min().max(from.min()).cast_unsigned());
        let most = words.constant(from, to.max().min(from.max()));
        let (below, above) =
            (words.binary(Op::Less, word, least), words.binary(Op::Less, most, word));
        let outside = words.or(below, above);
        Value::Maybe(words.not(outside), Some(Box::new(Value::Word(words.cast(word, to)))))
    }
}
