//! Why a heap cannot be opened or accessed.

use std::io;
use std::path::PathBuf;

/// Why a heap cannot be opened or accessed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum HeapError {
    #[error("cannot map {}: {error}", pin.display())]
    System { pin: PathBuf, error: io::Error },
    #[error("{} is not a heap, which is an arena map with an address", .0.display())]
    NotAHeap(PathBuf),
    #[error(
        "this process uses the heap's address {0:#x} already; open a heap once, and compile a second one with another --heap-address"
    )]
    AddressTaken(u64),
    #[error("the heap's header has been overwritten")]
    Overwritten,
    #[error("the heap has no variable `{0}`")]
    NoVariable(String),
    #[error("the {size} bytes at {pointer:#x} are not all in the heap")]
    Outside { pointer: u64, size: u64 },
    #[error("{pointer:#x} is not aligned to {size} bytes")]
    Misaligned { pointer: u64, size: u64 },
}
