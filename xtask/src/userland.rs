//! Where a guest's programs and their libraries come from: this machine, or else Debian's packages
//! for the guest's architecture.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use goblin::elf::Elf;
use kopsc::Arch;

use crate::apt::Apt;
use crate::host;
use crate::initramfs::Initramfs;

/// Each program of the guest, its Debian package, and its place. busybox's own shell would prefer
/// busybox's `ip` and `tc`, which know nothing of BPF.
const PROGRAMS: [(&str, &str, &str); 5] = [
    ("busybox", "busybox-static", "/bin/busybox"),
    ("dash", "dash", "/bin/sh"),
    ("bpftool", "bpftool", "/usr/local/bin/bpftool"),
    ("ip", "iproute2", "/usr/local/bin/ip"),
    ("tc", "iproute2", "/usr/local/bin/tc"),
];
const PROGRAM_FOLDERS: [&str; 4] = ["bin", "sbin", "usr/bin", "usr/sbin"];

pub enum Userland {
    Host,
    Unpacked { arch: Arch, root: PathBuf },
}

impl Userland {
    /// Downloads the packages unless they are there already.
    pub fn get(arch: Arch) -> Result<Self> {
        if Arch::HOST == Some(arch) {
            return Ok(Self::Host);
        }
        let root = host::target_dir().join(format!("kernel/{arch}-userland"));
        host::make_once(&root, |draft| {
            eprintln!("downloading a guest's programs for {arch}");
            let apt = Apt::new(arch)?;
            apt.unpack(&apt.with_libraries(&PROGRAMS.map(|program| program.1))?, draft)
        })?;
        Ok(Self::Unpacked { arch, root })
    }

    /// Adds the programs that every guest has.
    pub fn install_basics(&self, guest: &mut Initramfs) -> Result<()> {
        for (name, package, path) in PROGRAMS {
            let program = match self {
                Self::Host => host::program(name, package)?,
                Self::Unpacked { root, .. } => find(root, &PROGRAM_FOLDERS, name)?,
            };
            self.install(guest, &program, path)?;
        }
        Ok(())
    }

    /// Adds the `kopsc` command, as it is now.
    pub fn install_kopsc(&self, guest: &mut Initramfs) -> Result<()> {
        let kopsc = match *self {
            Self::Host => host::build_kopsc()?,
            Self::Unpacked { arch, .. } => kopsc_runner::cross::build("kopsc", arch)?,
        };
        let folder = tempfile::tempdir()?;
        let stripped = folder.path().join("kopsc");
        host::copy_stripped(&kopsc, &stripped)?;
        self.install(guest, &stripped, "/usr/local/bin/kopsc")
    }

    /// Builds a C program for the guest. It may use libbpf, which `ip` needs as well.
    pub fn build_tool(&self, source: &Path, output: &Path) -> Result<()> {
        let mut clang = Command::new(host::program("clang-19", "clang-19")?);
        clang.args(["-O2", "-Wall", "-Wextra", "-Werror"]).arg(source).arg("-o").arg(output);
        for folder in ["loader", "include"] {
            clang.arg("-I").arg(host::workspace().join(folder));
        }
        if let Self::Unpacked { arch, root } = self {
            clang.arg(format!("--target={arch}-linux-gnu"));
            clang.args(["-idirafter", "/usr/include", "-Wl,--allow-shlib-undefined"]);
            clang.arg(find(root, &library_folders(*arch), "libbpf.so.1")?);
        } else {
            clang.arg("-lbpf");
        }
        host::output(&mut clang).map(drop)
    }

    /// Copies a program, and the shared libraries that it needs.
    pub fn install(&self, guest: &mut Initramfs, program: &Path, path: &str) -> Result<()> {
        let Self::Unpacked { arch, root } = self else { return guest.install(program, path) };
        guest.copy(program, path)?;
        let bytes = fs::read(program)?;
        // The dynamic linker is one of the C library's libraries, and is looked for in `/lib`.
        for name in Elf::parse(&bytes).with_context(|| program.display().to_string())?.libraries {
            let path = format!("/lib/{name}");
            if !guest.has(path.as_ref()) {
                self.install(guest, &find(root, &library_folders(*arch), name)?, &path)?;
            }
        }
        Ok(())
    }
}

fn library_folders(arch: Arch) -> [String; 2] {
    ["lib", "usr/lib"].map(|folder| format!("{folder}/{arch}-linux-gnu"))
}

fn find(root: &Path, folders: &[impl AsRef<Path>], name: &str) -> Result<PathBuf> {
    let mut places = folders.iter().map(|folder| root.join(folder).join(name));
    let missing = || format!("{} has no `{name}`; delete it to get a new one", root.display());
    places.find(|place| place.is_file()).with_context(missing)
}
