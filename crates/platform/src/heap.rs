//! The heap of an object: its layout, and the calls that `kflex.h` and arena programs make.
//!
//! A heap pointer is a plain number, the address that a process has the same byte at. An access
//! keeps only the number's low bits, and adds them to where the host has the heap, which is what
//! the [`Import::Storage`](crate::Import::Storage) of its map holds.
//!
//! The calls are helpers with numbers that Linux does not use.

use kopsc_isa::HelperId;

/// The least span that a host reserves. All of it that has no memory faults.
pub const MIN_SPAN: u64 = 1 << 32;
/// This many bytes before and after the span always fault.
pub const GUARD_BYTES: i64 = 1 << 15;
/// This many bytes at each end of a `kflex_heap` never get memory, so that NULL faults.
pub const UNUSED_BYTES: u64 = 1 << 16;
/// The smallest page of any host, and the unit of an arena's `max_entries`.
pub const PAGE_BYTES: u64 = 4096;
/// Where processes map a heap unless another address is given.
pub const DEFAULT_ADDRESS: u64 = 1 << 45;
/// The largest heap that a kernel can hold.
pub const MAX_KERNEL_BYTES: u64 = 1 << 32;
/// The largest heap that an object may declare.
pub const MAX_BYTES: u64 = 1 << 40;

/// `(word, old, new, debt) -> 0 or 1`: an atomic compare-and-exchange of a 64-bit word of the heap,
/// which is a full barrier. If it succeeds, the run owes the word that `debt` is added to it. There
/// is no cancellation point between the two, and unwinding pays what is owed.
pub const CLAIM: HelperId = HelperId(0x4b46_0001);
/// `(word)`: pays a debt to this word, atomically and after all earlier accesses. Of several it is that
/// in the first slot, and a claim takes the first slot that is empty.
pub const SETTLE: HelperId = HelperId(0x4b46_0002);
/// `()`: tells the processor that the program spins.
pub const RELAX: HelperId = HelperId(0x4b46_0003);
/// `(unused, end) -> end`: asks for memory up to an offset, and tells up to which there is some. A
/// kernel adds memory in the background, ahead of the most that was asked for.
pub const SUPPLY: HelperId = HelperId(0x4b46_0004);
/// The kfunc `bpf_arena_alloc_pages`.
pub const ALLOC_PAGES: HelperId = HelperId(0x4b46_0005);
/// The kfunc `bpf_arena_free_pages`.
pub const FREE_PAGES: HelperId = HelperId(0x4b46_0006);
