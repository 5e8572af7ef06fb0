//! The work of `kopsc probe`.
