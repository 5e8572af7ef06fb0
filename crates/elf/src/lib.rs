//! ELF on both sides of the compiler: eBPF objects in, native code and modules out.

mod native;
mod object;
mod read;
mod source;
mod text;

pub use native::{Native, NativeError, NativeFunction, Reloc, RelocKind, Section, Target};
pub use object::{Global, GlobalError, Map, MapData, Object, Program, Unlinked};
pub use read::{MAX_DATA_BYTES, MAX_FILE_BYTES, MAX_LINKED_INSNS, ReadError};
pub use source::{Source, SourceMap};
pub use text::TextError;
