//! The kernel that an object is read for.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kopsc_btf::Btf;
use kopsc_platform::Arch;

/// What linking and verifying may ask of a kernel. Most objects ask nothing, so each answer should
/// be worked out on first use. `None` means that it is not known.
pub trait Kernel: Debug + Send + Sync {
    /// Its BTF.
    fn types(&self) -> Option<&Btf>;

    /// The text of its `.config`.
    fn config(&self) -> Option<&str> {
        None
    }

    /// Its version, as `KERNEL_VERSION` encodes it.
    fn version(&self) -> Option<u32> {
        None
    }

    /// Its architecture.
    fn arch(&self) -> Option<Arch> {
        Arch::of_kernel(self.types()?)
    }
}

/// A kernel of which only the types are known.
impl Kernel for Btf {
    fn types(&self) -> Option<&Btf> {
        Some(self)
    }
}

/// An object's tie to its kernel. By default there is none.
#[derive(Clone, Debug, Default)]
pub struct KernelLink {
    kernel: Option<Arc<dyn Kernel>>,
    lacked_types: Arc<AtomicBool>,
    was_asked: Arc<AtomicBool>,
}

impl KernelLink {
    /// A tie to this kernel, for one object.
    pub fn new(kernel: Arc<dyn Kernel>) -> Self {
        Self { kernel: Some(kernel), ..Self::default() }
    }

    /// Whether the kernel's types were asked for, and were not at hand.
    pub fn lacked_types(&self) -> bool {
        self.lacked_types.load(Ordering::Relaxed)
    }

    /// Whether the kernel's types or its settings were asked for.
    pub fn was_asked(&self) -> bool {
        self.was_asked.load(Ordering::Relaxed)
    }

    fn ask(&self) -> Option<&dyn Kernel> {
        self.was_asked.store(true, Ordering::Relaxed);
        self.kernel.as_deref()
    }
}

impl Kernel for KernelLink {
    fn types(&self) -> Option<&Btf> {
        let types = self.ask().and_then(|kernel| kernel.types());
        if types.is_none() {
            self.lacked_types.store(true, Ordering::Relaxed);
        }
        types
    }

    fn config(&self) -> Option<&str> {
        self.ask()?.config()
    }

    fn version(&self) -> Option<u32> {
        self.ask()?.version()
    }

    fn arch(&self) -> Option<Arch> {
        self.kernel.as_ref()?.arch()
    }
}
