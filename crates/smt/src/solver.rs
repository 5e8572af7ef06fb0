//! Asks Z3 for models. Its work is counted in Z3's own units, and never in time.

use crate::term::Node;
use crate::text::Query;
use crate::z3::Context;
use crate::{Error, Model, Term, Terms, Values};

/// The work after which one question is given up.
const QUESTION_LIMIT: u64 = 2_000_000;

/// Whether some conditions can all be true.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// They are in this model, which lists only the inputs that they depend on.
    Satisfied(Model),
    /// They never are.
    Impossible,
    /// The question took too much work.
    Undecided,
}

/// The same questions, in the same order, get the same answers from one release of Z3.
pub struct Solver {
    context: Context,
    tactic: &'static str,
    work: u64,
    text: u64,
}

impl Solver {
    /// Opens Z3, and fails if it is not installed.
    pub fn ensure_available() -> Result<(), Error> {
        Context::ensure_available()
    }

    /// A solver that has done no work.
    pub fn new() -> Result<Self, Error> {
        let mut context = Context::new()?;
        context.run(&format!("(set-option :rlimit {QUESTION_LIMIT}) (set-logic QF_UFBV)"))?;
        let tactic = "(then simplify propagate-values solve-eqs smt)";
        Ok(Self { context, tactic, work: 0, text: 0 })
    }

    /// One that is better at showing that there is no model, and takes no array.
    pub(crate) fn for_proofs() -> Result<Self, Error> {
        Ok(Self { tactic: "(then simplify bit-blast aig sat)", ..Self::new()? })
    }

    /// One for questions that are mostly gates.
    pub(crate) fn for_circuits() -> Result<Self, Error> {
        Ok(Self { tactic: "(then simplify propagate-values bit-blast sat)", ..Self::new()? })
    }

    /// The work of all questions so far. Z3 does not count reading them, so their bytes are added.
    pub fn work(&self) -> u64 {
        self.work + self.text
    }

    /// Looks for a model in which all the conditions are true.
    pub fn solve(&mut self, terms: &Terms, conditions: &[Term]) -> Result<Answer, Error> {
        let query = Query::new(terms, conditions);
        let answer = match self.open(&query.commands)? {
            Some(true) => Answer::Satisfied(self.model(terms, &query.inputs)?),
            Some(false) => Answer::Impossible,
            None => Answer::Undecided,
        };
        self.close().map(|()| answer)
    }

    /// Whether what some commands assert can be true, unless that takes too much work.
    pub(crate) fn has_model(&mut self, commands: &str) -> Result<Option<bool>, Error> {
        let answer = self.open(commands)?;
        self.close().map(|()| answer)
    }

    fn open(&mut self, commands: &str) -> Result<Option<bool>, Error> {
        self.text += commands.len() as u64;
        let check = format!("(check-sat-using {})", self.tactic);
        let verdict = self.context.run(&format!("(push) {commands} {check}"))?;
        match verdict.trim() {
            "sat" => Ok(Some(true)),
            "unsat" => Ok(Some(false)),
            "unknown" => Ok(None),
            // A tactic that runs out of work reports that as an error.
            other if other.contains("resource limit") || other.contains("canceled") => Ok(None),
            _ => Err(Error::Answer(verdict)),
        }
    }

    fn close(&mut self) -> Result<(), Error> {
        let count = self.context.run("(pop) (get-info :rlimit)")?;
        let work = count.trim().strip_prefix("(:rlimit ").and_then(|rest| rest.strip_suffix(')'));
        self.work = work.and_then(|work| work.parse().ok()).ok_or(Error::Answer(count))?;
        Ok(())
    }

    fn model(&mut self, terms: &Terms, inputs: &[u32]) -> Result<Model, Error> {
        let mut model = Model::default();
        let Some(&last) = inputs.last() else { return Ok(model) };
        let names: Vec<_> = inputs.iter().map(|number| format!("i{number}")).collect();
        let answer = self.context.run(&format!("(get-value ({}))", names.join(" ")))?;
        let numbers: Option<Vec<_>> = answer.split('#').skip(1).map(literal).collect();
        let numbers =
            numbers.filter(|all| all.len() == inputs.len()).ok_or(Error::Answer(answer))?;
        let (mut chosen, mut values) = (inputs.iter().zip(numbers).peekable(), Values::default());
        // The index of a byte depends only on the inputs before it.
        for (number, &node) in (0..=last).zip(terms.nodes()) {
            match (node, chosen.next_if(|entry| *entry.0 == number)) {
                (Node::Variable { input, .. }, Some((_, value))) => {
                    model.entries.insert((input, 0), value);
                }
                (Node::Byte { array, index }, Some((_, value))) => {
                    model.entries.insert((array, values.of(index)), value);
                }
                _ => {}
            }
            values.push(node, &model);
        }
        Ok(model)
    }
}

/// The number at the start of a text such as `x1f)` or `b101)`.
fn literal(text: &str) -> Option<u64> {
    let (radix, digits) = text.split_once(')')?.0.split_at_checked(1)?;
    u64::from_str_radix(digits, if radix == "x" { 16 } else { 2 }).ok()
}
