//! Decides whether bits are equal on a path, with as little of Z3's work as it can.

use foldhash::HashMap;

use crate::circuit::{Bit, Circuit, Reach};
use crate::{Error, Solver};

#[derive(Default)]
pub(super) struct Oracle {
    /// Made for the first question.
    solver: Option<Solver>,
    answers: HashMap<String, Option<bool>>,
    /// The bytes of all questions, whether they were asked again or not.
    written: u64,
    pub questions: u64,
}

impl Oracle {
    pub fn work(&self) -> u64 {
        self.solver.as_ref().map_or(0, Solver::work) + self.written / 8
    }

    /// Tries each reach in turn. Nothing is known if the last took too much work, and a "no" says only
    /// that this much of the circuit does not show it.
    pub fn are_equal(
        &mut self,
        circuit: &Circuit,
        pairs: impl IntoIterator<Item = (Bit, Bit)>,
        reaches: &[Reach],
    ) -> Result<Option<bool>, Error> {
        let resolved = |(a, b)| (circuit.known.resolve(a), circuit.known.resolve(b));
        let pairs = Vec::from_iter(pairs.into_iter().map(resolved).filter(|(a, b)| a != b));
        let differing = |all, &(a, b): &(Bit, Bit)| all | circuit.samples(a) ^ circuit.samples(b);
        if pairs.is_empty() || pairs.iter().fold(0, differing) & circuit.valid_samples() != 0 {
            return Ok(Some(pairs.is_empty()));
        }
        let mut can_differ = None;
        for &reach in reaches {
            let question = circuit.question(&pairs, reach);
            can_differ = question.map(|it| self.has_model(it)).transpose()?.flatten();
            if can_differ == Some(false) {
                break;
            }
        }
        Ok(can_differ.map(|can| !can))
    }

    fn has_model(&mut self, question: String) -> Result<Option<bool>, Error> {
        self.written += question.len() as u64;
        if let Some(&answer) = self.answers.get(&question) {
            return Ok(answer);
        }
        let solver = match &mut self.solver {
            Some(solver) => solver,
            none => none.insert(Solver::for_circuits()?),
        };
        let answer = solver.has_model(&question)?;
        self.questions += 1;
        self.answers.insert(question, answer);
        Ok(answer)
    }
}
