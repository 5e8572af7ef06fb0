//! A ring buffer. As in Linux, a record takes an 8-byte header and a multiple of 8 bytes.

use std::io;

use crate::pages::Pages;

const HEADER: u64 = 8;
/// Flags in the length that starts a header.
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

#[derive(Debug)]
pub(crate) struct Ring {
    /// Twice `size`, so that a record which passes the end is still in one piece.
    memory: Pages,
    size: u64,
    consumer: u64,
    producer: u64,
}

fn room(len: u64) -> u64 {
    (len + HEADER).next_multiple_of(8)
}

impl Ring {
    pub fn new(size: u32) -> io::Result<Self> {
        let memory = Pages::new(2 * size as usize)?;
        Ok(Self { memory, size: size.into(), consumer: 0, producer: 0 })
    }

    fn offset(&self, position: u64) -> usize {
        (position & (self.size - 1)) as usize
    }

    /// The address of a new record, which holds back all later ones until it is finished.
    pub fn reserve(&mut self, len: u64) -> Option<*mut u8> {
        if len >= DISCARDED.into() || self.producer + room(len) - self.consumer >= self.size {
            return None;
        }
        let offset = self.offset(self.producer);
        self.memory.write(offset, &(len as u32 | BUSY).to_le_bytes());
        self.producer += room(len);
        Some(self.memory.at(offset + HEADER as usize))
    }

    /// Says whether the record was still unfinished.
    ///
    /// # Safety
    ///
    /// `record` is from `reserve` of a ring that still exists.
    pub unsafe fn finish(record: *mut u8, keep: bool) -> bool {
        let header = record.wrapping_sub(HEADER as usize).cast::<u32>();
        // SAFETY: an aligned header lies in front of every record.
        let header = unsafe { &mut *header };
        let was_busy = *header & BUSY != 0;
        if was_busy {
            *header = *header & !BUSY | if keep { 0 } else { DISCARDED };
        }
        was_busy
    }

    /// The answer of `bpf_ringbuf_query`.
    pub fn query(&self, question: u64) -> u64 {
        let answers = [self.producer - self.consumer, self.size, self.consumer, self.producer];
        answers.get(question as usize).copied().unwrap_or(0)
    }

    pub fn drain(&mut self) -> Vec<Vec<u8>> {
        let mut records = Vec::new();
        while self.consumer < self.producer {
            let offset = self.offset(self.consumer);
            let header = u32::from_le_bytes(self.memory.read(offset));
            if header & BUSY != 0 {
                break;
            }
            let (start, len) = (offset + HEADER as usize, header & !DISCARDED);
            if header & DISCARDED == 0 {
                records.push(self.memory.bytes(start..start + len as usize).to_vec());
            }
            self.consumer += room(len.into());
        }
        records
    }
}
