//! The decisions that every back end makes alike: where stack bytes live, how a context field is
//! reached, what a helper call becomes, and which instructions have cheaper forms.

mod bulk;
mod call;
pub mod direct;
mod frame;
mod narrow;
mod reach;
pub mod rewrite;
pub mod sealing;
mod table;

use kopsc_isa::Size;
use kopsc_platform::{ContextField, Layouts, MissingField};

pub use bulk::LargeBulk;
pub use call::{BAD_LOOP_FLAGS, HelperCall, MAX_LOOPS, TOO_MANY_LOOPS};
pub use frame::Frame;
pub use narrow::narrow_operations;
pub use reach::check_native;
pub use table::{Table, tables};

/// The most stack that the emitted frames of any chain of calls may take, return addresses
/// included. A kernel stack has 16 KiB for everyone.
pub const MAX_NATIVE_STACK: u32 = 2048;

/// The offset and size of each load on the way from the kernel's context to a field's value.
pub fn context_loads(
    field: &ContextField,
    layouts: &Layouts,
) -> Result<Vec<(u32, Size)>, MissingField> {
    field.path.iter().map(|&step| Ok((layouts.offset(step)?, step.size))).collect()
}
