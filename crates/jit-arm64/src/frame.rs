//! Prologues and epilogues.
//!
//! From high addresses to low, a frame has the saved registers, then `x29` and `x30` if the function
//! calls, and then the plan's frame. A leaf that saves nothing and has no frame is only its body.

use kopsc_isa::{Size, Width};
use kopsc_lower::direct::Routine;

use crate::asm::Asm;
use crate::inst::{Access, Indexing, Inst, PairOffset};
use crate::{X, machine_register};

pub(crate) struct Frame {
    /// From the lowest address.
    saved: Vec<X>,
    locals: i64,
    calls: bool,
    is_entry: bool,
}

impl Frame {
    pub fn new(routine: &Routine) -> Self {
        let record = if routine.is_leaf { &[][..] } else { &[X::FP, X::LR] };
        let saved = record.iter().copied().chain(routine.saved.iter().map(machine_register));
        Self {
            saved: saved.collect(),
            locals: u64::from(routine.frame).next_multiple_of(16) as i64,
            calls: !routine.is_leaf,
            is_entry: routine.entry_of.is_some(),
        }
    }

    /// How many instructions the epilogue has, if the frame is below 4 KiB.
    pub fn epilogue_size(&self) -> usize {
        usize::from(self.locals != 0) + self.saved.len().div_ceil(2) + usize::from(self.calls) + 1
    }

    pub fn prologue(&self, asm: &mut Asm) {
        if self.calls {
            asm.push(Inst::Paciasp);
        } else if self.is_entry {
            asm.push(Inst::BtiC);
        }
        for (index, regs) in self.saved.chunks(2).enumerate() {
            self.transfer(asm, false, index, regs);
            if self.calls && index == 0 {
                asm.add(Width::W64, X::FP, X::SP, 0);
            }
        }
        asm.add(Width::W64, X::SP, X::SP, -self.locals);
    }

    pub fn epilogue(&self, asm: &mut Asm) {
        asm.add(Width::W64, X::SP, X::SP, self.locals);
        for (index, regs) in self.saved.chunks(2).enumerate().rev() {
            self.transfer(asm, true, index, regs);
        }
        if self.calls {
            asm.push(Inst::Autiasp);
        }
        asm.push(Inst::Ret);
    }

    /// Saves or restores the `index`th pair. The lowest moves `sp` for them all.
    fn transfer(&self, asm: &mut Asm, loads: bool, index: usize, regs: &[X]) {
        let (width, all) = (Width::W64, self.saved.len().next_multiple_of(2) as i64 * 8);
        let (indexing, offset) = match (index, loads) {
            (0, false) => (Indexing::Before, -all),
            (0, true) => (Indexing::After, all),
            _ => (Indexing::Never, index as i64 * 16),
        };
        match *regs {
            [first, second] => {
                let offset = PairOffset::new(width, offset).expect("at most 12 are saved");
                asm.push(Inst::Pair {
                    loads,
                    width,
                    rt: [first, second],
                    rn: X::SP,
                    offset,
                    indexing,
                });
            }
            _ if index == 0 => asm.push(Inst::Stacked { loads, rt: regs[0], bytes: all as u32 }),
            _ => {
                let access = if loads { Access::Load } else { Access::Store };
                asm.access(access, Size::B8, regs[0], X::SP, offset);
            }
        }
    }
}
