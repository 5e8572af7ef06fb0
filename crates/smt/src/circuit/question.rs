//! Whether bits can differ, as SMT-LIB text. Each bit is a vector of one, so that Z3 finds words again.
//!
//! A node that is not spelled out is a variable. That can only add models, so "never" stays true.

use std::collections::BTreeMap;
use std::fmt::Write;

use foldhash::HashMap;

use super::{Atom, Bit, Circuit, Form, Node};

/// Roughly the most gates of one question. Z3 counts little of the work of making them.
const MAX_GATES: usize = 50_000;

/// Why a node is in a question.
const LEFT: u8 = 1;
const RIGHT: u8 = 2;
const ASSUMED: u8 = 4;

/// How much of the circuit a question spells out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// What only one of the two sides depends on.
    Unshared,
    /// Also the gates of all that is assumed.
    Assumptions,
    /// Everything.
    All,
}

struct Writer<'a> {
    circuit: &'a Circuit,
    /// Each node's number in the question, which depends only on the question's shape.
    names: HashMap<usize, usize>,
}

impl Circuit {
    /// Commands that have no model if each pair is equal wherever the assumptions hold. There are
    /// none for a question that is too large.
    pub fn question(&self, pairs: &[(Bit, Bit)], reach: Reach) -> Option<String> {
        let (nodes, widths) = self.cone(pairs, reach)?;
        let names = nodes.iter().enumerate().map(|(name, &(node, _))| (node, name)).collect();
        let writer = Writer { circuit: self, names };
        let (mut text, mut lets, mut atoms) = (String::new(), String::new(), HashMap::default());
        let mut goals = String::new();
        for (name, &(node, is_spelled)) in nodes.iter().enumerate() {
            let bit = |bit| writer.bit(bit);
            let meaning = match self.nodes[node] {
                Node::And(a, b) if is_spelled => format!("(bvand {} {})", bit(a), bit(b)),
                Node::Xor(a, b) if is_spelled => format!("(bvxor {} {})", bit(a), bit(b)),
                Node::Choice(is, a, b) if is_spelled => {
                    format!("(ite (= {} #b1) {} {})", bit(is), bit(a), bit(b))
                }
                Node::Part(atom, place) if is_spelled => {
                    let first = *atoms.entry(atom).or_insert_with(|| {
                        _ = writeln!(lets, "(let ((w{name} {}))", writer.atom(atom, widths[&atom]));
                        name
                    });
                    format!("((_ extract {place} {place}) w{first})")
                }
                _ => String::new(),
            };
            _ = match meaning.is_empty() {
                true => writeln!(text, "(declare-const b{name} (_ BitVec 1))"),
                false => writeln!(lets, "(let ((b{name} {meaning}))"),
            };
            if let Some(is_set) = self.known.resolve(Bit(2 * node as u32)).value() {
                _ = write!(goals, " (= b{name} #b{})", u8::from(is_set));
            }
        }
        let [left, right] = [0, 1]
            .map(|side| writer.vector(&Vec::from_iter(pairs.iter().map(|&(a, b)| [a, b][side]))));
        let closing = ")".repeat(lets.lines().count());
        Some(format!("{text}(assert {lets}(and{goals} (distinct {left} {right})){closing})"))
    }

    /// The nodes of a question, ascending, each with whether it is spelled out. Also how many bits
    /// of each atom are wanted.
    #[allow(clippy::type_complexity)]
    fn cone(
        &self,
        pairs: &[(Bit, Bit)],
        reach: Reach,
    ) -> Option<(Vec<(usize, bool)>, HashMap<u32, usize>)> {
        let (mut open, mut gates) = (BTreeMap::<usize, u8>::new(), 0);
        let add = |open: &mut BTreeMap<_, _>, bit: Bit, why| {
            *open.entry(bit.node()).or_default() |= why;
        };
        for &(a, b) in pairs {
            // A bit that is held against a constant shares nothing with it.
            let is_alone = reach == Reach::Assumptions && b.value().is_some();
            add(&mut open, a, if is_alone { ASSUMED } else { LEFT });
            add(&mut open, b, RIGHT);
        }
        if reach != Reach::Unshared {
            let is_gate = |bit: &Bit| self.nodes[bit.node()] != Node::Variable;
            self.known.truths().filter(is_gate).for_each(|bit| add(&mut open, bit, ASSUMED));
        }
        let (mut nodes, mut widths, mut passed) =
            (Vec::new(), HashMap::default(), HashMap::default());
        while let Some((node, why)) = open.pop_last().filter(|entry| entry.0 != 0) {
            let is_own = reach == Reach::All || matches!(why & !ASSUMED, LEFT | RIGHT);
            let why = if is_own { why } else { why & ASSUMED };
            let mut is_spelled = why != 0;
            match self.nodes[node] {
                Node::And(a, b) | Node::Xor(a, b) if is_spelled => {
                    [a, b].into_iter().for_each(|bit| add(&mut open, bit, why));
                }
                Node::Choice(a, b, c) if is_spelled => {
                    [a, b, c].into_iter().for_each(|bit| add(&mut open, bit, why));
                }
                // The parts of an atom come from the highest down.
                Node::Part(atom, place) if is_own => {
                    let width = *widths.entry(atom).or_insert(usize::from(place) + 1);
                    let passed: &mut u8 = passed.entry(atom).or_default();
                    if std::mem::replace(passed, *passed | why) & why != why {
                        let operands = self.operands(atom, width);
                        gates += self.gates_of(atom, width);
                        operands.into_iter().for_each(|bit| add(&mut open, bit, why));
                    }
                }
                _ => is_spelled = false,
            }
            nodes.push((node, is_spelled));
            (nodes.len() + open.len() + gates <= MAX_GATES).then_some(())?;
        }
        nodes.reverse();
        Some((nodes, widths))
    }

    fn gates_of(&self, atom: u32, width: usize) -> usize {
        match &self.atoms[atom as usize] {
            // Z3's uncounted work on a sum grows faster than its gates.
            Atom::Sum(form) => {
                let rows: usize = columns(form, width).iter().map(|it| height(it)).sum();
                rows * (2 * width + 16 * rows)
            }
            Atom::Product(_) => 2 * width * width,
            Atom::Quotient(..) => 5 * 64 * 64,
        }
    }

    /// What the low bits of an atom depend on.
    fn operands(&self, atom: u32, width: usize) -> Vec<Bit> {
        match &self.atoms[atom as usize] {
            Atom::Sum(form) => {
                form.terms.iter().filter(|it| it.1 << (64 - width) != 0).map(|it| it.0).collect()
            }
            Atom::Product(both) => [&both[0][..width], &both[1][..width]].concat(),
            Atom::Quotient(both, _) => both.concat(),
        }
    }
}

impl Writer<'_> {
    fn bit(&self, bit: Bit) -> String {
        match bit.value() {
            Some(is_set) => format!("#b{}", u8::from(is_set)),
            None if bit.is_inverse() => format!("(bvnot b{})", self.names[&bit.node()]),
            None => format!("b{}", self.names[&bit.node()]),
        }
    }

    fn vector(&self, bits: &[Bit]) -> String {
        let parts = Vec::from_iter(bits.iter().rev().map(|&bit| self.bit(bit))).join(" ");
        if bits.len() == 1 { parts } else { format!("(concat {parts})") }
    }

    fn atom(&self, atom: u32, width: usize) -> String {
        match &self.circuit.atoms[atom as usize] {
            Atom::Sum(form) => self.sum(form, width),
            Atom::Product(both) => {
                format!(
                    "(bvmul {} {})",
                    self.vector(&both[0][..width]),
                    self.vector(&both[1][..width])
                )
            }
            Atom::Quotient(both, is_signed) => {
                let [a, b] = [&both[0], &both[1]].map(|word| self.vector(word));
                let name = if *is_signed { "bvsdiv" } else { "bvudiv" };
                format!("(ite (= {b} (_ bv0 64)) (_ bv0 64) ({name} {a} {b}))")
            }
        }
    }

    fn sum(&self, form: &Form, width: usize) -> String {
        let mask = u64::MAX >> (64 - width);
        let [added, subtracted] = columns(form, width).map(|columns| {
            let rows = 0..height(&columns);
            let row =
                |row| Vec::from_iter(columns.iter().map(|it| *it.get(row).unwrap_or(&Bit::ZERO)));
            let words = Vec::from_iter(rows.map(|index: usize| self.vector(&row(index))));
            format!("(bvadd (_ bv0 {width}) (_ bv0 {width}) {})", words.join(" "))
        });
        format!("(bvsub (bvadd (_ bv{} {width}) {added}) {subtracted})", form.constant & mask)
    }
}

/// The bits that are added in each place of a sum, and those that are subtracted. Z3 is given no
/// product by a constant, since it can spend work on one that it does not count.
fn columns(form: &Form, width: usize) -> [Vec<Vec<Bit>>; 2] {
    let mask = u64::MAX >> (64 - width);
    let mut columns = [(); 2].map(|()| vec![Vec::new(); width]);
    for &(bit, factor) in form.terms.iter() {
        let mut rest = factor & mask;
        while rest != 0 {
            let place = rest.trailing_zeros();
            let subtracts = rest >> place & 3 == 3;
            columns[usize::from(subtracts)][place as usize].push(bit);
            rest =
                if subtracts { rest.wrapping_add(1 << place) & mask } else { rest - (1 << place) };
        }
    }
    columns
}

fn height(columns: &[Vec<Bit>]) -> usize {
    columns.iter().map(Vec::len).max().unwrap_or(0)
}
