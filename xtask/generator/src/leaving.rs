//! Statements that may leave a program before its end: tail calls and exceptions.
//!
//! A program's arrays hold the program itself. So a tail call succeeds until the chain has its 33,
//! and from then on each one makes the entry save its state and go on from there.

use kopsc_elf::Object;
use kopsc_runner::{Hex, Input};

use crate::Style;
use crate::writer::{AREA, CONTEXT_SLOT, SCRATCH, Writer, emit};

/// With the slots that are filled. The last of them is the array's last.
const ARRAYS: [(&str, &[u32]); 2] = [("jumps", &[0, 1, 3]), ("others", &[1])];

/// The text of the program that a seed stands for.
pub fn generate(seed: u64, style: Style) -> String {
    let mut writer = Writer::new(seed, style);
    writer.leaves = true;
    writer.program()
}

/// Whether a generated program may have tail calls or exceptions.
pub fn may_leave(object: &Object) -> bool {
    object.maps.values().iter().any(|map| map.name == ARRAYS[0].0)
}

/// Fills the arrays, if the object has them.
pub fn linked(object: &Object, mut input: Input) -> Input {
    for (name, slots) in ARRAYS.into_iter().filter(|_| may_leave(object)) {
        let link = |slot: &u32| (name.into(), Hex(slot.to_le_bytes().into()), "prog".into());
        input.links.extend(slots.iter().map(link));
    }
    input
}

impl Writer {
    pub fn declare_arrays(&mut self) {
        for (name, slots) in ARRAYS {
            emit!(self, ".map {name} prog_array key=4 value=4 max={}", slots[slots.len() - 1] + 1);
        }
    }

    pub fn leave(&mut self) {
        match self.rng.u8(..8) {
            _ if self.callees.start > 1 => self.throw(),
            0 => self.throw(),
            1..4 if !self.reserved.contains(&"%r9") => self.reserving("%r9", Self::keep_pointer),
            _ => self.tail_call(),
        }
    }

    /// Linux takes an exception only from a program with BTF, which text has not.
    fn throw(&mut self) {
        if self.is_for_linux() {
            return self.simple();
        }
        let skip = self.label();
        self.branch(&skip);
        self.branch(&skip);
        emit!(self, "mov32 %r1, {}; call kfunc bpf_throw; {skip}:", self.source());
    }

    /// A pointer into the frame must still be right after the call.
    fn keep_pointer(&mut self) {
        emit!(self, "mov %r9, %r10; add %r9, -{AREA}");
        self.tail_call();
        self.index_result();
    }

    fn tail_call(&mut self) {
        emit!(self, "lddw %r2, map jumps");
        if self.one_in(3) {
            let chosen = self.label();
            self.branch(&chosen);
            emit!(self, "lddw %r2, map others; {chosen}:");
        }
        match self.rng.u8(..4) {
            0 => emit!(self, "mov %r3, {}", self.rng.u8(..5)),
            1 => {}
            _ => emit!(self, "and %r3, {}", self.pick(&[1, 3, 7])),
        }
        emit!(self, "ldxdw %r1, {CONTEXT_SLOT}; call tail_call");
        self.refill(&SCRATCH);
    }
}
