//! Accesses at offsets that vary, behind checks that are right or nearly so.

use crate::writer::{AREA, CONTEXT_SLOT, LENT_SLOT, SIZES, SPILL_SLOT, Writer, emit};

impl Writer {
    /// Makes `index` lie from 0 to `most`, or else jumps to `skip`.
    pub fn confine(&mut self, index: &str, most: i64, skip: &str) {
        let (most, width) = (self.about(most).max(0), self.width());
        let compared = self.mostly("", &["32"]);
        let kind =
            if self.is_for_linux() { self.pick(&[0, 2, 3, 4, 5]) } else { self.rng.u8(..12) };
        match kind {
            0 => {
                emit!(self, "and{width} {index}, {}", most & (self.rng.i64(..) | self.rng.i64(..)))
            }
            1 => emit!(self, "{}{width} {index}, {}", self.mostly("mod", &["smod"]), most + 1),
            2 => emit!(self, "{}{compared} {index}, {most}, {skip}", self.mostly("jgt", &["jsgt"])),
            3 => emit!(self, "jsgt {index}, {most}, {skip}; jslt{compared} {index}, 0, {skip}"),
            4 => {
                let extend = self.mostly("mov32", &["mov", "movsx3264"]);
                emit!(self, "jge32 {index}, {}, {skip}; {extend} {index}, {index}", most + 1);
            }
            5 => {
                let end = self.label();
                emit!(self, "jle{compared} {index}, {most}, {end}; mov {index}, {most}; {end}:");
            }
            6 => self.confine_a_copy(index, most, skip),
            7..10 => self.confine_by_wrapping(index, most, skip),
            _ => self.confine_by_others(index, most, skip),
        }
    }

    fn confine_a_copy(&mut self, index: &str, most: i64, skip: &str) {
        let (copy, shift, width) = (self.target(), self.rng.i64(0..9), self.mostly("", &["32"]));
        emit!(self, "mov{width} {copy}, {index}; add {copy}, {shift}");
        emit!(self, "jgt {copy}, {}, {skip}", most + shift);
        if !self.slips() {
            emit!(self, "jlt {copy}, {shift}, {skip}");
        }
    }

    /// The other number is checked last, so only a relation carries its bounds to the index.
    fn confine_by_others(&mut self, index: &str, most: i64, skip: &str) {
        let (other, least) = (self.target(), self.rng.i64(0..=most));
        if !self.one_in(4) {
            let mask = (self.rng.u8(..) | 0x40) << self.rng.u8(..3);
            emit!(self, "and {index}, {}", self.pick(&[mask, mask, 255]));
        }
        if self.rng.bool() {
            emit!(
                self,
                "and {other}, 255; jlt {index}, {other}, {skip}; jlt {other}, {least}, {skip}"
            );
            self.input(other);
        }
        let (extend, above) = (self.pick(&["le16", "le32"]), self.mostly("jge", &["jgt", "jsge"]));
        emit!(self, "{extend} {other}; {above} {index}, {other}, {skip}");
        emit!(self, "jgt {other}, {}, {skip}", most + 1);
    }

    /// As [`confine`](Self::confine), but the outcome may travel in a flag for a while.
    fn guard(&mut self, index: &str, most: i64, skip: &str) {
        if !self.one_in(4) {
            self.confine(index, most, skip);
            return self.statements(1);
        }
        self.with_register(|writer, flag| {
            let failed = writer.label();
            emit!(writer, "mov {flag}, 0");
            writer.confine(index, most, &failed);
            emit!(writer, "mov {flag}, 1; {failed}:");
            writer.statements(2);
            let failure = (0..writer.rng.u8(..4)).fold(0, |failure, _| writer.relay(flag, failure));
            emit!(writer, "jeq {flag}, {}, {skip}", writer.mostly(failure, &[1 - failure, 2]));
        });
    }

    /// Takes a flag of 0 or 1 through one more merge. Returns which of them now means failure.
    fn relay(&mut self, flag: &str, failure: i64) -> i64 {
        let (other, end) = (self.label(), self.label());
        match self.rng.u8(..3) {
            0 => {
                emit!(self, "jeq {flag}, 0, {other}; mov {flag}, 0; ja {end}");
                emit!(self, "{other}:; mov {flag}, 1; {end}:");
                return 1 - failure;
            }
            1 => {
                self.branch(&end);
                emit!(self, "mov {flag}, {}", self.mostly(failure, &[1 - failure]));
            }
            _ => {
                self.branch(&end);
                self.simple();
            }
        }
        emit!(self, "{end}:");
        failure
    }

    /// Points `r1` to an area that is always there, and says whether it may be written.
    pub fn area(&mut self) -> bool {
        let kind = self.rng.u8(..7);
        match kind {
            0 | 1 => emit!(self, "lddw %r1, value table+0"),
            2 => emit!(self, "lddw %r1, value globals+0"),
            3 => emit!(self, "ldxdw %r1, {LENT_SLOT}"),
            _ => emit!(self, "mov %r1, %r10; add %r1, -{AREA}"),
        }
        kind > 1
    }

    /// As [`area`](Self::area), but it may be another one on each of two paths.
    fn either_area(&mut self) -> bool {
        let (mut is_writable, chosen) = (self.area(), self.label());
        if self.rng.bool() {
            self.branch(&chosen);
            is_writable &= self.area();
            emit!(self, "{chosen}:");
        }
        is_writable
    }

    pub fn indexed_access(&mut self) {
        self.index_into(Self::either_area);
    }

    pub fn fixed_access(&mut self) {
        let (is_writable, size) = (self.either_area(), self.pick(&SIZES));
        let offset = size.1 * self.rng.i64(0..AREA / size.1);
        self.touch(&format!("[%r1+{offset}]"), size, is_writable);
    }

    /// The index has few possible bits, and two other numbers hem it in from both sides. They come
    /// from stack that is never written: it holds zeros, which the verifier does not assume.
    pub fn sparse_access(&mut self) {
        let (skip, least) = (self.label(), self.rng.i64(0..12));
        self.with_register(|writer, index| {
            let (other, mask) = (writer.target(), writer.pick(&[0x4a, 0x4c, 0x4e, 0x56, 0xfc]));
            writer.input(index);
            emit!(writer, "and {index}, {mask}; ldxb {other}, [%r10-{}]", 4 * AREA);
            emit!(writer, "xor {other}, {least}; jlt {index}, {other}, {skip}");
            emit!(writer, "jlt {other}, {least}, {skip}");
            emit!(writer, "ldxb {other}, [%r10-{}]; xor {other}, {}", 4 * AREA + 1, least + 6);
            emit!(writer, "jgt {index}, {other}, {skip}; jgt {other}, {}, {skip}", least + 6);
            let is_writable = writer.area();
            emit!(writer, "add %r1, {index}");
            writer.touch("[%r1+0]", SIZES[0], is_writable);
        });
        emit!(self, "{skip}:");
    }

    /// Touches an element of the area that `base` puts in `r1`.
    pub fn index_into(&mut self, base: impl FnOnce(&mut Self) -> bool) {
        let (skip, size) = (self.label(), self.pick(&SIZES));
        self.with_register(|writer, index| {
            let (stride, offset) =
                (size.1 * writer.pick(&[1, 1, 2, 3]), size.1 * writer.rng.i64(0..3));
            writer.guard(index, (AREA - size.1 - offset) / stride, &skip);
            emit!(writer, "mul{} {index}, {stride}", writer.width());
            let is_writable = base(writer);
            emit!(writer, "add %r1, {index}");
            writer.maybe_spill("%r1");
            writer.touch(&format!("[%r1+{offset}]"), size, is_writable);
        });
        emit!(self, "{skip}:");
    }

    fn maybe_spill(&mut self, pointer: &str) {
        if self.one_in(5) {
            emit!(self, "stxdw {SPILL_SLOT}, {pointer}");
            if self.slips() {
                emit!(self, "stb {SPILL_SLOT}, 255");
            }
            emit!(self, "ldxdw {pointer}, {SPILL_SLOT}");
        }
    }

    /// A load, a store or an atomic operation.
    pub fn touch(&mut self, address: &str, (suffix, size): (&str, i64), is_writable: bool) {
        if !is_writable || size < 4 || self.rng.bool() {
            return self.load_or_store(address, suffix, is_writable);
        }
        let mut names = vec!["add", "or", "fetch add", "fetch and", "fetch xor", "xchg"];
        names.extend(self.free().contains(&"%r0").then_some("cmpxchg"));
        let width = if size == 4 { "32" } else { "" };
        emit!(self, "lock {}{width} {address}, {}", self.pick(&names), self.target());
    }

    pub fn load_or_store(&mut self, address: &str, suffix: &str, is_writable: bool) {
        if is_writable && self.rng.bool() {
            return emit!(self, "stx{suffix} {address}, {}", self.source());
        }
        let dst = self.target();
        emit!(self, "ldx{suffix} {dst}, {address}");
        self.probe(dst);
    }

    /// Jumps to `skip` unless `size` bytes at `pointer` end by the context's field at `end`.
    pub fn check_packet(&mut self, pointer: &str, size: i64, end: u8, skip: &str) {
        let size = self.mostly(size, &[size - 1]);
        emit!(self, "ldxdw %r2, {CONTEXT_SLOT}; ldxw %r2, [%r2+{end}]; add {pointer}, {size}");
        let passed = self.label();
        let orders = [("jgt", "jlt", "jle"), ("jsgt", "jslt", "jsle")];
        let (above, below, at_most) = self.pick(&orders[..if self.is_for_linux() { 1 } else { 2 }]);
        match self.rng.u8(..3) {
            0 => emit!(self, "{above} {pointer}, %r2, {skip}"),
            1 => emit!(self, "{below} %r2, {pointer}, {skip}"),
            _ => emit!(self, "{at_most} {pointer}, %r2, {passed}; ja {skip}; {passed}:"),
        }
        emit!(self, "sub {pointer}, {size}");
    }

    pub fn packet_access(&mut self) {
        let (skip, (suffix, size), offset) = (self.label(), self.pick(&SIZES), self.rng.i64(0..20));
        let (start, end) = if self.one_in(4) { (8, self.pick(&[0, 4])) } else { (0, 4) };
        let pointer = if self.reserved.contains(&"%r9") { "%r1" } else { "%r9" };
        self.with_register(|writer, index| {
            writer.guard(index, 60, &skip);
            emit!(writer, "ldxdw %r1, {CONTEXT_SLOT}; ldxw {pointer}, [%r1+{start}]");
            emit!(writer, "{} {pointer}, {index}", writer.mostly("add", &["sub"]));
        });
        self.check_packet(pointer, offset + size, end, &skip);
        if pointer == "%r9" {
            self.reserving(pointer, |writer| writer.statements(2));
        }
        self.maybe_spill(pointer);
        self.load_or_store(&format!("[{pointer}+{offset}]"), suffix, true);
        emit!(self, "{skip}:");
    }
}
