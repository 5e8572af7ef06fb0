//! Whether the system can afford more memory for a heap.
//!
//! A page costs nothing until it is touched, so a heap may be promised more than the system has.
//! A request is refused only once little is free. A program that fills what it gets then sees its
//! allocations fail before the system runs out.

use std::fs;

/// The system is asked again after this many bytes.
const STEP: u64 = 64 << 20;
/// What is left for everyone else.
const RESERVE: u64 = 128 << 20;

/// The bytes that may still be given out without asking.
#[derive(Debug)]
pub(super) struct Budget(u64);

impl Budget {
    pub fn new() -> Self {
        Self(STEP)
    }

    pub fn take(&mut self, bytes: u64) -> bool {
        self.take_from(bytes, available)
    }

    fn take_from(&mut self, bytes: u64, available: impl Fn() -> Option<u64>) -> bool {
        match self.0.checked_sub(bytes) {
            Some(left) => self.0 = left,
            None if available().is_some_and(|free| free < bytes.min(STEP) + STEP + RESERVE) => {
                return false;
            }
            None => self.0 = STEP,
        }
        true
    }
}

/// The least of what the system and the container have free.
fn available() -> Option<u64> {
    let system = number("/proc/meminfo", "MemAvailable:").map(|kib| kib << 10);
    let container = number("/sys/fs/cgroup/memory.max", "")
        .zip(number("/sys/fs/cgroup/memory.stat", "anon "))
        .map(|(limit, used)| limit.saturating_sub(used));
    system.into_iter().chain(container).min()
}

/// The number after `label` at the start of a line.
fn number(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[test]
fn only_a_system_that_is_nearly_full_refuses() {
    let takes = |bytes, free| Budget::new().take_from(bytes, || Some(free));
    assert_eq!([takes(60 << 30, 1 << 30), takes(60 << 30, 200 << 20)], [true, false]);
}
