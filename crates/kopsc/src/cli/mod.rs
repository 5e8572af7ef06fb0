//! One module for each command, and those that they share.

pub mod audit;
mod cancel;
pub mod cfi;
pub mod check;
mod ci;
mod codegen;
pub mod common;
pub mod compile;
mod config;
mod depfile;
pub mod diff;
pub mod doctor;
pub mod dump;
mod dumps;
#[cfg(feature = "z3")]
mod equivalence;
pub mod explain;
pub mod failure;
pub mod files;
mod inputs;
pub mod interrupt;
mod levels;
pub mod load;
mod numbers;
mod output;
mod parallel;
mod paths;
pub mod probe;
#[cfg(feature = "z3")]
pub mod prove;
pub mod run;
pub mod sandbox;
mod signing;
pub mod stat;
pub mod status;
mod text_file;
mod types;
pub mod unload;
mod verdicts;
#[cfg(not(feature = "z3"))]
mod without_z3;

#[cfg(not(feature = "z3"))]
pub use without_z3::{equivalence, prove};
