//! Runs a program with wild pointers. The runner fails any run that changes a canary.

use std::collections::BTreeSet;
use std::time::Duration;

use kopsc::{Arch, CompileError, Level};
use kopsc_generator::{Family, RUNS, Shape};
use kopsc_isa::{Insn, InsnId, Reg};
use kopsc_platform::cancel::Cause;
use kopsc_platform::heap::PAGE_BYTES;
use kopsc_runner::{Input, Interruption, Outcome, Setup};
use kopsc_runtime::{Machine, Registers};
use kopsc_verifier::Verified;

use crate::check::{self, BUDGET, Verdict};

/// How many more runs get the canaries' real addresses, which no other engine can repeat.
const AIMED_RUNS: u64 = 16;

/// What the interpreter's runs show besides their outcomes.
#[derive(Default)]
struct Trace {
    /// The offsets of the pages of the heap that may have changed.
    pages: BTreeSet<u64>,
    /// For each run, whether it loaded through a number that is no pointer into the span.
    loads_wildly: Vec<bool>,
}

impl Trace {
    fn step(&mut self, verified: &Verified, shape: Shape, at: InsnId, regs: &Registers) {
        let facts = &verified.facts().cancel;
        let mut touch = |number: u64| {
            let ends = [number, number.wrapping_add(64)];
            self.pages.extend(ends.map(|end| end % shape.span() / PAGE_BYTES * PAGE_BYTES));
        };
        let (address, is_load) = match verified.code()[at] {
            Insn::Load { address, .. } => (address, true),
            Insn::Store { address, .. } | Insn::Atomic { address, .. } => (address, false),
            Insn::CallHelper(_) => {
                let buffers = facts.buffers.get(&at).into_iter().flatten().map(|it| it.reg);
                return buffers.chain([Reg::ARGS[0]]).for_each(|reg| touch(regs[reg]));
            }
            _ => return,
        };
        let (Some(&(least, most)), base) = (facts.bases.get(&at), regs[address.base]) else {
            return;
        };
        assert!((least..=most).contains(&base), "the base {base:#x} is ruled out before {at}");
        if is_load {
            *self.loads_wildly.last_mut().unwrap() |=
                base.wrapping_sub(shape.base()) >= shape.span();
        } else {
            touch(base.wrapping_add_signed(i64::from(address.offset) - 8));
        }
    }
}

fn interpret(
    verified: &Verified,
    shape: Shape,
    setup: &Setup,
    inputs: &[Input],
) -> (Vec<Outcome>, Trace) {
    let (object, ranges, mut trace) = (verified.object(), verified.ranges(), Trace::default());
    let interpreter = check::interpreter(verified).strict();
    let setup = Setup { time_limit: Some(Duration::from_micros(100)), ..setup.clone() };
    let outcomes = setup.observe(object, Machine::new(object).unwrap(), inputs, |machine, _| {
        trace.loads_wildly.push(false);
        let result = interpreter.observe(machine, |at, regs| {
            check::check_facts(verified, at, regs);
            check::check_ranges(&ranges, at, regs);
            trace.step(verified, shape, at, regs);
        });
        Ok(result.unwrap_or_else(|fault| panic!("accepted, but {fault}")))
    });
    (outcomes.unwrap(), trace)
}

/// Panics if the program is accepted, and does what it must not.
pub fn check(text: &str, seed: u64, engines: &[(Arch, Level)]) -> Verdict {
    let (mut object, shape) = (check::parse(text), Shape::of(seed));
    object.place_heap(None, shape.translates).unwrap();
    let unsplit = object.clone();
    object.split_paths();
    let Ok(verified) = kopsc_verifier::verify_within(&object, &object.programs[0], BUDGET) else {
        return Verdict::Refused;
    };
    let mut inputs: Vec<Input> =
        (0..RUNS).map(|run| Family::Wild.input(&object, seed, run)).collect();
    let time_limit = Some(Duration::from_secs(1));
    let mut setup = Setup { time_limit, continues: true, ..Setup::default() };
    setup.shows_pages = interpret(&verified, shape, &setup, &inputs).1.pages.into_iter().collect();
    let (mut expected, trace) = interpret(&verified, shape, &setup, &inputs);
    expected.truncate(expected.iter().take_while(|it| it.cancelled != Some(Cause::Time)).count());
    inputs.truncate(expected.len());
    compare(setup.interpret(&unsplit, &inputs).unwrap(), &expected, false);
    // These poll at every point, which must keep all registers.
    let polled = inputs.iter_mut().step_by(3);
    polled.for_each(|input| input.interruption = Some(Interruption::Poll(1 << 20)));
    if expected.len() as u64 == RUNS {
        inputs.extend((RUNS..RUNS + AIMED_RUNS).map(|run| Family::Wild.input(&object, seed, run)));
    }
    for &(arch, level) in engines {
        eprintln!("seed {seed} runs natively: {arch}, {level:?}, {shape:?}");
        let mut options = check::options(arch, level, seed);
        options.sandbox.unguarded_loads = shape.unguarded_loads;
        let compiled = match kopsc::codegen(&kopsc::verify(&object).unwrap(), &options) {
            Err(CompileError::Stack { .. }) => return Verdict::Refused,
            other => other.unwrap(),
        };
        // SAFETY: the code is that of a verified object, compiled for these layouts and a CPU at hand.
        #[allow(unsafe_code)]
        let found = unsafe { setup.execute(&object, &compiled.native, &options.layouts, &inputs) };
        let is_defined =
            |&&wildly: &&bool| !(wildly && shape.unguarded_loads && level == Level::Optimised);
        let defined = trace.loads_wildly.iter().take_while(is_defined).count();
        compare(found.unwrap(), &expected[..defined.min(expected.len())], level == Level::Direct);
    }
    let faults = expected.iter().filter(|outcome| outcome.cancelled.is_some()).count() as u64;
    Verdict::Confined { faults, returns: expected.len() as u64 - faults }
}

/// LLVM may merge instructions, and splitting copies them, so not all runs know the same places.
fn compare(found: Vec<Outcome>, expected: &[Outcome], has_same_places: bool) {
    assert!(found.iter().all(|outcome| outcome.leaked == 0), "something is still held");
    for (run, (mut found, expected)) in found.into_iter().zip(expected).enumerate() {
        if !has_same_places {
            found.cancelled_at = expected.cancelled_at;
        }
        assert_eq!(&found, expected, "native run {run}");
    }
}
