//! Helpers. In eBPF, a call of a small number is a call of the helper with that number.

use core::ffi::c_void;

macro_rules! helpers {
    ($($number:literal $($unsafe:ident)? [$name:ident]($($arg:ident: $ty:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        pub $($unsafe)? fn $name($($arg: $ty),*) -> $result {
            // SAFETY: this is the helper's prototype, and one that takes pointers is `unsafe`.
            unsafe { core::mem::transmute::<usize, unsafe extern "C" fn($($ty),*) -> $result>($number)($($arg),*) }
        }
    )*};
}

type Map = *const c_void;

helpers! {
    1 unsafe [map_lookup_elem](map: Map, key: *const c_void) -> *mut c_void;
    2 unsafe [map_update_elem](map: Map, key: *const c_void, value: *const c_void, flags: u64) -> i64;
    3 unsafe [map_delete_elem](map: Map, key: *const c_void) -> i64;
    5 [ktime_get_ns]() -> u64;
    7 [get_prandom_u32]() -> u32;
    44 unsafe [xdp_adjust_head](context: *mut c_void, bytes: i32) -> i64;
    65 unsafe [xdp_adjust_tail](context: *mut c_void, bytes: i32) -> i64;
    131 unsafe [ringbuf_reserve](map: Map, size: u64, flags: u64) -> *mut c_void;
    132 unsafe [ringbuf_submit](record: *mut c_void, flags: u64) -> ();
    133 unsafe [ringbuf_discard](record: *mut c_void, flags: u64) -> ();
    0x4b46_0007 [panic]() -> !;
}

#[cfg(feature = "heap")]
helpers! {
    0x4b46_0001 unsafe [claim](word: *mut u64, old: u64, new: u64, debt: u64) -> u64;
    0x4b46_0002 unsafe [settle](word: *mut u64) -> ();
}
