//! A verifying compiler from eBPF objects to native kernel modules.

mod input;
pub mod kernel;
pub mod load;
mod text;

pub use input::{InputError, Selection, read_file, read_object};
pub use kopsc_elf::Object;
pub use text::printable;
