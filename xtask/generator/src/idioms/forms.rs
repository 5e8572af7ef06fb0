//! Each idiom in the forms that compilers give it.

use super::allocate::Var;
use super::strand::Strand;

impl Strand<'_> {
    pub fn write(&mut self) {
        let result = match self.rng.u8(..16) {
            0 | 1 => self.rotate(),
            2 => self.rotate_by_register(),
            3 | 4 => self.select(),
            5 => self.extract(),
            6 => self.swap(),
            7..=9 => self.assemble(),
            10 | 11 => return self.scatter(),
            12 | 13 => return self.copy(),
            14 => self.sum(),
            _ => return self.disturb(),
        };
        self.results.push(result);
    }

    fn rotate(&mut self) -> Var {
        let (x, form) = (self.number(), self.rng.u8(..4));
        let (bits, width) = (if form == 0 { 64 } else { 32 }, if form == 1 { "32" } else { "" });
        let count = self.rng.i64(1..bits);
        let low = match form {
            2 => self.low_half(x),
            3 => {
                let mask = u32::MAX << (32 - count);
                let mask = self.line(&format!("lddw $0, {mask:#x}"), &[], false);
                self.with_reg("and", "", x, mask)
            }
            _ => x,
        };
        let left = self.with_imm("lsh", width, x, count);
        let right = self.with_imm("rsh", width, low, bits - count);
        let rotated = self.join(width, left, right);
        if form >= 2 && self.rng.bool() { self.low_half(rotated) } else { rotated }
    }

    fn rotate_by_register(&mut self) -> Var {
        let (x, n, form) = (self.number(), self.number(), self.rng.u8(..3));
        let (bits, width) = (if form == 0 { 64 } else { 32 }, if form == 1 { "32" } else { "" });
        let (mask, counting) = (self.pick(&[bits - 1, bits - 1, 15, 63]), self.width());
        let mut count = self.with_imm("and", counting, n, mask);
        let other = match self.rng.u8(..3) {
            0 => {
                let negated = self.line(&format!("neg{counting} $0"), &[n], true);
                self.with_imm("and", counting, negated, bits - 1)
            }
            1 => {
                let all = self.line(&format!("mov $0, {bits}"), &[], false);
                self.with_reg("sub", counting, all, count)
            }
            _ => {
                let other = self.with_imm("xor", counting, count, bits - 1);
                count = self.with_imm("add", counting, count, 1);
                other
            }
        };
        let (count, other) = if self.rng.bool() { (count, other) } else { (other, count) };
        let low = if form == 2 { self.low_half(x) } else { x };
        let left = self.with_reg("lsh", width, x, count);
        let right = self.with_reg("rsh", width, low, other);
        let rotated = self.join(width, left, right);
        if form == 2 && self.rng.bool() { self.low_half(rotated) } else { rotated }
    }

    /// `$3` has no other user, so an arm may work in it.
    fn arm(&mut self) -> String {
        let line = |own: &mut Self| {
            let (op, width) =
                (own.pick(&["mov", "mov", "mov", "add", "xor", "sub", "lsh"]), own.width());
            let dst = own.pick(&["$0", "$0", "$0", "$3"]);
            format!("{op}{width} {dst}, {}", own.pick(&["$2", "$3", "$3", "$0", "1", "0", "17"]))
        };
        let mut lines: Vec<String> = (0..self.pick(&[1, 1, 1, 2, 3])).map(|_| line(self)).collect();
        if self.rng.u8(..8) == 0 {
            let last = ["mov $0, -3", "mov32 $0, -3", "lddw $0, 0x123456789", "neg $0", "be16 $0"];
            lines.push(self.pick(&last).into());
        }
        lines.join("; ")
    }

    fn select(&mut self) -> Var {
        let first =
            if self.rng.bool() { self.number() } else { self.line("mov $0, 1", &[], false) };
        let (second, third) = (self.number(), self.number());
        let third = self.line("mov $0, $1", &[third], false);
        self.results.retain(|&result| result != third);
        let (cond, width) =
            (self.pick(&["jeq", "jne", "jgt", "jle", "jsgt", "jsle", "jset"]), self.width());
        let (lhs, rhs) = (self.pick(&["$0", "$2"]), self.pick(&["$3", "$3", "0", "77"]));
        let (test, label) = (format!("mov $0, $0; {cond}{width} {lhs}, {rhs}"), *self.vars);
        let (then, otherwise) = (self.arm(), self.arm());
        let text = match self.rng.bool() {
            true => format!("{test}, j{label}; {otherwise}; j{label}:"),
            false => {
                format!("{test}, t{label}; {otherwise}; ja j{label}; t{label}:; {then}; j{label}:")
            }
        };
        self.line(&text, &[first, second, third], true)
    }

    fn extract(&mut self) -> Var {
        let (x, width) = (self.number(), self.width());
        let all = if width.is_empty() { 64 } else { 32 };
        let (start, bits) = (self.rng.i64(0..all), self.rng.i64(1..32));
        let (first, second) = match self.rng.u8(..4) {
            0 => (("rsh", start), ("and", (1 << bits) - 1)),
            1 => (("and", ((1 << bits) - 1) << (start % 31)), ("rsh", start % 31)),
            2 => (("lsh", start), ("rsh", self.rng.i64(0..all))),
            _ => (("lsh", start), ("arsh", self.rng.i64(0..all))),
        };
        let between = self.with_imm(first.0, width, x, first.1);
        self.with_imm(second.0, width, between, second.1)
    }

    fn swap(&mut self) -> Var {
        let ((pointer, offset), size) = (self.place(), self.pick(&[2, 4, 8]));
        let swap = format!("be{} $0", 8 * if self.is_rare() { 4 } else { size });
        let is_load = self.rng.bool();
        let plain = if is_load { self.access(pointer, offset, size, None) } else { self.number() };
        let swapped = self.line(&swap, &[plain], true);
        if is_load {
            return swapped;
        }
        self.access(pointer, offset, size, Some(swapped));
        plain
    }

    /// The offset in memory and the shift of each piece of a number, in any order, and their size.
    fn pieces(&mut self) -> (Vec<(i64, i64)>, i64) {
        let (size, is_reversed) = (self.pick(&[1, 1, 1, 2, 4]), self.rng.bool());
        let count = self.pick(&[2, 3, 4, 4, 6, 8, 8]).min(8 / size);
        let piece =
            |index| (index * size, 8 * size * if is_reversed { count - 1 - index } else { index });
        let mut pieces: Vec<_> = (0..count).map(piece).collect();
        self.rng.shuffle(&mut pieces);
        (pieces, size)
    }

    fn assemble(&mut self) -> Var {
        let ((pointer, start), (pieces, size)) = (self.place(), self.pieces());
        let width = if pieces.len() as i64 * size <= 4 { self.width() } else { "" };
        let further = self.pick(&[0, 0, 0, 0, 8, 3, 21]);
        let mut parts = Vec::new();
        for (offset, shift) in pieces {
            let (piece, shift) =
                (self.access(pointer, start + offset, size, None), shift + further);
            parts.push(if shift == 0 { piece } else { self.with_imm("lsh", width, piece, shift) });
        }
        while parts.len() > 1 {
            let (a, b) = (parts.swap_remove(self.rng.usize(..parts.len())), parts.swap_remove(0));
            parts.push(self.join(width, a, b));
        }
        let mask = self.pick(&[0xffff, 0xff00ff, -256]);
        match self.rng.u8(..8) {
            0 => self.with_imm("and", width, parts[0], mask),
            1 => self.line("be32 $0", &parts, true),
            _ => parts[0],
        }
    }

    fn scatter(&mut self) {
        let x = match self.rng.u8(..6) {
            0 => self.assemble(),
            1 => self.line("lddw $0, 0x8877005544332211", &[], false),
            _ => self.number(),
        };
        let ((pointer, start), (pieces, size)) = (self.place(), self.pieces());
        for (offset, shift) in pieces {
            let mut piece = if shift == 0 { x } else { self.with_imm("rsh", "", x, shift) };
            if self.rng.u8(..8) == 0 {
                piece = self.with_imm("and", "", piece, 0xff);
            }
            self.access(pointer, start + offset, size, Some(piece));
        }
    }

    /// A fill, or a copy that loads some pieces before it stores them.
    fn copy(&mut self) {
        let ((to, to_offset), (from, from_offset)) = (self.place(), self.place());
        let (size, ahead) = (self.pick(&[1, 1, 2, 4, 8]), self.pick(&[1, 1, 2, 4, 6]));
        let count = self.rng.i64(2..=(32 / size).min(13));
        let mut offsets: Vec<i64> = (0..count).map(|index| index * size).collect();
        match self.rng.u8(..3) {
            0 => offsets.reverse(),
            1 => self.rng.shuffle(&mut offsets),
            _ => {}
        }
        let fill = self.pick(&["mov $0, 0", "mov $0, -1", "lddw $0, 0x5a5a5a5a5a5a5a5a"]);
        let fill = (self.rng.u8(..3) == 0).then(|| self.line(fill, &[], false));
        for group in offsets.chunks(ahead) {
            let value = |&offset| {
                fill.unwrap_or_else(|| self.access(from, from_offset + offset, size, None))
            };
            let values: Vec<Var> = group.iter().map(value).collect();
            for (offset, value) in group.iter().zip(values) {
                self.access(to, to_offset + offset, size, Some(value));
            }
        }
    }

    fn sum(&mut self) -> Var {
        let (mut sum, width) = (self.number(), self.width());
        for _ in 0..self.rng.u8(1..5) {
            let (other, small) = (self.number(), self.rng.i64(1..5));
            sum = match self.rng.u8(..6) {
                0 => self.with_imm("lsh", width, sum, small),
                1 => self.with_imm("mul", width, sum, (1 << small) + 1),
                2 => self.with_imm("add", width, sum, small * 1000 - 2500),
                3 => self.with_reg("add", width, other, sum),
                _ => self.with_reg("add", width, sum, other),
            };
        }
        sum
    }

    /// Something that others must not be moved across.
    fn disturb(&mut self) {
        let ((pointer, offset), size) = (self.place(), self.pick(&[1, 2, 4, 8]));
        let stored = self.rng.bool().then(|| self.number());
        if self.rng.u8(..4) == 0 {
            self.line("call get_smp_processor_id", &[], false);
        }
        let loaded = self.access(pointer, offset, size, stored);
        self.results.extend(stored.is_none().then_some(loaded));
    }
}
