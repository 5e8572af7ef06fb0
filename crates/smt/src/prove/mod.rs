//! Proves that the bytes of each EInsn emit do what its proof sequence does.
//!
//! Both run on terms from one start, in which every register, flag and byte is a variable. They
//! must touch the same memory, and no values may exist for which they end differently.

mod accesses;
mod arm64;
mod bytecode;
mod cases;
mod claim;
mod emitter;
mod fault;
mod flags;
pub(crate) mod lift;
mod oracle;
mod state;
#[cfg(test)]
mod trial;
mod x86;

use kopsc_platform::Cpu;
use kopsc_recognizer::EInsn;

use self::claim::{Case, Claim};
pub use self::emitter::Emitter;
pub use self::fault::{Counterexample, Failure, Fault, Touch};
use self::oracle::Oracle;
pub(crate) use self::state::Number;
use crate::{Answer, Error};

/// How far a proof got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The samples that were proven in all their cases, and have at least one.
    pub samples: usize,
    /// The cases that were proven: a sample in some registers, one emit and one proof sequence.
    pub cases: usize,
    /// The questions that those put to Z3.
    pub questions: usize,
    /// The case that ended it early.
    pub failure: Option<Failure>,
}

/// Machine code has an instruction whose meaning is not known.
struct Unmodelled {
    offset: usize,
}

/// Proves the emits of some samples, in any registers and on every processor, up to the first that
/// fails.
pub fn prove(emitter: &Emitter, samples: &[EInsn]) -> Result<Outcome, Error> {
    let mut prover = Prover { emitter, cpus: emitter.cpus(), oracle: Oracle::new()?, cases: 0 };
    let mut outcome = Outcome::default();
    for &sample in samples {
        outcome.failure = prover.sample(sample)?;
        let has_cases = prover.cases > outcome.cases;
        (outcome.cases, outcome.questions) = (prover.cases, prover.oracle.questions);
        if outcome.failure.is_some() {
            break;
        }
        outcome.samples += usize::from(has_cases);
    }
    Ok(outcome)
}

struct Prover<'a> {
    emitter: &'a Emitter,
    cpus: Vec<Cpu>,
    oracle: Oracle,
    cases: usize,
}

impl Prover<'_> {
    fn sample(&mut self, sample: EInsn) -> Result<Option<Failure>, Error> {
        let emitter = self.emitter;
        for einsn in cases::placements(sample, emitter.registers, emitter.has_special_registers()) {
            let sequences = cases::sequences(einsn, emitter.registers);
            for (code, cpus) in self.emits(einsn) {
                let failure =
                    |code, fault| Ok(Some(Failure::new(emitter, einsn, cpus[0], code, fault)));
                let Some(code) = code else { return failure(Vec::new(), Fault::NoEmit) };
                if sequences.is_empty() {
                    return failure(code, Fault::NoSequence);
                }
                for &(ref sequence, free) in &sequences {
                    let case = Case { einsn, sequence, free, code: &code, cpus: &cpus };
                    if let Some(fault) = self.case(&case)? {
                        return failure(code, fault);
                    }
                    self.cases += 1;
                }
            }
        }
        Ok(None)
    }

    /// The different emits of an operation, each with the processors that get it.
    fn emits(&self, einsn: EInsn) -> Vec<(Option<Vec<u8>>, Vec<Cpu>)> {
        let mut emits: Vec<(_, Vec<Cpu>)> = Vec::new();
        for &cpu in self.cpus.iter().filter(|&&cpu| einsn.has_emit(cpu)) {
            let code = (self.emitter.emit)(einsn, cpu);
            match emits.iter_mut().find(|emit| emit.0 == code) {
                Some((_, cpus)) => cpus.push(cpu),
                None => emits.push((code, vec![cpu])),
            }
        }
        emits
    }

    fn case(&mut self, case: &Case) -> Result<Option<Fault>, Error> {
        let mut claim = match Claim::new(self.emitter, case) {
            Ok(claim) => claim,
            Err(fault) => return Ok(Some(fault)),
        };
        let refutation = claim.refutation();
        Ok(match self.oracle.ask(&claim.state, refutation)? {
            Answer::Impossible => None,
            Answer::Undecided => Some(Fault::Undecided),
            Answer::Satisfied(model) => {
                let confirmed = claim.counterexample(case.einsn, &model);
                let unconfirmed = || Error::Answer("a counterexample that is none".into());
                Some(Fault::Differs(confirmed.ok_or_else(unconfirmed)?))
            }
        })
    }
}
