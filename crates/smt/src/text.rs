//! Terms as SMT-LIB text: the meaning of each eBPF operation in the theory of bit vectors.

use std::collections::BTreeSet;

use kopsc_isa::{AluOp, Cond, Width};

use crate::term::Node;
use crate::{Input, Term, Terms};

/// A question for the solver.
pub(crate) struct Query {
    /// Declares the inputs and asserts the conditions.
    pub commands: String,
    /// The nodes that stand for inputs, ascending. The constant of node 7 is `i7`.
    pub inputs: Vec<u32>,
}

impl Query {
    pub fn new(terms: &Terms, conditions: &[Term]) -> Self {
        let (text, nodes) = (Text(terms.nodes()), reached(terms, conditions));
        // An array that is read only at constant indices needs no function.
        let indexed: BTreeSet<Input> = (nodes.iter())
            .filter_map(|&(_, node)| match node {
                Node::Byte { array, index: Term::Node(_) } => Some(array),
                _ => None,
            })
            .collect();
        let declare =
            |array: &Input| format!("(declare-fun a{} ((_ BitVec 64)) (_ BitVec 8))\n", array.0);
        let mut commands: String = indexed.iter().map(declare).collect();
        let (mut lets, mut inputs) = (String::new(), Vec::new());
        let mut goals: Vec<_> = conditions.iter().map(|&term| text.flag(term)).collect();
        for &(number, node) in &nodes {
            lets += &format!("(let ((t{number} {}))\n", text.node(number, node));
            if let Some(bits) = input_bits(node) {
                commands += &format!("(declare-const i{number} (_ BitVec {bits}))\n");
                inputs.push(number);
            }
            if let Node::Byte { array, index } = node
                && indexed.contains(&array)
            {
                goals.push(format!("(= i{number} (a{} {}))", array.0, text.word(index)));
            }
        }
        commands +=
            &format!("(assert {lets}(and true {}){})\n", goals.join(" "), ")".repeat(nodes.len()));
        Self { commands, inputs }
    }
}

/// The nodes that the conditions are made of, ascending.
fn reached(terms: &Terms, conditions: &[Term]) -> Vec<(u32, Node)> {
    let (mut seen, mut work) = (BTreeSet::new(), conditions.to_vec());
    while let Some(term) = work.pop() {
        if let Term::Node(number) = term
            && seen.insert(number)
        {
            work.extend(terms.nodes()[number as usize].operands());
        }
    }
    seen.into_iter().map(|number| (number, terms.nodes()[number as usize])).collect()
}

fn input_bits(node: Node) -> Option<u32> {
    match node {
        Node::Variable { bits, .. } => Some(bits),
        Node::Byte { .. } => Some(8),
        Node::Unknown(_) => Some(64),
        _ => None,
    }
}

/// Conditions have the sort `Bool`, and all other nodes are vectors of 64 bits.
struct Text<'a>(&'a [Node]);

impl Text<'_> {
    fn is_flag(&self, number: u32) -> bool {
        matches!(self.0[number as usize], Node::Compare(..) | Node::Not(_) | Node::Both(..))
    }

    fn word(&self, term: Term) -> String {
        match term {
            Term::Const(value) => format!("(_ bv{value} 64)"),
            Term::Node(number) if self.is_flag(number) => {
                format!("(ite t{number} (_ bv1 64) (_ bv0 64))")
            }
            Term::Node(number) => format!("t{number}"),
        }
    }

    fn flag(&self, term: Term) -> String {
        match term {
            Term::Node(number) if self.is_flag(number) => format!("t{number}"),
            _ => format!("(distinct {} (_ bv0 64))", self.word(term)),
        }
    }

    fn operand(&self, width: Width, term: Term) -> String {
        match width {
            Width::W32 => format!("((_ extract 31 0) {})", self.word(term)),
            Width::W64 => self.word(term),
        }
    }

    fn node(&self, number: u32, node: Node) -> String {
        match node {
            Node::Variable { .. } | Node::Byte { .. } | Node::Unknown(_) => {
                format!("((_ zero_extend {}) i{number})", 64 - input_bits(node).unwrap_or(64))
            }
            Node::Alu(op, width, a, b) => {
                let result =
                    alu(op, width.bits(), &self.operand(width, a), &self.operand(width, b));
                format!("((_ zero_extend {}) {result})", 64 - width.bits())
            }
            Node::Compare(cond, width, a, b) => {
                compare(cond, width.bits(), &self.operand(width, a), &self.operand(width, b))
            }
            Node::Not(a) => format!("(not {})", self.flag(a)),
            Node::Both(a, b) => format!("(and {} {})", self.flag(a), self.flag(b)),
            Node::Select(a, b, c) => {
                format!("(ite {} {} {})", self.flag(a), self.word(b), self.word(c))
            }
        }
    }
}

/// SMT-LIB's remainders are eBPF's. Its quotients by zero and its long shifts are not.
fn alu(op: AluOp, bits: u32, a: &str, b: &str) -> String {
    let plain = |name| format!("({name} {a} {b})");
    let divide = |name| format!("(ite (= {b} (_ bv0 {bits})) {b} ({name} {a} {b}))");
    let shift = |name| format!("({name} {a} (bvand {b} (_ bv{} {bits})))", bits - 1);
    match op {
        AluOp::Add => plain("bvadd"),
        AluOp::Sub => plain("bvsub"),
        AluOp::Mul => plain("bvmul"),
        AluOp::Div => divide("bvudiv"),
        AluOp::SDiv => divide("bvsdiv"),
        AluOp::Mod => plain("bvurem"),
        AluOp::SMod => plain("bvsrem"),
        AluOp::And => plain("bvand"),
        AluOp::Or => plain("bvor"),
        AluOp::Xor => plain("bvxor"),
        AluOp::Lsh => shift("bvshl"),
        AluOp::Rsh => shift("bvlshr"),
        AluOp::Arsh => shift("bvashr"),
    }
}

fn compare(cond: Cond, bits: u32, a: &str, b: &str) -> String {
    let name = match cond {
        Cond::Eq => "=",
        Cond::Ne => "distinct",
        Cond::Gt => "bvugt",
        Cond::Ge => "bvuge",
        Cond::Lt => "bvult",
        Cond::Le => "bvule",
        Cond::SGt => "bvsgt",
        Cond::SGe => "bvsge",
        Cond::SLt => "bvslt",
        Cond::SLe => "bvsle",
        Cond::Set => return format!("(distinct (bvand {a} {b}) (_ bv0 {bits}))"),
    };
    format!("({name} {a} {b})")
}
