//! Runs a program, and compares what it does with what the verifier and the compiler say.

use std::collections::BTreeMap;

use fastrand::Rng;
use kopsc::{Arch, Cpu, Level, Object, Options};
use kopsc_generator::{Family, PROBE, RUNS, may_leave};
use kopsc_isa::{AluOp, Insn, InsnId, Operand, Reg, eval};
use kopsc_runner::{Input, Outcome};
use kopsc_runtime::{Interpreter, Machine, Registers};
use kopsc_verifier::{Ranges, Verified};

use crate::rounds::Rounds;

/// Enough for programs this small. An endless loop would use up any budget.
pub const BUDGET: u64 = 30_000;
/// Far more than the generator's loops take when they end.
const STEP_LIMIT: u64 = 1 << 26;

pub fn parse(text: &str) -> Object {
    Object::from_text("generated.s", text).expect("the generator writes valid text")
}

/// Sets each probe's constant to the least or the greatest value that its register really takes.
/// A verifier that rules that value out then calls a branch dead that is not.
pub fn aim_probes(text: &str, seed: u64) -> String {
    let object = parse(text);
    let (program, mut machine) = (&object.programs[0], Machine::new(&object).unwrap());
    machine.on_trace(|_| {});
    let code = program.code().unwrap();
    let interpreter = Interpreter::new(program).unwrap().with_step_limit(5000);
    let probed = |at: InsnId| match code[at] {
        Insn::Branch { lhs, rhs: Operand::Reg(rhs), target, .. } => {
            (target == at.next() && rhs.index() == 2).then_some(lhs)
        }
        _ => None,
    };
    let mut seen: BTreeMap<InsnId, Vec<u64>> =
        code.insns().ids().filter(|&at| probed(at).is_some()).map(|at| (at, Vec::new())).collect();
    for run in 0..RUNS {
        Family::Mixed.input(&object, seed, run).apply(&mut machine).unwrap();
        // The program is not verified yet, so it may well fault.
        let _ = interpreter.observe(&mut machine, |at, regs| {
            if let Some(reg) = probed(at) {
                seen.entry(at).or_default().push(regs[reg]);
            }
        });
    }
    let mut rng = Rng::with_seed(seed);
    seen.values().fold(text.into(), |text, values| {
        let order = [0, u64::MAX, 1 << 63, u64::MAX >> 1][rng.usize(..4)];
        let extreme = values.iter().max_by_key(|&value| value ^ order).unwrap_or(&0);
        text.replacen(PROBE, &format!("lddw %r2, {extreme:#x}"), 1)
    })
}

pub fn check_facts(verified: &Verified, at: InsnId, regs: &Registers) {
    let facts = &verified.facts().insns[at];
    assert!(facts.reached, "instruction {at} is called dead, but runs");
    let insn = verified.code()[at];
    let value = |operand| match operand {
        Operand::Reg(reg) => regs[reg],
        Operand::Imm(imm) => i64::from(imm) as u64,
    };
    let operands = match insn {
        Insn::Alu { dst: first, src: second, .. }
        | Insn::Branch { lhs: first, rhs: second, .. } => [regs[first], value(second)],
        Insn::Unary { src, .. } => [regs[src], 0],
        _ => return,
    };
    let fits = operands.iter().zip(facts.possible).all(|(value, possible)| value & !possible == 0);
    assert!(fits, "`{insn}` at {at} has bits that are ruled out: {regs:x?}");
    let is_allowed = match insn {
        Insn::Branch { cond, width, .. }
            if eval::compare(cond, width, operands[0], operands[1]) =>
        {
            facts.jumps
        }
        Insn::Branch { .. } => facts.falls,
        Insn::Alu { op: AluOp::Div | AluOp::Mod | AluOp::SDiv | AluOp::SMod, width, .. } => {
            match width.size().sign_extend(operands[1]) {
                0 => facts.may_divide_by_zero,
                -1 => facts.may_divide_by_minus_one,
                _ => true,
            }
        }
        _ => true,
    };
    assert!(is_allowed, "`{insn}` at {at} goes a way that is called dead: {regs:x?}");
}

pub fn check_ranges(ranges: &Ranges, at: InsnId, regs: &Registers) {
    for reg in Reg::all() {
        let value = regs[reg];
        assert!(ranges.allow(at, reg, value), "{reg} = {value:#x} is ruled out before {at}");
    }
}

pub fn interpreter(verified: &Verified) -> Interpreter {
    Interpreter::with_scenario(verified.object(), verified.program(), &Default::default()).unwrap()
}

fn interpret(verified: &Verified, inputs: &[Input]) -> Vec<Outcome> {
    let (object, ranges) = (verified.object(), verified.ranges());
    let interpreter = interpreter(verified).with_step_limit(STEP_LIMIT);
    let leaves = may_leave(object);
    let outcomes =
        kopsc_runner::observe(object, Machine::new(object).unwrap(), inputs, |machine| {
            let mut rounds = Rounds::new(verified);
            let result = interpreter.observe(machine, |at, regs| {
                check_facts(verified, at, regs);
                if !leaves {
                    rounds.see(at);
                }
                check_ranges(&ranges, at, regs);
            });
            let result = result.unwrap_or_else(|fault| panic!("accepted, but {fault}"));
            assert_eq!(machine.leaked(), 0, "a record or a lock is still held");
            Ok(result)
        });
    outcomes.unwrap()
}

/// The seed picks the CPU and the idioms.
pub fn options(arch: Arch, level: Level, seed: u64) -> Options {
    let mut rng = Rng::with_seed(seed);
    let newer = Cpu::named(arch, Cpu::NATIVE).unwrap_or_else(|_| Cpu::all(arch).last().unwrap());
    let mut options = Options::new(if rng.bool() { newer } else { Cpu::baseline(arch) }, level);
    options.einsn = ["none", "auto", "all"][rng.usize(..3)].parse().unwrap();
    options.probe_pads = arch == Arch::X86_64 && rng.u8(..4) == 0;
    options
}

fn compare_native(object: &Object, options: &Options, inputs: &[Input], expected: &[Outcome]) {
    let compiled = kopsc::codegen(&kopsc::verify(object).unwrap(), options).unwrap();
    // SAFETY: the code is that of a verified object, compiled for these layouts and a CPU at hand.
    #[allow(unsafe_code)]
    let found =
        unsafe { kopsc_runner::execute(object, &compiled.native, &options.layouts, inputs) };
    for (run, (found, expected)) in found.unwrap().iter().zip(expected).enumerate() {
        assert_eq!(found, expected, "native run {run}");
    }
}

pub enum Verdict {
    Refused,
    Accepted {
        is_thorough: bool,
        /// Whether some tail call succeeded.
        is_chained: bool,
    },
    /// It has a heap, and its runs that were compared ended in these ways.
    Confined {
        faults: u64,
        returns: u64,
    },
}

/// Panics if the program is accepted, and does what it must not.
pub fn check(text: &str, seed: u64, engines: &[(Arch, Level)]) -> Verdict {
    let object = parse(text);
    let Ok(verified) = kopsc_verifier::verify_within(&object, &object.programs[0], BUDGET) else {
        return Verdict::Refused;
    };
    let inputs: Vec<Input> = (0..RUNS).map(|run| Family::Mixed.input(&object, seed, run)).collect();
    let expected = interpret(&verified, &inputs);
    for &(arch, level) in engines {
        // A crash of native code ends the process, and then only this line names the seed.
        eprintln!("seed {seed} runs natively: {arch}, {level:?}");
        compare_native(&object, &options(arch, level, seed), &inputs, &expected);
    }
    let is_chained = expected.iter().any(|run| !run.tail_calls.is_empty());
    Verdict::Accepted { is_thorough: verified.is_thorough(), is_chained }
}
