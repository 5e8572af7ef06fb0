//! A case that the verifier accepts, with what the interpreter makes of it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use kopsc::Object;
use kopsc_isa::{Insn, InsnId, Reg};
use kopsc_platform::cancel::Cause;
use kopsc_platform::heap::PAGE_BYTES;
use kopsc_runner::{Outcome, Setup};
use kopsc_runtime::{Fault, Interpreter, Machine, Registers};

use super::addresses::Watch;
use super::case::Case;
use super::engines::{Symptom, Verdict, caught};

/// The verifier's. It is enough for programs this small, and an endless loop would use up any.
const BUDGET: u64 = 30_000;
/// The most instructions of one run. A heap's time limit counts a nanosecond for each.
const STEPS: u64 = 200_000;
/// How far a helper's buffer reaches, given the sizes of packets and values.
const BUFFER_BYTES: u64 = 256;

/// A miscompilation on purpose: every engine but the interpreter gets one mnemonic for another.
#[derive(Clone, Debug)]
pub struct Plant(String, String);

impl FromStr for Plant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_operation = |name| Object::from_text("", &format!("{name} %r0, %r1")).is_ok();
        let names =
            text.split_once('=').filter(|&(from, to)| is_operation(from) && is_operation(to));
        let (from, to) = names.ok_or("give two operations on registers, such as `arsh32=rsh32`")?;
        Ok(Self(format!("{from} "), format!("{to} ")))
    }
}

impl Plant {
    fn apply(&self, case: &Case) -> Case {
        let line = |line: &str| match line.trim_start().strip_prefix(&self.0) {
            Some(operands) => format!("{}{operands}\n", self.1),
            None => format!("{line}\n"),
        };
        Case { text: case.text.lines().map(line).collect(), ..case.clone() }
    }
}

pub struct Subject {
    pub case: Case,
    /// What is compiled. With a heap, its paths are split.
    pub object: Object,
    pub setup: Setup,
    pub expected: Vec<Outcome>,
}

fn unfit(error: impl Display) -> Verdict {
    Verdict::Skipped("it cannot run", format!("{error:#}"))
}

pub fn verify(object: &Object) -> Result<kopsc_verifier::Verified<'_>, Verdict> {
    let proof = kopsc_verifier::verify_within(object, &object.programs[0], BUDGET);
    proof.map_err(|finding| Verdict::Skipped("the verifier refuses it", finding.message))
}

impl Subject {
    pub fn new(case: &Case, plant: Option<&Plant>) -> Result<Self, Verdict> {
        caught(|| {
            let original = case.object().map_err(unfit)?;
            let mut object = original.clone();
            object.split_paths();
            verify(&object)?;
            if let Some(plant) = plant {
                object = plant.apply(case).object().map_err(unfit)?;
                object.split_paths();
                verify(&object)?;
            }
            let mut setup = Setup { continues: true, ..Setup::default() };
            setup.shows_pages = written_pages(case, &original, &setup)?;
            let expected = interpret(case, &original, &setup, Interpreter::run)?;
            Ok(Self { case: case.clone(), object, setup, expected })
        })
    }

    /// The verdict on an engine whose outcome is not the interpreter's. No two have the same
    /// addresses, so that is no fault if one may have reached the outcome.
    pub fn differs(&self, detail: String) -> Verdict {
        let mut leak = None;
        let watched = self.case.object().map_err(unfit).and_then(|object| {
            let code = object.programs[0].code().map_err(unfit)?;
            interpret(&self.case, &object, &self.setup, |interpreter, machine| {
                let mut watch = Watch::new(&object, &code);
                interpreter.observe(machine, |at, regs| {
                    leak = leak.or_else(|| watch.step(at, regs).is_err().then_some(at));
                })
            })
        });
        match (watched, leak) {
            (Err(verdict), _) => verdict,
            (_, Some(at)) => {
                Verdict::Skipped("it uses an address as a number", format!("instruction {at}"))
            }
            _ => Verdict::Fails(Symptom::Differs, detail),
        }
    }
}

fn interpret(
    case: &Case,
    object: &Object,
    setup: &Setup,
    mut run: impl FnMut(&Interpreter, &mut Machine) -> Result<u64, Fault>,
) -> Result<Vec<Outcome>, Verdict> {
    let interpreter = Interpreter::with_scenario(object, &object.programs[0], &Default::default());
    let interpreter = interpreter.map_err(unfit)?.strict().with_step_limit(STEPS);
    let setup = Setup { time_limit: Some(Duration::from_nanos(STEPS)), ..setup.clone() };
    let machine = Machine::new(object).map_err(unfit)?;
    let outcomes =
        setup.observe(object, machine, &case.inputs, |machine, _| Ok(run(&interpreter, machine)?));
    let outcomes = outcomes.map_err(|error| match error.downcast_ref::<Fault>() {
        Some(fault) if fault.kind.is_unsafe() => {
            Verdict::Fails(Symptom::Unsafe, format!("it is accepted, but at {fault}"))
        }
        _ => unfit(error),
    })?;
    match outcomes.iter().any(|outcome| outcome.cancelled == Some(Cause::Time)) {
        true => Err(unfit(format!("a run takes more than {STEPS} steps"))),
        false => Ok(outcomes),
    }
}

/// The offsets of some pages of the heap, among them all that the first program of a run writes.
/// A whole heap is too large to compare.
fn written_pages(case: &Case, object: &Object, setup: &Setup) -> Result<Vec<u64>, Verdict> {
    let Some(heap) = &object.heap else { return Ok(Vec::new()) };
    let (code, mut pages) = (object.programs[0].code().map_err(unfit)?, BTreeSet::new());
    let mut touch = |start: u64| {
        let ends = [start.wrapping_sub(8), start.wrapping_add(BUFFER_BYTES)];
        pages.extend(ends.map(|end| end % heap.span() / PAGE_BYTES * PAGE_BYTES));
    };
    let mut step = |at: InsnId, regs: &Registers| match code[at] {
        Insn::Store { address, .. } | Insn::Atomic { address, .. } if address.base != Reg::FP => {
            touch(regs[address.base].wrapping_add_signed(address.offset.into()));
        }
        Insn::CallHelper(_) => Reg::ARGS.into_iter().for_each(|reg| touch(regs[reg])),
        _ => {}
    };
    interpret(case, object, setup, |interpreter, machine| interpreter.observe(machine, &mut step))?;
    Ok(pages.into_iter().collect())
}
