//! A guest's root file system, in the `newc` format of cpio that Linux unpacks at boot.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_000;

#[derive(Default)]
pub struct Initramfs {
    bytes: Vec<u8>,
    paths: BTreeSet<PathBuf>,
}

impl Initramfs {
    fn entry(&mut self, path: &Path, mode: u32, data: &[u8]) {
        let name = path.as_os_str().as_bytes();
        let (inode, mode) = (self.paths.len(), mode as usize);
        self.bytes.extend(b"070701");
        for field in [inode, mode, 0, 0, 1, 0, data.len(), 0, 0, 0, 0, name.len() + 1, 0] {
            self.bytes.extend(format!("{field:08x}").bytes());
        }
        for part in [&[name, b"\0"].concat(), data] {
            self.bytes.extend(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.paths.contains(path)
    }

    /// Adds a folder, and those above it.
    pub fn folder(&mut self, path: &Path) {
        if let Some(parent) = path.parent().filter(|_| self.paths.insert(path.into())) {
            self.folder(parent);
            self.entry(path, FOLDER, &[]);
        }
    }

    pub fn write(&mut self, path: impl AsRef<Path>, permissions: u32, data: &[u8]) -> Result<()> {
        let path = path.as_ref();
        ensure!(self.paths.insert(path.into()), "two files would be {}", path.display());
        ensure!(u32::try_from(data.len()).is_ok(), "{} has 4 GiB or more", path.display());
        self.folder(path.parent().unwrap_or(path));
        self.entry(path, FILE | permissions, data);
        Ok(())
    }

    pub fn copy(&mut self, source: &Path, path: impl AsRef<Path>) -> Result<()> {
        let data = fs::read(source).with_context(|| source.display().to_string())?;
        self.write(path, fs::metadata(source)?.mode() & 0o777, &data)
    }

    /// Copies a program, and the shared libraries that it needs.
    pub fn install(&mut self, program: &Path, path: impl AsRef<Path>) -> Result<()> {
        self.copy(program, path)?;
        // For a static program ldd fails, and lists nothing.
        let listing = Command::new("ldd").arg(program).output().context("cannot run ldd")?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        for library in listing.split_whitespace().filter(|word| word.starts_with('/')) {
            if !self.has(Path::new(library)) {
                self.copy(Path::new(library), library)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.entry(Path::new("TRAILER!!!"), 0, &[]);
        self.bytes
    }
}
