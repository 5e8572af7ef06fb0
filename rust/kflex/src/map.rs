//! Maps, which [`map!`](crate::map!) declares.
//!
//! Other CPUs and processes may change a value at any time. So a program gets copies, and never a
//! reference: a value that is wider than a word may be torn, and is still a valid [`Plain`].

use core::arch::asm;
use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};

use crate::sys;

/// Declares a map with so many entries, as in `map!(static SEEN: HashMap<u32, u64> = 1024);`.
#[macro_export]
macro_rules! map {
    ($(#[$attribute:meta])* static $name:ident: $type:ty = $entries:expr) => {
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "maps")]
        static $name: $type = {
            let entries = $entries;
            // SAFETY: it is in the section of maps.
            unsafe { <$type>::declare(entries) }
        };
    };
}

/// A type that maps can hold.
///
/// # Safety
///
/// It has no padding, and any bytes are a value of it.
pub unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: it is an integer.
        unsafe impl Plain for $type {}
    )*};
}

plain!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

// SAFETY: an array adds nothing to its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Why a helper has failed, as a positive number of `errno.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    #[inline(always)]
    pub(crate) fn check(result: i64) -> Result<(), Self> {
        if result == 0 { Ok(()) } else { Err(Self((result as i32).wrapping_neg())) }
    }
}

/// A `struct bpf_map_def`.
#[repr(transparent)]
pub(crate) struct Definition(UnsafeCell<[u32; 5]>);

// SAFETY: only its address is used, which stands for the map.
unsafe impl Sync for Definition {}

impl Definition {
    pub(crate) const fn new<K, V>(map_type: u32, entries: u32, flags: u32) -> Self {
        const { assert!(align_of::<V>() <= 8, "the values of a map are aligned to 8 bytes") };
        Self(UnsafeCell::new([
            map_type,
            size_of::<K>() as u32,
            size_of::<V>() as u32,
            entries,
            flags,
        ]))
    }

    fn address(&self) -> *const c_void {
        self.0.get().cast()
    }
}

/// A map from keys to values, of Linux's type with this number.
#[repr(transparent)]
pub struct Map<K, V, const TYPE: u32>(Definition, PhantomData<fn() -> (K, V)>);

/// A hash table.
pub type HashMap<K, V> = Map<K, V, 1>;
/// An array, whose values start as zeros and cannot be removed.
pub type Array<V> = Map<u32, V, 2>;
/// An array of which each CPU has its own.
pub type PerCpuArray<V> = Map<u32, V, 6>;
/// A hash table that makes room by dropping what has not been used lately.
pub type LruHashMap<K, V> = Map<K, V, 9>;

impl<K: Plain, V: Plain, const TYPE: u32> Map<K, V, TYPE> {
    /// # Safety
    ///
    /// The result goes in the section `maps`.
    #[doc(hidden)]
    pub const unsafe fn declare(entries: u32) -> Self {
        Self(Definition::new::<K, V>(TYPE, entries, 0), PhantomData)
    }

    #[inline(always)]
    fn find(&self, key: &K) -> Option<NonNull<V>> {
        // SAFETY: the key has the size that was declared.
        NonNull::new(
            unsafe { sys::map_lookup_elem(self.0.address(), ptr::from_ref(key).cast()) }.cast(),
        )
    }

    /// A copy of a key's value.
    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<V> {
        // SAFETY: a value's memory lasts for the run, and is aligned.
        self.find(key).map(|value| unsafe { value.read_volatile() })
    }

    /// Adds or replaces a key's value.
    #[inline(always)]
    pub fn insert(&self, key: &K, value: &V) -> Result<(), Errno> {
        let (key, value) = (ptr::from_ref(key).cast(), ptr::from_ref(value).cast());
        // SAFETY: both have the sizes that were declared.
        Errno::check(unsafe { sys::map_update_elem(self.0.address(), key, value, 0) })
    }

    /// Removes a key.
    #[inline(always)]
    pub fn remove(&self, key: &K) -> Result<(), Errno> {
        // SAFETY: the key has the size that was declared.
        Errno::check(unsafe { sys::map_delete_elem(self.0.address(), ptr::from_ref(key).cast()) })
    }
}

impl<K: Plain, const TYPE: u32> Map<K, u64, TYPE> {
    /// Adds to a key's value atomically, and tells whether it has one.
    #[inline(always)]
    pub fn add(&self, key: &K, amount: u64) -> bool {
        let Some(value) = self.find(key) else { return false };
        // SAFETY: a value's memory lasts for the run, and is aligned. `core` has no such operation
        // on this target.
        unsafe {
            asm!("lock *(u64 *)({} + 0) += {}", in(reg) value.as_ptr(), in(reg) amount, options(nostack))
        };
        true
    }
}

/// A ring buffer of records for a process. Its "entries" are bytes: a power of two, from a page on.
#[repr(transparent)]
pub struct RingBuffer<T>(Definition, PhantomData<fn() -> T>);

impl<T: Plain> RingBuffer<T> {
    /// # Safety
    ///
    /// The result goes in the section `maps`.
    #[doc(hidden)]
    pub const unsafe fn declare(bytes: u32) -> Self {
        const { assert!(align_of::<T>() <= 8, "a record is aligned to 8 bytes") };
        Self(Definition::new::<(), ()>(27, bytes, 0), PhantomData)
    }

    /// A record that starts with this value, unless the buffer is full.
    #[inline(always)]
    pub fn reserve(&self, value: T) -> Option<Record<T>> {
        // SAFETY: it takes only numbers beside the map.
        let record = unsafe { sys::ringbuf_reserve(self.0.address(), size_of::<T>() as u64, 0) };
        let record = NonNull::new(record.cast::<T>())?;
        // SAFETY: it has that size, and is aligned.
        unsafe { record.write(value) };
        Some(Record(record))
    }
}

/// A record that no process sees yet. Dropping it discards it, and so does a cancellation.
pub struct Record<T>(NonNull<T>);

impl<T> Record<T> {
    /// Hands it to the process.
    #[inline(always)]
    pub fn submit(self) {
        // SAFETY: it is reserved, and is not given back again.
        unsafe { sys::ringbuf_submit(self.0.as_ptr().cast(), 0) };
        core::mem::forget(self);
    }
}

impl<T> Drop for Record<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: it is still reserved.
        unsafe { sys::ringbuf_discard(self.0.as_ptr().cast(), 0) }
    }
}

impl<T> Deref for Record<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it has a value, and is this run's alone.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Record<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { self.0.as_mut() }
    }
}
