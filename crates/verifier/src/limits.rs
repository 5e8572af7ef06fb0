//! The verifier's limits, and what it takes for granted about the kernel's memory.

/// A program whose loops may together go round more often than this is not proven to end.
pub const MAX_ROUNDS: i128 = 1 << 30;

/// The rounds that a loop over the packet counts as, when nested loops are multiplied.
pub(crate) const PACKET_ROUNDS: i128 = 1 << 12;

/// The work that one strategy may do on any program: instructions visited, and states compared.
pub const BASE_BUDGET: u64 = 2_000_000;

/// The further work that it may do for each instruction of the program.
pub const BUDGET_PER_INSN: u64 = 16;

pub(crate) fn budget(program: &kopsc_elf::Program, base: u64) -> u64 {
    base.saturating_add(BUDGET_PER_INSN * program.slots.len() as u64)
}

/// A rewriting is not worth much more work than the program's own proof took.
pub(crate) fn budget_for_rewriting(program: &kopsc_elf::Program, work: u64) -> u64 {
    budget(program, work.saturating_mul(2).saturating_add(BASE_BUDGET / 100))
}

/// The most states that may wait at one instruction.
pub const MAX_STATES: usize = 4096;

/// The most blocks of one function at which states may wait, times the weight of a state. A unit is
/// about 4 KiB.
pub const MAX_WAITING: usize = 1 << 17;

/// No packet's linear part is longer. It is one allocation, and those end at 4 MiB.
pub(crate) const MAX_PACKET: i128 = 1 << 28;

/// No packet has more metadata. It lies in the headroom, inside the same allocation.
pub(crate) const MAX_METADATA: i128 = MAX_PACKET;

/// No packet lies this near to address 0 or to the top of memory, so that pointers at smaller
/// offsets compare as their offsets do. It leaves room to add any 32-bit number.
pub(crate) const PACKET_MARGIN: i128 = 1 << 33;

/// The same for all other memory. A module's constants lie at least 16 MiB below the top.
pub(crate) const MARGIN: i128 = 1 << 20;

/// No kernel has more processors.
pub(crate) const MAX_CPUS: i128 = 8192;

/// The largest buffer in the heap that a helper may be given.
pub const MAX_HEAP_BUFFER: u64 = 1 << 20;

/// The most resources of all kinds that a program which can be cancelled may hold at once.
pub const MAX_HELD: usize = 32;

/// The most kflex locks that a program may hold at once.
pub const MAX_CLAIMS: usize = 16;

/// The most instructions that a cancel callback may run, with its loops and what it calls.
pub const MAX_CANCEL_INSNS: u64 = 1 << 14;
