//! The order of the values of a queue or a stack.

use super::{ANY, EXIST};
use crate::Errno;

#[derive(Debug)]
pub(super) struct Queue {
    capacity: u32,
    oldest: u32,
    len: u32,
    is_stack: bool,
}

impl Queue {
    pub fn new(capacity: u32, is_stack: bool) -> Self {
        Self { capacity, oldest: 0, len: 0, is_stack }
    }

    fn slot(&self, age: u32) -> u32 {
        (self.oldest + age) % self.capacity
    }

    /// The slot that takes the new value.
    pub fn push(&mut self, flags: u64) -> Result<u32, Errno> {
        match (flags, self.len == self.capacity) {
            (ANY | EXIST, false) => self.len += 1,
            (EXIST, true) => self.oldest = self.slot(1),
            (ANY, true) => return Err(Errno::E2BIG),
            _ => return Err(Errno::EINVAL),
        }
        Ok(self.slot(self.len - 1))
    }

    pub fn peek(&self) -> Option<u32> {
        let newest = self.len.checked_sub(1)?;
        Some(self.slot(if self.is_stack { newest } else { 0 }))
    }

    pub fn pop(&mut self) -> Option<u32> {
        let slot = self.peek()?;
        self.len -= 1;
        if !self.is_stack {
            self.oldest = self.slot(1);
        }
        Some(slot)
    }

    /// The slots in use, oldest first.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        (0..self.len).map(|age| self.slot(age))
    }
}
