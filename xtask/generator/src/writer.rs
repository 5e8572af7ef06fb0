//! The text of a program in the making, and the choices that every kind of statement shares.
//!
//! Registers and stack slots have fixed roles, so that no address reaches a result: `r1`, `r2`,
//! `r9` and the slots at the bottom of the frame hold pointers, and all else holds numbers.

use fastrand::Rng;

use crate::Style;
use crate::wild::Shape;

/// The bytes in each piece of memory that programs index, the top of the frame among them.
pub const AREA: i64 = 64;
pub const CONTEXT_SLOT: &str = "[%r10-512]";
/// Holds the address of an area that the caller chose.
pub const LENT_SLOT: &str = "[%r10-504]";
pub const SPILL_SLOT: &str = "[%r10-496]";

pub const NUMBERS: [&str; 7] = ["%r0", "%r3", "%r4", "%r5", "%r6", "%r7", "%r8"];
/// The registers of [`NUMBERS`] that a call does not keep.
pub const SCRATCH: [&str; 4] = ["%r0", "%r3", "%r4", "%r5"];
pub const SIZES: [(&str, i64); 4] = [("b", 1), ("h", 2), ("w", 4), ("dw", 8)];

/// A number that is small, or next to a power of two, or anything.
pub fn edgy(rng: &mut Rng) -> i64 {
    match rng.u8(..10) {
        0..3 => rng.i64(0..9),
        3..5 => rng.i64(-4..70),
        5..9 => {
            let power =
                1i64.wrapping_shl([4, 6, 7, 8, 15, 16, 31, 31, 32, 32, 63][rng.usize(..11)]);
            power.wrapping_mul([1, 1, -1][rng.usize(..3)]).wrapping_add(rng.i64(-2..3))
        }
        _ => rng.i64(..),
    }
}

/// Appends lines, which semicolons separate.
macro_rules! emit {
    ($writer:expr, $($format:tt)*) => {{
        let lines = format!($($format)*);
        $writer.lines.extend(lines.split("; ").map(String::from));
    }};
}
pub(crate) use emit;

pub struct Writer {
    pub rng: Rng,
    pub style: Style,
    pub lines: Vec<String>,
    /// The registers that an enclosing statement still needs.
    pub reserved: Vec<&'static str>,
    /// How many more statements may have others inside them.
    pub fuel: u32,
    pub loop_depth: i64,
    pub is_locked: bool,
    /// Whether most numbers are small sums of each other, which is where relations matter.
    pub is_linear: bool,
    /// The functions that the current one may call.
    pub callees: std::ops::Range<u32>,
    /// That of a program with wild pointers.
    pub heap: Option<Shape>,
    /// Whether it has tail calls and exceptions.
    pub leaves: bool,
    labels: u32,
}

impl Writer {
    pub fn new(seed: u64, style: Style) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            style,
            lines: Vec::new(),
            reserved: Vec::new(),
            fuel: 0,
            loop_depth: 0,
            is_locked: false,
            is_linear: seed % 2 == 1,
            callees: 0..0,
            heap: None,
            leaves: false,
            labels: 0,
        }
    }

    pub fn label(&mut self) -> String {
        self.labels += 1;
        format!("l{}", self.labels)
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn is_for_linux(&self) -> bool {
        self.style == Style::Linux
    }

    /// Whether to make a mistake here. Some mistakes do no harm.
    pub fn slips(&mut self) -> bool {
        !self.is_for_linux() && self.heap.is_none_or(|heap| heap.has_slips) && self.one_in(9)
    }

    /// `right`, or by a slip one of `wrong`.
    pub fn mostly<T: Copy>(&mut self, right: T, wrong: &[T]) -> T {
        if self.slips() { self.pick(wrong) } else { right }
    }

    pub fn about(&mut self, right: i64) -> i64 {
        self.mostly(right, &[right + 1, right + 1, right - 1])
    }

    /// The suffix of an instruction of either width.
    pub fn width(&mut self) -> &'static str {
        self.pick(&["", "32"])
    }

    pub fn immediate(&mut self) -> i32 {
        if self.is_linear { self.rng.i32(-3..12) } else { edgy(&mut self.rng) as i32 }
    }

    /// A register to read a number from.
    pub fn source(&mut self) -> &'static str {
        self.pick(&NUMBERS)
    }

    pub fn operand(&mut self) -> String {
        if self.rng.bool() { self.source().into() } else { self.immediate().to_string() }
    }

    pub fn free(&self) -> Vec<&'static str> {
        NUMBERS.into_iter().filter(|reg| !self.reserved.contains(reg)).collect()
    }

    /// A register to write a number to.
    pub fn target(&mut self) -> &'static str {
        self.pick(&self.free())
    }

    /// Runs `inner` with a register that nothing else writes meanwhile.
    pub fn with_register(&mut self, inner: impl FnOnce(&mut Self, &'static str)) {
        let free = self.free();
        let reg = self.pick(&free).max(self.pick(&free));
        self.reserving(reg, |writer| inner(writer, reg));
    }

    pub fn reserving(&mut self, reg: &'static str, inner: impl FnOnce(&mut Self)) {
        self.reserved.push(reg);
        inner(self);
        self.reserved.pop();
    }

    pub fn may_call(&self) -> bool {
        !self.is_locked && !SCRATCH.iter().any(|reg| self.reserved.contains(reg))
    }

    /// Gives each of `regs` a number, as after a call.
    pub fn refill(&mut self, regs: &[&str]) {
        for reg in regs {
            match self.pick(&["%r6", "%r7", "%r8", "input", "input", "constant"]) {
                "input" => self.input(reg),
                "constant" => emit!(self, "mov {reg}, {}", self.immediate()),
                kept => emit!(self, "mov {reg}, {kept}"),
            }
        }
    }

    /// Loads a number that the verifier cannot know, and that differs from run to run.
    pub fn input(&mut self, reg: &str) {
        let (load, at) = (self.load().0, 8 * self.rng.i64(0..AREA / 8));
        emit!(self, "lddw %r2, value inputs+{at}; {load} {reg}, [%r2+0]");
        if self.is_linear && !self.one_in(4) {
            emit!(self, "and {reg}, {}", self.pick(&[1, 3, 7, 15, 26, 255]));
        }
    }

    /// The mnemonic of a load, and its size.
    pub fn load(&mut self) -> (String, i64) {
        let (suffix, size) = self.pick(&SIZES);
        let sign = if size < 8 && self.one_in(4) { "s" } else { "" };
        (format!("ldx{sign}{suffix}"), size)
    }
}
