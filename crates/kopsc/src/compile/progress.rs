//! How far a long compilation is.

use std::fmt;
use std::sync::Arc;

/// Is told how many programs LLVM has finished, and how many there are. The count starts anew if their
/// code is refused and made again. The default does nothing.
#[derive(Clone)]
#[cfg_attr(not(feature = "llvm"), allow(dead_code))]
pub struct Progress(pub(super) Arc<dyn Fn(usize, usize) + Send + Sync>);

impl Progress {
    /// The function is called by one thread at a time.
    pub fn new(show: impl Fn(usize, usize) + Send + Sync + 'static) -> Self {
        Self(Arc::new(show))
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::new(|_, _| {})
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Progress")
    }
}
