//! The direct emitter for x86-64.

pub mod text;
