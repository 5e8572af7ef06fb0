//! The work of `kopsc sandbox`.
