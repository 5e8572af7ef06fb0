//! What one try met on its way, from which the next try is planned.

use kopsc_isa::{Code, IdVec, InsnId};

#[derive(Clone, Copy, Debug, Default)]
struct Branch {
    is_fork: bool,
    was_decided: bool,
}

#[derive(Debug)]
pub(crate) struct Trail {
    /// The instruction that ran last.
    pub latest: InsnId,
    /// The branches that went both ways after a merge, oldest first.
    pub forks: Vec<InsnId>,
    branches: IdVec<InsnId, Branch>,
    /// Whether paths were merged.
    pub merged: bool,
    /// Whether some were merged for lack of room, though they differed in what is in focus.
    pub overflowed: bool,
    /// Whether a loop's rounds were merged.
    pub widened: bool,
}

impl Trail {
    pub(super) fn new(code: &Code) -> Self {
        let branches = vec![Branch::default(); code.insns().len()].into();
        Self {
            latest: InsnId(0),
            forks: Vec::new(),
            branches,
            merged: false,
            overflowed: false,
            widened: false,
        }
    }

    pub(super) fn see_branch(&mut self, at: InsnId, goes_both_ways: bool, is_merged: bool) {
        let branch = &mut self.branches[at];
        branch.was_decided |= !goes_both_ways;
        if goes_both_ways && is_merged && !std::mem::replace(&mut branch.is_fork, true) {
            self.forks.push(at);
        }
    }

    /// Whether a branch went both ways from every state.
    pub fn was_never_decided(&self, at: InsnId) -> bool {
        self.branches[at].is_fork && !self.branches[at].was_decided
    }
}
