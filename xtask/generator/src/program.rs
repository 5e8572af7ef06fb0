//! Whole programs, and the statements that need neither memory nor loops.

use crate::Style;
use crate::writer::{AREA, CONTEXT_SLOT, LENT_SLOT, NUMBERS, SCRATCH, SIZES, Writer, edgy, emit};

/// The first line of a probe: a comparison with a constant, whose two outcomes meet at once.
pub const PROBE: &str = "lddw %r2, 0 # probe";

/// The mnemonics of operations on two values, the usual ones more than once.
pub const OPERATIONS: [&str; 19] = [
    "add", "add", "add", "sub", "sub", "mul", "div", "sdiv", "mod", "smod", "and", "and", "or",
    "xor", "lsh", "rsh", "arsh", "mov", "mov",
];
/// The mnemonics of all comparisons.
pub const CONDITIONS: [&str; 11] =
    ["jeq", "jne", "jgt", "jge", "jlt", "jle", "jsgt", "jsge", "jslt", "jsle", "jset"];

impl Writer {
    pub fn program(mut self) -> String {
        self.declarations();
        let functions = self.pick(&[1, 1, 1, 2, 3]);
        for index in 0..functions {
            self.callees = index + 1..functions;
            self.function(index);
        }
        self.callbacks(1..functions);
        self.lines.join("\n") + "\n"
    }

    fn declarations(&mut self) {
        let zeros = "00".repeat(AREA as usize);
        let byte =
            |_| format!("{:02x}", if self.rng.bool() { 0 } else { edgy(&mut self.rng) as u8 });
        let table: String = (0..AREA).map(byte).collect();
        emit!(self, ".data inputs {zeros}; .data globals {zeros}; .rodata table {table}");
        emit!(self, ".rodata format 2570493400 # %pI4");
        emit!(self, ".map array array key=4 value={AREA} max=4");
        emit!(self, ".map percpu percpu_array key=4 value={AREA} max=4");
        emit!(self, ".map hash hash key=4 value={AREA} max=8");
        emit!(self, ".map locked array key=4 value={} max=2 lock={AREA}", AREA + 8);
        emit!(self, ".map ring ringbuf max=4096");
        if self.leaves {
            self.declare_arrays();
        }
    }

    /// It takes the context, an area and three numbers, and returns a digest of its numbers.
    fn function(&mut self, index: u32) {
        emit!(self, "f{index}:; stxdw {CONTEXT_SLOT}, %r1");
        if index == 0 {
            self.heap.into_iter().for_each(|heap| self.prepare_heap(heap));
            emit!(self, "lddw %r2, value globals+0; stxdw {LENT_SLOT}, %r2");
            NUMBERS.iter().for_each(|reg| self.input(reg));
        } else {
            emit!(self, "stxdw {LENT_SLOT}, %r2; mov %r6, %r3; mov %r7, %r4; mov %r8, %r5");
            self.refill(&["%r0"]);
        }
        if self.rng.bool() {
            for at in (8..=AREA).step_by(8) {
                emit!(self, "stdw [%r10-{at}], {}", self.immediate());
            }
        }
        self.fuel = self.rng.u32(2..if index == 0 { 9 } else { 4 });
        while self.fuel > 0 {
            self.statement();
        }
        self.digest();
        if self.leaves {
            emit!(self, "mov %r3, %r0; rsh %r3, 32; xor32 %r0, %r3");
        }
        emit!(self, "exit");
    }

    fn digest(&mut self) {
        for reg in &NUMBERS[1..] {
            self.probe(reg);
            emit!(self, "mul %r0, 31; xor %r0, {reg}");
        }
        for at in (8..=AREA).step_by(8) {
            emit!(self, "ldxdw %r3, [%r10-{at}]; mul %r0, 31; xor %r0, %r3");
            if self.rng.bool() {
                self.probe("%r3");
            }
        }
    }

    pub fn statements(&mut self, most: u32) {
        for _ in 0..self.rng.u32(0..=most) {
            self.statement();
        }
    }

    fn statement(&mut self) {
        if self.leaves && self.may_call() && self.one_in(5) {
            return self.leave();
        }
        if let Some(heap) = self.heap.filter(|_| self.free().len() >= 4 && self.rng.bool()) {
            return self.heap_statement(heap);
        }
        if self.fuel == 0 || self.free().len() < 4 || self.rng.bool() {
            return self.simple();
        }
        self.fuel -= 1;
        match self.rng.u8(..38) {
            22..27 | 34 | 35 if self.is_for_linux() => self.choice(),
            32 | 33
                if self.style == Style::Plain && self.may_call() && !self.callees.is_empty() =>
            {
                self.repeated_call()
            }
            36 if self.style != Style::Probed && self.loop_depth < 2 => {
                self.with_register(Self::budgeted_loop)
            }
            0..4 if self.loop_depth < 2 => self.any_loop(),
            4..7 => self.indexed_access(),
            7..9 => self.packet_access(),
            9..12 if self.may_call() => self.helper_call(),
            12..14 if self.may_call() && !self.callees.is_empty() => self.local_call(),
            14 => self.fixed_access(),
            15 | 16 => self.sparse_access(),
            17..20 => self.assembly(),
            20 | 21 => self.switch(),
            22..27 if !self.reserved.contains(&"%r9") => self.reserving("%r9", Self::use_length),
            27..30 => self.wrapping_copies(),
            30..34 => self.nonlinear(),
            34 | 35 if !self.reserved.contains(&"%r9") => {
                self.reserving("%r9", Self::subtract_halves)
            }
            _ => self.choice(),
        }
    }

    pub fn simple(&mut self) {
        let (dst, src, width) = (self.target(), self.source(), self.width());
        match self.rng.u8(..20) {
            0..10 if self.is_linear && !self.one_in(5) => self.linear(dst, src, width),
            0..7 => emit!(self, "{}{width} {dst}, {}", self.pick(&OPERATIONS), self.operand()),
            7 => emit!(
                self,
                "mov{width} {dst}, {src}; add{} {dst}, {}",
                self.width(),
                self.immediate()
            ),
            8 => emit!(self, "lsh {dst}, 32; {} {dst}, 32", self.pick(&["rsh", "arsh"])),
            9 => {
                let names = ["neg", "neg32", "le16", "le32", "be16", "be32", "be64"];
                emit!(self, "{} {dst}", self.pick(&names));
            }
            10 => emit!(
                self,
                "movsx{} {dst}, {src}",
                self.pick(&["832", "1632", "864", "1664", "3264"])
            ),
            11 => emit!(self, "lddw {dst}, {:#x}", edgy(&mut self.rng)),
            12 => self.input(dst),
            13..16 => self.spill_or_fill(),
            16..18 => self.probe(src),
            _ => {
                let other = self.source();
                self.probe_difference(src, other);
            }
        }
    }

    fn linear(&mut self, dst: &str, src: &str, width: &str) {
        let (name, operand) = match self.rng.u8(..8) {
            0 => (self.pick(&["mul", "lsh", "rsh", "arsh", "or"]), self.rng.u8(1..4).to_string()),
            1 => ("mov", src.into()),
            _ => (self.pick(&["add", "add", "sub", "mov"]), self.operand()),
        };
        emit!(self, "{name}{} {dst}, {operand}", self.pick(&["", width]));
    }

    pub fn probe(&mut self, reg: &str) {
        if self.style == Style::Probed {
            emit!(self, "{PROBE}; jeq {reg}, %r2, +0");
        }
    }

    /// Only a relation between the two can say much of this.
    pub fn probe_difference(&mut self, left: &str, right: &str) {
        emit!(self, "mov %r1, {left}; sub %r1, {right}");
        self.probe("%r1");
    }

    /// These crowd into a few bytes, so that they overlap in every way.
    fn spill_or_fill(&mut self) {
        let (suffix, size) = self.pick(&SIZES);
        let is_unaligned = self.one_in(4) && !self.is_for_linux();
        let at =
            if is_unaligned { self.rng.i64(8..=16) } else { size * self.rng.i64(1..=16 / size) };
        match self.rng.u8(..5) {
            0 => emit!(self, "st{suffix} [%r10-{at}], {}", self.immediate()),
            1 | 2 => emit!(self, "stx{suffix} [%r10-{at}], {}", self.source()),
            _ => emit!(self, "ldx{suffix} {}, [%r10-{at}]", self.target()),
        }
    }

    /// Jumps to `label` on some condition.
    pub fn branch(&mut self, label: &str) {
        let reg = self.source();
        self.branch_on(reg, label);
    }

    pub fn branch_on(&mut self, reg: &str, label: &str) {
        let (condition, width) = (self.pick(&CONDITIONS), self.width());
        emit!(self, "{condition}{width} {reg}, {}, {label}", self.operand());
    }

    fn choice(&mut self) {
        let (other, end) = (self.label(), self.label());
        for _ in 0..self.rng.u8(1..4) {
            self.branch(&other);
        }
        self.statements(6);
        emit!(self, "ja {end}; {other}:");
        self.statements(3);
        emit!(self, "{end}:");
    }

    fn local_call(&mut self) {
        match self.rng.u8(..4) {
            0 => emit!(self, "ldxdw %r2, {LENT_SLOT}"),
            1 => emit!(self, "lddw %r2, value globals+0"),
            _ => emit!(
                self,
                "mov %r2, %r10; add %r2, {}",
                self.mostly(-AREA, &[-AREA + 8, -AREA - 8])
            ),
        }
        let callee = self.rng.u32(self.callees.clone());
        emit!(self, "ldxdw %r1, {CONTEXT_SLOT}; call local f{callee}");
        self.refill(&SCRATCH[1..]);
    }
}
