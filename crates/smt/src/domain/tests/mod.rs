//! Tests of the prover. `kopsc`'s own tests run the whole proof.

mod compiled;
mod language;
mod reading;
mod seeded;
mod theories;
