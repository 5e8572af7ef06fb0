//! The frames of gates and polls. From low addresses to high, one has `x29` and `x30`, the saved
//! registers, and data of its own.

use kopsc_isa::Width;

use super::{Sealer, WORD};
use crate::X;
use crate::inst::{Indexing, Inst, PairOffset};

const PAIR: u32 = 2 * WORD;

#[derive(Clone)]
pub(super) struct Frame {
    saved: Vec<X>,
    /// The offset of the data from the stack pointer.
    pub data: u32,
    bytes: u32,
}

impl Frame {
    pub fn new(saved: Vec<X>, data_bytes: u32) -> Self {
        let data = PAIR + WORD * saved.len() as u32;
        Self { saved, data, bytes: (data + data_bytes).next_multiple_of(PAIR) }
    }

    /// How much of it the transfer of `x29` and `x30` moves the stack pointer for.
    fn indexed(&self) -> u32 {
        PairOffset::new(Width::W64, self.bytes.into()).map_or(PAIR, |_| self.bytes)
    }
}

impl Sealer {
    /// It starts with a landing pad.
    pub(super) fn enter(&mut self, frame: &Frame) {
        self.asm.push(Inst::Paciasp);
        self.asm.add(Width::W64, X::SP, X::SP, -i64::from(frame.bytes - frame.indexed()));
        self.link(false, -i64::from(frame.indexed()), Indexing::Before);
        self.asm.add(Width::W64, X::FP, X::SP, 0);
    }

    /// Makes the top frame the one into which `inner` points at an offset. `x29` goes first, so that
    /// an interrupt's backtrace never meets a frame record that was dropped.
    pub(super) fn resume_frame(&mut self, inner: X, offset: u32) {
        self.asm.add(Width::W64, X::FP, inner, -i64::from(offset));
        self.asm.add(Width::W64, X::SP, X::FP, 0);
    }

    /// All of the epilogue but its `ret`. It leaves every register alone but those of the frame.
    pub(super) fn close(&mut self, frame: &Frame) {
        self.link(true, frame.indexed().into(), Indexing::After);
        self.asm.add(Width::W64, X::SP, X::SP, (frame.bytes - frame.indexed()).into());
        self.asm.push(Inst::Autiasp);
    }

    pub(super) fn leave(&mut self, frame: &Frame) {
        self.close(frame);
        self.asm.push(Inst::Ret);
    }

    pub(super) fn save(&mut self, frame: &Frame) {
        self.transfer(false, &frame.saved, PAIR);
    }

    pub(super) fn restore(&mut self, frame: &Frame) {
        self.transfer(true, &frame.saved, PAIR);
    }

    fn link(&mut self, loads: bool, offset: i64, indexing: Indexing) {
        let (width, rt) = (Width::W64, [X::FP, X::LR]);
        let offset = PairOffset::new(width, offset).expect("the frame has picked one that fits");
        self.asm.push(Inst::Pair { loads, width, rt, rn: X::SP, offset, indexing });
    }

    /// Loads or stores the words from an offset of the stack pointer on.
    pub(super) fn transfer(&mut self, loads: bool, registers: &[X], start: u32) {
        let (width, indexing) = (Width::W64, Indexing::Never);
        for (offset, pair) in (start..).step_by(PAIR as usize).zip(registers.chunks(2)) {
            if let (Ok(rt), Some(offset)) = (pair.try_into(), PairOffset::new(width, offset.into()))
            {
                self.asm.push(Inst::Pair { loads, width, rt, rn: X::SP, offset, indexing });
                continue;
            }
            let single = if loads { Self::load } else { Self::store };
            for (offset, &register) in [offset, offset + WORD].into_iter().zip(pair) {
                single(self, register, X::SP, offset);
            }
        }
    }
}
