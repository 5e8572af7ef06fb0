//! Generates safe programs that are rich in idioms and near misses: stretches in which a few are
//! interleaved, with branches and loops around them.

mod allocate;
mod forms;
mod strand;

use fastrand::Rng;

use self::allocate::{Allocator, Home, Line, Var, slot};
use self::strand::Strand;
use crate::Style;

/// Two into the packet, which may overlap; one into a buffer on the stack; two into globals.
const POINTERS: usize = 5;
const NUMBERS: usize = 3;
const VARS: usize = POINTERS + NUMBERS;

/// Leaves the pointers in the first slots. The buffer is at `r10-64`.
const PROLOGUE: &str = "\
    ldxw %r2, [%r1+4]; ldxw %r1, [%r1+0]; mov %r0, %r1; add %r0, 128; jle %r0, %r2, fits; \
    mov %r0, 0; exit; fits:; \
    stxdw [%r10-80], %r1; ldxb %r2, [%r1+127]; and %r2, 7; add %r2, %r1; stxdw [%r10-88], %r2; \
    mov %r2, %r10; add %r2, -64; stxdw [%r10-96], %r2; \
    lddw %r2, value some; stxdw [%r10-104], %r2; lddw %r2, value more; stxdw [%r10-112], %r2";

struct Program {
    rng: Rng,
    out: Vec<String>,
    vars: usize,
    registers: usize,
    /// The pointers and then the numbers, and where each is between stretches.
    state: Vec<Var>,
    homes: Vec<Home>,
}

/// The text of an XDP program that needs a packet of 128 bytes to do anything.
pub fn generate(seed: u64, style: Style) -> String {
    let mut rng = Rng::with_seed(seed);
    let registers = rng.choice([5, 7, 10, 10, 10]).unwrap();
    let mut regs: Vec<usize> = (0..registers).collect();
    rng.shuffle(&mut regs);
    let home = |index| regs.pop().filter(|_| rng.u8(..3) != 0).map_or(Home::Slot(index), Home::Reg);
    let (homes, state) = ((0..VARS).map(home).collect(), (0..VARS).collect());
    let mut program = Program { rng, out: Vec::new(), vars: VARS, registers, state, homes };
    program.begin(style);
    (0..program.rng.u8(1..5)).for_each(|_| program.stretch());
    program.end();
    program.out.join("\n")
}

impl Program {
    fn emit(&mut self, text: &str) {
        self.out.extend(text.split("; ").map(String::from));
    }

    fn begin(&mut self, style: Style) {
        let (some, more) = ("a7c3051e9b".repeat(12), "66f00d".repeat(20));
        self.emit(&format!(".data some {some}; .data more {more}; {PROLOGUE}"));
        // Linux wants accesses to the stack aligned, and a check for each offset that varies.
        if style == Style::Linux {
            for (index, offset) in [(1, self.rng.u8(..8)), (2, 64)] {
                self.emit(&format!("mov %r2, %r1; add %r2, {offset}; stxdw {}, %r2", slot(index)));
            }
        }
        for word in 1..=8 {
            self.emit(&format!("ldxdw %r2, [%r1+{}]; stxdw [%r10-{}], %r2", 7 * word, 8 * word));
        }
        for index in POINTERS..VARS {
            self.emit(&format!("ldxdw %r2, [%r1+{}]; stxdw {}, %r2", 64 + 8 * index, slot(index)));
        }
        for (index, home) in self.homes.clone().into_iter().enumerate() {
            if let Home::Reg(reg) = home {
                self.emit(&format!("ldxdw %r{reg}, {}", slot(index)));
            }
        }
    }

    fn allocate(&mut self, lines: &[Line], after: Vec<Var>) {
        let Self { rng, out, registers, state, homes, .. } = self;
        Allocator::run(rng, out, *registers, lines, homes, [state, &after]);
        self.state = after;
    }

    /// A jump that keeps every variable at home. `test` leaves its outcome in `$0`.
    fn jump(&mut self, test: &str, label: &str) {
        let spare = (0..10).find(|&reg| !self.homes.contains(&Home::Reg(reg))).unwrap();
        self.emit(&format!("{test}; jne $0, 0, {label}").replace("$0", &format!("%r{spare}")));
    }

    fn stretch(&mut self) {
        let (label, offset) = (format!("s{}", self.vars), self.rng.u8(1..=64));
        match self.rng.u8(..4) {
            0 => {
                self.jump(&format!("ldxb $0, [%r10-{offset}]; and $0, 1"), &label);
                self.idioms();
                self.emit(&format!("{label}:"));
            }
            1 => {
                self.emit(&format!("stdw [%r10-72], 3; {label}:"));
                self.idioms();
                self.jump("ldxdw $0, [%r10-72]; add $0, -1; stxdw [%r10-72], $0", &label);
            }
            _ => self.idioms(),
        }
    }

    /// Interleaves a few idioms, and folds their results into the numbers.
    fn idioms(&mut self) {
        let (mut strands, mut results) = (Vec::new(), Vec::new());
        for _ in 0..self.rng.u8(1..4) {
            let (pointers, numbers) = self.state.split_at(POINTERS);
            let (rng, vars, lines) = (&mut self.rng, &mut self.vars, Vec::new());
            let mut strand = Strand { rng, vars, pointers, numbers, lines, results };
            strand.write();
            strands.push(strand.lines.into_iter());
            results = strand.results;
        }
        let (mut lines, longest) = (Vec::new(), self.rng.choice([2, 6, 100]).unwrap());
        while !strands.is_empty() {
            let index = self.rng.usize(..strands.len());
            lines.extend(strands[index].by_ref().take(self.rng.usize(1..=longest)));
            strands.retain(|strand| strand.len() != 0);
        }
        let mut after = self.state.clone();
        for result in results {
            let number = &mut after[POINTERS + self.rng.usize(..NUMBERS)];
            let text = self.rng.choice(["add $0, $2", "xor $0, $2", "xor32 $0, $2", "mov $0, $2"]);
            self.vars += 1;
            let (text, inputs) = (text.unwrap().into(), vec![*number, result]);
            lines.push(Line { text, result: Some(self.vars), inputs, is_in_place: true });
            *number = self.vars;
        }
        self.allocate(&lines, after);
    }

    /// Puts the numbers into the packet, whole or by half, and returns a hash of the buffer. A load
    /// from anywhere in that keeps it from being taken for spill slots.
    fn end(&mut self) {
        let store = |index: usize| {
            let suffix = self.rng.choice(["w", "dw"]).unwrap();
            let text = format!("stx{suffix} [$1+{}], $2", 8 * index + 32);
            Line {
                text,
                result: None,
                inputs: vec![self.state[0], self.state[index]],
                is_in_place: false,
            }
        };
        let lines: Vec<Line> = (POINTERS..VARS).map(store).collect();
        self.allocate(&lines, self.state[..1].to_vec());
        let packet = match self.homes[0] {
            Home::Reg(reg) => format!("mov %r1, %r{reg}"),
            Home::Slot(index) => format!("ldxdw %r1, {}", slot(index)),
        };
        self.emit(&format!("{packet}; ldxb %r1, [%r1+126]; and %r1, 56; add %r1, %r10"));
        self.emit("ldxdw %r0, [%r1-64]");
        for word in 1..=8 {
            self.emit(&format!("mul %r0, 31; ldxdw %r1, [%r10-{}]; add %r0, %r1", 8 * word));
        }
        self.emit("exit");
    }
}
