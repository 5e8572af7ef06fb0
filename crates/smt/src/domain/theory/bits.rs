//! Words as bit vectors.

use super::{Node, Op, Question, Ty, Word, named};

fn sort(ty: Ty) -> String {
    if ty == Ty::BOOL { "Bool".into() } else { format!("(_ BitVec {})", ty.bits) }
}

fn extended(text: &str, from: Ty, to: u32) -> String {
    let kind = if from.signed { "sign" } else { "zero" };
    format!("((_ {kind}_extend {}) {text})", to - from.bits)
}

impl Question<'_> {
    /// A product, a quotient or a remainder is free, but equals any earlier one of equal operands.
    pub(super) fn bits_or_opaque(&mut self, word: Word, earlier: &mut Vec<Word>) -> String {
        let words = self.words;
        let Node::Binary(op @ (Op::Mul | Op::MulFits | Op::Div | Op::Rem), a, b) = words.node(word)
        else {
            return self.bits(word);
        };
        for &other in earlier.iter() {
            if let Node::Binary(other_op, c, d) = words.node(other)
                && (other_op, words.ty(c)) == (op, words.ty(a))
            {
                let [a, b, c, d, word, other] = [a, b, c, d, word, other].map(named);
                self.facts.push(format!("(=> (and (= {a} {c}) (= {b} {d})) (= {word} {other}))"));
            }
        }
        earlier.push(word);
        self.declare(word, &sort(words.ty(word)))
    }

    pub(super) fn bits(&mut self, word: Word) -> String {
        let ty = self.words.ty(word);
        let width = ty.bits;
        match self.words.node(word) {
            Node::Constant(bits) => format!("(_ bv{bits} {width})"),
            Node::Variable(_) => self.declare(word, &sort(ty)),
            Node::Cast(a) => match (self.words.ty(a), named(a)) {
                (Ty::BOOL, a) => format!("(ite {a} (_ bv1 {width}) (_ bv0 {width}))"),
                (from, a) if from.bits <= width => extended(&a, from, width),
                (_, a) => format!("((_ extract {} 0) {a})", width - 1),
            },
            Node::Not(a) => format!("(bvnot {})", named(a)),
            Node::Binary(op, a, b) => binary(op, self.words.ty(a), &named(a), &named(b)),
            Node::Select(..) => unreachable!("a choice is logic"),
        }
    }
}

fn binary(op: Op, ty: Ty, a: &str, b: &str) -> String {
    let plain = |name| format!("({name} {a} {b})");
    let by_sign = |unsigned, signed| plain(if ty.signed { signed } else { unsigned });
    match op {
        Op::And => plain("bvand"),
        Op::Or => plain("bvor"),
        Op::Xor => plain("bvxor"),
        Op::Add => plain("bvadd"),
        Op::Sub => plain("bvsub"),
        Op::Mul => plain("bvmul"),
        Op::Div => format!("(ite (= {b} (_ bv0 {})) {b} {})", ty.bits, by_sign("bvudiv", "bvsdiv")),
        Op::Rem => by_sign("bvurem", "bvsrem"),
        Op::Shl => plain("bvshl"),
        Op::Shr => by_sign("bvlshr", "bvashr"),
        Op::Eq => plain("="),
        Op::Less => by_sign("bvult", "bvslt"),
        Op::MulFits => {
            let [a, b, cut] = [a, b, &plain("bvmul")].map(|text| extended(text, ty, 2 * ty.bits));
            format!("(= (bvmul {a} {b}) {cut})")
        }
    }
}
