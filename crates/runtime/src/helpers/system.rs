//! Helpers that tell the time, the CPU and random numbers.

use crate::clock::clock;

/// Debian's kernels tick 250 times a second.
const NS_PER_JIFFY: u64 = 4_000_000;

helpers! {
    fn monotonic_time(_) {
        clock(libc::CLOCK_MONOTONIC)
    }

    fn boot_time(_) {
        clock(libc::CLOCK_BOOTTIME)
    }

    fn coarse_time(_) {
        clock(libc::CLOCK_MONOTONIC_COARSE)
    }

    fn atomic_time(_) {
        clock(libc::CLOCK_TAI)
    }

    fn jiffies(_) {
        clock(libc::CLOCK_MONOTONIC_COARSE) / NS_PER_JIFFY
    }

    // SplitMix64.
    fn random(machine) {
        machine.random = machine.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (machine.random ^ machine.random >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32
    }

    fn only_cpu(_) {
        0
    }
}
