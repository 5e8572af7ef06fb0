//! The direct emitter for ARM64.

pub mod text;
