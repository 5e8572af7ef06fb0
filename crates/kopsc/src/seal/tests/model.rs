//! What the host must see of a script, by the contract.

use std::collections::BTreeMap;

use kopsc_isa::InsnId;
use kopsc_platform::cancel::{Cause, Point, Release};

use super::script::{CHANGE, Op, Program, RESULT, VERDICT, first_insn};

/// As in `host.c`.
const FIRST_COUNTDOWN: u32 = 7;

struct Run<'a> {
    program: &'a Program,
    /// How many more touches and polls pass.
    left: u32,
    countdown: u32,
    /// The slots that are held, and whether each can be released.
    held: BTreeMap<usize, bool>,
    trace: String,
}

/// A line for a stopped run, and for a run that ends at each of its touches and polls or at none.
pub fn traces(program: &Program) -> Vec<String> {
    let verdict = VERDICT + if program.on_cancel { CHANGE } else { 0 };
    let mut lines = vec![format!("= {verdict}")];
    for left in 1.. {
        let (held, trace) = Default::default();
        let mut run = Run { program, left, countdown: FIRST_COUNTDOWN, held, trace };
        let result = run.call(0).map(|()| RESULT as i32).unwrap_or_else(|point| {
            run.unwind(point);
            verdict
        });
        lines.push(format!("{}= {result}", run.trace));
        if run.left > 0 {
            break;
        }
    }
    lines
}

impl Run<'_> {
    fn call(&mut self, function: usize) -> Result<(), Point> {
        self.ops(&self.program.functions[function], &mut first_insn(function))
    }

    fn ops(&mut self, ops: &[Op], insn: &mut u32) -> Result<(), Point> {
        ops.iter().try_for_each(|op| {
            let at = Some(InsnId(std::mem::replace(insn, *insn + 1)));
            let point = |cause| Point { cause, insn: at };
            match *op {
                Op::Touch => self.event("touch ", point(Cause::Fault))?,
                Op::Poll => {
                    self.event(&format!("poll({}, 0) ", self.countdown), point(Cause::Time))?;
                    self.countdown += 1;
                }
                Op::Cancel => return Err(point(Cause::Fault)),
                Op::Call(function) => self.call(function)?,
                Op::Walk(number) => self.walk(number)?,
                Op::Deeper(_, ref ops) => self.ops(ops, insn)?,
                Op::Spoil(_) => {}
                Op::Hold(slot) => drop(self.held.insert(slot, true)),
                Op::Owe { slot, is_lost } => drop(self.held.insert(slot, !is_lost)),
            }
            Ok(())
        })
    }

    fn event(&mut self, text: &str, point: Point) -> Result<(), Point> {
        self.trace += text;
        self.left -= 1;
        if self.left == 0 { Err(point) } else { Ok(()) }
    }

    /// The host calls twice, whatever the first call returns.
    fn walk(&mut self, number: usize) -> Result<(), Point> {
        let mut outcome = Ok(());
        for _ in 0..2 {
            outcome = outcome.and_then(|()| self.call(1 + number));
            self.trace += &format!("callback({}) ", if outcome.is_ok() { RESULT } else { 1 });
        }
        outcome
    }

    fn unwind(&mut self, point: Point) {
        let mut paid = 0;
        for (&slot, &can_release) in &self.held {
            let offset = self.program.slot_offset(slot);
            match self.program.slots[slot] {
                Release::Debt => paid += if can_release { offset } else { 0 },
                kind => self.trace += &format!("{kind:?}({offset}, 0) "),
            }
        }
        self.trace += &format!("cancelled({:#x}, paid {paid}) ", point.encode());
    }
}
