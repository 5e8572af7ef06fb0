//! Loops that end, or nearly do.

use crate::writer::{AREA, CONTEXT_SLOT, SIZES, Writer, emit};

impl Writer {
    pub fn any_loop(&mut self) {
        self.loop_depth += 1;
        let (head, end) = (self.label(), self.label());
        match self.rng.u8(..10) {
            0 | 1 if self.is_for_linux() => self.count_in_memory(&head, &end),
            0 | 1 if !self.reserved.contains(&"%r9") => self.packet_walk(&head, &end),
            2 if !self.reserved.contains(&"%r9") => self.area_walk(&head, &end),
            3 => self.count_in_memory(&head, &end),
            4 => self.with_register(|writer, counter| writer.count_down(counter, &head, &end)),
            5 | 6 => self.with_register(|writer, counter| writer.halve(counter, &head, &end)),
            _ => self.with_register(|writer, counter| writer.count_up(counter, &head, &end)),
        }
        emit!(self, "{end}:");
        self.loop_depth -= 1;
    }

    /// Only `may_goto` proves that it ends, though the counter's low bits soon get to 0.
    pub fn budgeted_loop(&mut self, counter: &'static str) {
        let (head, end) = (self.label(), self.label());
        self.loop_depth += 1;
        emit!(self, "{head}:; may_goto {end}");
        self.statements(4);
        emit!(self, "mul {counter}, 5; add {counter}, 1; jset {counter}, 7, {head}; {end}:");
        self.loop_depth -= 1;
    }

    /// The head and the body, which may be entered in the middle, cut short or left.
    fn body(&mut self, head: &str, end: &str) {
        let (middle, latch) = (self.label(), self.label());
        if self.one_in(4) {
            self.branch(&middle);
        }
        emit!(self, "{head}:");
        self.statements(2);
        emit!(self, "{middle}:");
        if self.one_in(3) {
            let next = self.mostly(latch.as_str(), &[head]);
            let to = self.pick(&[next, end]);
            self.branch(to);
        }
        self.statements(3);
        emit!(self, "{latch}:");
    }

    fn use_as_index(&mut self, counter: &str, offset: i64) {
        if self.rng.bool() {
            let is_writable = self.area();
            emit!(self, "add %r1, {counter}");
            self.touch(&format!("[%r1{offset:+}]"), SIZES[0], is_writable);
        }
    }

    fn count_up(&mut self, counter: &'static str, head: &str, end: &str) {
        let (step, width) = (self.pick(&[1, 1, 2, 3, 8]), self.width());
        let limit = step * self.rng.i64(1..=(AREA / step).min(12));
        let round = |writer: &mut Self, limit_operand: &str, conditions: &[&str]| {
            emit!(writer, "mov {counter}, 0");
            writer.body(head, end);
            let offset = writer.about(AREA - limit + step - 1);
            writer.use_as_index(counter, offset);
            let (condition, compared) = (writer.pick(conditions), writer.width());
            let condition = writer.mostly(condition, &["jle", "jne"]);
            emit!(writer, "add{width} {counter}, {step}");
            emit!(writer, "{condition}{compared} {counter}, {limit_operand}, {head}");
        };
        if self.rng.bool() {
            return round(self, &limit.to_string(), &["jlt", "jslt", "jne"]);
        }
        self.with_register(|writer, bound| {
            writer.confine(bound, limit, end);
            round(writer, bound, &["jlt", "jslt"]);
        });
    }

    fn count_down(&mut self, counter: &'static str, head: &str, end: &str) {
        self.confine(counter, 12, end);
        if !self.slips() {
            emit!(self, "jeq {counter}, 0, {end}");
        }
        self.body(head, end);
        let offset = self.pick(&[-1, AREA - 13]);
        self.use_as_index(counter, offset);
        let (width, condition) = (self.width(), self.pick(&["jne", "jsgt", "jgt"]));
        emit!(self, "sub{width} {counter}, {}", self.mostly(1, &[2]));
        emit!(self, "{condition}{} {counter}, 0, {head}", self.width());
    }

    /// By a slip the counter sticks at 1 or at -1.
    fn halve(&mut self, counter: &'static str, head: &str, end: &str) {
        let is_index = self.rng.bool();
        if is_index {
            self.confine(counter, AREA - 1, end);
        }
        self.body(head, end);
        if is_index {
            self.use_as_index(counter, 0);
        }
        if self.slips() {
            emit!(self, "add {counter}, 1");
        }
        let step = self.pick(&[("rsh", 1), ("rsh", 4), ("div", 2), ("div", 10)]);
        let (name, by) = self.mostly(step, &[("arsh", 1), ("div", 1)]);
        emit!(self, "{name}{} {counter}, {by}", self.width());
        emit!(self, "{} {counter}, 0, {head}", self.pick(&["jne", "jgt", "jsgt"]));
    }

    /// The counter lies where no other statement writes, or by a slip where many do.
    fn count_in_memory(&mut self, head: &str, end: &str) {
        let at = self.mostly(2 * AREA + 8 * self.loop_depth, &[8, 16]);
        let (suffix, counter) = (self.pick(&SIZES).0, self.target());
        emit!(self, "st{suffix} [%r10-{at}], 0");
        self.body(head, end);
        emit!(self, "ldx{suffix} {counter}, [%r10-{at}]; add{} {counter}, 1", self.width());
        emit!(self, "stx{suffix} [%r10-{at}], {counter}");
        emit!(self, "jlt {counter}, {}, {head}", self.rng.u8(1..10));
    }

    /// Steps over options, each of which may give its own length.
    fn packet_walk(&mut self, head: &str, end: &str) {
        let (suffix, size) = self.pick(&SIZES);
        emit!(self, "ldxdw %r1, {CONTEXT_SLOT}; ldxw %r9, [%r1+0]");
        self.reserving("%r9", |writer| writer.body(head, end));
        self.check_packet("%r9", size, 4, end);
        self.load_or_store("[%r9+0]", suffix, true);
        if self.rng.bool() {
            let length = self.target();
            emit!(self, "{} {length}, [%r9+0]; add %r9, {length}", self.mostly("ldxb", &["ldxsb"]));
        }
        emit!(self, "add %r9, {}; ja {head}", self.mostly(size, &[0]));
    }

    fn area_walk(&mut self, head: &str, end: &str) {
        let size = self.pick(&SIZES[2..]);
        emit!(self, "mov %r9, %r10; add %r9, -{AREA}");
        self.reserving("%r9", |writer| writer.body(head, end));
        self.touch("[%r9+0]", size, true);
        let condition = self.pick(&["jlt", "jne"]);
        emit!(self, "add %r9, {}; {} %r9, %r10, {head}", size.1, self.mostly(condition, &["jle"]));
    }
}
