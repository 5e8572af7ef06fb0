//! What the targets share.

use std::fmt::Display;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;

/// The value, if there is one. An error is put into words, as a command would.
pub fn taken<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(|error| black_box(format!("{error:#}"))).map(black_box).ok()
}

/// A file that holds these bytes until the next call. It has no name to leave behind.
pub fn as_file(bytes: &[u8]) -> PathBuf {
    static FILE: LazyLock<std::fs::File> = LazyLock::new(|| {
        tempfile::tempfile_in("/dev/shm").or_else(|_| tempfile::tempfile()).expect("a scratch file")
    });
    FILE.write_all_at(bytes, 0).and_then(|()| FILE.set_len(bytes.len() as u64)).expect("room");
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&*FILE)).into()
}
