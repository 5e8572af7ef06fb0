//! One module for each command, and those that they share.

mod cancel;
pub mod check;
mod ci;
mod codegen;
pub mod common;
pub mod compile;
mod config;
pub mod diff;
pub mod dump;
mod dumps;
pub mod explain;
pub mod header;
mod inputs;
mod levels;
pub mod load;
mod output;
mod parallel;
mod paths;
pub mod prove;
pub mod run;
mod signing;
pub mod stat;
pub mod status;
mod text_file;
mod types;
pub mod unload;
mod verdicts;
