//! What Linux refuses in a type with managed fields.

use super::{MAX_FIELDS, MAX_NESTING, MAX_OWNERS};

/// Why the kernel cannot manage a value's fields. Each message is about the value: "it ...".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum FieldError {
    #[error("it has more than one `{0}`")]
    Several(&'static str),
    #[error("it has more than {MAX_FIELDS} fields that the kernel manages")]
    TooMany,
    #[error("its types nest more than {MAX_NESTING} deep, or contain themselves")]
    TooNested,
    #[error("it has an array of `{0}`")]
    InArray(&'static str),
    #[error("its `{name}` is not a struct of {size} bytes, as it is in Linux 6.12")]
    Misshapen { name: &'static str, size: u32 },
    #[error("its `{name}` is not aligned to {align} bytes")]
    Misaligned { name: &'static str, align: u32 },
    #[error("its `{0}` overlaps another managed field, or the end of the value")]
    Overlaps(&'static str),
    #[error("it has both managed fields and the bit field `{0}`")]
    BitField(String),
    #[error("it has both managed fields and a pointer with the tag `{0}`")]
    OtherTag(String),
    #[error("it has a `__kptr_ref`, which Linux 6.4 renamed to `__kptr`")]
    OldTag,
    #[error("its `{0}` does not point straight to a struct whose definition is in the object")]
    Pointee(&'static str),
    #[error("its `{0}` needs exactly one `__contains(STRUCT, MEMBER)`")]
    Untagged(&'static str),
    #[error(
        "it has `__contains({element}, {member})`, but the object defines no `struct {element}`"
    )]
    NoElement { element: String, member: String },
    #[error("it has `__contains({element}, {member})`, but that member is no `struct {node}`")]
    NoNode { element: String, member: String, node: &'static str },
    #[error("it has a `{0}` and no `bpf_spin_lock`")]
    NoLock(&'static str),
    #[error("it has a list node and a tree node, and no `bpf_refcount`")]
    NoRefcount,
    #[error("its types own each other in a cycle, or in a chain of more than {MAX_OWNERS}")]
    Ownership,
    #[error("it holds a `{name}` that Linux refuses: {cause}")]
    Owned { name: String, cause: Box<FieldError> },
    #[error("it has a `{0}`, which is newer than Linux 6.12")]
    Newer(&'static str),
    #[error("its BTF is damaged: {0}")]
    Btf(#[from] kopsc_btf::Error),
}

impl FieldError {
    /// Whether a later kernel may take the type.
    pub fn is_unsupported(&self) -> bool {
        match self {
            Self::Owned { cause, .. } => cause.is_unsupported(),
            _ => matches!(self, Self::Newer(_)),
        }
    }
}
