//! The direct emitter for ARM64.
