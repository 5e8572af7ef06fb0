//! Safe packets, maps, locks and a heap for Rust programs that kopsc compiles.
//!
//! ```ignore
//! #![no_std]
//! #![no_main]
//!
//! use kflex::xdp::{Context, Verdict};
//!
//! kflex::license!("GPL");
//! kflex::xdp!(filter);
//!
//! fn filter(context: &mut Context) -> Verdict {
//!     if context.packet().contains(&0xff) { Verdict::Drop } else { Verdict::Pass }
//! }
//! ```
//!
//! kopsc verifies the result like any other object, so a fault here can get a program rejected or
//! give a wrong result, and cannot harm the kernel.

#![no_std]
#![feature(asm_experimental_arch)]

#[cfg(feature = "heap")]
#[doc(hidden)]
pub mod heap;
#[cfg(feature = "heap")]
mod lock;
pub mod map;
mod memory;
mod sys;
pub mod xdp;

#[cfg(feature = "heap")]
pub use lock::{Guard, Mutex};

/// Declares the object's licence, on which some helpers depend. Every object has this once.
#[macro_export]
macro_rules! license {
    ($name:literal) => {
        const _: () = {
            const TEXT: &str = concat!($name, "\0");

            #[unsafe(export_name = "LICENSE")]
            #[unsafe(link_section = "license")]
            static LICENSE: [u8; TEXT.len()] = *TEXT.as_bytes().first_chunk().unwrap();

            /// It stands for `--cancel`.
            #[unsafe(export_name = "kflex_cancellable")]
            #[unsafe(link_section = "kflex_cancel")]
            static CANCELLABLE: u8 = 1;
        };
    };
}

/// The time since the machine started, without its sleep.
pub fn nanoseconds() -> u64 {
    sys::ktime_get_ns()
}

/// A number that is not fit for secrets.
pub fn random() -> u32 {
    sys::get_prandom_u32()
}

#[panic_handler]
fn cancel(_: &core::panic::PanicInfo) -> ! {
    sys::panic()
}
