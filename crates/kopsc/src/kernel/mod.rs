//! Finds the kernel that objects are checked against, and that a module is written for.

mod branches;
mod config;
mod file;
mod flat;
mod headers;
mod image;
mod lazy;
mod types;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use kopsc_btf::Btf;
use kopsc_platform::{Arch, Layouts, Profile, Unserved};

pub(crate) use self::branches::{Branch, ModuleFile, THUNK_PREFIX, Text, X86_REGISTERS, branches};
pub use self::lazy::LazyKernel;

/// The most that a kernel's image, unpacked or not, or its BTF may have.
pub const MAX_KERNEL_BYTES: u64 = 1 << 30;

/// Where the running kernel shows its types.
pub const RUNNING_BTF: &str = "/sys/kernel/btf/vmlinux";

/// The kernel to compile for.
#[derive(Clone, Debug)]
pub struct Target {
    /// What a module must know of it.
    pub profile: Profile,
    /// One line for the user, if it is not quite the kernel that they would expect.
    pub note: Option<String>,
    /// Whether the built-in profile stands in for the running kernel.
    pub is_built_in: bool,
}

/// A kernel cannot be the target.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", .path.display())]
pub struct KernelError {
    /// The file or folder at fault.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: Problem,
}

/// What is wrong with a kernel's file or folder.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Problem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it has more than {} MiB", MAX_KERNEL_BYTES >> 20)]
    TooLarge,
    #[error("expected a folder with a kernel image at boot/vmlinuz-RELEASE")]
    NoImage,
    #[error("it holds several kernels ({}); name the image of one instead", .0.join(", "))]
    SeveralImages(Vec<String>),
    #[error("this is not an image of Linux for x86-64 or ARM64")]
    NotAKernel,
    #[error("this kernel is for {kernel}, and `--target` asks for {asked}")]
    OtherArch { kernel: Arch, asked: Arch },
    #[error("it is compressed in a way that is not supported; gzip, xz, lz4 and zstd are")]
    Compression,
    #[error("it cannot be unpacked: {0}")]
    Damaged(String),
    #[error("it has no `.BTF` section; a kernel has one with CONFIG_DEBUG_INFO_BTF")]
    NoTypes,
    #[error("no table of exports was found in it; a kernel has one with CONFIG_MODULES")]
    NoExports,
    #[error("it has no `.retpoline_sites`; a kernel has them with CONFIG_MITIGATION_RETPOLINE")]
    NoSites,
    #[error("an entry of its `.retpoline_sites` leads to no branch through a thunk")]
    StraySite,
    #[error("this is not a module of Linux for x86-64 or ARM64")]
    NotAModule,
    #[error("this is not the build that is running")]
    OtherBuild,
    #[error("its BTF cannot be read: {0}")]
    Btf(#[from] kopsc_btf::Error),
    #[error("no module can be written for this kernel: {0}")]
    Unserved(#[from] Unserved),
}

fn at<T>(path: &Path, read: impl FnOnce(&Path) -> Result<T, Problem>) -> Result<T, KernelError> {
    read(path).map_err(|problem| KernelError { path: path.into(), problem })
}

/// The kernel under the root `kernel`, or else the running one, or else the built-in one.
/// `btf` replaces its layouts.
pub fn target(kernel: Option<&Path>, btf: Option<&Path>) -> Result<Target, KernelError> {
    let types = btf.map(|path| at(path, types::read)).transpose()?;
    target_with(None, kernel, btf.zip(types.as_ref()))
}

/// Without a `kernel`, `arch` picks between the running one and those that are built in.
fn target_with(
    arch: Option<Arch>,
    kernel: Option<&Path>,
    btf: Option<(&Path, &Btf)>,
) -> Result<Target, KernelError> {
    let layouts = btf.map(|(path, btf)| at(path, |_| layouts_in(btf))).transpose()?;
    let (mut profile, mut note) = match kernel {
        Some(root) => (profile(root)?, None),
        None => running_or_built_in(arch.or(Arch::HOST).unwrap_or_default()),
    };
    let is_built_in = note.is_some();
    if let Some(layouts) = layouts {
        profile.layouts = layouts;
        let rest = note.unwrap_or_else(|| format!("compiling for Linux {}", profile.release));
        note = Some(format!("{rest}; only types and the layouts of contexts come from --btf"));
    }
    Ok(Target { profile, note, is_built_in })
}

fn running_or_built_in(arch: Arch) -> (Profile, Option<String>) {
    match running(arch) {
        Ok(profile) => (profile, None),
        Err(reason) => {
            let profile = Profile::built_in(arch);
            let release = &profile.release;
            let note = format!("{reason}; compiling for Debian's Linux {release} (see --kernel)");
            (profile, Some(note))
        }
    }
}

/// What `uname -r` prints.
pub fn running_release() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/osrelease")?.trim_end().into())
}

fn running(arch: Arch) -> Result<Profile, String> {
    if Arch::HOST != Some(arch) {
        return Err(format!("the running kernel is not for {arch}"));
    }
    if !Path::new("/proc/modules").exists() {
        return Err("the running kernel takes no modules".into());
    }
    let unusable =
        |error: &dyn std::fmt::Display| format!("cannot use the running kernel: {error}");
    let release = running_release().map_err(|error| unusable(&error))?;
    Profile::check_release(&release).map_err(|error| unusable(&error))?;
    let image = installed_image(&release).map_err(|error| unusable(&error))?;
    profile(&image).map_err(|error| unusable(&error))
}

/// Where the image of a release is installed.
pub(crate) fn installed_image(release: &str) -> Result<PathBuf, String> {
    let places = [format!("/boot/vmlinuz-{release}"), format!("/lib/modules/{release}/vmlinuz")];
    let image = places.iter().map(PathBuf::from).find(|place| place.exists());
    image.ok_or_else(|| format!("{} is missing", places[0]))
}

/// Reads the only kernel under a root folder, or a kernel's image.
pub fn profile(root: &Path) -> Result<Profile, KernelError> {
    at(&at(root, find_image)?, |path| image::profile(&image::unpack(file::read(path)?)?))
}

/// The same kernel's ELF file or flat image, which any function here takes in the place of a
/// compressed one.
pub fn unpack(root: &Path) -> Result<Vec<u8>, KernelError> {
    at(&at(root, find_image)?, |path| Ok(image::unpack(file::read(path)?)?.into()))
}

/// Reads layouts from a file of BTF, or from a kernel's image.
pub fn layouts(path: &Path) -> Result<Layouts, KernelError> {
    at(path, |path| layouts_in(&types::read(path)?))
}

fn layouts_in(btf: &Btf) -> Result<Layouts, Problem> {
    Ok(Layouts::from_btf(btf).map_err(Unserved::from)?)
}

fn find_image(root: &Path) -> Result<PathBuf, Problem> {
    if !fs::metadata(root)?.is_dir() {
        return Ok(root.into());
    }
    let boot = root.join("boot");
    let entries = fs::read_dir(&boot).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Problem::NoImage,
        _ => error.into(),
    })?;
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut images: Vec<String> = names.filter(|name| name.starts_with("vmlinuz-")).collect();
    images.sort();
    match images.as_slice() {
        [] => Err(Problem::NoImage),
        [image] => Ok(boot.join(image)),
        _ => Err(Problem::SeveralImages(images)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(files: &[(&str, &[u8])]) -> String {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("boot")).unwrap();
        for (name, bytes) in files {
            fs::write(root.path().join("boot").join(name), bytes).unwrap();
        }
        target(Some(root.path()), None).unwrap_err().problem.to_string()
    }

    #[test]
    fn a_root_must_hold_one_real_kernel() {
        assert!(refusal(&[]).starts_with("expected a folder with a kernel image"));
        assert!(
            refusal(&[("vmlinuz-1", b""), ("vmlinuz-2", b"")]).contains("vmlinuz-1, vmlinuz-2")
        );
        for bytes in [&b""[..], b"\x7fELF", &[0xff; 4096]] {
            assert_eq!(refusal(&[("vmlinuz-1", bytes)]), Problem::NotAKernel.to_string());
        }
    }
}
