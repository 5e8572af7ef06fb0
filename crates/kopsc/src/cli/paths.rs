//! Names a file in the same way however it was given, and on every machine.

use std::path::{Component, Path, PathBuf};

/// The absolute path with no `.` or `..`. Links are kept, since build systems make trees of them.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            part => tidy.push(part),
        }
    }
    tidy
}

/// The way from the folder `root` down to `path`, if there is one.
pub fn within(root: &Path, path: &Path) -> Option<PathBuf> {
    let below = |root: PathBuf, path: PathBuf| Some(path.strip_prefix(root).ok()?.to_owned());
    below(tidy(root), tidy(path))
        .or_else(|| below(root.canonicalize().ok()?, path.canonicalize().ok()?))
}

/// `path` from `root` if it lies there. Otherwise it is as it was given, without any `./`.
pub fn name(root: &Path, path: &Path) -> PathBuf {
    let plain = || path.components().filter(|part| *part != Component::CurDir).collect();
    within(root, path).unwrap_or_else(plain)
}

/// The [`name`] from the working folder.
pub fn local(path: &Path) -> PathBuf {
    name(".".as_ref(), path)
}

/// FNV-1a of some fields, mixed once more. Shards and fingerprints rest on its values.
pub fn stable_hash(fields: &[&[u8]]) -> u64 {
    let bytes = fields.iter().flat_map(|field| field.iter().chain(&[0]));
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}
