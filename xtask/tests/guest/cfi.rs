//! `cfi` in a guest.
