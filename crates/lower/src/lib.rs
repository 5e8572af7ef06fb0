//! The decisions that every back end makes alike: where stack bytes live, how a context field is
//! reached, what a helper call becomes, and which instructions have cheaper forms.

mod bulk;
mod call;
pub mod copy_loop;
mod copy_run;
pub mod direct;
mod direct_calls;
mod field;
mod frame;
mod narrow;
mod needs;
mod reach;
pub mod rewrite;
pub mod sealing;
mod table;
mod tail;

pub use bulk::LargeBulk;
pub use call::{BAD_LOOP_FLAGS, Callback, HelperCall, MAX_LOOPS, TOO_MANY_LOOPS};
pub use copy_run::CopyRun;
pub use direct_calls::{replaced, with_direct_calls};
pub use field::field_formula;
pub use frame::Frame;
pub use narrow::{greatest_result, narrow_operations};
pub use needs::needs;
pub use reach::check_native;
pub use table::{Table, tables};
pub use tail::{Saved, TailCalls, TailSite};

/// On x86-64 a load that may fault is only tried if its base is below this, as a signed number. An
/// exception entry does not catch a fault at a user's address, nor in the page of old system calls,
/// which an instruction's offset cannot reach from here.
pub const X86_KERNEL_END: i32 = -(10 << 20) - (1 << 16);
/// On ARM64 it is only tried if this bit is set, which selects the kernel's page tables.
pub const ARM64_KERNEL_BIT: u32 = 55;
