//! The direct emitter for x86-64.
