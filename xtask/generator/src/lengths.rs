//! Lengths of the packet, and the indexes and loop bounds that are worked out from them.
//!
//! Few of these are safe by ranges alone, so the verifier's first try fails and a thorough one runs.

use crate::writer::{CONTEXT_SLOT, SIZES, Writer, emit};

const NONLINEAR: [&str; 8] = ["div", "sdiv", "mod", "smod", "rsh", "arsh", "and", "or"];

impl Writer {
    /// Points `r9` to the packet, and reaches into it by way of a length.
    pub fn use_length(&mut self) {
        let skip = self.label();
        self.with_register(|writer, length| {
            writer.with_register(|writer, index| match writer.rng.u8(..10) {
                0 | 1 => writer.compute_twice(length, index, &skip),
                2 => writer.walk_to_equal_half(length, &skip),
                3 | 4 if writer.loop_depth == 0 => writer.each_element(length, index, &skip),
                _ => writer.index_below(length, index, &skip),
            });
        });
        emit!(self, "{skip}:");
    }

    /// Sets `r9` to the packet's start and `r2` to its end.
    pub fn packet_ends(&mut self) {
        emit!(self, "ldxdw %r1, {CONTEXT_SLOT}; ldxw %r9, [%r1+0]; ldxw %r2, [%r1+4]");
    }

    /// Sets `length` to a number of bytes that the packet has.
    fn length(&mut self, length: &str, skip: &str) {
        match self.rng.u8(..5) {
            0 => {
                self.packet_ends();
                emit!(self, "sub %r2, %r9; mov {length}, %r2");
            }
            1 | 2 => self.length_from_halves(length),
            _ => {
                self.input(length);
                emit!(self, "and {length}, {}", self.pick(&[15, 31, 63, 255]));
                self.packet_ends();
                emit!(self, "mov %r1, %r9; add %r1, {length}; jgt %r1, %r2, {skip}");
            }
        }
    }

    /// Jumps to `skip` unless `length` is at least about `least`.
    fn at_least(&mut self, length: &str, least: i64, skip: &str) {
        let least = self.mostly(least, &[least - 1]);
        emit!(self, "jlt{} {length}, {least}, {skip}", self.width());
    }

    /// Divides by a power of two.
    fn divide(&mut self, reg: &str, by: i64) {
        let (name, operand) = self.pick(&[("div", by), ("sdiv", by), ("rsh", 0), ("arsh", 0)]);
        let operand = if operand == 0 { by.ilog2().into() } else { operand };
        emit!(self, "{name}{} {reg}, {}", self.width(), self.mostly(operand, &[operand - 1]));
    }

    fn touch_packet(&mut self, index: &str, offset: i64, suffix: &str) {
        emit!(self, "mov %r1, %r9; add %r1, {index}");
        let offset = self.about(offset);
        self.load_or_store(&format!("[%r1{offset:+}]"), suffix, true);
    }

    fn index_below(&mut self, length: &str, index: &str, skip: &str) {
        self.length(length, skip);
        let (width, (suffix, size)) = (self.width(), self.pick(&SIZES[1..]));
        let kind = self.rng.u8(..7);
        self.at_least(length, if kind < 3 { size } else { 1 }, skip);
        if kind < 4 {
            emit!(self, "mov {index}, {length}");
        }
        match kind {
            0 => {
                self.divide(index, size);
                emit!(self, "mul{width} {index}, {size}");
            }
            1 => emit!(self, "and{width} {index}, {}", -size),
            2 => emit!(self, "sub {index}, {size}; or{width} {index}, {}", self.about(size - 1)),
            3 => emit!(self, "div{width} {index}, {}", self.mostly(size + 1, &[1])),
            4 => emit!(self, "{}{width} {index}, {length}", self.mostly("mod", &["smod"])),
            5 => emit!(self, "mov %r1, {length}; sub %r1, 1; and{width} {index}, %r1"),
            _ => {
                emit!(self, "and {index}, 31; jge {index}, {length}, {skip}");
                emit!(self, "xor{width} {index}, -1; add{width} {index}, {length}");
            }
        }
        match kind {
            0 | 1 => self.touch_packet(index, -size, suffix),
            _ => self.touch_packet(index, 0, "b"),
        }
        self.probe_difference(length, index);
    }

    /// A loop over as many whole elements as the length has room for.
    fn each_element(&mut self, count: &str, index: &str, skip: &str) {
        let (head, (suffix, size)) = (self.label(), self.pick(&SIZES[1..]));
        self.length(count, skip);
        let counts_bytes = self.rng.bool();
        if counts_bytes {
            emit!(self, "and{} {count}, {}", self.width(), self.about(-size));
        } else {
            self.divide(count, size);
        }
        let (step, scale) = if counts_bytes { (size, 1) } else { (1, size) };
        let done = self.mostly("jge", &["jgt"]);
        emit!(self, "mov {index}, 0; {head}:; {done} {index}, {count}, {skip}");
        emit!(self, "mov %r2, {index}; mul %r2, {scale}");
        self.touch_packet("%r2", 0, suffix);
        emit!(self, "add {index}, {step}; ja {head}");
    }

    /// The packet is checked at one result, and touched at another that should be the same.
    fn compute_twice(&mut self, seed: &str, index: &str, skip: &str) {
        self.input(seed);
        emit!(self, "and {seed}, {}", self.pick(&[63, 255]));
        let (name, width, by) = (self.pick(&NONLINEAR), self.width(), self.rng.i64(1..8));
        self.packet_ends();
        emit!(self, "mov {index}, {seed}; {name}{width} {index}, {by}");
        emit!(self, "mov %r1, %r9; add %r1, {index}; jge %r1, %r2, {skip}");
        if self.slips() {
            emit!(self, "add {seed}, {}", self.rng.u8(1..9));
        }
        let (name, by) = (self.mostly(name, &NONLINEAR), self.about(by));
        emit!(self, "mov %r2, {seed}; {name}{width} %r2, {by}");
        self.touch_packet("%r2", 0, "b");
    }

    /// Any operation that is not linear, and then the sums that show how it relates to its operands.
    pub fn nonlinear(&mut self) {
        let (name, width, by) = (self.pick(&NONLINEAR), self.width(), self.rng.i64(0..9));
        self.with_register(|writer, left| {
            if !writer.one_in(4) {
                writer.input(left);
                emit!(writer, "and {left}, {}", writer.pick(&[7, 15, 60, 255]));
                emit!(writer, "add {left}, {}", writer.pick(&[0, 0, 1, -3, i32::MAX - 3]));
            }
            let (result, right) = (writer.target(), writer.source());
            let by = writer.pick(&[by, by, by, -by, by + 32]);
            let is_variable = writer.one_in(3) && right != left;
            if is_variable {
                emit!(writer, "mov %r2, {right}; and %r2, 7; add %r2, {}", writer.rng.i8(-1..3));
            } else {
                emit!(writer, "mov %r2, {by}");
            }
            emit!(writer, "mov {result}, {left}; {name}{width} {result}, %r2");
            let factor = match name {
                "div" | "sdiv" if !is_variable => by,
                "rsh" | "arsh" if !is_variable => 1 << (by & 15),
                _ => 1,
            };
            emit!(writer, "sub %r2, {result}; mov %r1, {result}; mul %r1, {factor}");
            writer.probe_difference("%r1", left);
        });
    }
}
