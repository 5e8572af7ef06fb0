//! Words as the integers that they stand for.

use super::{Node, Op, Question, Ty, Word, named};

fn number(ty: Ty, bits: u128) -> String {
    let text = ty.show(bits);
    text.strip_prefix('-').map(|magnitude| format!("(- {magnitude})")).unwrap_or(text)
}

/// 2 to the power of 0 to 128.
fn power(exponent: u32) -> String {
    1u128.checked_shl(exponent).map_or_else(|| format!("(+ {} 1)", u128::MAX), |n| n.to_string())
}

fn least(ty: Ty) -> String {
    number(ty, ty.min().cast_unsigned() & ty.mask())
}

fn fits(ty: Ty, text: &str) -> String {
    format!("(<= {} {text} {})", least(ty), ty.max())
}

/// Wraps a number that is at most one lap outside its type.
fn wrapped_once(ty: Ty, text: &str) -> String {
    let (least, most, lap) = (least(ty), ty.max(), power(ty.bits));
    format!(
        "(ite (< {text} {least}) (+ {text} {lap}) (ite (> {text} {most}) (- {text} {lap}) {text}))"
    )
}

impl Question<'_> {
    pub(super) fn free_integer(&mut self, word: Word) -> String {
        let ty = self.words.ty(word);
        if ty == Ty::BOOL {
            return self.declare(word, "Bool");
        }
        self.facts.push(fits(ty, &named(word)));
        self.declare(word, "Int")
    }

    pub(super) fn integer(&mut self, word: Word, has_products: bool) -> String {
        let ty = self.words.ty(word);
        match self.words.node(word) {
            Node::Constant(bits) => number(ty, bits),
            Node::Variable(_) => self.free_integer(word),
            Node::Cast(a) => match self.words.ty(a) {
                Ty::BOOL => format!("(ite {} 1 0)", named(a)),
                from if ty.includes(from) => named(a),
                from if from.bits <= ty.bits => wrapped_once(ty, &named(a)),
                _ if ty.signed => wrapped_once(ty, &self.low_bits(&named(a), ty.bits)),
                _ => self.low_bits(&named(a), ty.bits),
            },
            Node::Not(a) => format!("(- {} {})", number(ty, ty.mask()), named(a)),
            Node::Binary(op @ (Op::Mul | Op::MulFits | Op::Div | Op::Rem), a, b)
                if !has_products =>
            {
                self.opaque(word, op, a, b)
            }
            Node::Binary(op, a, b) => self.binary(word, op, a, b),
            Node::Select(..) => unreachable!("a choice is logic"),
        }
    }

    fn binary(&mut self, word: Word, op: Op, left: Word, right: Word) -> String {
        let (ty, a, b) = (self.words.ty(left), named(left), named(right));
        match (op, self.words.value(right)) {
            (Op::Add, _) => wrapped_once(ty, &format!("(+ {a} {b})")),
            (Op::Sub, _) => wrapped_once(ty, &format!("(- {a} {b})")),
            (Op::Less, _) => format!("(< {a} {b})"),
            (Op::MulFits, _) => fits(ty, &format!("(* {a} {b})")),
            (Op::Mul, _) => {
                let product = format!("(* {a} {b})");
                format!(
                    "(ite {} {product} {})",
                    fits(ty, &product),
                    self.opaque(word, op, left, right)
                )
            }
            (Op::Div, _) => {
                let quotient = self.quotient(&a, &b);
                format!("(ite (= {b} 0) 0 {})", wrapped_once(ty, &quotient))
            }
            (Op::Rem, _) => format!("(- {a} (* {} {b}))", self.quotient(&a, &b)),
            (Op::And, Some(mask)) if mask < ty.mask() && (mask + 1).is_power_of_two() => {
                self.low_bits(&a, mask.count_ones())
            }
            (Op::And, _) => {
                let (both, ones) = (self.opaque(word, op, left, right), number(ty, ty.mask()));
                format!("(ite (or (= {a} 0) (= {b} {ones})) {a} (ite (= {b} 0) 0 {both}))")
            }
            (Op::Shl, Some(count @ ..128)) => {
                wrapped_once(ty, &self.low_bits(&format!("(* {a} {})", 1u128 << count), ty.bits))
            }
            (Op::Shr, Some(count @ ..128)) => format!("(div {a} {})", 1u128 << count),
            _ => self.opaque(word, op, left, right),
        }
    }

    /// A number modulo `2^bits`, if it is within a lap of that. Otherwise it is some function of the
    /// number, since with `mod` Z3 may search without end and count none of it as work.
    fn low_bits(&mut self, number: &str, bits: u32) -> String {
        self.declarations.insert(format!("(declare-fun low-{bits} (Int) Int)\n"));
        let (lap, far) = (power(bits), format!("(low-{bits} {number})"));
        self.facts.push(format!("(and (<= 0 {far}) (< {far} {lap}))"));
        let near = format!("(ite (< {number} 0) (+ {number} {lap}) {number})");
        format!("(ite (and (<= (- {lap}) {number}) (< {number} {lap})) {near} {far})")
    }

    /// Rounded towards zero, as in Rust.
    fn quotient(&mut self, a: &str, b: &str) -> String {
        self.declarations.insert("(declare-fun quotient (Int Int) Int)\n".into());
        let quotient = format!("(quotient {a} {b})");
        let rest = format!("(- {a} (* {quotient} {b}))");
        let magnitude = format!("(ite (< {a} 0) (- {rest}) {rest})");
        self.facts
            .push(format!("(or (= {b} 0) (and (<= 0 {magnitude}) (< {magnitude} (abs {b}))))"));
        quotient
    }

    /// Some function of the operands, whose result fits its type.
    fn opaque(&mut self, word: Word, op: Op, a: Word, b: Word) -> String {
        let (ty, name) = (self.words.ty(word), format!("{op:?}-{}", self.words.ty(a).name()));
        let sort = if ty == Ty::BOOL { "Bool" } else { "Int" };
        self.declarations.insert(format!("(declare-fun {name} (Int Int) {sort})\n"));
        let result = format!("({name} {} {})", named(a), named(b));
        self.facts.extend((ty != Ty::BOOL).then(|| fits(ty, &result)));
        result
    }
}
