//! The heap, behind `alloc`.

use core::alloc::{GlobalAlloc, Layout};

use crate::map::Definition;

core::arch::global_asm!(include_str!(concat!(env!("OUT_DIR"), "/heap.s")), options(raw));

unsafe extern "C" {
    fn kflex_rust_allocate(size: usize) -> *mut u8;
    fn kflex_rust_free(block: *mut u8);
}

/// Declares a heap of so many GiB, once in an object. Statics that can change then live in it, and so
/// does what `alloc` allocates.
#[macro_export]
macro_rules! heap {
    ($gib:expr) => {
        const _: () = {
            #[unsafe(export_name = "kflex_heap")]
            #[unsafe(link_section = "maps")]
            static ARENA: $crate::heap::Arena = $crate::heap::Arena::new($gib);

            #[global_allocator]
            static ALLOCATOR: $crate::heap::Allocator = $crate::heap::Allocator;
        };
    };
}

/// The map that stands for the heap.
#[repr(transparent)]
pub struct Arena(Definition);

impl Arena {
    pub const fn new(gib: u32) -> Self {
        const ARENA: u32 = 33;
        const MAPPABLE: u32 = 1 << 10;
        assert!(gib >= 1 && gib <= 1024, "a heap has from 1 to 1024 GiB");
        Self(Definition::new::<(), ()>(ARENA, gib << 18, MAPPABLE))
    }
}

/// `kflex_malloc` and `kflex_free`.
pub struct Allocator;

// SAFETY: blocks are apart, as large as was asked for, and aligned to 16 bytes.
unsafe impl GlobalAlloc for Allocator {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() > 16 {
            return core::ptr::null_mut();
        }
        // SAFETY: it takes any size.
        unsafe { kflex_rust_allocate(layout.size()) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller has it from `alloc`.
        unsafe { kflex_rust_free(block) }
    }
}
