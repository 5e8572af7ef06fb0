//! The files that the prover reads, as rustc reads them.

#![allow(dead_code)]

#[path = "../../../../verifier/src/domain/alu.rs"]
mod alu;
#[path = "../../../../verifier/src/domain/bits.rs"]
mod bits;
#[path = "../../../../verifier/src/domain/compare.rs"]
mod compare;
#[path = "probes.rs"]
pub mod probes;
#[path = "../../../../verifier/src/domain/range.rs"]
mod range;
#[path = "../../../../verifier/src/domain/scalar.rs"]
mod scalar;

use self::bits::Bits;
use self::compare::Test;
use self::range::{Range, View};
use self::scalar::Scalar;
