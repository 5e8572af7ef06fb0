//! Addresses in the packet that are cut to 32 bits.
//!
//! Only their differences and equalities reach a result, so that it depends on no address. For
//! the same reason, the packet never moves between two of them.

use crate::writer::{CONTEXT_SLOT, Writer, emit};

impl Writer {
    /// Subtracts addresses that were cut to 32 bits.
    pub fn length_from_halves(&mut self, length: &str) {
        self.packet_ends();
        emit!(self, "mov{} %r9, %r9", self.width());
        let header = self.pick(&[0, 0, 1, 8, 14]);
        match self.rng.u8(..3) {
            0 => emit!(self, "add32 %r9, {header}"),
            1 => emit!(self, "sub32 %r2, {header}"),
            _ => emit!(self, "mov32 %r2, %r2; add32 %r2, {}", -header),
        }
        emit!(self, "sub{} %r2, %r9; mov32 {length}, %r2", self.mostly("32", &[""]));
        emit!(self, "add32 {length}, {}", self.about(header));
        self.packet_ends();
    }

    /// Only the low halves of a pointer and of the packet's end are compared.
    pub fn walk_to_equal_half(&mut self, index: &str, skip: &str) {
        self.input(index);
        emit!(self, "and {index}, 31");
        self.packet_ends();
        emit!(self, "add %r9, {index}; mov{} %r1, %r9", self.width());
        let tail = self.rng.i64(1..9);
        emit!(self, "add{} %r1, {tail}; mov{} %r2, %r2", self.width(), self.width());
        emit!(self, "{}32 %r1, %r2, {skip}", self.mostly("jne", &["jeq", "jgt"]));
        let offset = self.about(tail - 1);
        self.load_or_store(&format!("[%r9{offset:+}]"), "b", true);
    }

    /// The distance between two halves, and its excess over the packet's length. Nothing is
    /// touched, so a wrong prediction cannot cause a refusal.
    pub fn subtract_halves(&mut self) {
        let skip = self.label();
        self.half("%r9");
        let merge = self.label();
        self.branch(&merge);
        match self.rng.bool() {
            true => self.half("%r9"),
            false => self.simple(),
        }
        emit!(self, "{merge}:");
        self.half("%r2");
        if self.one_in(4) {
            emit!(self, "{}32 %r2, %r9, {skip}", self.pick(&["jeq", "jne"]));
        }
        let distance = self.target();
        emit!(self, "sub{} %r2, %r9; movsx3264 {distance}, %r2", self.mostly("32", &[""]));
        self.packet_ends();
        emit!(self, "sub %r2, %r9");
        self.probe_difference(distance, "%r2");
        emit!(self, "{skip}:");
    }

    /// Sets a register to the low half of an address near the packet's start, end or metadata.
    fn half(&mut self, reg: &str) {
        emit!(self, "ldxdw %r1, {CONTEXT_SLOT}; ldxw {reg}, [%r1+{}]", self.pick(&[0, 0, 4, 8]));
        for _ in 0..self.rng.u8(..3) {
            let name = self.pick(&["add", "add32", "add32", "sub32", "sub32"]);
            emit!(self, "{name} {reg}, {}", self.operand());
        }
        emit!(self, "mov32 {reg}, {reg}");
    }
}
