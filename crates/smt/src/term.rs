//! Expressions over 64-bit words. A condition is a word that is true unless it is 0.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;
use kopsc_isa::{AluOp, Cond, Size, UnaryOp, Width, eval};

/// A word. All but constants belong to one [`Terms`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Term {
    Const(u64),
    Node(u32),
}

impl Term {
    /// 0, and false.
    pub const ZERO: Self = Self::Const(0);
    /// 1, and true.
    pub const ONE: Self = Self::Const(1);

    /// A constant in two's complement.
    pub fn signed(number: i64) -> Self {
        Self::Const(number.cast_unsigned())
    }
}

/// A variable, or an array of bytes, that a model chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Input(pub(crate) u32);

/// Each operand is an earlier node, so one pass in order visits operands first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    Variable { input: Input, bits: u32 },
    Byte { array: Input, index: Term },
    Unknown(Input),
    Alu(AluOp, Width, Term, Term),
    Compare(Cond, Width, Term, Term),
    Not(Term),
    Both(Term, Term),
    Select(Term, Term, Term),
}

impl Node {
    pub fn operands(self) -> [Term; 3] {
        let none = Term::ZERO;
        match self {
            Self::Variable { .. } | Self::Unknown(_) => [none; 3],
            Self::Byte { index: a, .. } | Self::Not(a) => [a, none, none],
            Self::Alu(.., a, b) | Self::Compare(.., a, b) | Self::Both(a, b) => [a, b, none],
            Self::Select(a, b, c) => [a, b, c],
        }
    }

    fn input(self) -> Option<Input> {
        match self {
            Self::Variable { input, .. } | Self::Unknown(input) => Some(input),
            Self::Byte { array, .. } => Some(array),
            _ => None,
        }
    }
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (std::mem::discriminant(self), self.input(), self.operands()).hash(state);
    }
}

/// What a node depends on.
#[derive(Clone, Copy, Debug, Default)]
struct Sources {
    /// One bit for each input, by its number modulo 64.
    inputs: u64,
    is_unknown: bool,
    is_address: bool,
}

/// Makes terms. Equal expressions give the same term, and constants fold.
#[derive(Debug, Default)]
pub struct Terms {
    nodes: Vec<Node>,
    sources: Vec<Sources>,
    known: HashMap<Node, u32>,
    inputs: u32,
}

impl Terms {
    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    fn sources(&self, term: Term) -> Sources {
        let Term::Node(index) = term else { return Sources::default() };
        self.sources[index as usize]
    }

    /// Terms whose masks share no bit share no input.
    pub(crate) fn mask(&self, term: Term) -> u64 {
        self.sources(term).inputs
    }

    /// Whether it depends on an [`unknown`](Self::unknown) or an [`address`](Self::address).
    pub fn is_opaque(&self, term: Term) -> bool {
        self.is_unknown(term) || self.sources(term).is_address
    }

    /// Whether it depends on an [`unknown`](Self::unknown).
    pub fn is_unknown(&self, term: Term) -> bool {
        self.sources(term).is_unknown
    }

    fn node(&mut self, node: Node) -> Term {
        if let Some(&index) = self.known.get(&node) {
            return Term::Node(index);
        }
        let inputs = node.input().map_or(0, |input| 1 << (input.0 % 64));
        let mut sources = Sources { inputs, ..Sources::default() };
        for operand in node.operands().map(|operand| self.sources(operand)) {
            sources.inputs |= operand.inputs;
            sources.is_unknown |= operand.is_unknown;
            sources.is_address |= operand.is_address;
        }
        let index = self.nodes.len() as u32;
        self.known.insert(node, index);
        self.nodes.push(node);
        self.sources.push(sources);
        Term::Node(index)
    }

    /// A new array of bytes, with one for every index.
    pub fn array(&mut self) -> Input {
        self.inputs += 1;
        Input(self.inputs - 1)
    }

    /// One byte of an array.
    pub fn byte(&mut self, array: Input, index: Term) -> Term {
        self.node(Node::Byte { array, index })
    }

    /// A new variable of 1 to 64 bits.
    pub fn variable(&mut self, bits: u32) -> Term {
        let input = self.array();
        self.node(Node::Variable { input, bits })
    }

    /// A new word that no model chooses, because it is not known what it can be.
    pub fn unknown(&mut self) -> Term {
        self.opaque(Sources { is_unknown: true, ..Sources::default() })
    }

    /// A new word that no model chooses, because it depends on where memory lies.
    pub fn address(&mut self) -> Term {
        self.opaque(Sources { is_address: true, ..Sources::default() })
    }

    fn opaque(&mut self, sources: Sources) -> Term {
        let input = self.array();
        self.nodes.push(Node::Unknown(input));
        self.sources.push(sources);
        Term::Node(self.nodes.len() as u32 - 1)
    }

    /// As [`eval::alu`].
    pub fn alu(&mut self, op: AluOp, width: Width, a: Term, b: Term) -> Term {
        use AluOp::*;
        match (op, width, a, b) {
            (.., Term::Const(a), Term::Const(b)) => Term::Const(eval::alu(op, width, a, b)),
            (Add | Sub | Or | Xor | Lsh | Rsh | Arsh, Width::W64, a, Term::ZERO) => a,
            (Add | Or | Xor, Width::W64, Term::ZERO, b) => b,
            (And | Mul, _, _, Term::ZERO) | (And | Mul, _, Term::ZERO, _) => Term::ZERO,
            (Sub | Xor, ..) if a == b => Term::ZERO,
            _ => self.node(Node::Alu(op, width, a, b)),
        }
    }

    /// An operation on all 64 bits.
    pub fn wide(&mut self, op: AluOp, a: Term, b: Term) -> Term {
        self.alu(op, Width::W64, a, b)
    }

    /// The low bytes of `a`.
    pub fn truncate(&mut self, size: Size, a: Term) -> Term {
        let mask = Term::Const(size.truncate(u64::MAX));
        if size == Size::B8 { a } else { self.wide(AluOp::And, a, mask) }
    }

    /// The byte of `word` at this index, from its low end.
    pub fn byte_of(&mut self, word: Term, index: Term) -> Term {
        let count = self.wide(AluOp::Lsh, index, Term::Const(3));
        let shifted = self.wide(AluOp::Rsh, word, count);
        self.truncate(Size::B1, shifted)
    }

    /// The word that has these bytes, the lowest first.
    pub fn join(&mut self, bytes: &[Term]) -> Term {
        (0..).zip(bytes).fold(Term::ZERO, |word, (index, &byte)| {
            let placed = self.wide(AluOp::Lsh, byte, Term::Const(8 * index));
            self.wide(AluOp::Or, word, placed)
        })
    }

    /// As [`eval::unary`].
    pub fn unary(&mut self, op: UnaryOp, a: Term) -> Term {
        match op {
            UnaryOp::Neg(width) => self.alu(AluOp::Sub, width, Term::ZERO, a),
            UnaryOp::ZeroExtend(size) => self.truncate(size, a),
            UnaryOp::SignExtend(size, width) => {
                let spare = Term::Const((64 - size.bits()).into());
                let high = self.wide(AluOp::Lsh, a, spare);
                let extended = self.wide(AluOp::Arsh, high, spare);
                self.truncate(width.size(), extended)
            }
            UnaryOp::Swap(size) => {
                let indices = (0..size.bytes().into()).rev();
                let bytes: Vec<_> = indices.map(|at| self.byte_of(a, Term::Const(at))).collect();
                self.join(&bytes)
            }
            UnaryOp::Rebase(upper) => {
                let low = self.truncate(Size::B4, a);
                let whole = self.wide(AluOp::Or, low, Term::Const(u64::from(upper) << 32));
                let is_null = self.is(low, Cond::Eq, Term::ZERO);
                self.select(is_null, Term::ZERO, whole)
            }
        }
    }

    /// As [`eval::compare`]: 1 or 0.
    pub fn compare(&mut self, cond: Cond, width: Width, a: Term, b: Term) -> Term {
        match (a, b) {
            (Term::Const(a), Term::Const(b)) => {
                Term::Const(eval::compare(cond, width, a, b).into())
            }
            _ if a == b && cond != Cond::Set => {
                Term::Const(eval::compare(cond, width, 0, 0).into())
            }
            _ => self.node(Node::Compare(cond, width, a, b)),
        }
    }

    /// A comparison of all 64 bits.
    pub fn is(&mut self, a: Term, cond: Cond, b: Term) -> Term {
        self.compare(cond, Width::W64, a, b)
    }

    /// 1 if `a` is false, or else 0.
    pub fn not(&mut self, a: Term) -> Term {
        let Term::Const(a) = a else { return self.node(Node::Not(a)) };
        Term::Const((a == 0).into())
    }

    /// A condition that is true if all of them are.
    pub fn all(&mut self, conditions: &[Term]) -> Term {
        conditions.iter().fold(Term::ONE, |all, &next| match (all, next) {
            (Term::ZERO, _) | (_, Term::ZERO) => Term::ZERO,
            (Term::Const(_), other) | (other, Term::Const(_)) => other,
            _ => self.node(Node::Both(all, next)),
        })
    }

    /// `a` if the condition is true, or else `b`.
    pub fn select(&mut self, condition: Term, a: Term, b: Term) -> Term {
        match condition {
            Term::ZERO => b,
            Term::Const(_) => a,
            _ if a == b => a,
            _ => self.node(Node::Select(condition, a, b)),
        }
    }

    /// The lesser of two unsigned numbers.
    pub fn min(&mut self, a: Term, b: Term) -> Term {
        let is_less = self.is(a, Cond::Lt, b);
        self.select(is_less, a, b)
    }
}
