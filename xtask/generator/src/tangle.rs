//! Programs for the back ends: always safe, dense in what they rewrite, and with any register in
//! any role. Only part of what they compute is read, so that there are bits to drop.

use fastrand::Rng;

use crate::program::{CONDITIONS, OPERATIONS};
use crate::writer::{AREA, SIZES, edgy, emit};

/// The words at the top of the frame that hold numbers.
const SLOTS: i64 = 9;
/// Where loops count, below the slots.
const COUNTERS: i64 = 128;
/// Where an area of the frame starts.
const ARRAY: i64 = 256;

struct Tangle {
    rng: Rng,
    lines: Vec<String>,
    /// The first is the address of an area, the second any address, and the rest are numbers.
    regs: [u8; 10],
    /// How many numbers are in use.
    numbers: usize,
    has_callee: bool,
    depth: i64,
}

/// The text of the program that a seed stands for.
pub fn generate(seed: u64) -> String {
    let (rng, regs) = (Rng::with_seed(seed), std::array::from_fn(|number| number as u8));
    let mut tangle =
        Tangle { rng, lines: Vec::new(), regs, numbers: 0, has_callee: false, depth: 0 };
    let zeros = "00".repeat(AREA as usize);
    emit!(tangle, ".data inputs {zeros}; .data globals {zeros}");
    emit!(tangle, ".map array array key=4 value={AREA} max=3");
    emit!(tangle, ".map percpu percpu_array key=4 value={AREA} max=3");
    tangle.has_callee = tangle.rng.bool();
    tangle.function();
    if std::mem::take(&mut tangle.has_callee) {
        emit!(tangle, "callee:");
        tangle.function();
    }
    tangle.lines.join("\n") + "\n"
}

impl Tangle {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    fn reg(&self, role: usize) -> String {
        format!("%r{}", self.regs[role])
    }

    fn number(&mut self) -> String {
        let role = 2 + self.rng.usize(..self.numbers);
        self.reg(role)
    }

    fn operand(&mut self) -> String {
        if self.rng.bool() { self.number() } else { (edgy(&mut self.rng) as i32).to_string() }
    }

    fn width(&mut self) -> &'static str {
        self.pick(&["", "", "32"])
    }

    fn label(&self, name: &str) -> String {
        format!("{name}{}", self.lines.len())
    }

    fn function(&mut self) {
        self.rng.shuffle(&mut self.regs);
        self.numbers = self.rng.usize(2..=8);
        self.refill(10);
        for _ in 0..self.rng.u8(5..60) {
            self.statement();
        }
        let digest = self.number();
        for _ in 0..self.rng.u8(..8) {
            emit!(self, "mul {digest}, 31; xor{} {digest}, {}", self.width(), self.number());
        }
        emit!(self, "mov{} %r0, {digest}; exit", self.width());
    }

    /// Gives the registers below this number their values, as after a call.
    fn refill(&mut self, below: u8) {
        let (area, pointer) = (self.reg(0), self.reg(1));
        emit!(self, "lddw {pointer}, value inputs+0");
        for role in
            (2..2 + self.numbers).filter(|&role| self.regs[role] < below).collect::<Vec<_>>()
        {
            let (suffix, _) = self.pick(&SIZES);
            emit!(
                self,
                "ldx{suffix} {}, [{pointer}+{}]",
                self.reg(role),
                8 * self.rng.i64(0..AREA / 8)
            );
        }
        if self.regs[0] < below {
            match self.rng.bool() {
                true => emit!(self, "lddw {area}, value globals+0"),
                false => emit!(self, "mov {area}, %r10; add {area}, -{ARRAY}"),
            }
        }
    }

    fn statement(&mut self) {
        let (x, y, width) = (self.number(), self.number(), self.width());
        match self.rng.u8(..40) {
            0 | 1 => {
                for _ in 0..self.rng.u8(2..6) {
                    emit!(
                        self,
                        "add{} {x}, {}",
                        self.pick(&[width, width, width, ""]),
                        self.operand()
                    );
                }
            }
            2..8 => emit!(self, "{}{width} {x}, {}", self.pick(&OPERATIONS), self.operand()),
            8..12 => emit!(self, "mov {x}, {y}"),
            12..15 => {
                let left = self.pick(&[32, 32, 48, 56, 24, 16, 3, 0]);
                let right = self.pick(&[left, left, left, 29, 35, 61]);
                emit!(self, "lsh{width} {x}, {}", left % if width.is_empty() { 64 } else { 32 });
                self.statements(1);
                emit!(
                    self,
                    "{}{width} {x}, {}",
                    self.pick(&["rsh", "arsh"]),
                    right % if width.is_empty() { 64 } else { 32 }
                );
            }
            15..18 => {
                let masks = [0xff, 0xffff, 0xffff_ffff, 0xffff_ffe0, 1 << 31, edgy(&mut self.rng)];
                emit!(
                    self,
                    "lddw {y}, {:#x}; {}{width} {x}, {y}",
                    self.pick(&masks),
                    self.pick(&OPERATIONS)
                );
            }
            18 => emit!(
                self,
                "{} {x}",
                self.pick(&["neg", "neg32", "le16", "le32", "be16", "be32", "be64"])
            ),
            19 => {
                emit!(self, "movsx{} {x}, {y}", self.pick(&["832", "1632", "864", "1664", "3264"]))
            }
            20..23 => emit!(
                self,
                "mov {x}, {y}; {}{width} {x}, {}",
                self.pick(&["lsh", "rsh", "arsh"]),
                self.rng.u8(1..32)
            ),
            23..30 => {
                let (suffix, size) =
                    if self.rng.u8(..4) == 0 { self.pick(&SIZES) } else { SIZES[3] };
                let inside =
                    if self.rng.u8(..4) == 0 { size * self.rng.i64(0..8 / size) } else { 0 };
                let slot = format!("[%r10-{}]", 8 * self.rng.i64(1..=SLOTS) - inside);
                self.access(suffix, &slot);
            }
            30..34 => self.indexed(),
            34..37 if self.depth < 3 => self.choice(),
            37 if self.depth < 2 => self.repeat(),
            38 if self.has_callee => {
                emit!(self, "call local callee; stxdw [%r10-8], %r0");
                self.refill(6);
            }
            _ => self.lookup(),
        }
    }

    fn statements(&mut self, most: u8) {
        self.depth += 1;
        for _ in 0..self.rng.u8(0..=most).min(if self.depth > 3 { 0 } else { most }) {
            self.statement();
        }
        self.depth -= 1;
    }

    fn access(&mut self, suffix: &str, place: &str) {
        let x = self.number();
        match self.rng.u8(..12) {
            0 => emit!(self, "st{suffix} {place}, {}", edgy(&mut self.rng) as i32),
            1..5 => emit!(self, "stx{suffix} {place}, {x}"),
            5 if suffix != "dw" => emit!(self, "ldxs{suffix} {x}, {place}"),
            6 if suffix.ends_with('w') => {
                let has_r0 = self.regs[2..2 + self.numbers].contains(&0);
                let names = ["add", "xor", "fetch add", "fetch and", "fetch or", "xchg", "cmpxchg"];
                let name = self.pick(&names[..6 + usize::from(has_r0)]);
                emit!(self, "lock {name}{} {place}, {x}", if suffix == "w" { "32" } else { "" });
            }
            7..10 => emit!(
                self,
                "ldx{suffix} {x}, {place}; {}{} {}, {x}",
                self.pick(&OPERATIONS),
                self.width(),
                self.number()
            ),
            _ => emit!(self, "ldx{suffix} {x}, {place}"),
        }
    }

    fn indexed(&mut self) {
        let (area, pointer, index) = (self.reg(0), self.reg(1), self.number());
        let (suffix, size) = self.pick(&SIZES);
        let (shift, moved) = (self.rng.u32(size.ilog2()..4), 8 * self.rng.i64(-2..3));
        match self.rng.u8(..3) {
            0 => emit!(self, "mov {pointer}, {area}; add {pointer}, {moved}"),
            1 => emit!(
                self,
                "and {index}, 3; lsh {index}, {shift}; mov {pointer}, {area}; add {pointer}, {moved}; add {pointer}, {index}"
            ),
            _ => emit!(
                self,
                "mov {pointer}, {index}; and {pointer}, 3; lsh {pointer}, {shift}; add {pointer}, {area}; add {pointer}, {moved}"
            ),
        }
        for _ in 0..self.rng.u8(1..3) {
            let place = format!("[{pointer}{:+}]", 8 * self.rng.i64(0..4) - moved);
            self.access(suffix, &place);
        }
    }

    fn choice(&mut self) {
        let (x, other, end) = (self.number(), self.label("other"), self.label("end"));
        match self.rng.u8(..4) {
            0 => emit!(
                self,
                "and{} {x}, {}; {}{} {x}, 0, {other}",
                self.width(),
                self.operand(),
                self.pick(&["jeq", "jne"]),
                self.width()
            ),
            _ => emit!(
                self,
                "{}{} {x}, {}, {other}",
                self.pick(&CONDITIONS),
                self.width(),
                self.operand()
            ),
        }
        self.statements(4);
        emit!(self, "ja {end}; {other}:");
        self.statements(2);
        emit!(self, "{end}:");
    }

    fn repeat(&mut self) {
        let (counter, again) =
            (format!("[%r10-{}]", COUNTERS + 8 * self.depth), self.label("again"));
        emit!(self, "stdw {counter}, 0; {again}:");
        self.statements(12);
        let count = self.reg(1);
        emit!(
            self,
            "ldxdw {count}, {counter}; add {count}, 1; stxdw {counter}, {count}; jlt {count}, 3, {again}"
        );
    }

    fn lookup(&mut self) {
        let (key, absent) = (self.number(), self.label("absent"));
        emit!(
            self,
            "and {key}, {}; stxw [%r10-100], {key}; mov %r2, %r10; add %r2, -100",
            self.pick(&[0, 3, 3])
        );
        emit!(
            self,
            "lddw %r1, map {}; call map_lookup_elem; jeq %r0, 0, {absent}",
            self.pick(&["array", "percpu"])
        );
        emit!(
            self,
            "ldxdw %r1, [%r10-16]; ldxdw %r2, [%r0+8]; stxdw [%r0+8], %r1; stxdw [%r10-16], %r2; {absent}:"
        );
        self.refill(6);
    }
}
