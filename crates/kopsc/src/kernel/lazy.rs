//! The kernel that the user named, or the running one, read only as far as objects need it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use kopsc_btf::Btf;
use kopsc_elf::Kernel;
use kopsc_platform::Arch;

use super::{
    KernelError, Problem, RUNNING_BTF, Target, at, config, file, find_image, headers, image,
    target_with, types,
};

/// A kernel whose files are each read once, on first use. After using it, ask for its
/// [`failure`](Self::failure).
#[derive(Debug, Default)]
pub struct LazyKernel {
    image: Option<PathBuf>,
    btf: Option<PathBuf>,
    is_for_modules: bool,
    /// The architecture that the user asked for.
    arch: Option<Arch>,
    arch_of_files: OnceLock<Option<Arch>>,
    types: OnceLock<Result<Option<Btf>, KernelError>>,
    config: OnceLock<Option<String>>,
    target: OnceLock<Result<Target, KernelError>>,
}

impl LazyKernel {
    /// The kernel under the folder `root`, with the types in the file `btf`. Each may be left out,
    /// and with neither it is the running kernel.
    pub fn new(root: Option<&Path>, btf: Option<&Path>) -> Result<Self, KernelError> {
        let image = root.map(|root| at(root, find_image)).transpose()?;
        let kernel = Self { image, btf: btf.map(Into::into), ..Self::default() };
        if let Some(path) = btf.filter(|path| !types::looks_whole(path)) {
            let types = at(path, types::read)?;
            return Ok(Self { types: Ok(Some(types)).into(), ..kernel });
        }
        Ok(kernel)
    }

    /// Makes it the kernel of [`target`](Self::target), which is the running one only if a module
    /// can be written for that.
    pub fn for_modules(self) -> Self {
        Self { is_for_modules: true, ..self }
    }

    /// Makes it a kernel for `arch`, if that is given. One that the user named must be so already.
    pub fn for_arch(self, arch: Option<Arch>) -> Result<Self, KernelError> {
        let named = |path: &PathBuf| at(path, |path| Ok(image::arch(&file::read(path)?)));
        match (self.image.as_ref().map(named).transpose()?.flatten(), arch) {
            (Some(kernel), Some(asked)) if kernel != asked => {
                let problem = Problem::OtherArch { kernel, asked };
                Err(KernelError { path: self.image.unwrap_or_default(), problem })
            }
            (kernel, _) => Ok(Self { arch: arch.or(kernel), ..self }),
        }
    }

    /// The architecture that [`for_arch`](Self::for_arch) has settled on, or else this machine's.
    pub fn arch(&self) -> Arch {
        self.arch.or(Arch::HOST).unwrap_or_default()
    }

    /// The files that the user named: its image, and its BTF.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.image.iter().chain(&self.btf).map(PathBuf::as_path)
    }

    /// The folder that has its `boot`, `lib` and `usr`.
    pub fn root(&self) -> PathBuf {
        let boot = self.image.as_deref().and_then(Path::parent);
        boot.filter(|boot| boot.ends_with("boot")).map_or("/".into(), |boot| boot.join(".."))
    }

    /// What a module must know of it.
    pub fn target(&self) -> Result<&Target, &KernelError> {
        let layouts = self.btf.as_deref().and_then(|path| Some((path, self.types()?)));
        self.failure().map_or(Ok(()), Err)?;
        self.target.get_or_init(|| target_with(self.arch, self.image.as_deref(), layouts)).as_ref()
    }

    /// Why a file that the user named could not be read when it was needed. Whatever was made of
    /// an object since then is void.
    pub fn failure(&self) -> Option<&KernelError> {
        self.types.get()?.as_ref().err()
    }

    fn is_running(&self) -> bool {
        let is_default = self.image.is_none() && self.btf.is_none();
        is_default
            && (!self.is_for_modules || self.target().is_ok_and(|target| !target.is_built_in))
    }

    fn read_types(&self) -> Result<Option<Btf>, KernelError> {
        match (&self.btf, &self.image) {
            (Some(path), _) => at(path, types::read).map(Some),
            (None, Some(image)) => at(image, types_of_image),
            (None, None) if self.is_running() => Ok(types::read(RUNNING_BTF.as_ref()).ok()),
            (None, None) => Ok(None),
        }
    }
}

fn types_of_image(image: &Path) -> Result<Option<Btf>, Problem> {
    match headers::types_for(image).map_or_else(|| types::read(image), Ok) {
        Err(Problem::NoTypes) => Ok(None),
        types => types.map(Some),
    }
}

impl Kernel for LazyKernel {
    fn types(&self) -> Option<&Btf> {
        self.types.get_or_init(|| self.read_types()).as_ref().ok()?.as_ref()
    }

    fn config(&self) -> Option<&str> {
        let read = || match &self.image {
            Some(image) => config::beside(image),
            None => self.is_running().then(config::running)?,
        };
        self.config.get_or_init(read).as_deref()
    }

    fn arch(&self) -> Option<Arch> {
        let of_files = || match (&self.image, &self.btf) {
            (Some(path), _) => image::arch(&file::read(path).ok()?),
            (None, Some(_)) => Arch::of_kernel(self.types()?),
            (None, None) => None,
        };
        self.arch.or_else(|| *self.arch_of_files.get_or_init(of_files))
    }

    fn version(&self) -> Option<u32> {
        if self.is_running() {
            config::running_version()
        } else {
            config::version_in(self.config()?)
        }
    }
}
