//! What the verifier knows about numbers. Nothing here knows of registers or memory.
//!
//! `kopsc prove --domain` reads the source of all but `linear` and `relations`, and proves it sound.
//! A change there may need a change to the hints in `crates/smt/src/domain/claims`.

mod alu;
mod bits;
mod compare;
mod linear;
mod range;
mod relations;
mod scalar;
#[cfg(test)]
mod tests;

pub(crate) use bits::Bits;
pub(crate) use compare::{Order, Test};
pub(crate) use linear::{Linear, Sym};
pub(crate) use range::{Range, View};
pub(crate) use relations::{Infeasible, Relations};
pub(crate) use scalar::Scalar;
