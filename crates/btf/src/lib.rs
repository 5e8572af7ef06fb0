//! BPF Type Format: the types in `.BTF`, and what `.BTF.ext` says of each instruction.
//!
//! Parsing checks only that the records are whole; each query checks the references that it
//! follows, so that a kernel's 150,000 types cost one pass.

mod bytes;
pub mod core;
mod ext;
mod index;
mod query;
mod table;
mod types;

pub use ext::{CoreKind, CoreRecord, Ext, FunctionInfo, LineInfo, SectionInfo};
pub use index::without_flavour;
pub use query::MAX_TYPE_DEPTH;
pub use table::{Btf, MAX_NAME_LEN, Named};
pub use types::{
    Enumerator, Int, Kind, Linkage, Member, Parameter, Place, Tag, Type, TypeId, Variable,
};

/// BTF that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("it does not start with the BTF magic number")]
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
    #[error("its string at offset {0} is longer than the limit of {MAX_NAME_LEN} bytes")]
    LongString(u32),
    #[error("it has a CO-RE relocation of unknown kind {0}")]
    UnknownRelocation(u32),
    #[error("its types nest more than {MAX_TYPE_DEPTH} deep, or contain themselves")]
    TooDeep,
    #[error("type {0} has no size, or one of 4 GiB or more")]
    Unsized(u32),
}
