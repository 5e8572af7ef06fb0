//! Writes the files that an output is made of, as a rule for make, Ninja and their like.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

/// Each source gets an empty rule too, so that make goes on once a header is deleted.
pub fn rule(output: &Path, sources: &[PathBuf]) -> Result<Vec<u8>> {
    let sources = sources.iter().map(|path| escaped(path)).collect::<Result<Vec<_>>>()?;
    let mut text = [&escaped(output)?[..], b":"].concat();
    sources.iter().for_each(|source| text.extend([b" \\\n  ", &source[..]].concat()));
    text.push(b'\n');
    sources.iter().skip(1).for_each(|source| text.extend([&source[..], b":\n"].concat()));
    Ok(text)
}

fn escaped(path: &Path) -> Result<Vec<u8>> {
    let mut word = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b' ' | b'#' | b':' => word.push(b'\\'),
            b'$' => word.push(b'$'),
            b'\n' | b'\r' | b'\t' | b'\\' | b';' | b'=' | b'|' => {
                bail!("{}: a depfile cannot name a file with {:?}", path.display(), byte as char)
            }
            _ => {}
        }
        word.push(byte);
    }
    Ok(word)
}
