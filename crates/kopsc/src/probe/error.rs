//! Why lines cannot be probed.

use std::io;
use std::path::PathBuf;

use kopsc_elf::NotAModule;

use super::device::MAX_ENTRIES;
use crate::load::LoadError;

/// No probe remains after one of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ProbeError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    NotAModule(#[from] NotAModule),
    #[error("`{0}` has no points for probes; compile it with `--probe-pads`")]
    NoPoints(String),
    #[error("no file of the module is `{0}`; `--list` shows its lines")]
    NoFile(String),
    #[error("`{given}` may be in {first} or in {second}; give more of the file's path")]
    Ambiguous { given: String, first: String, second: String },
    #[error("`{0}` has no machine code of its own; `--list` shows the lines that have")]
    NoCode(String),
    #[error("these lines have {0} points, and at most {MAX_ENTRIES} are probed at once")]
    TooMany(usize),
    #[error("/dev/kops_probe is missing; insert its module with `modprobe kops_probe`")]
    NoDevice,
    #[error("`{0}` is being probed already")]
    Busy(String),
    #[error("no program is pinned at {}", .0.display())]
    NoHandler(PathBuf),
    #[error(
        "the handler must be a plain `SEC(\"kprobe\")` program, which neither sleeps nor overrides a result"
    )]
    UnfitHandler,
    #[error(
        "the kernel tracks the depth of calls (as with `retbleed=stuff`), with thunks that change the flags, so no pad can be probed; `--list` shows the lines that need none"
    )]
    CallDepth,
    #[error("the code of `{0}` is not what its points say, or other probes lie in it")]
    OtherCode(String),
    #[error(
        "the probe of {0} is a trap, since `debug.kprobes-optimization` is off or another kprobe is in the way; `--allow-traps` accepts that"
    )]
    Traps(String),
    #[error("the probe of {0} is not in the code; kprobes may be turned off in debugfs")]
    Disarmed(String),
    #[error("cannot {action}: {error}")]
    System { action: String, error: io::Error },
}

impl ProbeError {
    pub(super) fn system(action: impl ToString) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::System { action: action.to_string(), error }
    }
}
