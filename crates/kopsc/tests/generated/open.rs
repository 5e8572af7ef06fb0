//! Nests of loops that may have no bound, over a heap, with claims and with functions of numbers.
//! What the verifier tells the back ends of them must hold in the interpreter.

use fastrand::Rng;
use kopsc::Object;
use kopsc_generator::{CONDITIONS, OPERATIONS};
use kopsc_isa::{Insn, InsnId, Reg};
use kopsc_platform::heap::{CLAIM, SETTLE};
use kopsc_runtime::{Interpreter, Machine, Registers};
use kopsc_verifier::{Memory, Verified};

use crate::check::{check_facts, check_ranges};
use crate::rounds::Rounds;
use crate::setting;

const NUMBERS: [&str; 4] = ["%r6", "%r7", "%r8", "%r9"];
const FUNCTIONS: u32 = 3;
const COUNT: u64 = 60;
const STEPS: u64 = 4000;

struct Writer {
    rng: Rng,
    text: String,
    labels: u32,
    function: u32,
}

impl Writer {
    fn emit(&mut self, lines: &str) {
        self.text.extend(lines.split(';').flat_map(|line| [line, "\n"]));
    }

    fn number(&mut self) -> &'static str {
        NUMBERS[self.rng.usize(..NUMBERS.len())]
    }

    fn operand(&mut self) -> String {
        if self.rng.bool() { self.number().into() } else { self.rng.i32(-2..12).to_string() }
    }

    fn statements(&mut self, depth: u32) {
        (0..self.rng.u32(1..5)).for_each(|_| self.statement(depth));
    }

    fn nest(&mut self, depth: u32, before: &str, after: &str) {
        self.emit(before);
        self.statements(depth + 1);
        self.emit(after);
    }

    fn statement(&mut self, depth: u32) {
        self.labels += 1;
        let (label, reg, other) = (format!("l{}", self.labels), self.number(), self.operand());
        let width = if self.rng.bool() { "" } else { "32" };
        let test = format!("{}{width} {reg}, {other}", self.rng.choice(CONDITIONS).unwrap());
        let (slot, counter) = (8 * self.rng.u32(1..3), 24 + 8 * depth);
        let cell = format!("mov %r1, {other}; and %r1, 56; lddw %r2, heap cells; add %r1, %r2");
        let lock = format!("lddw %r1, heap locks+{}", 8 * (4 * self.function + depth));
        match self.rng.u32(..if depth < 3 { 13 } else { 8 }) {
            0 => self.emit(&format!("{cell}; ldxdw {reg}, [%r1+0]")),
            1 => self.emit(&format!("{cell}; stxdw [%r1+0], {reg}")),
            2 => self.emit(&format!(
                "ldxdw %r1, [%r10-{slot}]; stxdw [%r10-{slot}], {reg}; mov {reg}, %r1"
            )),
            3 if self.function + 1 < FUNCTIONS => {
                let callee = self.rng.u32(self.function + 1..FUNCTIONS);
                self.emit(&format!(
                    "mov %r1, {reg}; mov %r2, {other}; call local f{callee}; mov {reg}, %r0"
                ));
            }
            3..8 => {
                let op = self.rng.choice(OPERATIONS).unwrap();
                let other = if op.ends_with("sh") { "1".into() } else { other.replace('0', "1") };
                self.emit(&format!("{op}{width} {reg}, {other}"));
            }
            8 => self.nest(depth, &format!("{test}, {label}"), &format!("{label}:")),
            9 => {
                let again = format!("call get_prandom_u32; jset %r0, 64, {label}");
                self.nest(depth, &format!("{label}:"), &again);
            }
            10 => {
                let leave = format!("{label}:; add {reg}, 1; {test}, {label}e");
                let again = format!("call get_prandom_u32; jset %r0, 96, {label}; {label}e:");
                self.nest(depth, &leave, &again);
            }
            11 => {
                let count =
                    format!("ldxdw %r1, [%r10-{counter}]; add %r1, 1; stxdw [%r10-{counter}], %r1");
                let again = format!("{count}; mov %r2, {other}; and %r2, 3; jle %r1, %r2, {label}");
                self.nest(depth, &format!("stdw [%r10-{counter}], 0; {label}:"), &again);
            }
            _ => {
                let claim = "mov %r2, 0; mov %r3, 1; mov %r4, -1; call kflex_claim";
                let settle = format!("{lock}; call kflex_settle; {label}:");
                self.nest(depth, &format!("{lock}; {claim}; jeq %r0, 0, {label}"), &settle);
            }
        }
    }
}

fn generate(seed: u64) -> String {
    let mut writer =
        Writer { rng: Rng::with_seed(seed), text: String::new(), labels: 0, function: 0 };
    writer.emit(".heap; .global cells 64; .global locks 128; mov %r1, 3; mov %r2, 0");
    for function in 0..FUNCTIONS {
        writer.function = function;
        writer.emit(&format!("f{function}:; mov %r6, %r1; mov %r7, %r2; mov %r8, 0; mov %r9, 5"));
        writer.emit("stdw [%r10-8], 1; stdw [%r10-16], 2");
        writer.statements(0);
        if function + 1 < FUNCTIONS {
            writer.emit(&format!(
                "mov %r1, %r8; mov %r2, %r9; call local f{}; add %r6, %r0",
                function + 1
            ));
        }
        writer.emit("mov %r0, %r6; exit");
    }
    writer.text
}

/// The claims that a run holds, by the function that made each.
#[derive(Default)]
struct Claims {
    held: Vec<InsnId>,
    is_pending: bool,
}

impl Claims {
    fn see(&mut self, verified: &Verified, at: InsnId, regs: &Registers) {
        if std::mem::take(&mut self.is_pending) && regs[Reg::R0] == 1 {
            self.held.push(at);
        }
        let facts = &verified.facts().cancel;
        let mut functions = verified.code().functions().iter();
        let (_, own) = functions.find(|(_, own)| (own.start..own.end).contains(&at)).unwrap();
        let listed = facts.held.get(&at).into_iter().flatten().map(Vec::len).max().unwrap_or(0);
        let counts = |&&claim: &&InsnId| facts.apart.is_empty() || claim >= own.start;
        assert!(self.held.iter().filter(counts).count() <= listed, "more is held before {at}");
        match verified.code()[at] {
            Insn::CallHelper(CLAIM) => self.is_pending = true,
            Insn::CallHelper(SETTLE) => _ = self.held.pop(),
            _ => {}
        }
    }
}

fn check_base(verified: &Verified, at: InsnId, regs: &Registers) {
    let base = match verified.code()[at] {
        Insn::Load { address, .. } | Insn::Store { address, .. } if address.base != Reg::FP => {
            address.base
        }
        Insn::CallHelper(CLAIM | SETTLE) => Reg::ARGS[0],
        _ => return,
    };
    assert_eq!(verified.facts().insns[at].memory.one(), Some(Memory::Heap), "at {at}");
    let (least, most) = verified.facts().cancel.bases[&at];
    assert!((least..=most).contains(&regs[base]), "the base of {at} is ruled out");
}

/// Gives whether some function was verified apart from its calls.
fn check(text: &str) -> bool {
    let object = Object::from_text("open.s", text).unwrap();
    let verified = kopsc_verifier::verify(&object, &object.programs[0]).unwrap();
    let (ranges, mut machine) = (verified.ranges(), Machine::new(&object).unwrap());
    let interpreter = Interpreter::new(verified.program()).unwrap().with_step_limit(STEPS);
    machine.stop_when_cancelled(false);
    for _ in 0..4 {
        let (mut rounds, mut claims) = (Rounds::new(&verified), Claims::default());
        // A nest may well outlast the limit.
        let _ = interpreter.observe(&mut machine, |at, regs| {
            check_facts(&verified, at, regs);
            check_ranges(&ranges, at, regs);
            check_base(&verified, at, regs);
            claims.see(&verified, at, regs);
            rounds.see(at);
        });
    }
    !verified.facts().cancel.apart.is_empty()
}

#[test]
fn open_loops_are_accepted_and_keep_to_their_facts() {
    let (first, count) = (setting("KOPSC_SEED", 0), setting("KOPSC_COUNT", COUNT));
    let is_apart = |&seed: &u64| {
        let text = generate(seed);
        let outcome = std::panic::catch_unwind(|| check(&text));
        outcome.unwrap_or_else(|_| panic!("KOPSC_SEED={seed} KOPSC_COUNT=1 fails on:\n{text}"))
    };
    let apart = (first..first + count).filter(is_apart).count() as u64;
    assert!(count < COUNT || apart * 4 > count, "too few have a function with an open loop");
}
