//! Expressions over Rust's integers and `bool`.
//!
//! Every operation is total: it wraps, a shift by the width or more shifts every bit out, a quotient
//! by zero is zero, and its remainder is the dividend. Where Rust panics is a question of its own.

use foldhash::{HashMap, HashSet};

/// An integer type, or `bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ty {
    pub bits: u32,
    pub signed: bool,
}

impl Ty {
    pub const BOOL: Self = Self { bits: 1, signed: false };
    pub const U32: Self = Self { bits: 32, signed: false };
    pub const USIZE: Self = Self { bits: 64, signed: false };
    pub const I128: Self = Self { bits: 128, signed: true };

    pub fn named(name: &str) -> Option<Self> {
        match name.split_at_checked(1)? {
            ("b", "ool") => Some(Self::BOOL),
            ("u", "size") => Some(Self::USIZE),
            (sign @ ("i" | "u"), bits @ ("8" | "16" | "32" | "64" | "128")) => {
                Some(Self { bits: bits.parse().ok()?, signed: sign == "i" })
            }
            _ => None,
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::BOOL => "bool".into(),
            Self { bits, signed } => format!("{}{bits}", if signed { 'i' } else { 'u' }),
        }
    }

    pub fn mask(self) -> u128 {
        u128::MAX >> (128 - self.bits)
    }

    pub fn min(self) -> i128 {
        if self.signed { -1 << (self.bits - 1) } else { 0 }
    }

    pub fn max(self) -> u128 {
        self.mask() >> u32::from(self.signed)
    }

    pub fn includes(self, other: Self) -> bool {
        self.min() <= other.min() && other.max() <= self.max()
    }

    /// The bits of a value of this type, extended to 128.
    pub fn extend(self, bits: u128) -> u128 {
        if bits > self.max() { bits | !self.mask() } else { bits }
    }

    pub fn show(self, bits: u128) -> String {
        match self {
            Self::BOOL => (bits == 1).to_string(),
            Self { signed: true, .. } => self.extend(bits).cast_signed().to_string(),
            Self { signed: false, .. } => bits.to_string(),
        }
    }
}

/// An expression in one [`Words`]. Its operands have smaller numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Word(pub usize);

impl Word {
    pub const FALSE: Self = Self(0);
    pub const TRUE: Self = Self(1);
}

/// Both operands have one type. A shift reads its count as unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    And,
    Or,
    Xor,
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Shl,
    Shr,
    Eq,
    Less,
    /// Whether the product does not wrap.
    MulFits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Constant(u128),
    Variable(usize),
    Cast(Word),
    Not(Word),
    Binary(Op, Word, Word),
    Select(Word, Word, Word),
}

impl Node {
    pub fn operands(self) -> Vec<Word> {
        match self {
            Self::Constant(_) | Self::Variable(_) => vec![],
            Self::Cast(a) | Self::Not(a) => vec![a],
            Self::Binary(_, a, b) => vec![a, b],
            Self::Select(a, b, c) => vec![a, b, c],
        }
    }
}

/// Makes words. Equal expressions give the same word, and constants fold.
pub(super) struct Words {
    nodes: Vec<(Node, Ty)>,
    known: HashMap<(Node, Ty), Word>,
    hidden: HashSet<Word>,
}

impl Words {
    pub fn new() -> Self {
        let (nodes, known, hidden) = Default::default();
        let mut words = Self { nodes, known, hidden };
        assert_eq!([0, 1].map(|bit| words.constant(Ty::BOOL, bit)), [Word::FALSE, Word::TRUE]);
        words
    }

    pub fn node(&self, word: Word) -> Node {
        self.nodes[word.0].0
    }

    pub fn ty(&self, word: Word) -> Ty {
        self.nodes[word.0].1
    }

    pub fn value(&self, word: Word) -> Option<u128> {
        if let Node::Constant(bits) = self.node(word) { Some(bits) } else { None }
    }

    /// Lets a theory that could make nothing of the word's parts take it for a variable.
    pub fn hide(&mut self, word: Word) {
        if self.value(word).is_none() {
            self.hidden.insert(word);
        }
    }

    pub fn is_hidden(&self, word: Word) -> bool {
        self.hidden.contains(&word)
    }

    fn add(&mut self, node: Node, ty: Ty) -> Word {
        *self.known.entry((node, ty)).or_insert_with(|| {
            self.nodes.push((node, ty));
            Word(self.nodes.len() - 1)
        })
    }

    fn fold(&mut self, node: Node, ty: Ty) -> Word {
        match self.compute(node, ty, |operand| self.value(operand)) {
            Some(bits) => self.constant(ty, bits),
            None => self.add(node, ty),
        }
    }

    pub fn constant(&mut self, ty: Ty, bits: u128) -> Word {
        self.add(Node::Constant(bits & ty.mask()), ty)
    }

    pub fn variable(&mut self, ty: Ty) -> Word {
        self.add(Node::Variable(self.nodes.len()), ty)
    }

    /// As `as` does.
    pub fn cast(&mut self, a: Word, to: Ty) -> Word {
        let from = self.ty(a);
        match self.node(a) {
            _ if from == to => a,
            Node::Cast(inner) if from.includes(self.ty(inner)) => self.cast(inner, to),
            _ => self.fold(Node::Cast(a), to),
        }
    }

    pub fn not(&mut self, a: Word) -> Word {
        let Node::Not(inner) = self.node(a) else { return self.fold(Node::Not(a), self.ty(a)) };
        inner
    }

    pub fn and(&mut self, a: Word, b: Word) -> Word {
        self.binary(Op::And, a, b)
    }

    pub fn or(&mut self, a: Word, b: Word) -> Word {
        self.binary(Op::Or, a, b)
    }

    pub fn is_negative(&mut self, a: Word) -> Word {
        let zero = self.constant(self.ty(a), 0);
        if self.ty(a).signed { self.binary(Op::Less, a, zero) } else { Word::FALSE }
    }

    pub fn binary(&mut self, op: Op, a: Word, b: Word) -> Word {
        let ty = self.ty(a);
        assert_eq!(ty, self.ty(b), "the operands of {op:?}");
        let (zero, ones) = (self.constant(ty, 0), self.constant(ty, u128::MAX));
        match (op, self.node(a), self.node(b)) {
            (Op::And, ..) if a == ones || b == zero || a == b => b,
            (Op::And, ..) if b == ones || a == zero => a,
            (Op::Or, ..) if a == zero || b == ones || a == b => b,
            (Op::Or, ..) if a == ones => a,
            (Op::Or | Op::Xor | Op::Add | Op::Sub | Op::Shl | Op::Shr, ..) if b == zero => a,
            (Op::Eq, ..) if a == b => Word::TRUE,
            (Op::Less, ..) if a == b => Word::FALSE,
            (Op::Eq | Op::Less, Node::Cast(a), Node::Cast(b))
                if self.ty(a) == self.ty(b)
                    && self.ty(a) != Ty::BOOL
                    && ty.includes(self.ty(a)) =>
            {
                self.binary(op, a, b)
            }
            (Op::Eq | Op::Less | Op::MulFits, ..) => self.fold(Node::Binary(op, a, b), Ty::BOOL),
            _ => self.fold(Node::Binary(op, a, b), ty),
        }
    }

    /// `a` if the condition is true, or else `b`.
    pub fn select(&mut self, condition: Word, a: Word, b: Word) -> Word {
        assert_eq!(self.ty(a), self.ty(b), "the two sides of a choice");
        match (condition, a, b) {
            (Word::TRUE, ..) => a,
            (Word::FALSE, ..) => b,
            _ if a == b => a,
            (_, Word::TRUE, _) => self.or(condition, b),
            (.., Word::FALSE) => self.and(condition, a),
            _ => self.add(Node::Select(condition, a, b), self.ty(a)),
        }
    }

    /// The bits of every word, by its number. A variable that is not listed is 0.
    pub fn evaluate(&self, variables: &HashMap<Word, u128>) -> Vec<u128> {
        let mut values: Vec<u128> = Vec::with_capacity(self.nodes.len());
        for (number, &(node, ty)) in self.nodes.iter().enumerate() {
            let computed = self.compute(node, ty, |operand| Some(values[operand.0]));
            values.push(computed.or(variables.get(&Word(number)).copied()).unwrap_or(0));
        }
        values
    }

    fn compute(&self, node: Node, ty: Ty, of: impl Fn(Word) -> Option<u128>) -> Option<u128> {
        let bits = match node {
            Node::Constant(bits) => bits,
            Node::Variable(_) => return None,
            Node::Cast(a) => self.ty(a).extend(of(a)?),
            Node::Not(a) => !of(a)?,
            Node::Binary(op, a, b) => apply(op, self.ty(a), of(a)?, of(b)?),
            Node::Select(condition, a, b) => of(if of(condition)? == 1 { a } else { b })?,
        };
        Some(bits & ty.mask())
    }
}

fn apply(op: Op, ty: Ty, a: u128, b: u128) -> u128 {
    let (x, y) = (ty.extend(a).cast_signed(), ty.extend(b).cast_signed());
    match (op, ty.signed) {
        (Op::And, _) => a & b,
        (Op::Or, _) => a | b,
        (Op::Xor, _) => a ^ b,
        (Op::Add, _) => a.wrapping_add(b),
        (Op::Sub, _) => a.wrapping_sub(b),
        (Op::Mul, _) => a.wrapping_mul(b),
        (Op::Div, _) if b == 0 => 0,
        (Op::Rem, _) if b == 0 => a,
        (Op::Div, false) => a / b,
        (Op::Rem, false) => a % b,
        (Op::Div, true) => x.wrapping_div(y).cast_unsigned(),
        (Op::Rem, true) => x.wrapping_rem(y).cast_unsigned(),
        (Op::Shl, _) | (Op::Shr, false) if b >= 128 => 0,
        (Op::Shl, _) => a << b,
        (Op::Shr, false) => a >> b,
        (Op::Shr, true) => (x >> b.min(127)).cast_unsigned(),
        (Op::Eq, _) => (a == b).into(),
        (Op::Less, false) => (a < b).into(),
        (Op::Less, true) => (x < y).into(),
        (Op::MulFits, false) => a.checked_mul(b).is_some_and(|product| product <= ty.max()).into(),
        (Op::MulFits, true) => {
            let room = ty.min()..=ty.max().cast_signed();
            x.checked_mul(y).is_some_and(|product| room.contains(&product)).into()
        }
    }
}
