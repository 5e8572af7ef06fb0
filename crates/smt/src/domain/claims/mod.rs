//! What is proven. The prover reads these files, and rustc does not compile them.
//!
//! A claim holds for all values of its parameters. `rust/hints.rs` has the words that it may use.

mod alu;
mod arithmetic;
mod bits;
mod bitwise;
mod compare;
mod divide;
mod meaning;
mod range;
mod ring;
mod scalar;
mod shift;
