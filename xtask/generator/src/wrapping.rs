//! Numbers that wrap around at 8, 16 or 32 bits, and checks that rely on it.

use crate::writer::{AREA, SIZES, Writer, emit};

const NARROW: [i64; 3] = [8, 16, 32];

impl Writer {
    /// Extends the low `bits` of a register, in one of the ways that compilers have.
    pub fn cut(&mut self, reg: &str, bits: i64, signed: bool) {
        let shift = if signed { "arsh" } else { "rsh" };
        match (self.rng.u8(..6), signed) {
            (0 | 1, _) => emit!(self, "lsh {reg}, {0}; {shift} {reg}, {0}", 64 - bits),
            (2, _) => {
                let (suffix, at) = (SIZES[bits.ilog2() as usize - 3].0, 3 * AREA);
                let sign = if signed { "s" } else { "" };
                emit!(self, "stx{suffix} [%r10-{at}], {reg}; ldx{sign}{suffix} {reg}, [%r10-{at}]");
            }
            (_, true) => emit!(self, "movsx{bits}64 {reg}, {reg}"),
            _ if bits == 32 => emit!(self, "mov32 {reg}, {reg}"),
            _ => emit!(self, "and{} {reg}, {}", self.width(), (1 << bits) - 1),
        }
    }

    /// As [`confine`](Self::confine), by one comparison of a copy whose unwanted values wrap.
    pub fn confine_by_wrapping(&mut self, index: &str, most: i64, skip: &str) {
        let (copy, bits, least) =
            (self.target(), self.pick(&NARROW), self.rng.i64(0..=most.min(9)));
        let (own_bits, signed) = (self.mostly(bits, &NARROW), self.one_in(4));
        self.cut(index, own_bits, signed);
        let is_from_top = self.one_in(3);
        let step = if is_from_top { -most - 1 } else { -least };
        let step = self.mostly(step, &[-step, step + 1, step - 1]);
        emit!(self, "mov{} {copy}, {index}", self.width());
        match self.rng.bool() {
            true => emit!(self, "add{} {copy}, {step}", self.width()),
            false => emit!(self, "sub{} {copy}, {}", self.width(), -step),
        }
        let compared = if bits == 32 { "32" } else { self.width() };
        if bits < 32 || self.rng.bool() {
            self.cut(copy, bits, false);
        }
        if is_from_top {
            let first = ((1 << bits) - (most + 1 - least)) as i32;
            emit!(self, "jlt{compared} {copy}, {first}, {skip}");
        } else {
            let above = self.mostly("jgt", &["jsgt"]);
            emit!(self, "{above}{compared} {copy}, {}, {skip}", most - least);
        }
    }

    /// Two numbers share their low bits, or nearly so, and then either is compared.
    pub fn wrapping_copies(&mut self) {
        let skip = self.label();
        self.with_register(|writer, first| {
            writer.input(first);
            writer.wrap(first);
            writer.with_register(|writer, second| {
                emit!(writer, "mov{} {second}, {first}", writer.width());
                for _ in 0..writer.rng.u8(1..4) {
                    let reg = writer.pick(&[first, second, second]);
                    writer.wrap(reg);
                }
                writer.statements(1);
                for _ in 0..writer.rng.u8(1..3) {
                    let reg = writer.pick(&[first, second]);
                    writer.branch_on(reg, &skip);
                }
                writer.probe_difference(first, second);
            });
        });
        emit!(self, "{skip}:");
    }

    fn wrap(&mut self, reg: &str) {
        if !self.one_in(3) {
            let name = self.pick(&["add", "add", "sub"]);
            emit!(self, "{name}{} {reg}, {}", self.width(), self.immediate());
        }
        match self.rng.u8(..8) {
            0 => {}
            1 => emit!(self, "and{} {reg}, {}", self.width(), self.pick(&[1, 7, 15, 63, 254])),
            2 => {
                let (shift, count) = (self.pick(&["rsh", "arsh"]), self.rng.u8(31..34));
                emit!(self, "lsh {reg}, {}; {shift} {reg}, {count}", self.rng.u8(31..34));
            }
            _ => {
                let (bits, signed) = (self.pick(&NARROW), self.one_in(3));
                self.cut(reg, bits, signed);
            }
        }
    }
}
