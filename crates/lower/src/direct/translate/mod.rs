//! From the lowered bytecode of one function, with its facts, to blocks of operations.

mod calls;
mod formula;
mod heap;
mod insns;
mod lookup;
mod run;
mod tail;

use std::collections::HashMap;

use kopsc_isa::{
    Address, AluOp, BlockId, Cond, FuncId, Insn, InsnId, Operand, Reg, RegSet, Size, Width,
};
use kopsc_platform::{Layouts, MissingField};
use kopsc_recognizer::{Bulk, Contents, EInsn, Region, Transfer};
use kopsc_sfi::{Confined, Poll};
use kopsc_verifier::{InsnFacts, Memory, Verified};

use self::formula::Words;
use self::lookup::Lookup;
use super::graph::{self, Blocks};
use super::{Block, Constants, End, Machine, Op, Place, Step};
use crate::TailCalls;
use crate::bulk::is_within_guards;

/// Holds the value of `r10`, or some other, for one instruction.
const TEMPORARY: Reg = Reg::spare(0);
/// Holds a place in the heap or in the run's record.
const ADDRESS: Reg = Reg::spare(1);

/// One routine, and what it is compiled against.
#[derive(Clone, Copy)]
pub(super) struct Unit<'a> {
    pub confined: &'a Confined<'a>,
    /// The program's place in the object.
    pub index: usize,
    /// The root of its [run](kopsc_sfi::Run).
    pub root: FuncId,
    pub function: FuncId,
    pub part: Part,
    pub layouts: &'a Layouts,
    pub machine: &'a dyn Machine,
    /// The routine of each function of the program.
    pub callees: &'a HashMap<FuncId, usize>,
}

/// What a routine is to its function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Function,
    /// The body by which a helper calls it, with the index of the argument for its data.
    BehindHelper(Option<usize>),
    /// The entry or the body by which the kernel calls it later.
    Later,
    /// The C function by which a gate calls it with a verdict.
    AfterCancellation,
}

/// How the loads or the stores of an idiom find their memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Base {
    Pointer,
    /// Their register holds this offset from `r10`.
    Frame(i32),
    Heap,
}

/// `dst = lhs op rhs`, in 64 bits.
fn binary(op: AluOp, dst: Reg, lhs: Reg, rhs: Operand) -> Op {
    Op::Binary { op, width: Width::W64, dst, lhs, rhs: rhs.into() }
}

/// The last write of a register in the open block.
#[derive(Clone, Copy)]
struct Definition {
    step: usize,
    at: InsnId,
    is_read: bool,
}

struct Translator<'a> {
    unit: Unit<'a>,
    program: &'a Verified<'a>,
    constants: &'a mut Constants,
    blocks: Blocks,
    /// The block that starts at an instruction.
    labels: HashMap<InsnId, BlockId>,
    /// The blocks that have been opened. The last is being filled.
    order: Vec<BlockId>,
    /// Those that seldom run, and so come last.
    rare: Vec<BlockId>,
    lookups: Vec<Lookup>,
    words: Words,
    /// Empty but in the program's entry.
    tails: TailCalls,
    /// For each of their sites, the block that goes on after a request has failed.
    resumed: Vec<BlockId>,
    /// The back edges that have just been made: each one's block, poll and head.
    polled: Vec<(BlockId, Poll, BlockId)>,
    definitions: [Option<Definition>; Reg::COUNT],
    /// The register whose guarded value [`ADDRESS`] holds, and the place that this makes.
    guarded: Option<(Reg, Place)>,
    /// The latest of the `labels`. They are numbered in the order of the function's flow.
    label: BlockId,
    at: InsnId,
}

pub(super) fn translate(unit: Unit, constants: &mut Constants) -> Result<Blocks, MissingField> {
    let program = unit.confined.lowered();
    let function = program.code().functions()[unit.function];
    let is_entry = unit.function == FuncId::ENTRY;
    let mut translator = Translator {
        unit,
        program,
        constants,
        blocks: Blocks::from(vec![Block::empty(0)]),
        labels: HashMap::new(),
        order: vec![graph::ENTRY],
        rare: Vec::new(),
        lookups: Vec::new(),
        words: Words::new(program, unit.function),
        tails: if is_entry { TailCalls::new(program) } else { TailCalls::default() },
        resumed: Vec::new(),
        polled: Vec::new(),
        definitions: [None; Reg::COUNT],
        guarded: None,
        label: graph::ENTRY,
        at: function.start,
    };
    match unit.part {
        Part::Function => translator.body(function.end)?,
        Part::BehindHelper(data) => translator.behind_helper(data),
        Part::Later => translator.push(translator.local_call(unit.function)),
        Part::AfterCancellation => {
            translator.push(translator.local_call(unit.function));
            translator.narrow_result();
        }
    }
    Ok(translator.finish())
}

impl<'a> Translator<'a> {
    fn facts(&self, at: InsnId) -> &'a InsnFacts {
        &self.program.facts().insns[at]
    }

    fn open_block(&mut self) -> &mut Block {
        &mut self.blocks[*self.order.last().expect("the entry is opened first")]
    }

    fn open(&mut self, block: BlockId) {
        self.order.push(block);
        self.forget_block();
    }

    fn forget_block(&mut self) {
        (self.definitions, self.guarded) = ([None; Reg::COUNT], None);
    }

    fn new_blocks<const N: usize>(&mut self) -> [BlockId; N] {
        let depth = self.open_block().depth;
        [(); N].map(|()| self.blocks.push(Block::empty(depth)))
    }

    /// Closes the open block with a comparison of 64 bits, and opens the one for when it fails.
    fn leave_if(&mut self, cond: Cond, lhs: Reg, rhs: Operand, then: BlockId) {
        let [otherwise] = self.new_blocks();
        self.close(End::Branch { cond, width: Width::W64, lhs, rhs, then, otherwise });
        self.open(otherwise);
    }

    /// Closes the open block with a jump to another, and opens that.
    fn go_on(&mut self, next: BlockId) {
        self.close(End::Jump(next));
        self.open(next);
    }

    /// Fills a block that seldom runs. What was open is so again afterwards.
    fn aside(&mut self, block: BlockId, next: BlockId, fill: impl FnOnce(&mut Self)) {
        let first = self.order.len();
        self.open(block);
        fill(self);
        self.close(End::Jump(next));
        self.rare.extend(self.order.drain(first..));
        self.forget_block();
    }

    fn close(&mut self, end: End) {
        let origin = self.unit.confined.origin(self.at);
        let block = self.open_block();
        (block.end, block.end_origin) = (end, Some(origin));
    }

    fn push(&mut self, op: Op) {
        let origin = Some(self.unit.confined.origin(self.at));
        let steps = &mut self.open_block().steps;
        steps.push(Step { op, origin, live: RegSet::NONE });
        let definition = Definition { step: steps.len() - 1, at: self.at, is_read: false };
        for reg in op.reads().intersection(RegSet::ALL).iter() {
            self.definitions[reg.index()].iter_mut().for_each(|last| last.is_read = true);
        }
        if matches!(op, Op::Call { .. }) {
            Reg::ARGS.into_iter().for_each(|reg| self.definitions[reg.index()] = None);
            self.guarded = None;
        }
        let is_kept = |reg| !op.results().contains(reg);
        self.guarded = self.guarded.filter(|&(reg, _)| is_kept(reg) && is_kept(ADDRESS));
        for reg in op.results().intersection(RegSet::ALL).iter() {
            self.definitions[reg.index()] = Some(definition);
        }
    }

    /// What may be read before it is written starts as zero, as it does at the other levels.
    fn zero_frame(&mut self) {
        for run in self.program.facts().frames[self.unit.function].read_first.runs() {
            let (start, end) = (run.start & !7, (run.end + 7) & !7);
            let op = match (end - start) as u32 {
                8 => Op::Store {
                    size: Size::B8,
                    to: Place::at(Reg::FP, start),
                    src: Operand::Imm(0),
                },
                bytes => {
                    let to = Address { base: Reg::FP, offset: start as i16 };
                    Op::EInsn(EInsn::Bulk(Bulk { to, contents: Contents::Fill(0), bytes }))
                }
            };
            self.open_block().steps.push(Step { op, origin: None, live: RegSet::NONE });
        }
    }

    /// A block that is left open returns. Nothing arrives there, but it must not run on.
    fn body(&mut self, end: InsnId) -> Result<(), MissingField> {
        let flow = self.program.flow(self.unit.function);
        for (id, block) in flow.blocks.iter() {
            let label = self.blocks.push(Block::empty(flow.loops_around(id).count() as u32));
            self.labels.insert(block.first, label);
        }
        self.zero_frame();
        self.allow_may_goto();
        self.start_or_resume();
        let mut falls = true;
        while self.at < end {
            let at = self.at;
            if let Some(&block) = self.labels.get(&at) {
                if falls {
                    self.open_block().end = End::Jump(self.edge(at));
                }
                self.poll_back_edges();
                self.open(block);
                self.label = block;
            }
            self.unit.confined.polls.before(at).into_iter().for_each(|poll| self.poll(poll));
            let region = self.unit.confined.region_at(at);
            let emitted = region.and_then(|region| Some((self.emit_of(region)?, region.end)));
            let insn = self.program.code()[at];
            (falls, self.at) = match emitted {
                Some(((op, bases), after)) => {
                    self.idiom(op, bases);
                    (true, after)
                }
                None if insn == Insn::Filler => (falls, at.next()),
                None if !self.facts(at).reached => (false, at.next()),
                None => {
                    self.instruction(insn)?;
                    (insn.falls_through() && insn.target().is_none(), at.next())
                }
            };
        }
        self.poll_back_edges();
        Ok(())
    }

    /// The one operation for a region, unless its proof sequence must run or is simpler. It comes
    /// with the bases of its loads and of its stores.
    fn emit_of(&self, region: Region) -> Option<(Op, [Option<Base>; 2])> {
        region.einsn.has_emit(self.unit.machine.cpu()).then_some(())?;
        let op = match region.einsn {
            EInsn::Wide(wide) if !wide.big_endian => {
                let (size, place) = (wide.size, wide.address.into());
                match wide.transfer {
                    Transfer::Load => Op::Load { size, signed: false, dst: wide.reg, from: place },
                    Transfer::Store => Op::Store { size, to: place, src: Operand::Reg(wide.reg) },
                }
            }
            einsn => Op::EInsn(einsn),
        };
        let mut bases = [None; 2];
        for at in (region.start.0..region.end.0).map(InsnId) {
            let (insn, facts) = (self.program.code()[at], self.facts(at));
            let (address, is_store) = match insn {
                Insn::Filler => continue,
                _ if !facts.reached => return None,
                Insn::Branch { .. } if !(facts.jumps && facts.falls) => return None,
                Insn::Load { address, .. } => (address, false),
                Insn::Store { address, .. } => (address, true),
                _ => continue,
            };
            let base = match facts.memory.one() {
                _ if facts.may_fault => return None,
                Some(Memory::Context(_)) => return None,
                Some(Memory::Heap) => is_within_guards(insn).then_some(Base::Heap)?,
                Some(Memory::Frame { offset, .. }) => {
                    Base::Frame(offset - i32::from(address.offset))
                }
                _ => Base::Pointer,
            };
            (*bases[usize::from(is_store)].get_or_insert(base) == base).then_some(())?;
        }
        op.accesses()
            .all(|access| access.bytes != 0 || access.place.base != Reg::FP)
            .then_some(())?;
        let op = op.map_places(|access| match bases[usize::from(access.writes)] {
            Some(Base::Frame(base)) => Place::at(Reg::FP, base + access.place.offset),
            _ => access.place,
        })?;
        Some((op, bases))
    }

    fn idiom(&mut self, mut op: Op, bases: [Option<Base>; 2]) {
        for (writes, pointer) in [(false, ADDRESS), (true, TEMPORARY)] {
            let access = op.accesses().find(|access| access.writes == writes);
            let Some(own) = access.filter(|_| bases[usize::from(writes)] == Some(Base::Heap))
            else {
                continue;
            };
            self.host_address(pointer, own.place.base);
            let moved = op.map_places(|access| match access.writes == writes {
                true => Place { base: pointer, ..access.place },
                false => access.place,
            });
            op = moved.expect("the offsets are the same");
        }
        self.push(op);
    }

    fn finish(mut self) -> Blocks {
        for lookup in std::mem::take(&mut self.lookups) {
            self.skip_test(&lookup);
        }
        self.order.append(&mut self.rare);
        graph::reorder(&mut self.blocks, &self.order);
        self.blocks
    }
}
