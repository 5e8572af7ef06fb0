//! One attempt at a proof: its start, and what must agree at a call, a cut and a return.

use std::collections::BTreeMap;

use foldhash::HashMap;
use kopsc_elf::{Section, Target};
use kopsc_isa::{AluOp, AtomicOp, FuncId, MapId, Reg, Size, Width};
use kopsc_platform::stub::Entering;
use kopsc_platform::{Export, Import};

use super::code::{Code, origin};
use super::convention::{Convention, RESULT};
use super::gated::Gating;
use super::memory::{Address, Byte, Kind, Names, Root};
use super::oracle::Oracle;
use super::path::{Cell, Path, Side, Touched};
use super::source::{Callee, Op, Site, Source, Value};
use super::{Budget, Cause, Obstacle, Pair};
use crate::Error;
use crate::circuit::{Bit, Circuit, Known, Reach, Word, constant};
use crate::prove::Number;
use crate::prove::lift::{Atomic, Flow, Lifted, register_name};

/// Why a path is not followed further.
pub(super) enum Stop {
    /// What is assumed on it cannot all be true.
    Impossible,
    Failed(Cause, String),
    Solver(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Solver(error)
    }
}

pub(super) type Progress<T = ()> = Result<T, Stop>;

pub(super) fn mismatch<T>(what: impl Into<String>) -> Progress<T> {
    Err(Stop::Failed(Cause::Mismatch, what.into()))
}

/// Memory that never changes, and can always be read.
pub(super) enum Fixed<'a> {
    Bytes(&'a [u8]),
    Cell(Box<Word>),
}

/// What all attempts at one function share.
pub(super) struct Task<'a> {
    pub pair: &'a Pair<'a>,
    pub function: FuncId,
    pub start: u32,
    pub source: Source,
    pub code: Code,
    pub part: Part,
    pub gating: Option<&'a Gating<'a>>,
}

/// What code is to its function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Function,
    Gate,
    Poll,
    /// What a gate calls it by, for the verdict of a cancelled run.
    Verdict,
}

impl<'a> Task<'a> {
    pub fn behind_gate(&self) -> Option<&'a Gating<'a>> {
        self.gating.filter(|_| matches!(self.part, Part::Function | Part::Poll))
    }

    /// The registers that it must return as it got them.
    fn restored(&self) -> Vec<Number> {
        let convention = Convention(self.pair.native.arch);
        let mut all = Vec::from_iter(convention.restored());
        match (self.part, self.gating) {
            (Part::Poll, _) => all.extend((0..convention.registers() as Number).filter(|&reg| {
                !convention.keeps(reg) && !convention.spoiled_by_poll().contains(&reg)
            })),
            (Part::Function, Some(gating)) if self.function == FuncId::ENTRY => {
                all.retain(|reg| !gating.spoiled.contains(reg));
            }
            _ => {}
        }
        all
    }
}

pub(super) struct Prover<'a> {
    pub task: &'a Task<'a>,
    pub convention: Convention,
    pub circuit: Circuit,
    pub names: Names,
    pub oracle: &'a mut Oracle,
    budget: Budget,
    pub steps: u64,
    /// The machine's registers at the start.
    pub first: Vec<Word>,
    /// The first stack pointer, and where `r10` is taken to point from there.
    pub frame: Address,
    /// A stack pointer that was seen, and its distance from the first.
    pub last_depth: Option<(Word, i64)>,
    symbols: Vec<(Target, Word)>,
    frozen: BTreeMap<MapId, (Word, usize)>,
    pub fixed: HashMap<Root, Fixed<'a>>,
    /// What the bytecode has computed lately, by the samples of its low half.
    pub results: HashMap<u64, Vec<Word>>,
}

impl<'a> Prover<'a> {
    /// The bytecode's frame may be anywhere, so it is laid at `distance` from the stack pointer.
    pub fn new(task: &'a Task<'a>, oracle: &'a mut Oracle, budget: Budget, distance: i64) -> Self {
        let (mut circuit, mut names) = (Circuit::new(), Names::default());
        let convention = Convention(task.pair.native.arch);
        let mut first = Vec::from_iter((0..convention.registers()).map(|_| circuit.word(64)));
        if task.source.has_requests {
            first[convention.argument(2, true)] = constant(Entering::Start as u64);
        }
        let frame = names.address(&circuit, &first[convention.stack_pointer()]).plus(distance);
        let (steps, last_depth, symbols, frozen, fixed, results) = Default::default();
        Self {
            task,
            convention,
            circuit,
            names,
            oracle,
            budget,
            steps,
            first,
            frame,
            last_depth,
            symbols,
            frozen,
            fixed,
            results,
        }
    }

    pub fn spend(&mut self) -> Progress {
        self.steps += 1;
        let is_spent = self.work() > self.budget.steps || self.oracle.work() > self.budget.solver;
        if is_spent {
            Err(Stop::Failed(Cause::Budget, "the work budget is spent".into()))
        } else {
            Ok(())
        }
    }

    /// Its steps, with the size of what they made.
    pub fn work(&self) -> u64 {
        self.steps + self.circuit.size() as u64 / 16
    }

    /// A register that bytecode may not read yet can hold anything, so it is given what `-O1` has there.
    pub fn first_path(&mut self) -> Path {
        let Task { pair, function, ref source, start, .. } = *self.task;
        let is_called = self.task.part == Part::Function && function != FuncId::ENTRY;
        if let Some(heap) = self.task.gating.and_then(Gating::heap).filter(|_| is_called) {
            let address = self.cell(heap);
            self.first[self.convention.heap()] = address;
        }
        let mut registers = vec![constant(0); source.slots];
        Reg::all().for_each(|reg| registers[reg.index()] = self.first[self.convention.home(reg)]);
        let is_c = function == FuncId::ENTRY || !pair.is_direct;
        for (place, reg) in Reg::ARGS.into_iter().enumerate() {
            if place == 0 || function != FuncId::ENTRY {
                registers[reg.index()] = self.first[self.convention.argument(place, is_c)];
            }
        }
        let (sp, distance) = (registers[Reg::FP.index()], constant(self.frame.offset as u64));
        registers[Reg::FP.index()] = self.circuit.alu(AluOp::Add, Width::W64, &sp, &distance);
        let memory = self.names.any_memory();
        let side =
            |at, registers| Side { at, registers, frame: BTreeMap::new(), memory: memory.clone() };
        let (bytecode, machine) = (side(0, registers), side(start as usize, self.first.clone()));
        let (known, flags, touched, has_moved, has_left) = Default::default();
        let mut path = Path { known, bytecode, machine, flags, touched, has_moved, has_left };
        self.note_what_to_restore(&mut path);
        self.zero_frame(&mut path);
        path
    }

    /// The registers that must be restored get slots after the bytecode's own, with what they hold now.
    pub fn note_what_to_restore(&self, path: &mut Path) {
        path.bytecode.registers.truncate(self.task.source.slots);
        let held =
            self.task.restored().into_iter().map(|reg| path.machine.registers[usize::from(reg)]);
        path.bytecode.registers.extend(held);
    }

    /// What may be read before it is written starts as 0.
    fn zero_frame(&mut self, path: &mut Path) {
        for op in &self.task.source.ops {
            if let Op::Load(_, size, Site::Private(offset)) = *op {
                let zero = |place| {
                    (i64::from(offset) + i64::from(place), Cell { bits: [Bit::ZERO; 8], place })
                };
                path.bytecode.frame.extend((0..size.bytes() as u8).map(zero));
            }
        }
        self.zero_shared_bytes(path);
    }

    /// `-O1` clears the bytes beside those too, which the bytecode may as well, since it writes them first.
    pub fn zero_shared_bytes(&mut self, path: &mut Path) {
        let Task { pair, function, ref source, .. } = *self.task;
        let spare = if pair.is_direct { 7 } else { 0 };
        let runs = pair.program.facts().frames[function].read_first.runs();
        let bytes = runs.into_iter().flat_map(|run| run.start & !spare..(run.end + spare) & !spare);
        for offset in bytes.filter(|&offset| source.frame.is_shared(offset)) {
            let at = self.frame.plus(offset.into());
            path.touched.bytes.insert(at, Kind::Stack);
            self.names.store(&mut path.bytecode.memory, Kind::Stack, at, [Bit::ZERO; 8]);
        }
    }

    /// The address of a section or an import. Only constants and cells can be read.
    pub fn symbol(&mut self, target: Target) -> Word {
        if let Some((_, word)) = self.symbols.iter().find(|row| row.0 == target) {
            return *word;
        }
        let fixed = match target {
            Target::Section(Section::Rodata) => Some(Fixed::Bytes(&self.task.pair.native.rodata)),
            Target::Import(it) if it.is_cell() || it == Import::Export(Export::ThisCpuOffset) => {
                Some(Fixed::Cell(self.circuit.word(64).into()))
            }
            _ => None,
        };
        let word = self.new_address(fixed);
        self.symbols.push((target, word));
        word
    }

    fn new_address(&mut self, contents: Option<Fixed<'a>>) -> Word {
        let word = self.circuit.word(64);
        let root = self.names.address(&self.circuit, &word).root;
        self.fixed.extend(contents.map(|contents| (root, contents)));
        word
    }

    pub fn fixed_byte(&self, at: Address) -> Option<Byte> {
        let index = usize::try_from(at.offset).ok()?;
        match self.fixed.get(&at.root)? {
            Fixed::Bytes(bytes) => constant((*bytes.get(index)?).into()).first_chunk().copied(),
            Fixed::Cell(word) => word.as_chunks().0.get(index).copied(),
        }
    }

    pub fn cell(&mut self, import: Import) -> Word {
        let symbol = self.symbol(Target::Import(import));
        match self.fixed.get(&self.names.address(&self.circuit, &symbol).root) {
            Some(Fixed::Cell(word)) => **word,
            _ => self.circuit.word(64),
        }
    }

    /// The address of frozen data.
    pub fn frozen(&mut self, map: MapId) -> Word {
        let (base, start) = self.frozen.get(&map).copied().unwrap_or_else(|| self.find_frozen(map));
        self.frozen.insert(map, (base, start));
        self.circuit.alu(AluOp::Add, Width::W64, &base, &constant(start as u64))
    }

    /// It is wherever the module has a copy of it. `-O1` starts each at a multiple of 8.
    fn find_frozen(&mut self, map: MapId) -> (Word, usize) {
        let Pair { program, native, is_direct, .. } = *self.task.pair;
        let contents = program.object().maps[map].constants().unwrap_or_default();
        let mut copies = memchr::memmem::find_iter(&native.rodata, contents);
        match copies.find(|start| start % 8 == 0 || !is_direct) {
            Some(start) => (self.symbol(Target::Section(Section::Rodata)), start),
            None => (self.new_address(Some(Fixed::Bytes(contents))), 0),
        }
    }

    /// Turns to another path, and forgets what was worked out under the last one's assumptions.
    pub fn turn_to(&mut self, known: Known) {
        (self.circuit.known, self.last_depth) = (known, None);
    }

    pub fn assume(&mut self, bit: Bit) -> Progress {
        if self.circuit.assume(bit) { Ok(()) } else { Err(Stop::Impossible) }
    }

    /// Whether a bit is shown never to be set on this path.
    pub fn never(&mut self, bit: Bit) -> Progress<bool> {
        let (pairs, reaches) = ([(bit, Bit::ZERO)], [Reach::Assumptions, Reach::All]);
        Ok(self.oracle.are_equal(&self.circuit, pairs, &reaches)? == Some(true))
    }

    pub fn require(
        &mut self,
        pairs: impl IntoIterator<Item = (Bit, Bit)>,
        what: impl FnOnce() -> String,
    ) -> Progress {
        let reaches = [Reach::Unshared, Reach::Assumptions, Reach::All];
        match self.oracle.are_equal(&self.circuit, pairs, &reaches)? {
            Some(true) => Ok(()),
            Some(false) => mismatch(what()),
            None => Err(Stop::Failed(
                Cause::Budget,
                format!("{}, which is too hard for Z3 to decide", what()),
            )),
        }
    }

    /// Requires that both sides have stored the same, and goes on with memory that may hold anything.
    pub fn agree_on_memory(&mut self, path: &mut Path) -> Progress {
        self.require_touches(path)?;
        let Some(pairs) = path.bytecode.memory.pairs(&path.machine.memory) else {
            return mismatch("the stores may differ from the bytecode's");
        };
        self.require(pairs, || "a stored value may differ from the bytecode's".into())?;
        path.bytecode.memory = self.names.any_memory();
        path.machine.memory = path.bytecode.memory.clone();
        path.touched = Touched::default();
        Ok(())
    }

    /// The machine is at a call, an atomic operation or a return, and the bytecode at its next. Says
    /// whether they go on.
    pub fn meet(&mut self, path: &mut Path, insn: &'a Lifted) -> Progress<bool> {
        let Task { pair, ref source, .. } = *self.task;
        let (dst, arguments, is_c) = match (&source.ops[path.bytecode.at], insn.flow) {
            (Op::Exit, Flow::Return) => return self.leave(path, Reg::R0.into()).map(|()| false),
            (&Op::Call(dst, callee, ref arguments), Flow::Atomic(it)) if performs(it, callee) => {
                let values = arguments.iter().map(|it| self.value(&path.bytecode, it.1));
                let (values, is_private) =
                    (Vec::from_iter(values), matches!(callee, Callee::PrivateAtomic(..)));
                let start = path.machine.at as u32;
                path.bytecode.registers[dst] = self.atomic(path, insn, it, &values, is_private)?;
                if matches!(callee, Callee::Pay) {
                    self.allow_fault(path, start, insn)?;
                }
                (path.bytecode.at, path.has_moved) = (path.bytecode.at + 1, true);
                return Ok(true);
            }
            (Op::Call(_, Callee::Atomic(..) | Callee::PrivateAtomic(..) | Callee::Pay, _), _)
            | (_, Flow::Atomic(_)) => {
                return mismatch("the atomic operations differ from the bytecode's");
            }
            (Op::Call(dst, Callee::Import(own), arguments), Flow::Import(it)) if *own == it => {
                (*dst, &arguments[..], true)
            }
            (Op::Call(dst, Callee::Function(own), arguments), Flow::Call(to))
                if pair.starts[*own] == Some(to) =>
            {
                self.require_pinned(path)?;
                (*dst, &arguments[..], !pair.is_direct)
            }
            (Op::Call(dst, Callee::Body(_), all), Flow::Call(to)) => {
                let gating = self.task.gating.filter(|it| it.body == to);
                let (Some(gating), [arguments @ .., countdown]) = (gating, &all[..]) else {
                    return mismatch("the gate does not call the program");
                };
                self.lend_record(path, gating, countdown.1)?;
                (*dst, arguments, true)
            }
            (Op::Call(dst, Callee::Verdict, arguments), Flow::Call(to))
                if self.task.gating.is_some_and(|it| it.verdict == Some(to)) =>
            {
                (*dst, &arguments[..], true)
            }
            (Op::Call(_, Callee::Unwind, _), Flow::Leave) => {
                return self.agree_on_memory(path).map(|()| false);
            }
            (Op::Exit, _) => return mismatch("the code makes a call where the bytecode returns"),
            _ => return mismatch("the code does not make the call that the bytecode does"),
        };
        self.require_frame(path)?;
        for &(place, value) in arguments {
            let expected = self.value(&path.bytecode, value);
            let actual = path.machine.registers[self.convention.argument(place, is_c)];
            let what = || format!("argument {} may differ from the bytecode's", place + 1);
            self.require(expected.into_iter().zip(actual), what)?;
        }
        self.agree_on_memory(path)?;
        for (reg, word) in (0..).zip(&mut path.machine.registers) {
            if !self.convention.keeps(reg) {
                *word = self.circuit.word(64);
            }
        }
        for reg in Reg::ARGS {
            path.bytecode.registers[reg.index()] =
                path.machine.registers[self.convention.home(reg)];
        }
        path.bytecode.registers[dst] = path.machine.registers[RESULT];
        (path.bytecode.at, path.machine.at) = (path.bytecode.at + 1, insn.next as usize);
        (path.flags, path.has_moved) = (None, true);
        Ok(true)
    }

    pub fn leave(&mut self, path: &mut Path, result: Value) -> Progress {
        let (expected, actual) =
            (self.value(&path.bytecode, result), path.machine.registers[RESULT]);
        let what = || "the result may differ from the bytecode's".into();
        self.require(expected.into_iter().zip(actual), what)?;
        let convention = self.convention;
        let firsts = &path.bytecode.registers[self.task.source.slots..];
        for (reg, &first) in self.task.restored().into_iter().zip(firsts) {
            let what = || format!("`{}` may not be restored", register_name(convention.0, reg));
            self.require(first.into_iter().zip(path.machine.registers[usize::from(reg)]), what)?;
        }
        if !self.task.pair.is_direct {
            path.bytecode.memory.drop_frame(self.frame.root);
            path.machine.memory.drop_frame(self.frame.root);
        }
        self.agree_on_memory(path)
    }

    /// What ended a path, unless that shows that it cannot be taken.
    pub fn judge(&mut self, path: &Path, stop: Stop) -> Result<Option<Obstacle>, Error> {
        let (cause, message) = match stop {
            Stop::Impossible => return Ok(None),
            Stop::Solver(error) => return Err(error),
            Stop::Failed(cause, message) => (cause, message),
        };
        let (absurd, reaches) = ([(Bit::ONE, Bit::ZERO)], [Reach::Assumptions]);
        if cause != Cause::Budget
            && self.oracle.are_equal(&self.circuit, absurd, &reaches)? == Some(true)
        {
            return Ok(None);
        }
        let offset = path.machine.at as u32;
        let insn = origin(self.task.pair.native, offset);
        let insn = insn.or(self.task.source.origins.get(path.bytecode.at).copied());
        Ok(Some(Obstacle { cause, message, insn, offset: Some(offset) }))
    }
}

/// Whether the machine's operation is the one that is asked for, with at least its order.
fn performs(atomic: Atomic, callee: Callee) -> bool {
    let (op, size) = match callee {
        Callee::Atomic(op, size) | Callee::PrivateAtomic(op, size) => (op, size),
        Callee::Pay if atomic.releases => {
            (AtomicOp::Modify { op: AluOp::Add, fetch: false }, Size::B8)
        }
        _ => return false,
    };
    let with_barrier = match op {
        AtomicOp::Modify { op, .. } => AtomicOp::Modify { op, fetch: true },
        _ => op,
    };
    size == atomic.size && [op, with_barrier].contains(&atomic.op)
}

/// The bytes of a word, from the lowest.
pub(super) fn bytes(word: &Word, size: Size) -> impl Iterator<Item = (u8, Byte)> {
    (0..size.bytes() as u8).zip(word.as_chunks().0.iter().copied())
}

/// The word that has these bytes, with zeros above them.
pub(super) fn gather(size: Size, mut byte: impl FnMut(i64) -> Progress<Byte>) -> Progress<Word> {
    let mut word = constant(0);
    for (index, bits) in (0..size.bytes().into()).zip(word.as_chunks_mut().0) {
        *bits = byte(index)?;
    }
    Ok(word)
}
