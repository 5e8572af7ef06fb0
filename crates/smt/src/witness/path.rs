//! The choices and conditions of one path, and a model in which all of them hold.

use std::rc::Rc;

use kopsc_isa::{Cond, InsnId};

use crate::{Answer, Error, Model, Solver, Term, Terms, Values};

const MAX_PATH_STEPS: u64 = 1 << 20;
const MAX_PATH_TERMS: usize = 1 << 17;
const MAX_STEPS: u64 = 1 << 24;
const MAX_QUESTIONS: u32 = 1000;
const MAX_SOLVER_WORK: u64 = 12_000_000;
/// How many terms may be evaluated to make a model simpler.
const MAX_SHRINKING: usize = 1 << 23;
/// A large input is first tried at each value below this.
const SMALL: u64 = 32;

/// Why a path ends.
pub(super) enum Stop {
    /// The goal's fault happens in the path's model.
    Found,
    /// It leads nowhere, or to something that has no model.
    Dead,
    Failed(Box<Error>),
}

pub(super) type Result<T> = std::result::Result<T, Stop>;

/// The work of a whole search.
pub(super) struct Budget {
    solver: Solver,
    steps: u64,
    questions: u32,
}

impl Budget {
    pub fn new(solver: Solver) -> Self {
        Self { solver, steps: 0, questions: 0 }
    }

    pub fn is_spent(&self) -> bool {
        self.steps > MAX_STEPS
            || self.questions >= MAX_QUESTIONS
            || self.solver.work() > MAX_SOLVER_WORK
    }
}

/// How a path begins: with the first choices of an earlier one, the last of them reversed.
#[derive(Default)]
pub(super) struct Start {
    pub trail: Rc<[u64]>,
    pub length: usize,
    /// It satisfies all but the reversed choice.
    pub model: Rc<Model>,
}

pub(super) struct Path<'a> {
    pub terms: Terms,
    /// The current instruction.
    pub at: InsnId,
    budget: &'a mut Budget,
    steps: u64,
    /// Every choice that the program alone does not decide, so that the path can be run again.
    trail: Vec<u64>,
    made: usize,
    forks: Vec<(InsnId, Start)>,
    conditions: Vec<Term>,
    model: Rc<Model>,
    values: Values,
}

impl<'a> Path<'a> {
    pub fn new(budget: &'a mut Budget, start: Start) -> Self {
        let mut trail = start.trail[..start.length].to_vec();
        if let Some(last) = trail.last_mut() {
            *last ^= 1;
        }
        let (terms, forks, conditions, values) = Default::default();
        let (at, model) = (InsnId(0), start.model);
        Self { terms, at, budget, steps: 0, trail, made: 0, forks, conditions, model, values }
    }

    /// Its choices, and the paths that fork from it.
    pub fn finish(self) -> (Vec<u64>, Vec<(InsnId, Start)>) {
        (self.trail, self.forks)
    }

    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps as u64;
        self.budget.steps += steps as u64;
        let is_over = self.steps > MAX_PATH_STEPS || self.terms.nodes().len() > MAX_PATH_TERMS;
        if is_over { Err(Stop::Dead) } else { Ok(()) }
    }

    /// Whether an earlier path has been here with the same conditions.
    pub fn is_repeating(&self) -> bool {
        self.made < self.trail.len()
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn value(&mut self, term: Term) -> u64 {
        self.values.extend(&self.terms, &self.model);
        self.values.of(term)
    }

    /// Whether a condition may depend on the inputs of `term`.
    pub fn depends_on(&self, term: Term) -> bool {
        self.conditions.iter().any(|&other| self.terms.mask(other) & self.terms.mask(term) != 0)
    }

    /// Adds a condition if it can hold, and says whether it can.
    pub fn attempt(&mut self, condition: Term) -> Result<bool> {
        if let Term::Const(value) = condition {
            return Ok(value != 0);
        }
        let holds = !self.terms.is_opaque(condition)
            && (self.value(condition) != 0 || self.satisfy(condition)?);
        if holds {
            self.conditions.push(condition);
        }
        Ok(holds)
    }

    /// Adds a condition, or ends the path.
    pub fn assume(&mut self, condition: Term) -> Result<()> {
        if self.attempt(condition)? { Ok(()) } else { Err(Stop::Dead) }
    }

    /// Changes the model so that `condition` holds too. Only the conditions that share inputs with
    /// it, at any remove, go to the solver.
    fn satisfy(&mut self, condition: Term) -> Result<bool> {
        if self.budget.is_spent() {
            return Err(Stop::Dead);
        }
        let (terms, mut mask) = (&self.terms, self.terms.mask(condition));
        let related =
            |mask: u64| self.conditions.iter().filter(move |&&c| terms.mask(c) & mask != 0);
        while let wider = related(mask).fold(mask, |mask, &other| mask | terms.mask(other))
            && wider != mask
        {
            mask = wider;
        }
        let mut question: Vec<_> = related(mask).copied().collect();
        question.push(condition);
        self.budget.questions += 1;
        self.budget.steps += terms.nodes().len() as u64;
        let answer = self.budget.solver.solve(terms, &question);
        let Answer::Satisfied(found) = answer.map_err(|error| Stop::Failed(error.into()))? else {
            return Ok(false);
        };
        Rc::make_mut(&mut self.model).entries.extend(found.entries);
        self.values = self.model.evaluate(terms);
        Ok(true)
    }

    fn recall(&mut self) -> Option<u64> {
        self.made += 1;
        self.trail.get(self.made - 1).copied()
    }

    /// Takes the `preferred` one of two sides, each with its condition, unless it is impossible.
    fn fork(&mut self, sides: [Term; 2], preferred: bool) -> Result<bool> {
        if let Some(side) = self.recall() {
            return self.assume(sides[side as usize]).map(|()| side != 0);
        }
        let before = self.model.clone();
        let side = preferred == self.attempt(sides[usize::from(preferred)])?;
        self.trail.push(side.into());
        if side == preferred {
            let start = Start { trail: Rc::default(), length: self.made, model: before };
            self.forks.push((self.at, start));
        } else {
            self.assume(sides[usize::from(side)])?;
        }
        Ok(side)
    }

    /// Whether a condition holds on this path. Another path tries the other side.
    pub fn decide(&mut self, condition: Term, preferred: bool) -> Result<bool> {
        if let Term::Const(value) = condition {
            return Ok(value != 0);
        }
        let opposite = self.terms.not(condition);
        self.fork([opposite, condition], preferred)
    }

    /// A choice that is the kernel's to make.
    pub fn choose(&mut self, preferred: bool) -> Result<bool> {
        self.fork([Term::ONE; 2], preferred)
    }

    /// Fixes a term to its value in the model. No path tries another.
    pub fn pin(&mut self, term: Term) -> Result<u64> {
        if let Term::Const(value) = term {
            return Ok(value);
        }
        let value = self.recall().unwrap_or_else(|| {
            let value = self.value(term);
            self.trail.push(value);
            value
        });
        let is_fixed = self.terms.is(term, Cond::Eq, Term::Const(value));
        self.assume(is_fixed).map(|()| value)
    }

    /// Lowers each input as far as bisection finds that the conditions allow.
    pub fn shrink(&mut self) {
        let mut model = Model::clone(&self.model);
        let mut trials = MAX_SHRINKING / self.terms.nodes().len().max(1);
        // The packet's length comes first among the inputs, and can fall only after its bytes.
        for (&place, &value) in self.model.entries.iter().rev() {
            let (mut low, mut high, mut next) = (0, value, 0);
            while low < high && trials > 0 {
                trials -= 1;
                model.entries.insert(place, next);
                let values = model.evaluate(&self.terms);
                if self.conditions.iter().all(|&condition| values.of(condition) != 0) {
                    high = next;
                } else {
                    low = next + 1;
                }
                // Bisection passes over what only some small numbers satisfy, such as a mask.
                next = if value > 0xff && low < SMALL { low } else { low.midpoint(high) };
            }
            model.entries.insert(place, high);
        }
        self.values = model.evaluate(&self.terms);
        self.model = model.into();
    }
}
