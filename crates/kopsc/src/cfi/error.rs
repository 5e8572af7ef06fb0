//! Why a command on control-flow policies fails.

use std::io;

use super::BadLine;
use super::device::MAX_SITES;
use crate::kernel::KernelError;
use crate::load::LoadError;

/// Why sites cannot be listed, or a policy cannot be attached, swapped, examined or detached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CfiError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Kernel(#[from] KernelError),
    #[error(transparent)]
    Graph(#[from] BadLine),
    #[error("the module `kops_cfi` is not in the kernel; run `modprobe kops_cfi`")]
    NoDevice,
    #[error("a policy is attached already; use `kopsc cfi swap`, or `kopsc cfi detach` first")]
    Attached,
    #[error("no policy is attached")]
    NotAttached,
    #[error("/proc/kallsyms hides its addresses; it takes root, and kernel.kptr_restrict below 2")]
    HiddenSymbols,
    #[error("/proc/kallsyms lacks `{0}`; a kernel has it with CONFIG_KALLSYMS_ALL")]
    NoSymbol(String),
    #[error("the running kernel shows no build id, so its image cannot be told from another")]
    NoBuildId,
    #[error("{0}; name the running kernel's image with --kernel")]
    NoImage(String),
    #[error("the module `{0}` is not in the kernel")]
    ModuleAbsent(String),
    #[error("`{pattern}` is not a pattern: {why}")]
    BadPattern { pattern: String, why: String },
    #[error(
        "no function that matches `{0}` has an indirect call; one of a module is `MODULE:NAME`, and needs --module"
    )]
    NoMatch(String),
    #[error("{0} sites are chosen, and the limit is {MAX_SITES}")]
    TooManySites(usize),
    #[error("none of the chosen sites can be checked")]
    NothingCovered,
    #[error("a policy's module has one program, in section `ekcfi`; this has {0}")]
    NotAPolicy(String),
    #[error("the policy has a graph, so it needs --graph; `--graph /dev/null` gives an empty one")]
    GraphNeeded,
    #[error("the policy has no place for a graph; declare one with `ekcfi_graph` of kops_cfi.h")]
    GraphUnwanted,
    #[error("the map `{0}` is not as `ekcfi_graph` of kops_cfi.h declares it")]
    OtherMap(&'static str),
    #[error("the map `{0}` is filled from the graph, so it cannot be given")]
    GraphMapGiven(String),
    #[error(
        "the graph needs {needed} entries in `{map}`, which has {room}; compile with `--max-entries {map}={needed}`"
    )]
    GraphTooLarge { map: &'static str, needed: usize, room: u32 },
    #[error("a map that --map gives must be frozen, and read-only for programs")]
    NotFrozen,
    #[error("the new policy is in place, but the old one stays loaded: {0}")]
    OldStays(Box<Self>),
    #[error("{error}; and unloading the policy failed too: {cleanup}")]
    Cleanup { error: Box<Self>, cleanup: Box<Self> },
    #[error("cannot {action}: {error}")]
    System { action: String, error: io::Error },
}

/// Says what a failed system call was meant to do.
pub(super) fn doing(action: impl ToString) -> impl FnOnce(io::Error) -> CfiError {
    move |error| match error.kind() {
        io::ErrorKind::PermissionDenied => LoadError::Privilege(action.to_string()).into(),
        _ => CfiError::System { action: action.to_string(), error },
    }
}
