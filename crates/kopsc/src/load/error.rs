//! Why a module cannot be loaded or unloaded.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use kopsc_elf::{GlobalError, NotAModule};
use kopsc_platform::Arch;

use super::{AttachError, ReplaceError, TIME_LIMITS};
use crate::kernel::KernelError;

/// Why a module cannot be loaded, listed or unloaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum LoadError {
    #[error(transparent)]
    File(#[from] NotAModule),
    #[error(transparent)]
    Kernel(#[from] KernelError),
    #[error(transparent)]
    Global(#[from] GlobalError),
    #[error(transparent)]
    Attach(#[from] AttachError),
    #[error(transparent)]
    Replace(#[from] ReplaceError),
    #[error("the module is for {0}, and this machine is {host}", host = std::env::consts::ARCH)]
    OtherArch(Arch),
    #[error(
        "the loader is not in the kernel; run `modprobe kops`, or ask `kopsc doctor` how to get it"
    )]
    NoLoader,
    #[error("cannot {0}: it takes root, or CAP_SYS_MODULE and CAP_SYS_ADMIN")]
    Privilege(String),
    #[error("cannot {action}: {error}")]
    System { action: String, error: io::Error },
    #[error(
        "the code needs the CPU feature `{0}`, which this machine lacks; compile it with another --cpu"
    )]
    CpuFeature(String),
    #[error(
        "the module was compiled for a kernel that keeps `{0}` elsewhere; compile it for this one"
    )]
    Layout(String),
    #[error(
        "the code rests on the types of a build of Linux {0}, and this kernel has others; compile it for this one"
    )]
    OtherTypes(String),
    #[error("the module was compiled for a kernel with another `{0}`; compile it for this one")]
    OtherSetting(String),
    #[error("the module has no program `{0}`")]
    NoProgram(String),
    #[error("the module has no map `{0}`")]
    NoMap(String),
    #[error(
        "`{program}` has the section `{section}`, and no stub can stand for such a program; leave it out with --program"
    )]
    Unserved { program: String, section: String },
    #[error(
        "the section `{section}` of `{program}` names no target; compile it with `--type {section}={section}/TARGET`, or leave it out with --program"
    )]
    Untargeted { program: String, section: String },
    #[error(
        "neither this kernel nor one of its loaded modules has the {what} that `{program}` needs; load that module, or choose other programs with --program"
    )]
    Lacking { program: String, what: String },
    #[error("the kernel hides the address of `{0}`; see kernel.kptr_restrict")]
    HiddenAddress(String),
    #[error("the kernel has several symbols named `{0}`")]
    Ambiguous(String),
    #[error(
        "`{0}` is a constant that the code was verified and compiled with; give -G when you compile"
    )]
    Folded(String),
    #[error("nothing is pinned at {}", .0.display())]
    NoPin(PathBuf),
    #[error("the map at {} cannot serve as `{map}`: {why}", pin.display())]
    Unfit { map: String, pin: PathBuf, why: String },
    #[error("the old module's `{map}` cannot be kept: {why}; `--renew {map}` starts it afresh")]
    NotKept { map: String, why: String },
    #[error("no completely loaded module has its pins in {}, so there is none to replace", .0.display())]
    NoPredecessor(PathBuf),
    #[error("an interrupted replacement has left the programs of two modules in use in {}; detach and unload both", .0.display())]
    Interrupted(PathBuf),
    #[error(
        "the module is signed, so it cannot be renamed to lie beside the `{0}` that it replaces; compile it to another file name, and sign that"
    )]
    SignedTwin(String),
    #[error("the new module is in place, but the old one stays: {0}")]
    PredecessorStays(Box<Self>),
    #[error(
        "`{program}` cannot be replaced while a timer or a work item has its callback; unload the module instead. Other suspects: {suspects}"
    )]
    TimersStay { program: String, suspects: String },
    #[error(
        "the module was compiled for Linux {built_for}, and this kernel ({running}) refuses it; compile it for this one, or see dmesg"
    )]
    OtherKernel { built_for: String, running: String },
    #[error(
        "this kernel takes only modules that are signed by a key that it trusts; see --sign-key"
    )]
    Unsigned,
    #[error("the loader does not know the version of the module's table")]
    TableVersion,
    #[error(
        "a module named `{0}` is in the kernel already; unload it, or compile to another file name"
    )]
    NameTaken(String),
    #[error(
        "the map `{0}` differs from the one that the programs were verified with, in its shape, its special fields or the maps in it"
    )]
    MapMismatch(String),
    #[error("this kernel does not give {0}")]
    Unbound(String),
    #[error(
        "the time limit is {0:?}, and a kernel takes from {least:?} to {most:?}",
        least = TIME_LIMITS.start(),
        most = TIME_LIMITS.end()
    )]
    TimeLimit(Duration),
    #[error("the heap's reserve is {0} bytes, and no heap in a kernel has more than 4 GiB")]
    Reserve(u64),
    #[error(
        "the machine or this memory cgroup has too little memory for the heap's variables and its reserve; see --heap-reserve"
    )]
    NoMemory,
    #[error("a heap needs a kernel with kprobes and pages of 4 KiB")]
    NoHeaps,
    #[error("this kernel's arenas differ from those that the loader knows")]
    OtherArenas,
    #[error(
        "the kernel's clock stands still while interrupts are off, so it cannot end a run; choose another clocksource than jiffies"
    )]
    NoClock,
    #[error("{} is not in a BPF file system; one is usually mounted at /sys/fs/bpf", .0.display())]
    NotBpffs(PathBuf),
    #[error("{} is not UTF-8", .0.display())]
    NotText(PathBuf),
    #[error("{} exists already", .0.display())]
    PinTaken(PathBuf),
    #[error("two of the module's programs and maps would both be pinned at {}", .0.display())]
    PinTwice(PathBuf),
    #[error("no module named `{0}` is loaded; `kopsc status` lists those that are")]
    NotLoaded(String),
    #[error("the program `{program}` is still attached or held ({by}); detach it first")]
    InUse { program: String, by: String },
    #[error(
        "the program `{program}` is still held, though the timers are gone from every map that only this module had pinned; close and unpin its other maps with timers. Other suspects: {suspects}"
    )]
    Timers { program: String, suspects: String },
    #[error(
        "the pins of `{0}` are gone, but something still holds the module; unload it again later"
    )]
    Held(String),
    #[error("{error}; and undoing the load failed too: {cleanup}")]
    Cleanup { error: Box<Self>, cleanup: Box<Self> },
}

impl LoadError {
    /// This error, with any that came of undoing what led to it.
    pub(super) fn after_undoing(self, undone: Result<(), Self>) -> Self {
        match undone {
            Ok(()) => self,
            Err(cleanup) => Self::Cleanup { error: self.into(), cleanup: cleanup.into() },
        }
    }

    pub(super) fn system(action: impl Into<String>, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM) => Self::Privilege(action.into()),
            _ => Self::System { action: action.into(), error },
        }
    }
}

/// Says what a failed system call was meant to do.
pub(super) trait Doing<T> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T, LoadError>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T, LoadError> {
        self.map_err(|error| LoadError::system(action.to_string(), error))
    }
}
