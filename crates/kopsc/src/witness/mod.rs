//! Inputs that trigger the reported faults.

#[cfg(feature = "z3")]
mod search;
#[cfg(feature = "z3")]
mod shell;

use kopsc_scenario::Scenario;
use serde::Serialize;

#[cfg(feature = "z3")]
pub use self::search::{WitnessError, ensure_solver, find_witnesses};
use crate::Diagnostic;

/// An input that triggers a fault.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Witness {
    /// Whether the interpreter faulted on it, at that instruction and in that way. No other
    /// witness is reported.
    pub confirmed: bool,
    /// The packet in hexadecimal, or nothing if the program has none.
    pub packet: String,
    /// What the interpreter saw.
    pub fault: String,
    /// The whole input.
    pub scenario: Scenario,
    /// What the input takes for granted of the kernel.
    pub assumptions: Vec<String>,
    /// A shell command that shows the fault again.
    pub command: String,
}

impl Diagnostic {
    /// What the search for a witness came to, if there was one. The witness's command comes next.
    pub fn witness_notes(&self) -> Vec<String> {
        let Some(witness) = &self.witness else {
            let note = "kopsc cannot prove this safe, and found no input that makes it fault";
            return self.is_searched.then(|| note.into()).into_iter().collect();
        };
        let provisos =
            witness.assumptions.iter().map(|clause| format!("this assumes that {clause}"));
        [format!("confirmed by a run: {}", witness.fault)].into_iter().chain(provisos).collect()
    }
}
