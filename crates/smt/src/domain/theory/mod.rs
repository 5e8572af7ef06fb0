//! Puts a question about words to Z3.
//!
//! Each theory allows every value that the words can really have, and may allow more. So "no values
//! exist" is true in whichever it is found.

mod bits;
mod integers;

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::word::{Node, Op, Ty, Word, Words};
use crate::Error;
use crate::z3::Context;

/// The work, in Z3's own units, after which one question is given up.
const QUESTION_LIMIT: u64 = 30_000_000;

/// Z3 is quick with order among integers, and with operations on bits among bit vectors, but not the
/// other way round. Products and quotients slow both down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Theory {
    /// If so, of most operations on bits it knows only that they are functions.
    is_of_integers: bool,
    /// If not, the same goes for products, quotients and remainders.
    has_products: bool,
}

pub(super) enum Answer {
    Impossible,
    /// With these bits in the variables.
    Possible(HashMap<Word, u128>),
    Undecided,
}

/// A question in the making. Word 7 is `t7`, and if it is free, its constant is `v7`.
struct Question<'a> {
    words: &'a Words,
    declarations: BTreeSet<String>,
    facts: Vec<String>,
}

impl Question<'_> {
    fn declare(&mut self, word: Word, sort: &str) -> String {
        self.declarations.insert(format!("(declare-const v{} {sort})\n", word.0));
        format!("v{}", word.0)
    }

    /// What every theory writes alike.
    fn logic(&mut self, word: Word) -> Option<String> {
        let name = match (self.words.node(word), self.words.ty(word)) {
            (Node::Constant(bit), Ty::BOOL) => return Some(Ty::BOOL.show(bit)),
            (Node::Variable(_), Ty::BOOL) => return Some(self.declare(word, "Bool")),
            (Node::Not(_), Ty::BOOL) => "not",
            (Node::Binary(Op::And, ..), Ty::BOOL) => "and",
            (Node::Binary(Op::Or, ..), Ty::BOOL) => "or",
            (Node::Binary(Op::Xor, ..), Ty::BOOL) => "xor",
            (Node::Binary(Op::Eq, ..), _) => "=",
            (Node::Select(..), _) => "ite",
            _ => return None,
        };
        let operands: Vec<_> = self.words.node(word).operands().into_iter().map(named).collect();
        Some(format!("({name} {})", operands.join(" ")))
    }
}

fn named(word: Word) -> String {
    format!("t{}", word.0)
}

impl Theory {
    pub fn named(name: &str) -> Option<Self> {
        let sort = name.strip_suffix("_with_products");
        let is_of_integers = match sort.unwrap_or(name) {
            "integers" => true,
            "bits" => false,
            _ => return None,
        };
        Some(Self { is_of_integers, has_products: sort.is_some() })
    }

    /// No tactic here has a limit in time, as Z3's default ones do.
    fn tactic(self) -> &'static str {
        match (self.is_of_integers, self.has_products) {
            (true, _) => "(then simplify propagate-values solve-eqs smt)",
            (false, true) => "(then (using-params simplify :som true) bit-blast aig sat)",
            (false, false) => {
                "(then simplify propagate-values solve-eqs simplify bit-blast aig sat)"
            }
        }
    }

    fn hides(self, words: &Words, word: Word) -> bool {
        self.is_of_integers && words.is_hidden(word)
    }

    fn text(self, words: &Words, parts: &BTreeSet<Word>, conditions: &[Word]) -> String {
        let facts = conditions.iter().copied().map(named).collect();
        let mut question = Question { words, declarations: BTreeSet::new(), facts };
        let (mut lets, mut opaque) = (String::new(), Vec::new());
        for &word in parts {
            let hidden = self.hides(words, word).then(|| question.free_integer(word));
            let text = hidden.or_else(|| question.logic(word)).unwrap_or_else(|| {
                match (self.is_of_integers, self.has_products) {
                    (true, has_products) => question.integer(word, has_products),
                    (false, true) => question.bits(word),
                    (false, false) => question.bits_or_opaque(word, &mut opaque),
                }
            });
            lets += &format!("(let (({} {text}))\n", named(word));
        }
        let declarations: String = question.declarations.into_iter().collect();
        let (facts, ends) = (question.facts.join(" "), ")".repeat(parts.len()));
        format!("{declarations}(assert {lets}(and true {facts}){ends})")
    }
}

pub(super) struct Prover {
    context: Context,
    pub questions: usize,
    /// In Z3's own units.
    pub work: u64,
}

impl Prover {
    pub fn new() -> Result<Self, Error> {
        let mut context = Context::new()?;
        context.run(&format!("(set-option :rlimit {QUESTION_LIMIT})"))?;
        Ok(Self { context, questions: 0, work: 0 })
    }

    /// Whether the conditions can all be true.
    pub fn ask(&mut self, theory: Theory, words: &Words, all: &[Word]) -> Result<Answer, Error> {
        if all.contains(&Word::FALSE) {
            return Ok(Answer::Impossible);
        }
        let (mut parts, mut waiting) = (BTreeSet::new(), all.to_vec());
        while let Some(word) = waiting.pop() {
            if parts.insert(word) && !theory.hides(words, word) {
                waiting.extend(words.node(word).operands());
            }
        }
        self.questions += 1;
        let (text, tactic) = (theory.text(words, &parts, all), theory.tactic());
        let verdict = self.context.run(&format!("(push) {text} (check-sat-using {tactic})"))?;
        let answer = match verdict.trim() {
            "unsat" => Answer::Impossible,
            "sat" => Answer::Possible(self.model(words, &parts)?),
            "unknown" => Answer::Undecided,
            other if other.contains("resource limit") || other.contains("canceled") => {
                Answer::Undecided
            }
            _ => return Err(Error::Answer(verdict)),
        };
        let count = self.context.run("(pop) (get-info :rlimit)")?;
        let work = count.trim().strip_prefix("(:rlimit ").and_then(|rest| rest.strip_suffix(')'));
        self.work = work.and_then(|work| work.parse().ok()).ok_or(Error::Answer(count))?;
        Ok(answer)
    }

    fn model(
        &mut self,
        words: &Words,
        parts: &BTreeSet<Word>,
    ) -> Result<HashMap<Word, u128>, Error> {
        let variables = parts.iter().filter(|&&word| matches!(words.node(word), Node::Variable(_)));
        let value = |&word: &Word| {
            let answer = self.context.run(&format!("(eval v{} :completion true)", word.0))?;
            let bits = literal(answer.trim()).ok_or(Error::Answer(answer))?;
            Ok((word, bits & words.ty(word).mask()))
        };
        variables.map(value).collect()
    }
}

/// Such as `true`, `#x1f`, `31` or `(- 31)`.
fn literal(text: &str) -> Option<u128> {
    if let Some(magnitude) = text.strip_prefix("(-") {
        return Some(literal(magnitude.strip_suffix(')')?.trim())?.wrapping_neg());
    }
    match text.strip_prefix("#x") {
        Some(digits) => u128::from_str_radix(digits, 16).ok(),
        None => text.parse::<bool>().map(u128::from).or(text.parse()).ok(),
    }
}
