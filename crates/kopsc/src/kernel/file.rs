//! Gets at the bytes of a kernel's files, within the limit on their size.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use memmap2::MmapOptions;

use super::{MAX_KERNEL_BYTES, Problem};

/// A whole file. Copying a kernel's BTF costs more than all the rest of a small check, so the file
/// is mapped where Linux can: not a pipe, and `/sys/kernel/btf/vmlinux` only from 6.16 on.
pub(super) fn read(path: &Path) -> Result<Bytes, Problem> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > MAX_KERNEL_BYTES {
        return Err(Problem::TooLarge);
    }
    match map(&file, size as usize) {
        Some(bytes) => Ok(bytes),
        None => read_all(file, size as usize),
    }
}

#[allow(unsafe_code)]
fn map(file: &File, size: usize) -> Option<Bytes> {
    // Files in `/proc` have contents though their size is 0.
    if size == 0 {
        return None;
    }
    // SAFETY: the file must not be rewritten in place while it is mapped, which the manual asks of
    // the user. The running kernel's never changes, and package managers replace theirs by renaming.
    let map = unsafe { MmapOptions::new().len(size).map_copy_read_only(file) };
    map.ok().map(Bytes::from_owner)
}

/// All that `source` gives, which is likely to be `expected` bytes.
pub(super) fn read_all(source: impl Read, expected: usize) -> Result<Bytes, Problem> {
    let mut bytes = Vec::with_capacity(expected);
    match source.take(MAX_KERNEL_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_KERNEL_BYTES => Ok(bytes.into()),
        _ => Err(Problem::TooLarge),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_mapped_is_read() {
        for path in ["/proc/version", "/sys/devices/system/cpu/possible"] {
            let whole = std::fs::read(path).unwrap();
            assert!(!whole.is_empty() && read(path.as_ref()).unwrap() == whole, "{path}");
        }
    }

    #[test]
    fn a_file_past_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_KERNEL_BYTES + 1).unwrap();
        assert!(matches!(read(file.path()), Err(Problem::TooLarge)));
    }
}
