//! Why a module cannot be loaded or unloaded.

use std::io;
use std::path::PathBuf;

use kopsc_elf::NotAModule;
use kopsc_platform::Arch;

use crate::kernel::KernelError;

/// Why a module cannot be loaded, listed or unloaded.
#[derive(Debug, thiserror::Error)]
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
