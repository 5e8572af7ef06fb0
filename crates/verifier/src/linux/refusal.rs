//! The words for each way in which Linux refuses a program.

use kopsc_isa::InsnId;
use kopsc_platform::{Linux, Release};

use super::walk::{MOST_PENDING, Walk};
use crate::{ErrorCode, Finding};

const SHORTER_LOOPS: &str = "move the loop's body into a `bpf_loop` callback, or a part with many \
    branches into a global function: Linux verifies each only once";

impl Walk<'_> {
    pub(super) fn forbids(&self, at: InsnId, what: &str, help: &str) -> Finding {
        let message = format!("Linux {} does not allow {what}", self.linux);
        Finding::new(ErrorCode::LinuxRule, at, message).help(help)
    }

    pub(super) fn doubts(&self, at: InsnId, claim: &str) -> Finding {
        Finding::new(
            ErrorCode::LinuxPrecision,
            at,
            format!("Linux {} cannot prove {claim}", self.linux),
        )
    }

    pub(super) fn lacks(&self, at: InsnId, what: &str, since: Release) -> Finding {
        Finding::new(
            ErrorCode::LinuxLacks,
            at,
            format!("Linux {} lacks {what} (added {since})", self.linux),
        )
    }

    pub(super) fn too_long(&self, at: InsnId) -> Finding {
        let message = format!(
            "Linux {} gives up after {} instructions on all paths together",
            self.linux, self.budget
        );
        Finding::new(ErrorCode::LinuxBudget, at, message).help(SHORTER_LOOPS)
    }

    pub(super) fn too_many_branches(&self, at: InsnId) -> Finding {
        let message = format!(
            "Linux {} gives up on a path that passes more than {MOST_PENDING} undecided branches",
            self.linux
        );
        Finding::new(ErrorCode::LinuxBudget, at, message).help(SHORTER_LOOPS)
    }

    pub(super) fn endless(&self, at: InsnId) -> Finding {
        let message = format!(
            "Linux {} takes this loop for endless, since it sees nothing change in a round",
            self.linux
        );
        Finding::new(ErrorCode::LinuxBudget, at, message)
            .help("count the rounds in a local variable up to a constant, or use `bpf_loop`")
    }
}

/// Retells a refusal for a program that kopsc has proven safe. A fault that the shared rules found
/// on Linux's paths is then a lack of precision.
pub(super) fn of_safe_program(finding: Finding, linux: Linux, is_global: bool) -> Finding {
    use ErrorCode as E;
    let help = match finding.code {
        E::LinuxPrecision | E::LinuxBudget | E::LinuxStack | E::LinuxRule | E::LinuxLacks => {
            return Finding {
                message: format!("the program is safe, but {}", finding.message),
                ..finding
            };
        }
        _ if is_global => {
            "Linux verifies a global function for all arguments that its prototype allows, and each \
             call against that prototype; make it `static`, or check its arguments inside it"
        }
        E::ValueBounds | E::StackBounds | E::Argument => {
            "Linux bounds each number by itself and forgets how two relate; check the very index or \
             size against a constant just before its use, and leave room for the largest of both"
        }
        E::MaybeNull => {
            "check this pointer against NULL just before its use, even if it cannot be NULL"
        }
        E::ReturnValue => "return constants, or mask the result just before returning it",
        E::Stale | E::Untrusted => "get the pointer anew just before its use",
        _ => "repeat the check that makes this safe just before it, on the very value that is used",
    };
    let message = format!(
        "the program is safe, but Linux {linux} cannot prove it: to Linux, {}",
        finding.message
    );
    Finding { code: E::LinuxPrecision, message, ..finding }.help(help)
}
