//! Proves the verifier's sets of numbers sound, from the source text that it is compiled from.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `claims` | What is proven, as Rust functions. |
//! | `prelude` | What the domain uses of Rust's library. |
//! | `rust` | Runs a claim, and the code that it calls, on words. |
//! | `word` | Expressions over Rust's integers. |
//! | `theory` | Words as bit vectors or as integers, for Z3. |

// These two are only read as text. Declaring them has rustfmt format them.
#[cfg(false)]
mod claims;
#[cfg(false)]
mod prelude;
mod rust;
#[cfg(test)]
mod tests;
mod theory;
mod word;

use std::fmt;

use self::rust::source::{Function, Origin, Source, pattern_name};
use self::rust::value::Value;
use self::rust::{Goal, Machine, Mode, Stop};
use self::theory::{Answer, Prover, Theory};
use self::word::{Word, Words};
use crate::Error;

macro_rules! files {
    ($($origin:expr => $($path:literal),+;)+) => {
        [$($(($path, $origin, include_str!($path))),+),+]
    };
}

/// A claim may use only those before it.
const FILES: &[(&str, Origin, &str)] = &files! {
    Origin::Prelude => "prelude.rs";
    Origin::Product => "../../../isa/src/insn.rs";
    Origin::Module("eval") => "../../../isa/src/eval.rs";
    Origin::Product =>
        "../../../verifier/src/domain/bits.rs",
        "../../../verifier/src/domain/range.rs",
        "../../../verifier/src/domain/scalar.rs",
        "../../../verifier/src/domain/alu.rs",
        "../../../verifier/src/domain/compare.rs";
    Origin::Claims =>
        "claims/meaning.rs",
        "claims/arithmetic.rs",
        "claims/bits.rs",
        "claims/range.rs",
        "claims/scalar.rs",
        "claims/ring.rs",
        "claims/bitwise.rs",
        "claims/divide.rs",
        "claims/shift.rs",
        "claims/alu.rs",
        "claims/compare.rs";
};

/// The source of the verifier's domain, and the claims about it.
#[derive(Clone, Debug)]
pub struct Domain {
    files: Vec<(&'static str, Origin, String)>,
}

/// What came of one claim. It is proven if it and every claim before it have no failure.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// How many choices of operation, width and the like it was split into.
    pub cases: usize,
    /// How often Z3 was asked.
    pub questions: usize,
    /// Z3's work, in its own units.
    pub work: u64,
    /// The first that was found.
    pub failure: Option<Failure>,
}

/// Why a claim is not proven.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// How much is known.
    pub kind: FailureKind,
    /// What may be wrong.
    pub message: String,
    /// The claim's parameters and their values, as `{:?}` prints them.
    pub inputs: Vec<(String, String)>,
}

/// How much is known of a claim that is not proven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// It is false for these inputs: the code was run on them, with no hint and no solver.
    Refuted,
    /// It does not follow from the claims that it uses. The code or a hint is wrong.
    Unproven,
    /// A question took Z3 too much work.
    Undecided,
    /// The source uses Rust that has no model.
    Unsupported,
}

impl FailureKind {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Refuted => "refuted",
            Self::Unproven => "unproven",
            Self::Undecided => "undecided",
            Self::Unsupported => "unsupported",
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.message)?;
        self.inputs.iter().try_for_each(|(name, value)| write!(out, "\n{name} = {value}"))
    }
}

impl Failure {
    fn unsupported(what: &str) -> Self {
        let message = format!("there is no model for {what}");
        Self { kind: FailureKind::Unsupported, message, inputs: Vec::new() }
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Unsupported(what) => Self::unsupported(&what),
            Stop::Left => unreachable!("a function catches its own returns"),
        }
    }
}

impl Domain {
    /// The one that this build of the verifier has.
    pub fn shipped() -> Self {
        Self {
            files: FILES.iter().map(|&(path, origin, text)| (path, origin, text.into())).collect(),
        }
    }

    fn source(&self) -> Result<Source, Failure> {
        let mut source = Source::default();
        for (path, origin, text) in &self.files {
            let name = path.trim_start_matches("../");
            let read = source.read(*origin, text);
            read.map_err(|what| Failure::unsupported(&format!("{what}, in {name}")))?;
        }
        Ok(source)
    }

    /// The names of the claims, each after those that it uses.
    pub fn claims(&self) -> Result<Vec<String>, Failure> {
        Ok(self.source()?.claims.iter().map(|claim| claim.name.clone()).collect())
    }

    /// Proves one claim, and takes those before it for granted.
    pub fn prove(&self, name: &str) -> Result<Outcome, Error> {
        let (mut prover, mut cases) = (Prover::new()?, 0);
        let failure = match self.attempt(name, &mut prover, &mut cases) {
            Ok(()) => None,
            Err(Halt::Failed(failure)) => Some(failure),
            Err(Halt::Z3(error)) => return Err(error),
        };
        Ok(Outcome { cases, questions: prover.questions, work: prover.work, failure })
    }

    fn attempt(&self, name: &str, prover: &mut Prover, count: &mut usize) -> Result<(), Halt> {
        let source = self.source()?;
        let index = source.claims.iter().position(|claim| claim.name == name);
        let index = index.ok_or_else(|| Failure::unsupported(&format!("a claim `{name}`")))?;
        let claim = Claim { source: &source, function: &source.claims[index], index };
        let mut machine = Machine::new(&source, Words::new(), Mode::Plain);
        let cases = machine.cases(claim.function).map_err(Failure::from)?;
        let mut words = machine.words;
        for (arguments, premise) in cases {
            words = claim.prove_case(prover, words, &arguments, premise)?;
            *count += 1;
        }
        Ok(())
    }
}

enum Halt {
    Failed(Failure),
    Z3(Error),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

struct Claim<'a> {
    source: &'a Source,
    function: &'a Function,
    index: usize,
}

impl<'a> Claim<'a> {
    fn theory(&self) -> Result<Theory, Failure> {
        let theory = self.function.attribute("claim").and_then(|name| Theory::named(&name));
        theory.ok_or_else(|| Failure::unsupported("a claim that names no theory"))
    }

    /// The machine at the claim's end. Its last goal is that nothing panics.
    fn run(&self, words: Words, mode: Mode, arguments: Vec<Value>) -> Result<Machine<'a>, Failure> {
        let mut machine = Machine::new(self.source, words, mode);
        machine.run(self.function, "", arguments)?;
        let proof = &mut machine.proof;
        let meaning = "the code may panic, or call a function outside what its claim requires";
        proof.goals.push(Goal { facts: proof.facts.len(), broken: proof.panics, meaning });
        Ok(machine)
    }

    fn prove_case(
        &self,
        prover: &mut Prover,
        words: Words,
        arguments: &[Value],
        premise: Word,
    ) -> Result<Words, Halt> {
        let Machine { words, proof, .. } =
            self.run(words, Mode::Prove(self.index), arguments.into())?;
        for goal in &proof.goals {
            let conditions = [&proof.facts[..goal.facts], &[premise, goal.broken]].concat();
            let (kind, variables) = match prover.ask(self.theory()?, &words, &conditions) {
                Ok(Answer::Impossible) => continue,
                Ok(Answer::Possible(variables)) => (FailureKind::Unproven, variables),
                Ok(Answer::Undecided) => (FailureKind::Undecided, Default::default()),
                Err(error) => return Err(Halt::Z3(error)),
            };
            let bits = words.evaluate(&variables);
            let names = self.function.parameters().filter_map(|typed| pattern_name(&typed.pat));
            let inputs =
                names.zip(arguments.iter().map(|value| value.show(&words, &bits))).collect();
            let failure = Failure { kind, message: goal.meaning.into(), inputs };
            return Err(self.confirm(failure, words, arguments, &bits)?.into());
        }
        Ok(words)
    }

    /// Runs the claim on constants, to see whether it is really false.
    fn confirm(
        &self,
        failure: Failure,
        mut words: Words,
        arguments: &[Value],
        bits: &[u128],
    ) -> Result<Failure, Failure> {
        let mut constant = |word: Word| words.constant(words.ty(word), bits[word.0]);
        let arguments = arguments.iter().map(|value| value.map_words(&mut constant)).collect();
        let proof = self.run(words, Mode::Plain, arguments)?.proof;
        let message = match proof.goals.iter().any(|goal| goal.broken == Word::TRUE) {
            false => return Ok(failure),
            true if proof.panics == Word::TRUE => "the code panics",
            true => "what it ensures is false",
        };
        Ok(Failure { kind: FailureKind::Refuted, message: message.into(), ..failure })
    }
}
