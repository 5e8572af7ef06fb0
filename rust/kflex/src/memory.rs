//! What LLVM calls to copy, fill and compare. Rust's own versions first align their pointers, which
//! no target of kopsc needs. These take words, the last of which may overlap the one before it.
//!
//! The target has no built-in functions, so a loop here never becomes a call of itself.

use core::arch::asm;

const WORD: usize = 8;

/// LLVM would take a word that may be misaligned apart into bytes.
#[inline(always)]
unsafe fn load(from: *const u8) -> u64 {
    let word;
    // SAFETY: the caller has a word there.
    unsafe {
        asm!("{} = *(u64 *)({} + 0)", lateout(reg) word, in(reg) from, options(pure, readonly, nostack))
    };
    word
}

#[inline(always)]
unsafe fn store(to: *mut u8, word: u64) {
    // SAFETY: the caller has a word there.
    unsafe { asm!("*(u64 *)({} + 0) = {}", in(reg) to, in(reg) word, options(nostack)) };
}

/// The bytes may overlap if `to` is the lower.
#[inline(always)]
unsafe fn copy_upwards(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller has `len` bytes at each.
    unsafe {
        let Some(last) = len.checked_sub(WORD) else {
            return (0..len).for_each(|at| *to.add(at) = *from.add(at));
        };
        let (tail, mut at) = (load(from.add(last)), 0);
        while at < last {
            store(to.add(at), load(from.add(at)));
            at += WORD;
        }
        store(to.add(last), tail);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: it asks for less.
    unsafe { copy_upwards(to, from, len) };
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the caller has `len` bytes at each.
    unsafe {
        if to.cast_const() <= from {
            copy_upwards(to, from, len);
        } else if len < WORD {
            (0..len).rev().for_each(|at| *to.add(at) = *from.add(at));
        } else {
            let (head, mut at) = (load(from), (len - WORD) as isize);
            while at > 0 {
                store(to.offset(at), load(from.offset(at)));
                at -= WORD as isize;
            }
            store(to, head);
        }
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, len: usize) -> *mut u8 {
    // SAFETY: the caller has `len` bytes there.
    (0..len).for_each(|at| unsafe { *to.add(at) = byte as u8 });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: the caller has `len` bytes at each.
    unsafe {
        let mut same = 0;
        if let Some(last) = len.checked_sub(WORD) {
            while same <= last && load(left.add(same)) == load(right.add(same)) {
                same += WORD;
            }
        }
        let difference = |at| i32::from(*left.add(at)) - i32::from(*right.add(at));
        (same..len).map(difference).find(|&it| it != 0).unwrap_or(0)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: it asks for the same.
    unsafe { memcmp(left, right, len) }
}
