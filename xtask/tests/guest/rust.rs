//! `rust` in a guest.
