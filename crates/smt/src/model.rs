//! Values for the inputs, and what the terms come to with them.

use std::collections::BTreeMap;

use kopsc_isa::eval;

use crate::term::Node;
use crate::{Input, Term, Terms};

/// A value for each variable and each byte. Those that it does not list are 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    /// By input and index. A variable has the index 0.
    pub(crate) entries: BTreeMap<(Input, u64), u64>,
}

impl Model {
    fn get(&self, input: Input, index: u64) -> u64 {
        self.entries.get(&(input, index)).copied().unwrap_or(0)
    }

    /// The bytes of an array that are not 0 and lie below `end`, by ascending index.
    pub fn bytes(&self, array: Input, end: u64) -> impl Iterator<Item = (u64, u8)> {
        let bytes = self.entries.range((array, 0)..(array, end));
        bytes.map(|(&(_, index), &byte)| (index, byte as u8)).filter(|&(_, byte)| byte != 0)
    }

    /// The value of every term so far. An unknown counts as 0.
    pub fn evaluate(&self, terms: &Terms) -> Values {
        let mut values = Values::default();
        values.extend(terms, self);
        values
    }
}

/// What terms come to in one model.
#[derive(Clone, Debug, Default)]
pub struct Values(Vec<u64>);

impl Values {
    /// The value of a term that existed when these were worked out.
    pub fn of(&self, term: Term) -> u64 {
        match term {
            Term::Const(value) => value,
            Term::Node(index) => self.0[index as usize],
        }
    }

    /// Works out the terms that were made since.
    pub fn extend(&mut self, terms: &Terms, model: &Model) {
        for &node in &terms.nodes()[self.0.len()..] {
            self.push(node, model);
        }
    }

    pub(crate) fn push(&mut self, node: Node, model: &Model) {
        let [a, b, c] = node.operands().map(|operand| self.of(operand));
        self.0.push(match node {
            Node::Variable { input, bits } => model.get(input, 0) & u64::MAX >> (64 - bits),
            Node::Byte { array, .. } => model.get(array, a) & 0xff,
            Node::Unknown(_) => 0,
            Node::Alu(op, width, ..) => eval::alu(op, width, a, b),
            Node::Compare(cond, width, ..) => eval::compare(cond, width, a, b).into(),
            Node::Not(_) => (a == 0).into(),
            Node::Both(..) => (a != 0 && b != 0).into(),
            Node::Select(..) if a != 0 => b,
            Node::Select(..) => c,
        });
    }
}
