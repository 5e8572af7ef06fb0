//! The work of `kopsc cfi`.
