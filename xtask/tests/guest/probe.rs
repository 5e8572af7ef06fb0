//! `probe` in a guest.
