//! Programs for XDP.

use core::arch::asm;
use core::slice;

use crate::map::Errno;
use crate::sys;

/// Makes a program of a `fn(&mut Context) -> Verdict`, with the same name.
#[macro_export]
macro_rules! xdp {
    ($name:ident) => {
        const _: () = {
            #[unsafe(export_name = stringify!($name))]
            #[unsafe(link_section = "xdp")]
            extern "C" fn kflex_entry(raw: *mut ::core::ffi::c_void) -> $crate::xdp::Verdict {
                // SAFETY: the kernel gives a program its context.
                $name(&mut unsafe { $crate::xdp::Context::new(raw) })
            }
        };
    };
}

/// What becomes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Verdict {
    /// It is dropped, as an error.
    Aborted = 0,
    /// It is dropped.
    Drop = 1,
    /// It goes on to the network stack.
    Pass = 2,
    /// It is sent back.
    Transmit = 3,
}

/// One packet. No slice of it outlives a change of its size, since that borrows all of this.
pub struct Context(*mut core::ffi::c_void);

impl Context {
    /// # Safety
    ///
    /// `raw` is the running program's `struct xdp_md`, and has no other `Context`.
    #[doc(hidden)]
    pub unsafe fn new(raw: *mut core::ffi::c_void) -> Self {
        Self(raw)
    }

    /// The fields are declared with 32 bits and give 64, so LLVM must not see their loads.
    #[inline(always)]
    fn bounds(&self) -> (*mut u8, usize) {
        let (start, len);
        // SAFETY: these are the fields `data` and `data_end`.
        unsafe {
            asm!(
                "{start} = *(u32 *)({raw} + 0)",
                "{len} = *(u32 *)({raw} + 4)",
                "{len} -= {start}",
                raw = in(reg) self.0,
                start = out(reg) start,
                len = out(reg) len,
                options(pure, readonly, nostack),
            );
        }
        (start, len)
    }

    /// Its bytes.
    #[inline(always)]
    pub fn packet(&self) -> &[u8] {
        let (start, len) = self.bounds();
        // SAFETY: they are the run's own, and stay where they are while `self` is borrowed.
        unsafe { slice::from_raw_parts(start, len) }
    }

    /// Its bytes, to change.
    #[inline(always)]
    pub fn packet_mut(&mut self) -> &mut [u8] {
        let (start, len) = self.bounds();
        // SAFETY: as above, and the borrow is the only one.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }

    /// Moves its start. A positive number drops bytes.
    #[inline(always)]
    pub fn move_start(&mut self, bytes: i32) -> Result<(), Errno> {
        // SAFETY: no slice of the packet is alive.
        Errno::check(unsafe { sys::xdp_adjust_head(self.0, bytes) })
    }

    /// Moves its end. A positive number adds zeros.
    #[inline(always)]
    pub fn move_end(&mut self, bytes: i32) -> Result<(), Errno> {
        // SAFETY: no slice of the packet is alive.
        Errno::check(unsafe { sys::xdp_adjust_tail(self.0, bytes) })
    }
}
