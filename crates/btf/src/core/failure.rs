//! Why a relocation has no answer.

use super::MAX_STEPS;
use crate::Error;

/// Why a relocation has no answer. Each string is C: a type, a name, or an access such as
/// `struct task_struct.pid`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Failure {
    #[error("the kernel has no `{0}`")]
    NoType(String),
    #[error("the kernel's `{ty}` has no member `{name}`")]
    NoMember { ty: String, name: String },
    #[error("the kernel's `{0}` has another kind of type than the program's")]
    OtherType(String),
    #[error("`{access}` lies past the end of the kernel's array, which has {len} elements")]
    NoElement { access: String, len: u32 },
    #[error(
        "`{access}` has {local} bytes in the program and {target} in the kernel, and only an \
         unsigned integer can be accessed with another size"
    )]
    OtherSize { access: String, local: u32, target: u32 },
    #[error("the kernel has several types that fit `{0}`, and they give different answers")]
    Ambiguous(String),
    #[error("`{0}` starts from a type that has no name to look for in the kernel")]
    Anonymous(String),
    #[error("no load of up to 8 bytes covers the bit field `{0}`")]
    Straddles(String),
    #[error("a CO-RE relocation with the access `{access}` does not fit its type, `{ty}`")]
    Malformed { ty: String, access: String },
    #[error("its CO-RE relocations take more than the limit of {MAX_STEPS} steps")]
    TooComplex,
    #[error("the BTF of a CO-RE relocation is damaged: {0}")]
    Btf(#[from] Error),
}

impl Failure {
    /// Whether the kernel merely lacks what the instruction needs. That is an error only if the
    /// instruction can run; for any other failure libbpf refuses the whole object.
    pub fn is_missing(&self) -> bool {
        use Failure::*;
        matches!(
            self,
            NoType(_) | NoMember { .. } | OtherType(_) | NoElement { .. } | OtherSize { .. }
        )
    }
}
