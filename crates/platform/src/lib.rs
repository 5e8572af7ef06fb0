//! The interface that Linux 6.12 gives eBPF programs, as tables: program types, contexts, helpers
//! and maps; and what native code needs from the kernel that it is built for.
//!
//! A helper, a context field or a map type is one row. Adding one touches no analysis code.

pub mod cancel;
mod context;
mod cpu;
mod formula;
mod function;
pub mod heap;
mod helper;
pub mod helpers;
mod hook;
mod hook_set;
mod import;
pub mod kfuncs;
mod layout;
pub mod managed;
mod map;
mod profile;
mod program;
pub mod release;
pub mod rewrite;
mod row;
mod section;
pub mod stub;
pub mod typed;

pub use context::{ContextField, FieldAccess, FieldValue, Record, View};
pub use cpu::{Arch, Cpu, Feature, UnknownArch, UnknownCpu};
pub use formula::{Formula, Var};
pub use function::KernelFunction;
pub use helper::{Access, Arg, Callback, Dynptr, Effect, Helper, Iter, Link, Param, Ret, Runs};
pub use hook::{Hook, Returns};
pub use import::{Export, Import, MapOp};
pub use layout::{KernelBits, KernelField, Layouts, MissingField, Quantity, members};
pub use map::{Lookup, MapDef, MapType, Special, Storage};
pub use profile::{ModuleLayout, Profile, Unserved};
pub use program::{Attach, ProgramType, is_gpl_compatible};
pub use release::{Linux, Release};
