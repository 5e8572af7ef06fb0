//! Machine code beside its bytecode and source, and two lots of it beside each other.
//!
//! A [`Dump`] comes from an object, a module or the kernel's JIT, and a [`Diff`] compares two.
//!
//! ```
//! use kopsc::inspect::{Diff, Dump};
//!
//! let dump = |text| {
//!     let object = kopsc::Object::from_text("prog.s", text).unwrap();
//!     Dump::of_object(&object, &kopsc::Options::default()).unwrap()
//! };
//! let (drop, pass) = (dump("mov %r0, 1\n exit"), dump("mov %r0, 2\n exit"));
//! assert_eq!(drop.totals.bytecode, 2);
//! assert!(!Diff::new(("drop", &drop), ("pass", &pass))?.same);
//! # Ok::<(), kopsc::inspect::InspectError>(())
//! ```

mod annotate;
mod assembly;
mod diff;
mod dump;
mod error;
mod jit;
mod listing;
mod module;
mod object;
mod paint;
mod record;
mod stripped;
mod tables;
mod terminal;
mod totals;

use kopsc_elf::{Instruction, Reference};
use kopsc_platform::Arch;

pub(crate) use assembly::assembly;
pub use diff::{Diff, FunctionDiff, LineDiff, ProgramDiff, Row, Side, Sides};
pub use dump::{
    Bytecode, Dump, FunctionDump, Guard, IdiomSite, Line, Machine, Maker, ProgramDump, SiteOutcome,
    SourceLine,
};
pub use error::InspectError;
#[cfg(feature = "z3")]
pub(crate) use module::hints;
pub(crate) use record::listing_section;
pub(crate) use tables::tables;
pub use tables::{CancelKind, CancelPoint, HeapGuard, HeldResource};
pub use totals::{IdiomTotals, Size, Totals};

fn disassemble(arch: Arch, code: &[u8], start: u32, references: &[Reference]) -> Vec<Instruction> {
    match arch {
        Arch::X86_64 => kopsc_jit_x86::text::disassemble(code, start, references),
        Arch::Aarch64 => kopsc_jit_arm64::text::disassemble(code, start, references),
    }
}
