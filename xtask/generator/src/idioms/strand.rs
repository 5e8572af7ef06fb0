//! Writes the instructions of one idiom, now and then with a detail wrong.

use fastrand::Rng;

use super::allocate::{Line, Var};

/// Each pointer reaches this many bytes.
const REACH: i64 = 56;
const SUFFIXES: [(&str, i64); 4] = [("b", 1), ("h", 2), ("w", 4), ("dw", 8)];

pub struct Strand<'a> {
    pub rng: &'a mut Rng,
    /// How many variables the program has so far.
    pub vars: &'a mut usize,
    pub pointers: &'a [Var],
    pub numbers: &'a [Var],
    pub lines: Vec<Line>,
    /// What the rest of the program is to use.
    pub results: Vec<Var>,
}

impl Strand<'_> {
    pub fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.rng.usize(..all.len())]
    }

    pub fn is_rare(&mut self) -> bool {
        self.rng.u8(..40) == 0
    }

    pub fn number(&mut self) -> Var {
        let number = self.pick(self.numbers);
        match self.rng.u8(..8) {
            0 => self.line("mov32 $0, $1", &[number], false),
            1 => self.with_imm("xor", "", number, 0x1234_0000),
            _ => number,
        }
    }

    pub fn width(&mut self) -> &'static str {
        self.pick(&["", "32"])
    }

    pub fn place(&mut self) -> (Var, i64) {
        (self.pick(self.pointers), self.rng.i64(0..20) & self.pick(&[-1, -8]))
    }

    /// Now and then something else uses the result too.
    pub fn line(&mut self, text: &str, inputs: &[Var], is_in_place: bool) -> Var {
        *self.vars += 1;
        let result = text.contains("$0").then_some(*self.vars);
        self.lines.push(Line { text: text.into(), result, inputs: inputs.into(), is_in_place });
        let is_shared = self.rng.u8(..30) == 0;
        self.results.extend(result.filter(|_| is_shared));
        *self.vars
    }

    fn mnemonic(&mut self, op: &str, width: &str) -> String {
        let op = if self.is_rare() { self.pick(&["add", "xor", "arsh", "sub", "or"]) } else { op };
        format!("{op}{}", if self.is_rare() { self.width() } else { width })
    }

    pub fn with_imm(&mut self, op: &str, width: &str, a: Var, imm: i64) -> Var {
        let imm = if self.is_rare() { imm ^ self.pick(&[1, 8, 32]) } else { imm };
        let mnemonic = self.mnemonic(op, width);
        let bits = if mnemonic.ends_with("32") { 32 } else { 64 };
        let imm = if mnemonic.contains("sh") { imm & (bits - 1) } else { imm };
        self.line(&format!("{mnemonic} $0, {}", imm as i32), &[a], true)
    }

    pub fn with_reg(&mut self, op: &str, width: &str, a: Var, b: Var) -> Var {
        let text = format!("{} $0, $2", self.mnemonic(op, width));
        self.line(&text, &[a, b], true)
    }

    /// Puts together two values that are meant to share no bit.
    pub fn join(&mut self, width: &str, a: Var, b: Var) -> Var {
        let op = self.pick(&["or", "or", "or", "add", "xor"]);
        let (a, b) = if self.rng.bool() { (a, b) } else { (b, a) };
        self.with_reg(op, width, a, b)
    }

    pub fn low_half(&mut self, a: Var) -> Var {
        let raised = self.with_imm("lsh", "", a, 32);
        self.with_imm("rsh", "", raised, 32)
    }

    /// A load, or a store of a value. Some have a pointer of their own.
    pub fn access(&mut self, mut pointer: Var, offset: i64, size: i64, stored: Option<Var>) -> Var {
        let mut offset = (offset + i64::from(self.is_rare())).min(REACH - size);
        let suffix = SUFFIXES.iter().find(|one| one.1 == size).unwrap().0;
        if self.rng.u8(..10) == 0 {
            let step = self.rng.i64(0..8);
            pointer = self.line(&format!("add $0, {step}"), &[pointer], true);
            self.results.retain(|&result| result != pointer);
            offset -= step;
        }
        let sign = if size < 8 && self.is_rare() { "s" } else { "" };
        match stored {
            Some(value) => {
                self.line(&format!("stx{suffix} [$1{offset:+}], $2"), &[pointer, value], false)
            }
            None => self.line(&format!("ldx{sign}{suffix} $0, [$1{offset:+}]"), &[pointer], false),
        }
    }
}
