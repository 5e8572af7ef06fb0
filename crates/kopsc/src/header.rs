//! The C headers, which the binary carries.

use std::path::Path;
use std::{fs, io};

use tempfile::TempDir;

/// The folder that debug information and messages give for them. It does not exist.
pub(crate) const FOLDER: &str = "/kopsc/include";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../include/", $name)))),*] };
}

#[rustfmt::skip]
const FILES: [(&str, &str); 7] = files![
    "kflex.h", "kflex_user.h", "kflex_common.h", "kflex_lock.h", "kflex_alloc.h", "kops_seccomp.h",
    "kops_cfi.h"
];

/// A C header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Header {
    /// `kflex.h`, for eBPF programs.
    Program,
    /// `kflex_user.h`, for processes that share a heap.
    User,
    /// `kops_seccomp.h`, for system-call filters.
    Seccomp,
    /// `kops_cfi.h`, for control-flow policies.
    Cfi,
}

impl Header {
    /// Its text, with the files that it includes from kopsc in place.
    pub fn text(self) -> String {
        let name = match self {
            Self::Program => "kflex.h",
            Self::User => "kflex_user.h",
            Self::Seccomp => "kops_seccomp.h",
            Self::Cfi => "kops_cfi.h",
        };
        expand(file(name).unwrap_or_default())
    }
}

fn file(name: &str) -> Option<&'static str> {
    FILES.iter().find(|file| file.0 == name).map(|file| file.1)
}

fn expand(text: &str) -> String {
    let included = |line: &str| file(line.strip_prefix("#include \"")?.strip_suffix("\"\n")?);
    text.split_inclusive('\n').map(|line| included(line).map_or(line.into(), expand)).collect()
}

/// The text of a file in [`FOLDER`].
pub(crate) fn at_path(path: &Path) -> Option<&'static str> {
    file(path.strip_prefix(FOLDER).ok()?.to_str()?)
}

/// A temporary folder with all the files, for a compiler's include path.
pub(crate) fn write_out() -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("kopsc-include-").tempdir()?;
    FILES.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
    Ok(folder)
}
