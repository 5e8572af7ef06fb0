//! Follows values through registers and spill slots, block by block.

use std::ops::Range;
use std::rc::Rc;

use kopsc_elf::HeapKind;
use kopsc_isa::{
    Address, AluOp, BlockId, Flow, IdVec, Insn, InsnId, LoopId, Operand, Reg, RegSet, Size,
    UnaryOp, Wide,
};
use kopsc_verifier::{Agreed, FrameBytes, Memory};

use super::{Access, Accesses, Kind, Place, Stretch, Timing, ValueId, Values};
use crate::body::Body;

/// The value in each register, if it is known.
pub(crate) type Registers = [Option<ValueId>; Reg::COUNT];

/// What one block does.
#[derive(Default)]
pub(crate) struct Trace {
    /// The registers that matter at its start.
    pub entry: Registers,
    /// The registers at its end.
    pub exit: Registers,
    /// What each instruction leaves in its one register.
    pub results: Vec<Option<ValueId>>,
    pub accesses: Accesses,
}

#[derive(Clone, Default)]
struct State {
    regs: Registers,
    /// Private bytes of the frame that hold the low bytes of a value, in order.
    spills: Rc<Vec<(Range<i32>, ValueId)>>,
}

/// What a loop may overwrite.
#[derive(Clone, Copy, Default)]
struct Changes {
    regs: RegSet,
    /// The registers that it does more to than add a constant.
    carried: RegSet,
    bytes: FrameBytes,
}

pub(crate) struct Tracer<'a> {
    body: Body<'a>,
    pub values: Values,
    pub trace: Trace,
    state: State,
    frame: ValueId,
    /// What the ways into each block agree on, of those seen so far.
    entries: IdVec<BlockId, Option<Box<State>>>,
    changes: IdVec<LoopId, Changes>,
}

impl<'a> Tracer<'a> {
    pub fn new(body: Body<'a>) -> Self {
        let mut values = Values::default();
        let frame = values.unknown(u64::MAX, Timing::default());
        let mut entries: IdVec<_, _> = vec![None; body.flow().blocks.len()].into();
        entries[Flow::ENTRY] = Some(Box::default());
        let (trace, state) = Default::default();
        Self { body, values, trace, state, frame, entries, changes: loop_changes(body) }
    }

    /// Traces a block, after all that come before it. `live` matter at its start.
    pub fn run(&mut self, id: BlockId, live: RegSet) {
        let block = &self.body.flow().blocks[id];
        self.enter(id, live);
        self.trace.entry = self.state.regs;
        self.trace.results.clear();
        self.trace.accesses.0.clear();
        for at in block.insns() {
            let result = self.step(at);
            let written = self.body.insn(at).writes();
            written.iter().for_each(|reg| self.state.regs[reg.index()] = result);
            self.trace.results.push(result);
        }
        self.trace.exit = self.state.regs;
        for next in block.successors().filter(|&next| next > id) {
            // What enters a loop from the side may reach its head unchanged.
            let flow = self.body.flow();
            let heads = flow.loops_around(next).map(|around| flow.loops[around].blocks.start);
            let heads = heads.take_while(|&head| head > id).filter(|&head| head != next);
            heads.chain([next]).for_each(|to| self.leave(to));
        }
    }

    fn enter(&mut self, id: BlockId, live: RegSet) {
        self.state = *self.entries[id].take().unwrap_or_default();
        let changes = self.body.flow().loop_at(id).map(|own| self.changes[own]);
        if let Some(Changes { bytes, .. }) = changes {
            Rc::make_mut(&mut self.state.spills).retain(|spill| !bytes.overlaps(spill.0.clone()));
        }
        let Changes { regs: changed, carried, .. } = changes.unwrap_or_default();
        for reg in Reg::all() {
            let held = &mut self.state.regs[reg.index()];
            *held = match *held {
                _ if reg == Reg::FP => Some(self.frame),
                _ if !live.contains(reg) => None,
                Some(value) if !changed.contains(reg) => Some(value),
                before => {
                    let timing = before.map_or(Timing::default(), |id| self.values[id].timing);
                    let timing = if carried.contains(reg) { timing.carried() } else { timing };
                    Some(self.values.unknown(u64::MAX, timing))
                }
            };
        }
    }

    fn leave(&mut self, to: BlockId) {
        let Some(entry) = &mut self.entries[to] else {
            self.entries[to] = Some(Box::new(self.state.clone()));
            return;
        };
        for (held, own) in entry.regs.iter_mut().zip(self.state.regs) {
            *held = held.zip(own).map(|(a, b)| {
                let (first, second) = (self.values[a], self.values[b]);
                let timing = first.timing.max(second.timing);
                if a == b {
                    a
                } else {
                    self.values.chosen(first.possible | second.possible, timing)
                }
            });
        }
        if !Rc::ptr_eq(&entry.spills, &self.state.spills) {
            let mut own = self.state.spills.iter().peekable();
            Rc::make_mut(&mut entry.spills).retain(|spill| {
                while own.next_if(|other| other.0.start < spill.0.start).is_some() {}
                own.peek() == Some(&spill)
            });
        }
    }

    fn read(&mut self, operand: Operand) -> ValueId {
        match operand {
            Operand::Imm(imm) => self.values.number(i64::from(imm) as u64),
            Operand::Reg(reg) => *self.state.regs[reg.index()]
                .get_or_insert_with(|| self.values.unknown(u64::MAX, Timing::default())),
        }
    }

    fn step(&mut self, at: InsnId) -> Option<ValueId> {
        let facts = self.body.facts(at);
        let possible = if facts.reached { facts.possible } else { [u64::MAX; 2] };
        match *self.body.insn(at) {
            Insn::Alu { op, width, dst, src } => {
                let (a, b) = (self.read(Operand::Reg(dst)), self.read(src));
                let uses = [self.values.used(a, possible[0]), self.values.used(b, possible[1])];
                let is_address = facts.pointers != Agreed::One([false; 2]);
                Some(self.values.alu(at, op, width, uses, is_address))
            }
            Insn::Unary { op, src, .. } => {
                let a = self.read(Operand::Reg(src));
                Some(self.values.unary(at, op, self.values.used(a, possible[0])))
            }
            Insn::Set { value: Wide::Const(number), .. } => Some(self.values.number(number)),
            Insn::Set { value: Wide::MapValue(map, offset), .. } => {
                Some(self.values.global(map, offset))
            }
            Insn::Set { .. } => Some(self.values.unknown(u64::MAX, Timing::default())),
            Insn::Load { size, signed, address, .. } => Some(self.load(at, size, signed, address)),
            Insn::Store { size, address, src } => {
                let value = self.read(src);
                self.store(at, Some(value));
                self.note(at, size, address, true, Some(value));
                None
            }
            Insn::Atomic { .. }
            | Insn::CallHelper(_)
            | Insn::CallKernel(_)
            | Insn::CallLocal(_)
            | Insn::LoadPacket { .. } => {
                self.store(at, None);
                let start = Place { base: self.frame, offset: 0 };
                let stretch = Stretch { kind: Kind::Any, start, bytes: 0 };
                self.trace.accesses.0.push(Access { at, stretch, is_write: true, value: None });
                None
            }
            _ => None,
        }
    }

    fn load(&mut self, at: InsnId, size: Size, signed: bool, address: Address) -> ValueId {
        let Some(bytes) = self.body.private_bytes(at).filter(|_| !signed) else {
            let pointer = self.read(Operand::Reg(address.base));
            let value = self.values.load(at, size, signed, pointer);
            self.note(at, size, address, false, Some(value).filter(|_| !signed));
            return value;
        };
        let holds = |spill: &Range<i32>| spill.start == bytes.start && spill.end >= bytes.end;
        if let Some(&(_, value)) = self.state.spills.iter().find(|spill| holds(&spill.0)) {
            let spilled = self.values.used(value, u64::MAX);
            return self.values.unary(at, UnaryOp::ZeroExtend(size), spilled);
        }
        // A slot that has no value inside a loop is likely to be one that the loop writes.
        let value = self.values.unknown(size.truncate(u64::MAX), Timing::default().carried());
        self.store(at, Some(value));
        value
    }

    /// Notes what an instruction leaves in the bytes of the frame that it touches.
    fn store(&mut self, at: InsnId, value: Option<ValueId>) {
        let Some(bytes) = self.body.frame_bytes(at) else { return };
        let spills = Rc::make_mut(&mut self.state.spills);
        let first = spills.partition_point(|spill| spill.0.end <= bytes.start);
        let end = spills.partition_point(|spill| spill.0.start < bytes.end);
        spills.splice(
            first..end,
            self.body.private_bytes(at).filter(|bytes| bytes.len() >= 4).zip(value),
        );
    }

    fn note(
        &mut self,
        at: InsnId,
        size: Size,
        address: Address,
        is_write: bool,
        value: Option<ValueId>,
    ) {
        let pointer = self.read(Operand::Reg(address.base));
        let mut start = self.values[pointer].place.plus(address.offset.into());
        let mut is_replaceable = !self.body.program.object().big_endian;
        let heap = self.body.program.object().heap.as_ref();
        let kind = match self.body.facts(at).memory.one() {
            Some(Memory::Context(_)) => return,
            Some(Memory::Frame { .. }) if self.body.private_bytes(at).is_some() => return,
            Some(Memory::Frame { offset, size }) => {
                let private = FrameBytes::of(offset..offset + size).without(self.body.shared());
                is_replaceable &= private == FrameBytes::default();
                start = Place { base: self.frame, offset: offset.into() };
                Kind::Stack
            }
            Some(Memory::Stack) => Kind::Stack,
            Some(Memory::Packet) => Kind::Packet,
            Some(Memory::Record) => Kind::Record,
            Some(Memory::Constants) => Kind::Constants,
            Some(Memory::Value) => Kind::Shared(self.body.facts(at).map.one()),
            // An operation may take another register for its base, and in an arena that may lie
            // before the first byte, where a guard would wrap it.
            Some(Memory::Heap) if heap.is_some_and(|heap| heap.kind == HeapKind::Kflex) => {
                Kind::Heap
            }
            Some(Memory::Heap) | None => Kind::Any,
        };
        let stretch = Stretch { kind, start, bytes: size.bytes() };
        let value = value.filter(|_| is_replaceable && kind != Kind::Any);
        self.trace.accesses.0.push(Access { at, stretch, is_write, value });
    }
}

fn loop_changes(body: Body) -> IdVec<LoopId, Changes> {
    let flow = body.flow();
    let mut all: IdVec<LoopId, Changes> = vec![Changes::default(); flow.loops.len()].into();
    for block in flow.blocks.values() {
        let Some(own) = block.inside.map(|inside| &mut all[inside]) else { continue };
        for at in block.insns() {
            let insn = body.insn(at);
            own.regs = own.regs.union(insn.writes());
            if !matches!(insn, Insn::Alu { op: AluOp::Add, src: Operand::Imm(_), .. }) {
                own.carried = own.carried.union(insn.writes());
            }
            if let (Insn::Store { .. } | Insn::Atomic { .. }, Some(bytes)) =
                (insn, body.frame_bytes(at))
            {
                own.bytes.insert(bytes);
            }
        }
    }
    for (id, inner) in flow.loops.iter().rev() {
        let Changes { regs, carried, bytes } = all[id];
        let Some(outer) = inner.parent.map(|parent| &mut all[parent]) else { continue };
        outer.regs = outer.regs.union(regs);
        outer.carried = outer.carried.union(carried);
        outer.bytes = outer.bytes.union(&bytes);
    }
    all
}
