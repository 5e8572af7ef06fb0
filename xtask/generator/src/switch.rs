//! Binary searches that pick constants, which is what compilers make of a `switch`.

use std::ops::Range;

use crate::writer::{Writer, edgy, emit};

impl Writer {
    pub fn switch(&mut self) {
        let (key, end) = (self.target(), self.label());
        let results = [self.target(), self.target()];
        let first = self.rng.i64(0..4);
        let cases = first..first + self.rng.i64(6..14);
        if self.rng.bool() {
            self.input(key);
        }
        self.search(key, cases, results, &end);
        // The load ends the run of blocks that only compute.
        emit!(self, "{end}:; ldxb {}, [%r10-1]", self.target());
    }

    fn search(&mut self, key: &str, cases: Range<i64>, results: [&str; 2], end: &str) {
        if cases.end - cases.start == 1 {
            return self.case(key, cases.start, results, end);
        }
        let (middle, upper) = (cases.start.midpoint(cases.end), self.label());
        let condition = self.pick(&["jge", "jsge", "jge32", "jsge32"]);
        emit!(self, "{condition} {key}, {middle}, {upper}");
        self.search(key, cases.start..middle, results, end);
        emit!(self, "{upper}:");
        self.search(key, middle..cases.end, results, end);
    }

    /// Now and then a case does more than set constants, or leaves them as they were.
    fn case(&mut self, key: &str, value: i64, results: [&str; 2], end: &str) {
        if self.rng.bool() {
            emit!(self, "jne{} {key}, {value}, {end}", self.width());
        }
        for result in results {
            match self.rng.u8(..60) {
                0 => self.simple(),
                1..8 => emit!(self, "mov {result}, {key}; add32 {result}, {}", self.immediate()),
                8..16 => emit!(self, "lddw {result}, {:#x}", edgy(&mut self.rng)),
                _ => emit!(self, "mov{} {result}, {}", self.width(), self.immediate()),
            }
        }
        emit!(self, "ja {end}");
    }
}
