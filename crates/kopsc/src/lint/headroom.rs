//! Programs that a small change would push over a limit of Linux.

use kopsc_isa::InsnId;

use super::{Lint, Warning};
use crate::LinuxReport;

/// One more branch can double the paths to walk.
const INSN_PERCENT: u64 = 50;
/// The stack grows by what is declared or spilled, so a narrow margin serves.
const STACK_PERCENT: u64 = 95;

const INSN_HELP: &str = "one more branch or another compiler can double this; move loops into \
    `bpf_loop`, or parts into global functions, which Linux checks once";
const STACK_HELP: &str =
    "one more variable or spill can end this; move large variables into a per-CPU array";

pub(super) fn find(usage: &LinuxReport) -> impl Iterator<Item = Warning> {
    let (insns, stack) = ("instructions that it may visit", "bytes of stack that it allows");
    let limits = [
        (usage.insns_processed, usage.insn_limit, INSN_PERCENT, insns, INSN_HELP),
        (usage.stack_depth, usage.stack_limit, STACK_PERCENT, stack, STACK_HELP),
    ];
    let near = limits
        .into_iter()
        .filter(|&(used, limit, percent, ..)| u64::from(used) * 100 > u64::from(limit) * percent);
    near.map(|(used, limit, _, what, help)| {
        let version = &usage.version;
        let message = format!("on Linux {version} this program takes {used} of the {limit} {what}");
        Warning { lint: Lint::LittleHeadroom, at: InsnId(0), message, help }
    })
}
