//! `sandbox` in a guest.
