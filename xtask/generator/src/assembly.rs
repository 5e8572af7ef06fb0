//! Numbers that are put together from narrow loads, which the compiler may join into one.

use crate::writer::{AREA, CONTEXT_SLOT, SIZES, Writer, emit};

impl Writer {
    pub fn assembly(&mut self) {
        let skip = self.label();
        let is_writable = if self.rng.bool() {
            emit!(self, "ldxdw %r1, {CONTEXT_SLOT}; ldxw %r1, [%r1+0]");
            self.check_packet("%r1", 12, 4, &skip);
            true
        } else {
            let is_writable = self.area();
            emit!(self, "add %r1, {}", self.pick(&[0, AREA - 12]));
            is_writable
        };
        self.with_register(|writer, sum| writer.add_pieces(sum, is_writable));
        emit!(self, "{skip}:");
    }

    /// The pieces come in any order. Now and then a store, a mask or a shift comes between them.
    fn add_pieces(&mut self, sum: &str, is_writable: bool) {
        let ((suffix, size), start) = (self.pick(&SIZES[..2]), self.rng.i64(0..4));
        // Linux has the stack aligned.
        let mask = if self.is_for_linux() { !1 } else { !0 };
        let start = if size == 2 { start & mask } else { start };
        let (count, is_swapped) = (self.pick(&[2, 4, 8 / size]), self.rng.bool());
        let width = if count * size <= 4 { self.width() } else { self.mostly("", &["32"]) };
        let mut order: Vec<i64> = (0..count).collect();
        self.rng.shuffle(&mut order);
        for &index in &order {
            let piece = if index == order[0] { sum } else { self.target() };
            let place = if is_swapped { count - 1 - index } else { index };
            emit!(self, "ldx{suffix} {piece}, [%r1+{}]", start + index * size);
            emit!(self, "lsh{width} {piece}, {}", 8 * size * place);
            if piece != sum {
                emit!(self, "{}{width} {sum}, {piece}", self.pick(&["or", "or", "add", "xor"]));
            }
            match self.rng.u8(..24) {
                0 if is_writable => emit!(self, "stxb [%r1+{}], {sum}", self.rng.u8(..8)),
                1 => emit!(self, "stxh [%r10-{}], {sum}", i64::from(self.rng.u8(4..12)) & mask),
                2 => emit!(self, "and{width} {sum}, {}", self.pick(&[0xff00, -256, 0xffff])),
                3 => emit!(self, "rsh{width} {sum}, 8"),
                _ => {}
            }
        }
    }
}
