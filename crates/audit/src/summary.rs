//! What the walk of one function leaves for the checks of the whole.

use std::collections::BTreeSet;

#[derive(Default)]
pub(crate) struct Summary {
    /// What a call to it puts on the stack.
    pub return_address: u32,
    /// The most that it moves the stack pointer.
    pub frame: u32,
    /// Each function that it calls, by index, with the depth at the call.
    pub calls: Vec<(usize, u32)>,
    pub cpu_features: BTreeSet<&'static str>,
}

impl Summary {
    /// The stack that a call to it takes, given what calls to every function take.
    pub fn depth(&self, others: &[u32]) -> u32 {
        let calls = self.calls.iter().map(|&(callee, depth)| depth.saturating_add(others[callee]));
        calls.fold(self.frame, u32::max).saturating_add(self.return_address)
    }
}
