//! All that uses Z3.
//!
//! [`Terms`] are expressions over 64-bit words, with the meaning that eBPF gives each operation.
//! A [`Solver`] finds a [`Model`] of them. [`witness`] runs programs on them, and
//! [`prove`] runs machine code. [`equal`] holds whole functions against their bytecode.
//! [`domain`] runs the verifier's own source.
//!
//! Z3 is opened when the first solver is made, so nothing else pays for it.
//!
//! ```
//! use kopsc_isa::{AluOp, Cond, Width};
//! use kopsc_smt::{Answer, Solver, Term, Terms};
//!
//! let mut terms = Terms::default();
//! let x = terms.variable(8);
//! let tripled = terms.alu(AluOp::Mul, Width::W64, x, Term::Const(3));
//! let goal = terms.compare(Cond::Eq, Width::W64, tripled, Term::Const(600));
//! let Answer::Satisfied(model) = Solver::new()?.solve(&terms, &[goal])? else { panic!() };
//! assert_eq!(model.evaluate(&terms).of(x), 200);
//! # Ok::<(), kopsc_smt::Error>(())
//! ```

mod circuit;
pub mod domain;
pub mod equal;
mod model;
pub mod prove;
mod solver;
mod term;
mod text;
pub mod witness;
mod z3;

pub use model::{Model, Values};
pub use solver::{Answer, Solver};
pub use term::{Input, Term, Terms};

/// Z3 could not be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot open Z3: {0}; install it (on Debian and Ubuntu, `apt install libz3-4`)")]
    Missing(String),
    #[error("Z3 gave an answer that kopsc cannot read: {0}")]
    Answer(String),
}
