//! Why a module cannot be loaded or unloaded.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use kopsc_elf::NotAModule;
use kopsc_platform::Arch;

use super::TIME_LIMITS;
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
    #[error("the module is for {0}, and this machine is {host}", host = std::env::consts::ARCH)]
    OtherArch(Arch),
    #[error("the loader is not in the kernel; insert kops.ko first")]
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
        "the module was compiled for Linux {built_for}, and this kernel ({running}) refuses it; compile it for this one, or see dmesg"
    )]
    OtherKernel { built_for: String, running: String },
    #[error("this kernel takes only signed modules")]
    Unsigned,
    #[error("the loader does not know the version of the module's table")]
    TableVersion,
    #[error(
        "a module named `{0}` is in the kernel already; unload it, or compile to another file name"
    )]
    NameTaken(String),
    #[error("a map differs from the one that the programs were verified with")]
    MapMismatch,
    #[error("this kernel has no function for a helper or a map operation that the code calls")]
    NoFunction,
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
    #[error(
        "the program `{name}` (id {id}) is still attached, or held by a link, a map, another pin or a process; detach it first"
    )]
    InUse { name: String, id: u32 },
    #[error(
        "the pins of `{0}` are gone, but something still holds the module; unload it again later"
    )]
    Held(String),
    #[error("{error}; and undoing the load failed too: {cleanup}")]
    Cleanup { error: Box<Self>, cleanup: Box<Self> },
}

impl LoadError {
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
