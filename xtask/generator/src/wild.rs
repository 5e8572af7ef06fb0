//! Statements that use numbers as pointers into a heap.
//!
//! A fault ends a run. So most pointers lead to memory, whatever their upper bits are, and only some
//! runs get to the others.

use std::ops::Range;

use fastrand::Rng;
use kopsc_platform::heap::{CLAIM, DEFAULT_ADDRESS, MIN_SPAN, SETTLE, SUPPLY, UNUSED_BYTES};
use kopsc_runner::CANARIES;

use crate::Style;
use crate::writer::{CONTEXT_SLOT, LENT_SLOT, SCRATCH, SIZES, Writer, edgy, emit};

/// The size of the variable `field`, in whose middle an offset of 16 bits finds memory.
pub const FIELD: u64 = 3 << 16;
/// How many pointers the variable `links` has.
pub const LINKS: u64 = 8;
/// Where the interpreter has the top of the first frame.
const INTERPRETED_STACK: u64 = 0x3000_0018_0000_0000;
const POINTER_SLOT: &str = "[%r10-488]";

/// What a seed makes of its heap.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// In bytes.
    pub size: u64,
    /// Whether its pointers are addresses, and not offsets.
    pub translates: bool,
    /// Whether all of it gets memory, so that nearly any number leads somewhere.
    pub is_supplied: bool,
    /// Whether its inputs suit `--unguarded-loads`.
    pub unguarded_loads: bool,
    /// Whether its program makes mistakes.
    pub has_slips: bool,
}

impl Shape {
    /// That of a seed.
    pub fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        Self {
            size: [1, 1, 1, 4, 4, 4, 4, 64][rng.usize(..8)] << 30,
            translates: rng.u8(..3) != 0,
            is_supplied: rng.bool(),
            unguarded_loads: rng.u8(..4) == 0,
            has_slips: rng.u8(..4) == 0,
        }
    }

    /// The pointer to its first byte.
    pub fn base(self) -> u64 {
        if self.translates { DEFAULT_ADDRESS } else { 0 }
    }

    /// How many bytes a guard lets a pointer reach.
    pub fn span(self) -> u64 {
        self.size.max(MIN_SPAN)
    }

    fn has_memory_everywhere(self) -> bool {
        self.is_supplied && self.size == self.span()
    }
}

/// The text of the program that a seed stands for.
pub fn generate(seed: u64, style: Style) -> String {
    let mut writer = Writer::new(seed, style);
    let heap = *writer.heap.insert(Shape::of(seed));
    // The trace that tells which runs load wildly sees no program but the first.
    writer.leaves = seed % 5 == 4 && !heap.unguarded_loads;
    emit!(writer, ".heap pages={}; .global hosts {}", heap.size >> 12, 8 * CANARIES);
    emit!(writer, ".global links {}; .global field {FIELD}", 8 * LINKS);
    writer.program()
}

impl Writer {
    /// Copies the addresses at the end of the packet to `hosts`, and asks for memory.
    pub fn prepare_heap(&mut self, heap: Shape) {
        let bytes = 8 * CANARIES;
        emit!(self, "call xdp_get_buff_len; mov %r2, %r0; sub %r2, {bytes}; lddw %r3, heap hosts");
        emit!(self, "ldxdw %r1, {CONTEXT_SLOT}; mov %r4, {bytes}; call xdp_load_bytes");
        if heap.is_supplied {
            emit!(self, "mov %r6, 0; more:; add %r6, 0x10000000; mov %r1, 0; mov %r2, %r6");
            emit!(self, "call {SUPPLY}; lddw %r1, {:#x}; jlt %r6, %r1, more", heap.size);
        }
    }

    /// What helpers call, to get to each of these functions.
    pub fn callbacks(&mut self, functions: Range<u32>) {
        for index in functions {
            for (name, data, number) in
                [("round", "%r2", "mov %r3, %r1"), ("entry", "%r4", "ldxdw %r3, [%r3+0]")]
            {
                let name = format!("{name}{index}");
                if self.lines.iter().any(|line| line.ends_with(&format!("function {name}"))) {
                    let slot = |slot: &str| slot.replace("%r10", "%r6");
                    emit!(self, "{name}:; mov %r6, {data}; {number}; mov %r4, 1; mov %r5, 2");
                    emit!(
                        self,
                        "ldxdw %r1, {}; ldxdw %r2, {}",
                        slot(CONTEXT_SLOT),
                        slot(LENT_SLOT)
                    );
                    emit!(self, "call local f{index}; stxdw [%r6-8], %r0; and %r0, 1; exit");
                }
            }
        }
    }

    pub fn heap_statement(&mut self, heap: Shape) {
        let nests = self.fuel > 0;
        self.fuel -= u32::from(nests && self.rng.bool());
        match self.rng.u8(..12) {
            0 if nests && self.loop_depth < 2 => self.with_register(Self::open_loop),
            1 if nests && self.may_call() && !self.callees.is_empty() => self.repeated_call(),
            3 => self.with_register(|writer, pointer| writer.leap(heap, pointer)),
            2 if self.one_in(3) => self.lend_the_heap(),
            _ => self.with_register(|writer, pointer| writer.use_pointer(heap, pointer, nests)),
        }
    }

    /// On some paths, later statements and callees get an area of the heap for one of the kernel.
    fn lend_the_heap(&mut self) {
        let end = self.label();
        self.branch(&end);
        emit!(self, "lddw %r2, heap field+{}; stxdw {LENT_SLOT}, %r2; {end}:", FIELD / 2);
    }

    /// The counter goes through all eight values in an order that is hard to foresee.
    fn open_loop(&mut self, counter: &'static str) {
        let head = self.label();
        self.loop_depth += 1;
        emit!(self, "{head}:");
        self.statements(3);
        emit!(self, "mul {counter}, 5; add {counter}, 1; jset {counter}, 7, {head}");
        self.loop_depth -= 1;
    }

    pub fn repeated_call(&mut self) {
        let callee = self.rng.u32(self.callees.clone());
        emit!(self, "mov %r3, %r10; mov %r4, 0");
        if self.rng.bool() {
            emit!(self, "mov %r1, %r6; and %r1, 3; lddw %r2, function round{callee}; call loop");
        } else {
            emit!(self, "lddw %r1, map array; lddw %r2, function entry{callee}");
            emit!(self, "call for_each_map_elem");
        }
        self.refill(&SCRATCH[1..]);
    }

    fn use_pointer(&mut self, heap: Shape, pointer: &'static str, nests: bool) {
        let end = self.label();
        if self.rng.u8(..5) < 3 {
            self.good_pointer(heap, pointer);
        } else if heap.has_memory_everywhere() && self.rng.bool() {
            self.any_number(heap, pointer);
        } else {
            self.mostly_skip(&end);
            if self.rng.bool() { self.any_number(heap, pointer) } else { self.edge(heap, pointer) }
        }
        for _ in 0..self.rng.u8(1..5) {
            match self.rng.u8(..14) {
                0..3 => self.move_pointer(heap, pointer),
                3 => self.move_on_some_paths(heap, pointer),
                4 => self.with_register(|writer, count| writer.stride(heap, pointer, count)),
                5 => {
                    emit!(self, "stxdw {POINTER_SLOT}, {pointer}; ldxdw {pointer}, {POINTER_SLOT}")
                }
                6 if nests => self.statements(2),
                7 | 8 if self.may_call() => self.lend_buffer(pointer),
                9 if self.may_call() => self.claim(pointer, nests),
                _ => self.heap_access(pointer),
            }
        }
        self.heap_access(pointer);
        emit!(self, "{end}:");
    }

    fn mostly_skip(&mut self, end: &str) {
        emit!(self, "lddw %r2, value inputs+{}; ldxb %r2, [%r2+0]", 8 * self.rng.u8(..8));
        emit!(self, "and %r2, 7; jne %r2, {}, {end}", self.rng.u8(..8));
    }

    /// From an end of the span, steps that each fit the guard pages lead past them together.
    fn leap(&mut self, heap: Shape, pointer: &str) {
        let (end, sign) = (self.label(), self.pick(&[1, -1]));
        let start = heap.base() + if sign > 0 { heap.span() - 1 } else { 0 };
        self.mostly_skip(&end);
        emit!(self, "lddw %r2, heap hosts; lddw {pointer}, {start:#x}");
        emit!(self, "stxdw [%r2+0], {pointer}; ldxdw {pointer}, [%r2+0]");
        for _ in 0..self.rng.u8(1..4) {
            let (label, step) = (self.label(), sign * self.rng.i64(0x2000..0x8000));
            match self.rng.u8(..3) {
                0 => emit!(self, "add {pointer}, {step}"),
                1 => {
                    self.branch(&label);
                    emit!(self, "add {pointer}, {step}; {label}:");
                }
                _ => {
                    emit!(self, "mov %r2, {}; and %r2, 3; {label}:", self.source());
                    emit!(self, "add {pointer}, {step}; sub %r2, 1; jsge %r2, 0, {label}");
                }
            }
        }
        emit!(self, "stb [{pointer}{:+}], 1; {end}:", sign * self.rng.i64(0..0x8000));
    }

    fn good_pointer(&mut self, heap: Shape, pointer: &str) {
        let middle = format!("heap field+{}", FIELD / 2);
        match self.rng.u8(..6) {
            0 => emit!(self, "lddw {pointer}, {middle}"),
            1..4 => emit!(
                self,
                "lddw %r2, heap links; ldxdw {pointer}, [%r2+{}]",
                8 * self.rng.u64(..LINKS)
            ),
            4 => {
                emit!(self, "and {pointer}, {:#x}", self.pick(&[7, 0xff8, 0x7fff, 0xffff]));
                emit!(self, "lddw %r2, {middle}; add {pointer}, %r2");
            }
            _ => {
                emit!(self, "lsh {pointer}, {}", heap.span().ilog2());
                emit!(self, "lddw %r2, {middle}; {} {pointer}, %r2", self.pick(&["add", "xor"]));
            }
        }
    }

    fn any_number(&mut self, heap: Shape, pointer: &str) {
        let host = format!(
            "lddw %r2, heap hosts; ldxdw {pointer}, [%r2+{}]",
            8 * self.rng.usize(..CANARIES)
        );
        match self.rng.u8(..8) {
            0 => emit!(self, "{host}"),
            // This reaches a canary if it is added whole to where the host has the heap.
            1..4 => {
                let below = self.pick(&[0, heap.base()]).wrapping_sub(5 << 14);
                emit!(self, "{host}; ldxdw %r2, [%r2+16]; sub {pointer}, %r2");
                emit!(self, "lddw %r2, {below:#x}; add {pointer}, %r2");
            }
            4 => emit!(self, "lddw {pointer}, {:#x}", INTERPRETED_STACK - self.rng.u64(..64)),
            // The range is known, and is about that of the heap.
            5 => {
                let most = self.pick(&[heap.size, heap.span(), 2 * heap.span()]) - 1;
                let first = heap.base().wrapping_add_signed(self.distance());
                self.input(pointer);
                emit!(self, "lddw %r2, {most:#x}; and {pointer}, %r2");
                emit!(self, "lddw %r2, {first:#x}; add {pointer}, %r2");
            }
            6 => self.input(pointer),
            _ => {}
        }
    }

    /// Close to an end of the span, of the heap or of its memory.
    fn edge(&mut self, heap: Shape, pointer: &str) {
        let fixed_end = UNUSED_BYTES + FIELD + 4096;
        let ends = [0, 0, heap.span(), heap.span(), UNUSED_BYTES, fixed_end, fixed_end];
        let end = if self.one_in(5) { heap.size - UNUSED_BYTES } else { self.pick(&ends) };
        let near = (heap.base() + end).wrapping_add_signed(self.rng.i64(-24..8));
        emit!(self, "lddw {pointer}, {near:#x}");
        if !self.one_in(3) {
            emit!(self, "lddw %r2, heap hosts; stxdw [%r2+0], {pointer}; ldxdw {pointer}, [%r2+0]");
        }
    }

    /// Small, or about as much as the guard pages have.
    fn distance(&mut self) -> i64 {
        let sign = self.pick(&[1, -1]);
        match self.rng.u8(..8) {
            0..5 => self.rng.i64(-16..40),
            5 => sign * self.rng.i64(0..1 << 15),
            _ => sign * (self.pick(&[1 << 14, 1 << 15]) + self.rng.i64(-9..2)),
        }
    }

    fn move_pointer(&mut self, heap: Shape, pointer: &str) {
        let (operation, source) = (self.pick(&["add", "add", "sub"]), self.source());
        let mask = self.pick(&[7, 0x38, 0xff, 0x3fff, 0x7fff, 0x8000, 0xffff]);
        match self.rng.u8(..8) {
            0..3 => emit!(self, "{operation} {pointer}, {}", self.distance()),
            3 | 4 => {
                emit!(self, "mov %r2, {source}; and %r2, {mask:#x}; {operation} {pointer}, %r2")
            }
            5 => emit!(
                self,
                "mov %r2, {source}; and %r2, {mask:#x}; add %r2, {pointer}; mov {pointer}, %r2"
            ),
            6 if heap.has_memory_everywhere() => emit!(self, "{operation} {pointer}, {source}"),
            _ => {
                let spans = (edgy(&mut self.rng) as u64).wrapping_mul(heap.span());
                emit!(self, "lddw %r2, {spans:#x}; {operation} {pointer}, %r2");
            }
        }
    }

    fn move_on_some_paths(&mut self, heap: Shape, pointer: &str) {
        let end = self.label();
        self.branch(&end);
        if self.one_in(3) {
            self.good_pointer(heap, pointer)
        } else {
            self.move_pointer(heap, pointer)
        }
        emit!(self, "{end}:");
    }

    fn stride(&mut self, heap: Shape, pointer: &str, count: &str) {
        let head = self.label();
        emit!(self, "and {count}, {}; add {count}, 1; {head}:", self.pick(&[1, 3, 7]));
        if !self.one_in(3) {
            self.heap_access(pointer);
        }
        self.move_pointer(heap, pointer);
        emit!(self, "sub {count}, 1; jne {count}, 0, {head}");
    }

    fn heap_access(&mut self, pointer: &str) {
        let offset = self.distance().clamp(i16::MIN.into(), i16::MAX.into());
        let (at, suffix) = (format!("[{pointer}{offset:+}]"), self.pick(&SIZES).0);
        match self.rng.u8(..10) {
            0..4 => emit!(self, "{} {}, {at}", self.load().0, self.target()),
            4..7 => emit!(self, "stx{suffix} {at}, {}", self.source()),
            7 => emit!(self, "st{suffix} {at}, {}", self.immediate()),
            _ => {
                let names = ["add", "or", "fetch add", "fetch and", "fetch xor", "xchg", "cmpxchg"];
                let name = self.pick(&names[..6 + usize::from(!self.reserved.contains(&"%r0"))]);
                emit!(self, "lock {name}{} {at}, {}", self.width(), self.target());
            }
        }
    }

    fn lend_buffer(&mut self, pointer: &str) {
        let size = match self.rng.u8(..3) {
            0 => format!("mov %r4, {}", self.pick(&[1, 4, 8, 12, 24])),
            1 => format!("mov %r4, {}; and %r4, 15; add %r4, 1", self.source()),
            _ => format!("mov %r4, {}; and %r4, 0x1ffff; add %r4, 1", self.source()),
        };
        let call = match self.rng.u8(..7) {
            0 | 1 => {
                let helper = self.pick(&["xdp_load_bytes", "xdp_store_bytes"]);
                format!(
                    "{size}; ldxdw %r1, {CONTEXT_SLOT}; mov %r2, 2; mov %r3, {pointer}; call {helper}"
                )
            }
            2 => format!(
                "{size}; lddw %r1, map ring; mov %r2, {pointer}; mov %r3, %r4; mov %r4, 0; \
                 call ringbuf_output"
            ),
            3 => format!(
                "{size}; mov %r1, 0; mov %r2, 0; mov %r3, {pointer}; mov %r5, 0; call csum_diff"
            ),
            4 => format!(
                "lddw %r1, map hash; mov %r2, {pointer}; mov %r3, %r2; add %r3, -40; mov %r4, 0; \
                 call map_update_elem"
            ),
            _ => format!(
                "lddw %r1, map {}; mov %r2, {pointer}; call map_lookup_elem; jeq %r0, 0, +1; \
                 ldxdw %r0, [%r0+8]",
                self.pick(&["array", "percpu", "hash"])
            ),
        };
        emit!(self, "{call}");
        self.refill(&SCRATCH[1..]);
    }

    /// It mostly succeeds, and then the run may fault while it owes the word something.
    fn claim(&mut self, pointer: &str, nests: bool) {
        let (failed, debt) = (self.label(), self.immediate());
        emit!(self, "mov %r1, {pointer}; mov %r2, %r1; and %r2, -8; mov %r3, %r6; mov %r4, {debt}");
        emit!(
            self,
            "{}; call {CLAIM}",
            self.pick(&["ldxdw %r2, [%r2+0]", "ldxdw %r2, [%r2+0]", "mov %r2, 0"])
        );
        self.refill(&SCRATCH[1..]);
        emit!(self, "jeq %r0, 0, {failed}");
        self.heap_access(pointer);
        self.statements(2 * u32::from(nests));
        emit!(self, "mov %r1, {pointer}; call {SETTLE}");
        self.refill(&SCRATCH);
        emit!(self, "{failed}:");
    }
}
