//! The values that a proof predicts, so that a test can hold a run against them.

use kopsc_isa::{IdVec, InsnId, Reg};

use crate::domain::Scalar;

/// What each register may hold before each instruction.
#[derive(Debug)]
pub struct Ranges(pub(crate) IdVec<InsnId, Option<Box<[Scalar; Reg::COUNT]>>>);

impl Ranges {
    /// Whether the proof allows a register to hold `value` there. It allows any address, and
    /// anything before a jump or a call of a function.
    pub fn allow(&self, at: InsnId, reg: Reg, value: u64) -> bool {
        self.0[at].as_ref().is_none_or(|regs| regs[reg.index()].contains(value))
    }
}
