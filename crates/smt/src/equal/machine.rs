//! Runs the machine's side of a path.

use kopsc_isa::{AluOp, Cond, Size, Width};
use kopsc_platform::cancel::run;

use super::Cause;
use super::memory::{Address, Byte, Kind};
use super::path::{Cell, Path};
use super::prover::{Part, Progress, Prover, Stop, Task, bytes, gather, mismatch};
use crate::Term;
use crate::circuit::{Bit, Reach, Word, constant, low_bytes};
use crate::prove::lift::{Atomic, FlagsAfter, Flow, Lifted, Meaning, Transfer};
use crate::term::Node;

/// The most results of the bytecode that one of the machine is held against.
const MAX_TWINS: usize = 3;
/// The most that are kept of those with the same samples. A long loop can make any number.
const MAX_ALIKE: usize = 32;

/// The terms of one instruction, as far as they have been worked out.
struct Values<'a> {
    insn: &'a Lifted,
    words: Vec<Option<Word>>,
}

impl Values<'_> {
    fn set(&mut self, term: Term, word: Word) {
        if let Term::Node(index) = term {
            self.words[index as usize] = Some(word);
        }
    }
}

fn as_word(bit: Bit) -> Word {
    std::array::from_fn(|at| if at == 0 { bit } else { Bit::ZERO })
}

/// Where a byte that the machine touches is.
enum Place {
    Private(i64),
    Shared(Kind),
    /// It may hold anything, whatever is stored there.
    Countdown,
}

impl<'a> Prover<'a> {
    pub fn instruction(&self, at: usize) -> Progress<&'a Lifted> {
        let unknown = || Stop::Failed(Cause::Instruction, "this machine code has no model".into());
        self.task.code.insns.get(&(at as u32)).ok_or_else(unknown)
    }

    /// Runs an instruction that neither calls nor returns. A branch gives its condition, and is left
    /// to the caller.
    pub fn machine_step(&mut self, path: &mut Path) -> Progress<Option<Bit>> {
        self.spend()?;
        let insn = self.instruction(path.machine.at)?;
        let mut values = self.inputs(path, insn);
        for &demand in &insn.demands {
            let holds = self.truth(&mut values, demand);
            self.require([(holds, Bit::ONE)], || "this instruction may trap".into())?;
        }
        for transfer in &insn.transfers {
            self.transfer(path, &mut values, transfer)?;
        }
        let before = self.depth(path)?;
        for &(reg, term) in &insn.registers {
            let word = self.evaluate(&mut values, term);
            path.machine.registers[usize::from(reg)] = self.as_bytecode_has_it(word)?;
        }
        self.move_stack(path, before)?;
        match insn.flags {
            FlagsAfter::Kept => {}
            FlagsAfter::Set(flags) if self.task.code.wants_flags(insn.next) => {
                path.flags = Some(flags.map(|flag| self.truth(&mut values, flag)));
            }
            _ => path.flags = None,
        }
        if self.task.code.polls.contains_key(&(path.machine.at as u32)) {
            self.pass_poll(path)?;
        }
        match insn.flow {
            Flow::Branch(condition, _) => return Ok(Some(self.truth(&mut values, condition))),
            Flow::Jump(to) => path.machine.at = to as usize,
            _ => path.machine.at = insn.next as usize,
        }
        Ok(None)
    }

    fn inputs(&mut self, path: &Path, insn: &'a Lifted) -> Values<'a> {
        let mut values = Values { insn, words: vec![None; insn.terms.nodes().len()] };
        for &(term, meaning) in &insn.inputs {
            let word = match (meaning, path.flags) {
                (Meaning::Register(reg), _) => path.machine.registers[usize::from(reg)],
                (Meaning::Flag(index), Some(flags)) => as_word(flags[index]),
                (Meaning::Flag(_), None) => continue,
                (Meaning::Symbol(target, distance), _) => {
                    let symbol = self.symbol(target);
                    self.circuit.alu(AluOp::Add, Width::W64, &symbol, &constant(distance as u64))
                }
            };
            values.set(term, word);
        }
        values
    }

    fn truth(&mut self, values: &mut Values, term: Term) -> Bit {
        let word = self.evaluate(values, term);
        self.circuit.compare(Cond::Ne, Width::W64, &word, &constant(0))
    }

    /// A variable that has no value yet may have any.
    fn evaluate(&mut self, values: &mut Values, term: Term) -> Word {
        let index = match term {
            Term::Const(value) => return constant(value),
            Term::Node(index) => index as usize,
        };
        if let Some(word) = values.words[index] {
            return word;
        }
        let word = match values.insn.terms.nodes()[index] {
            Node::Variable { bits, .. } => self.circuit.word(bits),
            Node::Byte { .. } | Node::Unknown(_) => self.circuit.word(64),
            Node::Alu(op, width, a, b) => {
                let (a, b) = (self.evaluate(values, a), self.evaluate(values, b));
                self.circuit.alu(op, width, &a, &b)
            }
            Node::Compare(cond, width, a, b) => {
                let (a, b) = (self.evaluate(values, a), self.evaluate(values, b));
                as_word(self.circuit.compare(cond, width, &a, &b))
            }
            Node::Not(a) => as_word(!self.truth(values, a)),
            Node::Both(a, b) => {
                let (a, b) = (self.truth(values, a), self.truth(values, b));
                as_word(self.circuit.and(a, b))
            }
            Node::Select(condition, a, b) => {
                let condition = self.truth(values, condition);
                let (a, b) = (self.evaluate(values, a), self.evaluate(values, b));
                self.circuit.select(condition, &a, &b)
            }
        };
        *values.words[index].insert(word)
    }

    fn transfer(
        &mut self,
        path: &mut Path,
        values: &mut Values<'a>,
        transfer: &Transfer,
    ) -> Progress {
        let Transfer { root, offset, size, value, is_write } = *transfer;
        let root = self.evaluate(values, root);
        let mut start = self.names.address(&self.circuit, &root).plus(offset);
        // An instruction that lowers the stack pointer may store to what it gains.
        let lowest = self.depth(path)?.saturating_add(values.insn.stack_change.min(0));
        if !is_write && self.may_skip(path, values.insn, start, size) {
            let word = self.probe(path, values.insn, start)?;
            values.set(value, word);
            return Ok(());
        }
        if self.fixed_byte(start).is_none() && self.place(path, start, lowest).is_err() {
            start = self.as_bytecode_names_it(path, &root, offset)?.unwrap_or(start);
        }
        if self.may_be_heap(path, start, size) {
            self.require_slots(path)?;
            if !is_write {
                let distance = constant(offset as u64);
                path.touched.loaded.push(self.circuit.alu(
                    AluOp::Add,
                    Width::W64,
                    &root,
                    &distance,
                ));
            }
        }
        if !is_write {
            let word = gather(size, |index| self.load_byte(path, start.plus(index), lowest))?;
            values.set(value, word);
            return Ok(());
        }
        let value = self.evaluate(values, value);
        for (place, bits) in bytes(&self.circuit.resolved(&value), size) {
            let at = start.plus(place.into());
            match self.place(path, at, lowest)? {
                Place::Private(offset) => {
                    _ = path.machine.frame.insert(offset, Cell { bits, place })
                }
                Place::Shared(kind) => self.names.store(&mut path.machine.memory, kind, at, bits),
                Place::Countdown => {}
            }
        }
        Ok(())
    }

    /// The start of an access of the bytecode that Z3 shows to be at the same address.
    fn as_bytecode_names_it(
        &mut self,
        path: &Path,
        root: &Word,
        offset: i64,
    ) -> Progress<Option<Address>> {
        let own = self.circuit.alu(AluOp::Add, Width::W64, root, &constant(offset as u64));
        for (base, offset) in path.touched.starts.iter().rev().take(MAX_ALIKE) {
            let distance = i64::from(*offset);
            let theirs = self.circuit.alu(AluOp::Add, Width::W64, base, &constant(distance as u64));
            let reaches = [Reach::Unshared, Reach::All];
            if self.oracle.are_equal(&self.circuit, own.into_iter().zip(theirs), &reaches)?
                == Some(true)
            {
                return Ok(Some(self.names.address(&self.circuit, base).plus(distance)));
            }
        }
        Ok(None)
    }

    /// Whether the bytecode has this load as one that may fault, and a fault goes on at the next instruction.
    fn may_skip(&self, path: &Path, insn: &Lifted, at: Address, size: Size) -> bool {
        let faults = &self.task.pair.native.faults;
        let mut entries =
            faults.iter().filter(|it| it.offset as usize == path.machine.at).peekable();
        path.touched.probes.contains(&(at, size))
            && entries.peek().is_some()
            && entries.all(|it| it.fixup == insn.next)
    }

    /// Skipping the instruction must be the same as loading 0.
    fn probe(&mut self, path: &Path, insn: &'a Lifted, at: Address) -> Progress<Word> {
        const WHAT: &str = "a load that faults may not give 0";
        let ([load], FlagsAfter::Kept) = (&insn.transfers[..], insn.flags) else {
            return mismatch(WHAT);
        };
        let mut values = self.inputs(path, insn);
        values.set(load.value, constant(0));
        for &(reg, term) in &insn.registers {
            let pairs = self
                .evaluate(&mut values, term)
                .into_iter()
                .zip(path.machine.registers[usize::from(reg)]);
            self.require(pairs, || WHAT.into())?;
        }
        self.require_frame(path)?;
        Ok(self.names.probe(&mut self.circuit, &path.machine.memory, at, load.size))
    }

    /// Runs an atomic operation, which must have the bytecode's arguments, and gives what the
    /// [`Callee`](super::source::Callee) does. Afterwards memory may hold anything, as after a call.
    pub fn atomic(
        &mut self,
        path: &mut Path,
        insn: &'a Lifted,
        atomic: Atomic,
        arguments: &[Word],
        is_private: bool,
    ) -> Progress<Word> {
        let mut values = self.inputs(path, insn);
        let operands = atomic.operands.map(|term| self.evaluate(&mut values, term));
        let mut first = self.evaluate(&mut values, atomic.address);
        let result = self.evaluate(&mut values, atomic.old);
        if is_private {
            first = self.exchange_private(path, &first, atomic.size, &result)?;
            values.set(atomic.old, first);
        }
        let low = |(a, b): (&Word, Word)| (*a).into_iter().zip(b).take(atomic.size.bits() as usize);
        let operands = arguments[1..].iter().zip(operands).flat_map(low);
        let what = || "an atomic operation may differ from the bytecode's".into();
        self.require(arguments[0].into_iter().zip(first).chain(operands), what)?;
        self.require_frame(path)?;
        self.agree_on_memory(path)?;
        let before = self.depth(path)?;
        for &(reg, term) in &insn.registers {
            path.machine.registers[usize::from(reg)] = self.evaluate(&mut values, term);
        }
        (path.machine.at, path.flags) = (insn.next as usize, None);
        self.move_stack(path, before).map(|()| result)
    }

    /// Both sides make the same of the same, so any `new` value stands for that. Gives the old one.
    fn exchange_private(
        &mut self,
        path: &mut Path,
        address: &Word,
        size: Size,
        new: &Word,
    ) -> Progress<Word> {
        let (start, lowest) = (self.names.address(&self.circuit, address), self.depth(path)?);
        let is_aligned = start.offset % i64::from(size.bytes()) == 0;
        let old = gather(size, |index| self.load_byte(path, start.plus(index), lowest))?;
        for (place, bits) in bytes(new, size) {
            let (Place::Private(offset), true) =
                (self.place(path, start.plus(place.into()), lowest)?, is_aligned)
            else {
                return mismatch("an atomic operation may miss its place in the frame");
            };
            path.machine.frame.insert(offset, Cell { bits, place });
        }
        Ok(old)
    }

    fn load_byte(&mut self, path: &mut Path, at: Address, lowest: i64) -> Progress<Byte> {
        if let Some(byte) = self.fixed_byte(at) {
            return Ok(byte);
        }
        Ok(match self.place(path, at, lowest)? {
            Place::Private(offset) => {
                let any = || Cell { bits: [(); 8].map(|()| self.circuit.variable()), place: 0 };
                path.machine.frame.entry(offset).or_insert_with(any).bits
            }
            Place::Shared(kind) => {
                self.names.load(&mut self.circuit, &path.machine.memory, kind, at)
            }
            Place::Countdown => [(); 8].map(|()| self.circuit.variable()),
        })
    }

    /// The machine may touch its own frame, and what the bytecode touches.
    fn place(&mut self, path: &Path, at: Address, lowest: i64) -> Progress<Place> {
        let from_top =
            at.offset.checked_sub(self.frame.offset).and_then(|it| i16::try_from(it).ok());
        let is_shared = from_top.is_some_and(|it| self.task.source.frame.is_shared(it.into()));
        if at.root == self.frame.root && !is_shared {
            return match (lowest..0).contains(&at.offset) {
                true => Ok(Place::Private(at.offset)),
                false => mismatch("the code touches the stack outside its frame"),
            };
        }
        if let Some(offset) = self.in_state(path, at) {
            return Ok(Place::Private(offset));
        }
        let is_countdown = self.in_record(at)?.is_some_and(|it| it / 8 == run::COUNTDOWN / 8);
        if is_countdown && self.task.part != Part::Poll {
            return Ok(Place::Countdown);
        }
        let Some(&kind) = path.touched.bytes.get(&at) else {
            return mismatch("the code may touch memory that the bytecode does not");
        };
        if matches!(kind, Kind::Stack | Kind::Any) {
            self.require_frame(path)?;
        }
        Ok(Place::Shared(kind))
    }

    /// The stack pointer, from its first value.
    pub fn depth(&mut self, path: &Path) -> Progress<i64> {
        let sp = &path.machine.registers[self.convention.stack_pointer()];
        if let Some((_, depth)) = self.last_depth.filter(|last| last.0 == *sp) {
            return Ok(depth);
        }
        let Address { root, offset } = self.names.address(&self.circuit, sp);
        if root != self.frame.root || offset > 0 {
            return mismatch("the stack pointer leaves the frame");
        }
        self.last_depth = Some((*sp, offset));
        Ok(offset)
    }

    fn holds_shared_bytes(&self, depth: i64) -> bool {
        let Task { source, .. } = self.task;
        source.frame.shared == Default::default()
            || depth <= self.frame.offset + i64::from(source.frame.memory.start)
    }

    /// An interrupt may overwrite all that is below the stack pointer.
    fn move_stack(&mut self, path: &mut Path, before: i64) -> Progress {
        let after = self.depth(path)?;
        if after > before {
            path.machine.frame.retain(|&offset, _| offset >= after);
            path.has_left |= self.holds_shared_bytes(before) && !self.holds_shared_bytes(after);
        }
        Ok(())
    }

    /// Requires that the machine's frame has room for the bytecode's shared bytes, and has kept them.
    pub fn require_frame(&mut self, path: &Path) -> Progress {
        let depth = self.depth(path)?;
        match self.holds_shared_bytes(depth) && !path.has_left {
            true => Ok(()),
            false => mismatch("the frame does not hold the stack that pointers reach"),
        }
    }

    fn signature(&self, word: &Word) -> u64 {
        let mix = |all: u64, &bit: &Bit| all.rotate_left(7) ^ self.circuit.samples(bit);
        word[..32].iter().fold(0, mix)
    }

    pub fn note_result(&mut self, word: &Word) {
        let all = self.results.entry(self.signature(word)).or_default();
        if !all.contains(word) {
            all.drain(..all.len().saturating_sub(MAX_ALIKE - 1));
            all.push(*word);
        }
    }

    /// A result of the bytecode that Z3 shows to be equal, in all or in its low half, takes the place
    /// of the machine's. What is computed from both is then the same again.
    fn as_bytecode_has_it(&mut self, mut word: Word) -> Progress<Word> {
        let Some(twins) = self.results.get(&self.signature(&word)) else { return Ok(word) };
        let twins = Vec::from_iter(twins.iter().rev().map(|twin| self.circuit.resolved(twin)));
        let is_constant = word.iter().all(|bit| bit.value().is_some());
        if is_constant || twins.iter().any(|twin| twin[..32] == word[..32]) {
            return Ok(word);
        }
        for twin in twins.iter().take(MAX_TWINS) {
            for size in [Size::B8, Size::B4] {
                let pairs = low_bytes(size, &word).into_iter().zip(low_bytes(size, twin));
                let is_alike =
                    pairs.clone().all(|(a, b)| self.circuit.samples(a) == self.circuit.samples(b));
                if is_alike
                    && self.oracle.are_equal(&self.circuit, pairs, &[Reach::Unshared])?
                        == Some(true)
                {
                    word[..size.bits() as usize].copy_from_slice(&twin[..size.bits() as usize]);
                    return Ok(word);
                }
            }
        }
        Ok(word)
    }
}
