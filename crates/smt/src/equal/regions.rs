//! A proof by induction over [cuts](super::cuts): from each, both sides run in step to the next.
//!
//! The machine leads. It has no loop between two cuts, and each way through its branches is followed.
//! The bytecode must then take one way too, apart from choices that it can make without a branch.

use std::collections::BTreeMap;

use super::Obstacle;
use super::code::origin;
use super::cuts::{Cut, Cuts};
use super::join::{covers, merge};
use super::path::Path;
use super::prover::{Part, Progress, Prover, Stop, mismatch};
use super::source::{Callee, Op};
use crate::Error;
use crate::circuit::{Bit, Reach};
use crate::prove::lift::Flow;

/// The state of a cut, and the first of the variables that only stand for what a loop changes.
type Head = (Path, usize);

pub(super) fn prove(prover: &mut Prover) -> Result<Option<Obstacle>, Error> {
    let task = prover.task;
    let cuts = match task.gating.filter(|_| task.part == Part::Gate) {
        Some(gating) => Cuts::of_gate(&task.code, &task.source, gating.landing),
        None => Cuts::new(task.pair.native, &task.code, &task.source, task.start),
    };
    // The paths that come forward to each cut, each with the cut that it comes from.
    let mut arrivals: BTreeMap<Cut, Vec<(Option<Cut>, Path)>> = BTreeMap::new();
    let mut heads: BTreeMap<Cut, Head> = BTreeMap::new();
    let (mut from, mut path) = (None, prover.first_path());
    loop {
        let mut again: Option<Cut> = None;
        let ends = match prover.region(&cuts, path, from)? {
            Ok(ends) => ends,
            Err(obstacle) => return Ok(Some(obstacle)),
        };
        for end in ends {
            let to = (end.bytecode.at, end.machine.at as u32);
            if Some(to) > from {
                arrivals.entry(to).or_default().push((from, end));
                continue;
            }
            // Once a head has changed, all after it is followed anew.
            match heads.get_mut(&to) {
                _ if again.is_some() => continue,
                Some((head, first)) if covers(head, *first, &end) => continue,
                Some((head, _)) => merge(&mut prover.circuit, head, &end, true),
                None => _ = heads.insert(to, (end, prover.circuit.len())),
            }
            again = Some(to);
        }
        if let Some(head) = again {
            heads.retain(|&cut, _| cut <= head);
            arrivals.values_mut().for_each(|all| all.retain(|arrival| arrival.0 < again));
            (from, path) = (again, heads[&head].0.clone());
            continue;
        }
        let mut later = arrivals.iter().filter(|(cut, all)| Some(**cut) > from && !all.is_empty());
        let Some((&cut, all)) = later.next() else { return Ok(None) };
        (from, path) = (Some(cut), all[0].1.clone());
        all[1..].iter().for_each(|(_, other)| merge(&mut prover.circuit, &mut path, other, false));
        heads.insert(cut, (path.clone(), prover.circuit.len()));
    }
}

impl Prover<'_> {
    /// The paths from one state that end at a cut.
    fn region(
        &mut self,
        cuts: &Cuts,
        mut path: Path,
        from: Option<Cut>,
    ) -> Result<Result<Vec<Path>, Obstacle>, Error> {
        if from.is_some() {
            path.bytecode.memory = self.names.any_memory();
            path.machine.memory = path.bytecode.memory.clone();
        }
        (path.flags, path.has_moved) = (None, false);
        let (mut open, mut ends, mut is_leaving) = (vec![path], Vec::new(), from.is_some());
        while let Some(mut path) = open.pop() {
            self.turn_to(std::mem::take(&mut path.known));
            let outcome = self.follow(cuts, &mut path, std::mem::take(&mut is_leaving), &mut open);
            let is_back = Some((path.bytecode.at, path.machine.at as u32)) <= from;
            let stop = match outcome {
                Ok(false) => continue,
                Ok(true) if is_back && !path.has_moved => Stop::Failed(
                    super::Cause::Mismatch,
                    "the code loops where the bytecode does not".into(),
                ),
                Ok(true) => {
                    ends.push(Path { known: std::mem::take(&mut self.circuit.known), ..path });
                    continue;
                }
                Err(stop) => stop,
            };
            if let Some(obstacle) = self.judge(&path, stop)? {
                return Ok(Err(obstacle));
            }
        }
        Ok(Ok(ends))
    }

    /// Says whether the path ends at a cut, and not in a return or in the ways that it leaves in `open`.
    fn follow(
        &mut self,
        cuts: &Cuts,
        path: &mut Path,
        mut is_leaving: bool,
        open: &mut Vec<Path>,
    ) -> Progress<bool> {
        let ops = &self.task.source.ops;
        loop {
            let (length, last, cut) =
                self.stretch(cuts, path.machine.at, std::mem::take(&mut is_leaving))?;
            let insn = self.instruction(last).inspect_err(|_| path.machine.at = last)?;
            match (cut, insn.flow) {
                (Some(step), _) => self.advance(path, &|at| at == step)?,
                (_, Flow::Branch(..)) if self.task.part == Part::Function => {
                    let goals = self.branches_for(last as u32, path.bytecode.at);
                    self.advance(path, &|at| goals.contains(&at))?;
                }
                (_, Flow::Branch(..)) => {
                    let is_goal = |at| matches!(ops[at], Op::Branch(..) | Op::Call(..) | Op::Exit);
                    self.advance(path, &is_goal)?;
                }
                _ => self.advance(path, &|at| matches!(ops[at], Op::Call(..) | Op::Exit))?,
            }
            for _ in 0..length {
                self.machine_step(path)?;
            }
            match (cut, insn.flow) {
                (Some(_), _) if path.has_left => {
                    return mismatch("the code goes on without its frame");
                }
                (Some(_), _) => return self.agree_on_memory(path).map(|()| true),
                (_, Flow::Branch(_, target)) => {
                    return self.fork(path, [insn.next, target], open).map(|()| false);
                }
                _ => {}
            }
            if let (Op::Call(dst, Callee::Stub(back), request), Flow::Return) =
                (&ops[path.bytecode.at], insn.flow)
            {
                return self.request(path, (request[0].1, *dst, *back), open).map(|()| false);
            }
            let (call, record) =
                (&ops[path.bytecode.at], path.machine.registers[self.convention.record()]);
            if !self.meet(path, insn)? {
                return Ok(false);
            }
            if let Op::Call(dst, Callee::Body(landing), _) = *call {
                open.extend(self.cancelled(path, &record, dst, landing));
            }
        }
    }

    /// How many instructions run up to the next cut, branch, call or return, and where that is.
    fn stretch(
        &mut self,
        cuts: &Cuts,
        mut at: usize,
        is_leaving: bool,
    ) -> Progress<(usize, usize, Option<usize>)> {
        let mut length = 0;
        loop {
            let cut = cuts.steps.get(&(at as u32)).copied().filter(|_| length > 0 || !is_leaving);
            at = match (cut, self.instruction(at).map(|insn| (insn.flow, insn.next))) {
                (None, Ok((Flow::Next, next) | (Flow::Jump(next), _))) => next as usize,
                _ => return Ok((length, at, cut)),
            };
            length += 1;
            self.spend()?;
        }
    }

    /// The steps that a branch of the machine is said to stand for one of. The bytecode is at `now`.
    fn branches_for(&self, offset: u32, now: usize) -> Vec<usize> {
        let source = &self.task.source;
        let insn = origin(self.task.pair.native, offset);
        let Some((insn, &start)) = insn.and_then(|it| Some((it, source.starts.get(&it)?))) else {
            return vec![now];
        };
        let is_own = |&at: &usize| source.origins[at] == insn;
        let first = if is_own(&now) { now.min(start) } else { start };
        let own = (first..source.ops.len()).take_while(is_own);
        let is_work = |&at: &usize| !matches!(source.ops[at], Op::Within(..) | Op::Holds(..));
        let branches =
            Vec::from_iter(own.clone().filter(|&at| matches!(source.ops[at], Op::Branch(..))));
        if branches.is_empty() {
            vec![own.into_iter().find(is_work).unwrap_or(now)]
        } else {
            branches
        }
    }

    /// Leaves both ways of the machine's branch in `open`.
    fn fork(&mut self, path: &mut Path, ways: [u32; 2], open: &mut Vec<Path>) -> Progress {
        let Some(jumps) = self.machine_step(path)? else { return mismatch("this is no branch") };
        let twin = match self.task.source.ops[path.bytecode.at] {
            Op::Branch(test, target) => {
                let holds = self.test(&path.bytecode, test);
                self.relation(jumps, holds)?.map(|is_inverse| (holds, is_inverse, target))
            }
            _ => None,
        };
        let known = self.circuit.known.clone();
        for (is_taken, to) in [(true, ways[1]), (false, ways[0])] {
            self.circuit.known = known.clone();
            let mut way = path.clone();
            way.machine.at = to as usize;
            let mut is_possible = self.circuit.assume(jumps.inverted_if(!is_taken));
            if let Some((holds, is_inverse, target)) = twin {
                is_possible &= self.circuit.assume(holds.inverted_if(is_taken == is_inverse));
                way.bytecode.at = if is_taken != is_inverse { target } else { way.bytecode.at + 1 };
                way.has_moved = true;
            }
            open.extend(
                is_possible.then(|| Path { known: std::mem::take(&mut self.circuit.known), ..way }),
            );
        }
        Ok(())
    }

    /// Whether two conditions are each other's inverse, if they are shown to be that or the same.
    fn relation(&mut self, a: Bit, b: Bit) -> Progress<Option<bool>> {
        if a.node() == b.node() {
            return Ok(Some(a != b));
        }
        let is_inverse = (self.circuit.samples(a) ^ self.circuit.samples(b)).count_ones() > 32;
        let (pairs, reaches) = ([(a, b.inverted_if(is_inverse))], [Reach::Unshared]);
        let is_shown = self.oracle.are_equal(&self.circuit, pairs, &reaches)? == Some(true);
        Ok(is_shown.then_some(is_inverse))
    }
}
