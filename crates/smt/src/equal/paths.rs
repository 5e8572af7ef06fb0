//! A proof that follows every path to its end, and so needs to know nothing of the code's layout.
//!
//! The bytecode leads, from one call to the next, and the machine catches up. This suits what LLVM
//! makes of a function with few paths, whose loops have few rounds.

use super::Obstacle;
use super::path::Path;
use super::prover::{Progress, Prover};
use super::source::Op;
use crate::Error;
use crate::prove::lift::Flow;

enum Turn {
    /// The bytecode is to run, and first to take these ways at its branches.
    Bytecode(Vec<bool>),
    Machine,
}

type Open = Vec<(Path, Turn)>;

pub(super) fn prove(prover: &mut Prover) -> Result<Option<Obstacle>, Error> {
    let mut open = vec![(prover.first_path(), Turn::Bytecode(Vec::new()))];
    while let Some((mut path, turn)) = open.pop() {
        prover.turn_to(path.known.clone());
        let outcome = match turn {
            Turn::Bytecode(ways) => prover.lead(&mut path, ways, &mut open),
            Turn::Machine => Ok(()),
        };
        if let Err(stop) = outcome.and_then(|()| prover.catch_up(&mut path, &mut open))
            && let Some(obstacle) = prover.judge(&path, stop)?
        {
            return Ok(Some(obstacle));
        }
    }
    Ok(None)
}

impl Prover<'_> {
    /// Runs the bytecode to a call or its return. The second run has all the facts of the first.
    fn lead(&mut self, path: &mut Path, mut ways: Vec<bool>, open: &mut Open) -> Progress {
        let (start, ops) = (path.clone(), &self.task.source.ops);
        for _ in 0..2 {
            (path.bytecode, path.touched) = (start.bytecode.clone(), start.touched.clone());
            self.results.clear();
            let mut count = 0;
            while !matches!(ops[path.bytecode.at], Op::Call(..) | Op::Exit) {
                let Op::Branch(test, target) = ops[path.bytecode.at] else {
                    self.bytecode_step(&mut path.bytecode, Some(&mut path.touched))?;
                    continue;
                };
                self.spend()?;
                let holds = self.test(&path.bytecode, test);
                if count == ways.len() {
                    let first = holds.value().unwrap_or(target > path.bytecode.at);
                    if holds.value().is_none() {
                        open.push((start.clone(), Turn::Bytecode([&ways[..], &[!first]].concat())));
                    }
                    ways.push(first);
                }
                self.assume(holds.inverted_if(!ways[count]))?;
                path.bytecode.at = if ways[count] { target } else { path.bytecode.at + 1 };
                count += 1;
            }
        }
        Ok(())
    }

    fn catch_up(&mut self, path: &mut Path, open: &mut Open) -> Progress {
        loop {
            let insn = self.instruction(path.machine.at)?;
            if matches!(insn.flow, Flow::Call(_) | Flow::Import(_) | Flow::Atomic(_) | Flow::Return)
            {
                if self.meet(path, insn)? {
                    let known = self.circuit.known.clone();
                    open.push((Path { known, ..path.clone() }, Turn::Bytecode(Vec::new())));
                }
                return Ok(());
            }
            let (Some(jumps), Flow::Branch(_, target)) = (self.machine_step(path)?, insn.flow)
            else {
                continue;
            };
            let is_taken = self.decide(jumps)?;
            if is_taken.is_none() {
                let known = self.circuit.known.clone();
                self.assume(jumps)?;
                let mut taken = Path {
                    known: std::mem::replace(&mut self.circuit.known, known),
                    ..path.clone()
                };
                taken.machine.at = target as usize;
                open.push((taken, Turn::Machine));
                self.assume(!jumps)?;
            }
            path.machine.at = if is_taken == Some(true) { target } else { insn.next } as usize;
        }
    }
}
