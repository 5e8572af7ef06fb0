//! Asks Z3 as little as possible.
//!
//! Most cases differ only in the names of their registers, so a question that is an earlier one but
//! for its variables is not asked again. And the selects share a few comparisons, which are cheap
//! to prove alone and dear inside a choice between two words.

use foldhash::HashSet;
use kopsc_isa::Cond;

use super::state::State;
use crate::term::Node;
use crate::{Answer, Error, Model, Solver, Term, Terms};

pub(super) struct Oracle {
    solver: Solver,
    impossible: HashSet<Question>,
    /// How often Z3 was asked.
    pub questions: usize,
}

impl Oracle {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { solver: Solver::for_proofs()?, impossible: HashSet::default(), questions: 0 })
    }

    /// Whether a condition can be true.
    pub fn ask(&mut self, state: &State, goal: Term) -> Result<Answer, Error> {
        if let [first, second] = state.conditions[..]
            && self.is_impossible_either_way(&state.terms, goal, first, second)?
        {
            return Ok(Answer::Impossible);
        }
        if self.is_impossible(Copy::of(&state.terms, &[], |copy| copy.term(goal)))? {
            return Ok(Answer::Impossible);
        }
        self.solver.solve(&state.terms, &[goal])
    }

    /// Shows that two conditions always agree, or never do, and then tries both outcomes.
    fn is_impossible_either_way(
        &mut self,
        terms: &Terms,
        goal: Term,
        a: Term,
        b: Term,
    ) -> Result<bool, Error> {
        let guess = Model::default().evaluate(terms);
        let flip = guess.of(a) ^ guess.of(b);
        let mut is_impossible = self.is_impossible(Copy::of(terms, &[], |copy| {
            let (a, b) = (copy.term(a), copy.term(b));
            copy.to.is(a, if flip == 0 { Cond::Ne } else { Cond::Eq }, b)
        }))?;
        for outcome in [0, 1].into_iter().filter(|&outcome| a != Term::Const(outcome ^ 1)) {
            let known = [(a, outcome), (b, outcome ^ flip)];
            is_impossible = is_impossible
                && self.is_impossible(Copy::of(terms, &known, |copy| copy.term(goal)))?;
        }
        Ok(is_impossible)
    }

    fn is_impossible(&mut self, (terms, goal): (Terms, Term)) -> Result<bool, Error> {
        let question = Question(terms.nodes().to_vec(), goal);
        if goal == Term::ZERO || self.impossible.contains(&question) {
            return Ok(true);
        }
        self.questions += 1;
        let is_impossible = self.solver.solve(&terms, &[goal])? == Answer::Impossible;
        if is_impossible {
            self.impossible.insert(question);
        }
        Ok(is_impossible)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Question(Vec<Node>, Term);

/// Makes terms again among new ones, where their numbers depend on nothing but their form.
struct Copy<'a> {
    from: &'a [Node],
    to: Terms,
    copies: Vec<Option<Term>>,
}

impl<'a> Copy<'a> {
    /// Each term that is `known` becomes its constant.
    fn of(
        from: &'a Terms,
        known: &[(Term, u64)],
        make: impl FnOnce(&mut Self) -> Term,
    ) -> (Terms, Term) {
        let from = from.nodes();
        let mut copy = Self { from, to: Terms::default(), copies: vec![None; from.len()] };
        for &(term, value) in known {
            if let Term::Node(index) = term {
                copy.copies[index as usize] = Some(Term::Const(value));
            }
        }
        let root = make(&mut copy);
        (copy.to, root)
    }

    fn term(&mut self, term: Term) -> Term {
        let Term::Node(index) = term else { return term };
        if let Some(copy) = self.copies[index as usize] {
            return copy;
        }
        let node = self.from[index as usize];
        let [a, b, c] = node.operands().map(|operand| self.term(operand));
        let copy = match node {
            Node::Variable { bits, .. } => self.to.variable(bits),
            Node::Alu(op, width, ..) => self.to.alu(op, width, a, b),
            Node::Compare(cond, width, ..) => self.to.compare(cond, width, a, b),
            Node::Not(_) => self.to.not(a),
            Node::Both(..) => self.to.all(&[a, b]),
            Node::Select(..) => self.to.select(a, b, c),
            Node::Byte { .. } | Node::Unknown(_) => unreachable!("a proof makes no {node:?}"),
        };
        *self.copies[index as usize].insert(copy)
    }
}
