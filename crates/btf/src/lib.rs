//! BPF Type Format: the types in `.BTF`, and what `.BTF.ext` says of each instruction.
//!
//! Both are read in place. Parsing checks only that the records are whole; each query checks the
//! references that it follows, so that a kernel's 150,000 types cost one pass.

mod bytes;
mod ext;
mod query;
mod types;

pub use ext::{Ext, LineInfo, SectionInfo};
pub use query::MAX_TYPE_DEPTH;
pub use types::{Btf, Kind, Member, Type, TypeId, Variable};

/// BTF that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("it does not start with the little-endian BTF magic number")]
    BadMagic,
    #[error("it has version {0}, and only version 1 is known")]
    UnknownVersion(u8),
    #[error("it is cut short")]
    Truncated,
    #[error("it has a type of unknown kind {0}")]
    UnknownKind(u32),
    #[error("it refers to type {0}, which does not exist")]
    NoSuchType(u32),
    #[error("it has no valid string at offset {0}")]
    BadString(u32),
    #[error("its types nest more than {MAX_TYPE_DEPTH} deep, or contain themselves")]
    TooDeep,
    #[error("type {0} has no size, or one of 4 GiB or more")]
    Unsized(u32),
}
