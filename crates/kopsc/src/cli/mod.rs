//! One module for each command.

pub mod check;
pub mod common;
pub mod compile;
pub mod explain;
pub mod load;
mod output;
pub mod run;
pub mod status;
mod types;
pub mod unload;
mod verdicts;
