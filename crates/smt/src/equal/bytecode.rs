//! Runs the bytecode's side of a path.

use std::collections::BTreeMap;

use kopsc_isa::Size;

use super::memory::{Address, Kind};
use super::path::{Cell, Path, Side, Touched};
use super::prover::{Progress, Prover, bytes, gather, mismatch};
use super::source::{Op, Site, Test, Value};
use crate::circuit::{Bit, Word, constant};

/// The most steps of a choice that the machine code makes without a branch.
const MAX_CHOICE: usize = 256;

impl Prover<'_> {
    pub fn value(&mut self, side: &Side, value: Value) -> Word {
        match value {
            Value::Slot(slot) => side.registers[slot],
            Value::Const(value) => constant(value),
            Value::Cell(import) => self.cell(import),
            Value::First(reg) => self.first[reg],
            Value::Frozen(map) => self.frozen(map),
        }
    }

    pub fn test(&mut self, side: &Side, Test(cond, width, a, b): Test) -> Bit {
        let (a, b) = (self.value(side, a), self.value(side, b));
        self.circuit.compare(cond, width, &a, &b)
    }

    /// Makes any step but a branch, a call or the return. Without `touched` the step may not be
    /// reached, so its facts and its accesses say nothing.
    pub fn bytecode_step(&mut self, side: &mut Side, touched: Option<&mut Touched>) -> Progress {
        self.spend()?;
        let (is_certain, mut unused) = (touched.is_some(), Touched::default());
        let touched = touched.unwrap_or(&mut unused);
        self.note_slots(side, touched);
        side.at += 1;
        match self.task.source.ops[side.at - 1] {
            Op::Alu(dst, op, width, a, b) => {
                let (a, b) = (self.value(side, a), self.value(side, b));
                side.registers[dst] = self.circuit.alu(op, width, &a, &b);
                self.note_result(&side.registers[dst]);
            }
            Op::Unary(dst, op, a) => {
                let a = self.value(side, a);
                side.registers[dst] = self.circuit.unary(op, &a);
            }
            Op::Load(dst, size, site) => {
                side.registers[dst] = self.load(side, touched, size, site)?
            }
            Op::Probe(dst, size, base, offset) => {
                let at = self.address(side, base, offset);
                touched.probes.insert((at, size));
                side.registers[dst] = self.names.probe(&mut self.circuit, &side.memory, at, size);
            }
            Op::Touch(address) => {
                self.load(side, touched, Size::B1, Site::Memory(address, 0, Kind::Heap))?;
                touched.owed.push(self.value(side, address));
            }
            Op::Store(size, site, value) => self.store(side, touched, size, site, value),
            Op::Jump(target) => side.at = target,
            Op::Within(value, possible) if is_certain => {
                let bits = self.value(side, value).into_iter().enumerate();
                let mut clear = bits.filter(|(place, _)| possible >> place & 1 == 0);
                clear.try_for_each(|(_, bit)| self.assume(!bit))?;
            }
            Op::Holds(test, outcome) if is_certain => {
                let holds = self.test(side, test);
                self.assume(holds.inverted_if(!outcome))?;
            }
            Op::Within(..) | Op::Holds(..) => {}
            Op::Call(..) => {
                return mismatch("the code does not make the call that the bytecode does");
            }
            Op::Branch(..) | Op::Exit => {
                return mismatch("the code goes on where the bytecode returns");
            }
        }
        Ok(())
    }

    fn address(&mut self, side: &Side, base: Value, offset: i32) -> Address {
        let base = self.value(side, base);
        self.names.address(&self.circuit, &base).plus(offset.into())
    }

    fn touch(&mut self, side: &Side, touched: &mut Touched, base: Value, offset: i32) -> Address {
        touched.starts.push((self.value(side, base), offset));
        self.address(side, base, offset)
    }

    fn load(
        &mut self,
        side: &Side,
        touched: &mut Touched,
        size: Size,
        site: Site,
    ) -> Progress<Word> {
        let (start, kind) = match site {
            Site::Private(offset) => {
                return gather(size, |index| Ok(side.frame[&(i64::from(offset) + index)].bits));
            }
            Site::Memory(base, offset, kind) => (self.touch(side, touched, base, offset), kind),
        };
        gather(size, |index| {
            let at = start.plus(index);
            let kind = *touched.bytes.entry(at).or_insert(kind);
            let fixed = self.fixed_byte(at);
            Ok(fixed.unwrap_or_else(|| self.names.load(&mut self.circuit, &side.memory, kind, at)))
        })
    }

    fn store(
        &mut self,
        side: &mut Side,
        touched: &mut Touched,
        size: Size,
        site: Site,
        value: Value,
    ) {
        let value = self.value(side, value);
        match site {
            Site::Private(offset) => {
                side.frame.extend(bytes(&value, size).map(|(place, bits)| {
                    (i64::from(offset) + i64::from(place), Cell { bits, place })
                }))
            }
            Site::Memory(base, offset, kind) => {
                let (start, value) =
                    (self.touch(side, touched, base, offset), self.circuit.resolved(&value));
                for (place, bits) in bytes(&value, size) {
                    let at = start.plus(place.into());
                    self.names.store(
                        &mut side.memory,
                        *touched.bytes.entry(at).or_insert(kind),
                        at,
                        bits,
                    );
                }
            }
        }
    }

    /// Runs up to a step that is wanted, on a path that the machine's branches have settled.
    ///
    /// It runs twice, so that the bytecode computes with all the facts that the machine will have.
    pub fn advance(&mut self, path: &mut Path, is_goal: &dyn Fn(usize) -> bool) -> Progress {
        let (start, facts) = (path.bytecode.clone(), self.circuit.known.len());
        let owed = path.touched.owed.len();
        self.results.clear();
        self.advance_once(path, is_goal)?;
        if self.circuit.known.len() != facts {
            path.bytecode = start;
            path.touched.owed.truncate(owed);
            self.results.clear();
            self.advance_once(path, is_goal)?;
        }
        Ok(())
    }

    fn advance_once(&mut self, path: &mut Path, is_goal: &dyn Fn(usize) -> bool) -> Progress {
        while !is_goal(path.bytecode.at) {
            path.has_moved = true;
            let Op::Branch(test, target) = self.task.source.ops[path.bytecode.at] else {
                self.bytecode_step(&mut path.bytecode, Some(&mut path.touched))?;
                continue;
            };
            self.spend()?;
            let holds = self.test(&path.bytecode, test);
            if holds.value().is_none()
                && let Some(joined) = self.both_ways(&path.bytecode, is_goal)?
            {
                path.bytecode = joined;
                continue;
            }
            let Some(jumps) = self.decide(holds)? else {
                return mismatch("the code may not branch as the bytecode does");
            };
            path.bytecode.at = if jumps { target } else { path.bytecode.at + 1 };
        }
        Ok(())
    }

    /// The one value that a bit has on this path, if that can be shown.
    pub fn decide(&mut self, bit: Bit) -> Progress<Option<bool>> {
        if bit.value().is_some() {
            return Ok(bit.value());
        }
        for value in [false, true] {
            if self.never(bit.inverted_if(value))? {
                return self.assume(bit.inverted_if(!value)).map(|()| Some(value));
            }
        }
        Ok(None)
    }

    /// Follows both ways of a branch to where they meet, if they only compute until then.
    fn both_ways(
        &mut self,
        side: &Side,
        is_goal: &dyn Fn(usize) -> bool,
    ) -> Progress<Option<Side>> {
        let ops = &self.task.source.ops;
        // A way that has gone round a loop waits for all others.
        let mut ways = BTreeMap::from([((false, side.at), (Bit::ONE, side.clone()))]);
        for _ in 0..MAX_CHOICE {
            let Some(((has_looped, at), (reached, mut side))) = ways.pop_first() else { break };
            let mut next = Vec::new();
            match ops[at] {
                _ if has_looped || is_goal(at) => break,
                Op::Call(..) | Op::Exit | Op::Touch(_) | Op::Store(_, Site::Memory(..), _) => break,
                Op::Branch(test, target) => {
                    let holds = self.test(&side, test);
                    for (way, to) in [(holds, target), (!holds, at + 1)] {
                        next.push((
                            self.circuit.and(reached, way),
                            Side { at: to, ..side.clone() },
                        ));
                    }
                }
                _ => {
                    self.bytecode_step(&mut side, None)?;
                    next.push((reached, side));
                }
            }
            for (mut reached, mut side) in next.into_iter().filter(|way| way.0 != Bit::ZERO) {
                if let Some((other_reached, other)) = ways.remove(&(side.at <= at, side.at)) {
                    self.choose_between(reached, &mut side, &other);
                    reached = self.circuit.or(reached, other_reached);
                }
                ways.insert((side.at <= at, side.at), (reached, side));
            }
            if ways.len() == 1 {
                return Ok(ways.pop_first().map(|(_, (_, side))| side));
            }
        }
        Ok(None)
    }

    /// A byte that only one of them has is never loaded, or the frame would have had it from the start.
    fn choose_between(&mut self, is_own: Bit, own: &mut Side, other: &Side) {
        for (own, other) in own.registers.iter_mut().zip(&other.registers).filter(|it| it.0 != it.1)
        {
            *own = self.circuit.select(is_own, own, other);
            self.note_result(own);
        }
        for (offset, own) in &mut own.frame {
            let theirs = other.frame.get(offset).map_or(own.bits, |cell| cell.bits);
            own.bits =
                std::array::from_fn(|at| self.circuit.choose(is_own, own.bits[at], theirs[at]));
        }
    }
}
