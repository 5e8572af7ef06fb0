//! The test kernels: Debian's current 6.12 and 6.1 cloud kernels, unpacked and never installed.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use kopsc::{Arch, Linux};

use crate::apt::{self, Apt};
use crate::host;

#[derive(Debug, clap::Args)]
#[group(id = "kernel")]
pub struct Args {
    /// The kernel's architecture: x86_64 or aarch64
    #[arg(long, default_value = "x86_64")]
    pub arch: Arch,

    /// The kernel's release. Only 6.12 takes the loader
    #[arg(long, value_name = "VERSION", default_value = "6.12")]
    pub linux: Linux,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    println!("{}", Kernel::get(args)?.root.display());
    Ok(ExitCode::SUCCESS)
}

/// An unpacked kernel, with its headers.
pub struct Kernel {
    /// The folder with `boot/`, `lib/modules/` and `usr/src/`.
    pub root: PathBuf,
    pub release: String,
    pub arch: Arch,
}

impl Kernel {
    /// Downloads the kernel unless it is there already.
    pub fn get(args: &Args) -> Result<Self> {
        let series = if args.linux == Linux::V6_1 { "-6.1" } else { "" };
        let root = host::target_dir().join(format!("kernel/{}{series}", args.arch));
        host::make_once(&root, |draft| download(draft, args))?;
        let module_folder = fs::read_dir(root.join("lib/modules"))?.next();
        let release = module_folder.context("the kernel has no modules")??.file_name();
        Ok(Self { root, release: release.to_string_lossy().into(), arch: args.arch })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    pub fn config(&self) -> PathBuf {
        self.root.join(format!("boot/config-{}", self.release))
    }

    /// One of its own modules, such as `drivers/net/veth`.
    pub fn module(&self, path: &str) -> PathBuf {
        let plain = self.root.join(format!("lib/modules/{}/kernel/{path}.ko", self.release));
        if plain.exists() { plain } else { plain.with_extension("ko.xz") }
    }

    /// Builds `kops.ko`.
    pub fn loader(&self) -> Result<PathBuf> {
        self.build_module(&host::workspace().join("loader"), "kops")
    }

    /// Builds the module in a folder, once for each state of its sources.
    pub fn build_module(&self, folder: &Path, name: &str) -> Result<PathBuf> {
        let sources = module_sources(folder)?;
        let mut hasher = DefaultHasher::new();
        for source in &sources {
            fs::read(source).with_context(|| source.display().to_string())?.hash(&mut hasher);
        }
        let folder = self.root.join(format!("loader/{:016x}", hasher.finish()));
        host::make_once(&folder, |draft| {
            for source in &sources {
                fs::copy(source, draft.join(source.file_name().unwrap_or_default()))?;
            }
            let headers = self.root.join(format!("usr/src/linux-headers-{}", self.release));
            let mut make = Command::new(host::program("make", "make")?);
            make.env_remove("MAKEFLAGS").arg("-C").arg(headers);
            host::output(make.arg(format!("M={}", draft.display())).arg("modules")).map(drop)
        })?;
        Ok(folder.join(format!("{name}.ko")))
    }
}

/// Without what a build in that folder has left there.
fn module_sources(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name == "Kbuild" || matches!(name.split_once('.'), Some((_, "c" | "h"))) {
            sources.push(path);
        }
    }
    sources.sort();
    Ok(sources)
}

fn current_release(apt: &Apt, metapackage: &str) -> Result<String> {
    let unknown = || format!("apt does not know {metapackage}; on Debian 12, run `apt-get update`");
    let packages = apt.dependencies(metapackage).with_context(unknown)?;
    let release = packages.iter().find_map(|package| package.strip_prefix("linux-image-"));
    release.map(String::from).with_context(unknown)
}

fn download(root: &Path, &Args { arch, linux }: &Args) -> Result<()> {
    let (apt, flavour) = (Apt::new(arch)?, format!("-cloud-{}", apt::arch_name(arch)));
    // This package depends on the current point release.
    let series = if linux == Linux::V6_1 { String::new() } else { format!("-{linux}") };
    let release = current_release(&apt, &format!("linux-image{series}{flavour}"))?;
    ensure!(release.starts_with(&format!("{linux}.")), "apt offers Linux {release}, not {linux}");
    let version = release.strip_suffix(&flavour).context("the kernel is of another flavour")?;
    eprintln!("downloading Linux {release}");
    let common = format!("linux-headers-{version}-common");
    let headers = format!("linux-headers-{release}");
    apt.unpack(&[format!("linux-image-{release}"), headers.clone(), common.clone()], root)?;
    // These tools run on this machine.
    let kbuild = if linux == Linux::V6_1 { "6.1" } else { version };
    Apt::HOST.unpack(&[format!("linux-kbuild-{kbuild}")], root)?;
    // Debian's own file names the common headers by the path that installing would give them.
    let makefile = root.join("usr/src").join(headers).join("Makefile");
    Ok(fs::write(makefile, format!("include $(abspath ../{common})/Makefile\n"))?)
}
