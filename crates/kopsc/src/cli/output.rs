//! Writes an output file whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::Context;

use super::interrupt;

/// Whether a path stands for standard output.
pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Whether two paths lead to one file.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// A file is replaced in one step, behind any link to it. A device or a pipe is written to.
pub fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let name = if is_stdout(path) { Path::new("to standard output") } else { path };
    put(path, bytes).with_context(|| format!("cannot write {}", name.display()))
}

fn put(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if is_stdout(path) {
        let mut out = io::stdout().lock();
        return out.write_all(bytes).and_then(|()| out.flush());
    }
    let old = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        found => Some(found?),
    };
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(path, bytes);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let permissions = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let folder = path.parent().unwrap_or(&path);
    interrupt::held_off(|| {
        let create = |draft: &Path| {
            File::options().write(true).create_new(true).mode(permissions.mode()).open(draft)
        };
        // Unlike `tempfile_in`, this leaves the draft's name out of an error.
        let mut file = tempfile::Builder::new().prefix(".kopsc").make_in(folder, create)?;
        file.as_file_mut().write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(|failure| failure.error)
    })
}
