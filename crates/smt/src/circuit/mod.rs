//! Words as 64 separate bits, in a form in which most equal values are the same value.
//!
//! Masks, shifts by constants, extensions, swaps, and loads of what was stored only move bits about.
//! Logic and comparisons are gates, and equal gates are one. Sums, products and quotients stay whole
//! as *atoms*, since Z3 is better at those than at their gates.
//!
//! A node always means the same function of the variables. What an operation gives is right
//! wherever the bits in [`Circuit::known`] are as it says.

mod question;
mod sums;
#[cfg(test)]
mod tests;
mod words;

use std::ops::Not;

use foldhash::HashMap;

pub(crate) use self::question::Reach;
pub(crate) use self::sums::Form;
use self::sums::Sums;
pub(crate) use self::words::{Word, constant, low_bytes};

/// A node, or its inverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Bit(u32);

impl Bit {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1);

    pub fn of(is_set: bool) -> Self {
        Self(is_set.into())
    }

    /// A node's operands have lower numbers.
    pub fn node(self) -> usize {
        self.0 as usize >> 1
    }

    pub fn is_inverse(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn value(self) -> Option<bool> {
        (self.node() == 0).then_some(self.is_inverse())
    }

    pub fn inverted_if(self, inverts: bool) -> Self {
        Self(self.0 ^ u32::from(inverts))
    }

    fn plain(self) -> Self {
        Self(self.0 & !1)
    }
}

impl Not for Bit {
    type Output = Self;

    fn not(self) -> Self {
        self.inverted_if(true)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Node {
    Zero,
    Variable,
    And(Bit, Bit),
    Xor(Bit, Bit),
    /// The second if the first is set, or else the third.
    Choice(Bit, Bit, Bit),
    /// One bit of an atom.
    Part(u32, u8),
}

#[derive(Debug)]
enum Atom {
    Sum(Form),
    Product(Box<[Word; 2]>),
    /// It is signed if the flag is set, and 0 where the divisor is.
    Quotient(Box<[Word; 2]>, bool),
}

/// The nodes that are assumed to have one value.
#[derive(Clone, Debug, Default)]
pub(crate) struct Known(HashMap<Bit, bool>);

impl Known {
    /// The constant that a bit is, or else the bit.
    pub fn resolve(&self, bit: Bit) -> Bit {
        match bit.value() {
            Some(_) => bit,
            None => self.0.get(&bit.plain()).map_or(bit, |&is| Bit::of(is != bit.is_inverse())),
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Keeps what both assume.
    pub fn meet(&mut self, other: &Self) {
        self.0.retain(|bit, value| other.0.get(bit) == Some(value));
    }

    /// The bits that are set, in no order.
    fn truths(&self) -> impl Iterator<Item = Bit> {
        self.0.iter().map(|(bit, &is_set)| bit.inverted_if(!is_set))
    }
}

pub(crate) struct Circuit {
    nodes: Vec<Node>,
    /// What each node is in 64 fixed choices of the variables. They suggest equalities, and refute
    /// some, but prove none.
    samples: Vec<u64>,
    gates: HashMap<Node, Bit>,
    atoms: Vec<Atom>,
    sums: Sums,
    /// A bit of a product, by the bit below it and those of its operands.
    products: HashMap<[Bit; 3], Bit>,
    quotients: HashMap<([Word; 2], bool), Word>,
    random: fastrand::Rng,
    pub known: Known,
}

impl Circuit {
    pub fn new() -> Self {
        Self {
            nodes: vec![Node::Zero],
            samples: vec![0],
            gates: HashMap::default(),
            atoms: Vec::new(),
            sums: Sums::default(),
            products: HashMap::default(),
            quotients: HashMap::default(),
            random: fastrand::Rng::with_seed(1),
            known: Known::default(),
        }
    }

    /// The number of the next node.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// A measure of its memory, and of the time that it took to make.
    pub fn size(&self) -> usize {
        self.nodes.len() + self.sums.size
    }

    fn push(&mut self, node: Node, samples: u64) -> Bit {
        self.nodes.push(node);
        self.samples.push(samples);
        Bit(2 * (self.nodes.len() as u32 - 1))
    }

    pub fn variable(&mut self) -> Bit {
        let samples = self.random.u64(..);
        self.push(Node::Variable, samples)
    }

    pub fn samples(&self, bit: Bit) -> u64 {
        self.samples[bit.node()] ^ if bit.is_inverse() { u64::MAX } else { 0 }
    }

    /// The samples in which all that is assumed holds.
    pub fn valid_samples(&self) -> u64 {
        self.known.truths().fold(u64::MAX, |all, bit| all & self.samples(bit))
    }

    /// Takes a bit to be set from now on. Says whether it may be.
    #[must_use]
    pub fn assume(&mut self, bit: Bit) -> bool {
        self.known.resolve(bit).value().unwrap_or_else(|| {
            self.known.0.insert(bit.plain(), !bit.is_inverse());
            true
        })
    }

    fn gate(&mut self, node: Node, samples: u64) -> Bit {
        if let Some(&bit) = self.gates.get(&node) {
            return self.known.resolve(bit);
        }
        let bit = self.push(node, samples);
        self.gates.insert(node, bit);
        bit
    }

    pub fn and(&mut self, a: Bit, b: Bit) -> Bit {
        let (a, b) = (a.min(b), a.max(b));
        match (a.value(), self.nodes[b.node()]) {
            (Some(true), _) => b,
            (Some(false), _) => a,
            _ if a == b => a,
            _ if a == !b => Bit::ZERO,
            // a & (a & c) = a & c
            (_, Node::And(x, y)) if !b.is_inverse() && (x == a || y == a) => b,
            _ => self.gate(Node::And(a, b), self.samples(a) & self.samples(b)),
        }
    }

    pub fn or(&mut self, a: Bit, b: Bit) -> Bit {
        !self.and(!a, !b)
    }

    pub fn xor(&mut self, a: Bit, b: Bit) -> Bit {
        let inverts = a.is_inverse() != b.is_inverse();
        let (a, b) = (a.min(b).plain(), a.max(b).plain());
        let plain = match self.nodes[b.node()] {
            _ if a == Bit::ZERO => b,
            _ if a == b => Bit::ZERO,
            // a ^ (a ^ c) = c
            Node::Xor(x, y) if x == a || y == a => self.known.resolve(if x == a { y } else { x }),
            _ => self.gate(Node::Xor(a, b), self.samples(a) ^ self.samples(b)),
        };
        plain.inverted_if(inverts)
    }

    /// `a` if the condition is set, or else `b`.
    pub fn choose(&mut self, condition: Bit, a: Bit, b: Bit) -> Bit {
        match (condition.value(), a.value(), b.value()) {
            _ if condition.is_inverse() => self.choose(!condition, b, a),
            (Some(_), ..) => b,
            _ if a == b => a,
            (_, Some(true), _) => self.or(condition, b),
            (_, Some(false), _) => self.and(!condition, b),
            (.., Some(true)) => self.or(!condition, a),
            (.., Some(false)) => self.and(condition, a),
            _ => {
                let [is, then, otherwise] = [condition, a, b].map(|bit| self.samples(bit));
                self.gate(Node::Choice(condition, a, b), is & then | !is & otherwise)
            }
        }
    }

    /// The value of a word in each sample.
    fn sampled(&self, word: &Word) -> [u64; 64] {
        transposed(word.map(|bit| self.samples(bit)))
    }
}

fn ones(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}

/// Bit `j` of row `i` becomes bit `i` of row `j`, by swapping ever smaller blocks.
fn transposed(mut rows: [u64; 64]) -> [u64; 64] {
    let mut mask = u64::from(u32::MAX);
    for step in [32, 16, 8, 4, 2, 1] {
        for row in (0..64).filter(|row| row & step == 0) {
            let swapped = (rows[row] >> step ^ rows[row + step]) & mask;
            rows[row] ^= swapped << step;
            rows[row + step] ^= swapped;
        }
        mask ^= mask << (step / 2);
    }
    rows
}
