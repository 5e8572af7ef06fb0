//! Makes the [`Source`] of a function: of its instructions, the formulas that Linux puts in the place
//! of some, and the verifier's facts.

mod calls;
mod formula;
mod gate;
mod heap;
mod tail;

use kopsc_isa::{
    Address, AluOp, AtomicOp, Cond, FuncId, Insn, InsnId, Reg, Size, UnaryOp, Wide, Width,
};
use kopsc_lower::{ARM64_KERNEL_BIT, Frame, HelperCall, TailCalls, X86_KERNEL_END, field_formula};
use kopsc_platform::{Arch, Import};
use kopsc_verifier::{InsnFacts, Memory, Verified};

use super::Pair;
use super::convention::Convention;
use super::gated::Gating;
use super::memory::Kind;
use super::source::{Callee, Op, Site, Slot, Source, TEMPORARIES, Test, Value};

const COPY: UnaryOp = UnaryOp::ZeroExtend(Size::B8);
const NEVER: Op = Op::Holds(Test(Cond::Eq, Width::W64, Value::Const(0), Value::Const(0)), false);
const RESULT: Slot = Reg::R0.index();

struct Builder<'a> {
    pair: &'a Pair<'a>,
    gating: Option<&'a Gating<'a>>,
    source: Source,
    /// Empty but in the entry.
    tails: TailCalls,
    /// The steps that jump to an instruction.
    jumps: Vec<(usize, InsnId)>,
    at: InsnId,
    next_slot: Slot,
}

/// The first call that has no model, and that changes how all of a program's functions are run.
pub(super) fn unmodelled_call(program: &Verified) -> Option<(InsnId, &'static str)> {
    let reached =
        program.code().insns().iter().filter(|&(at, _)| program.facts().insns[at].reached);
    let mut calls =
        reached.filter(|(_, insn)| matches!(insn, Insn::CallHelper(_) | Insn::CallKernel(_)));
    calls.find_map(|(at, _)| match HelperCall::new(program, at) {
        HelperCall::Call { callback: Some(_), .. } => Some((at, "a callback")),
        HelperCall::Throw => Some((at, "an exception")),
        HelperCall::Cancel(_) => Some((at, "a panic or recursion")),
        _ => None,
    })
}

impl Source {
    /// The error names an instruction, and what about it has no model.
    pub fn new(
        pair: &Pair,
        gating: Option<&Gating>,
        function: FuncId,
    ) -> Result<Self, (InsnId, String)> {
        let (flow, mut builder) = (pair.program.flow(function), Builder::new(pair, function));
        (builder.gating, builder.source.frame) = (gating, Frame::new(pair.program, function));
        if function == FuncId::ENTRY {
            builder.tails = TailCalls::new(pair.program);
            builder.source.has_requests = !builder.tails.sites.is_empty();
        }
        builder.allow_may_goto(function);
        builder.start_with_state();
        for block in flow.blocks.values() {
            for at in block.insns() {
                (builder.at, builder.next_slot) = (at, TEMPORARIES);
                builder.source.starts.insert(at, builder.source.ops.len());
                builder.instruction().map_err(|what| (at, what))?;
            }
            let is_open = !matches!(builder.source.ops.last(), Some(Op::Jump(_) | Op::Exit));
            if block.next.is_some() && is_open {
                builder.jump(Op::Jump(0), block.last.next());
            } else if is_open {
                builder.push(Op::Exit);
            }
        }
        for (step, target) in std::mem::take(&mut builder.jumps) {
            builder.aim(step, builder.source.starts[&target]);
        }
        Ok(builder.source)
    }
}

impl<'a> Builder<'a> {
    fn new(pair: &'a Pair<'a>, function: FuncId) -> Self {
        let (ops, origins, starts, rounds, has_requests, frame) = Default::default();
        let source =
            Source { ops, origins, starts, rounds, has_requests, slots: TEMPORARIES, frame };
        let (at, (gating, tails, jumps)) =
            (pair.program.code().functions()[function].start, Default::default());
        Self { pair, gating, source, tails, jumps, at, next_slot: TEMPORARIES }
    }

    fn convention(&self) -> Convention {
        Convention(self.pair.native.arch)
    }

    /// An argument of C, as it was at the start.
    fn argument(&self, place: usize) -> Value {
        Value::First(self.convention().argument(place, true))
    }

    fn binary(&mut self, op: AluOp, a: Value, b: Value) -> Value {
        self.compute(|dst| Op::Alu(dst, op, Width::W64, a, b))
    }

    fn push(&mut self, op: Op) -> usize {
        self.source.origins.push(self.at);
        self.source.ops.push(op);
        self.source.ops.len() - 1
    }

    fn jump(&mut self, op: Op, target: InsnId) {
        let step = self.push(op);
        self.jumps.push((step, target));
    }

    fn aim(&mut self, step: usize, to: usize) {
        if let Op::Branch(_, target) | Op::Jump(target) = &mut self.source.ops[step] {
            *target = to;
        }
    }

    fn facts(&self) -> InsnFacts {
        self.pair.program.facts().insns[self.at]
    }

    fn operand_facts(&mut self, operands: [Option<Reg>; 2]) {
        for (reg, possible) in operands.into_iter().zip(self.facts().possible) {
            if let Some(reg) = reg.filter(|_| possible != u64::MAX) {
                self.push(Op::Within(reg.into(), possible));
            }
        }
    }

    fn instruction(&mut self) -> Result<(), String> {
        let (program, facts) = (self.pair.program, self.facts());
        let insn = program.code()[self.at];
        if insn == Insn::Filler {
            return Ok(());
        }
        if !facts.reached {
            self.push(NEVER);
            return Ok(());
        }
        let field =
            field_formula(program, self.at, self.pair.layouts).map_err(|it| it.to_string())?;
        let op = match (insn, field) {
            (Insn::Load { dst, address, .. }, Some(formula)) => {
                let value = self.formula(&formula, &[address.base.into()], Kind::Context);
                Op::Unary(dst.index(), COPY, value)
            }
            (Insn::Store { address, src, .. }, Some(formula)) => {
                self.formula(&formula, &[address.base.into(), src.into()], Kind::Context);
                return Ok(());
            }
            (Insn::Alu { op, width, dst, src }, _) => {
                self.operand_facts([Some(dst), src.reg()]);
                self.divisor_facts(op, width, src.into());
                Op::Alu(dst.index(), op, width, dst.into(), src.into())
            }
            (Insn::Unary { op, dst, src }, _) => {
                self.operand_facts([Some(src), None]);
                Op::Unary(dst.index(), op, src.into())
            }
            (Insn::Set { dst, value: Wide::Replaced(map, key) }, _) => {
                let formula = kopsc_lower::replaced(program.object(), map, key, self.pair.layouts);
                let value = self.formula(&formula.map_err(|it| it.to_string())?, &[], Kind::Any);
                Op::Unary(dst.index(), COPY, value)
            }
            (Insn::Set { dst, value }, _) => self.wide(dst.index(), value),
            (Insn::Load { size, signed, dst, address }, _) => {
                let (slot, site) = (dst.index(), self.site(address));
                let load = match facts.may_fault {
                    true => Op::Unary(slot, COPY, self.probe(size, address)),
                    false => Op::Load(slot, size, site),
                };
                self.push(load);
                let extension = if signed { UnaryOp::SignExtend(size, Width::W64) } else { COPY };
                Op::Unary(dst.index(), extension, dst.into())
            }
            (Insn::Store { size, address, src }, _) => {
                Op::Store(size, self.site(address), src.into())
            }
            (Insn::Jump { target }, _) => {
                self.jump(Op::Jump(0), target);
                return Ok(());
            }
            (Insn::Branch { cond, width, lhs, rhs, target }, _) => {
                self.operand_facts([Some(lhs), rhs.reg()]);
                self.branch(Test(cond, width, lhs.into(), rhs.into()), target);
                return Ok(());
            }
            (Insn::CallHelper(_) | Insn::CallKernel(_), _) => Op::Unary(RESULT, COPY, self.call()?),
            (Insn::CallLocal(callee), _) => self.call_local(callee, &Reg::ARGS.map(Value::from)),
            (Insn::Exit, _) => {
                self.narrow_verdict();
                Op::Exit
            }
            (Insn::Atomic { op, width, address, src }, _) => {
                self.atomic(op, width.size(), address, src);
                return Ok(());
            }
            (Insn::MayGoto { target }, _) => {
                self.may_goto(target);
                return Ok(());
            }
            (Insn::LoadPacket { size, index, offset }, _) => {
                return self.load_packet(size, index, offset);
            }
            (Insn::Filler | Insn::Unmodelled(_), _) => return Err(format!("`{insn}`")),
        };
        self.push(op);
        Ok(())
    }

    fn branch(&mut self, test: Test, target: InsnId) {
        let InsnFacts { jumps, falls, .. } = self.facts();
        if jumps && falls {
            return self.jump(Op::Branch(test, 0), target);
        }
        self.push(Op::Holds(test, jumps));
        self.jump(Op::Jump(0), if jumps { target } else { self.at.next() });
    }

    fn divisor_facts(&mut self, op: AluOp, width: Width, divisor: Value) {
        let (facts, is_signed) = (self.facts(), matches!(op, AluOp::SDiv | AluOp::SMod));
        let is = |value| Test(Cond::Eq, width, divisor, Value::Const(value));
        let varies = matches!(divisor, Value::Slot(_));
        if varies
            && (is_signed || matches!(op, AluOp::Div | AluOp::Mod))
            && !facts.may_divide_by_zero
        {
            self.push(Op::Holds(is(0), false));
        }
        if varies && is_signed && !facts.may_divide_by_minus_one {
            self.push(Op::Holds(is(u64::MAX), false));
        }
    }

    fn wide(&self, dst: Slot, value: Wide) -> Op {
        let (base, offset) = match value {
            Wide::Const(value) => return Op::Unary(dst, COPY, Value::Const(value)),
            Wide::Map(map) => (Value::Cell(Import::Map(map)), 0),
            Wide::Extern(id) => (Value::Cell(Import::Symbol(id)), 0),
            Wide::MapValue(map, offset) => match self.pair.program.object().maps[map].constants() {
                Some(_) => (Value::Frozen(map), offset),
                None => (Value::Cell(Import::Storage(map)), offset),
            },
            // Each call knows its callback, so any number but 0 would do.
            Wide::Function(_) => return Op::Unary(dst, COPY, Value::Const(u64::MAX)),
            Wide::Replaced(..) => unreachable!("it has a formula"),
        };
        Op::Alu(dst, AluOp::Add, Width::W64, base, Value::Const(offset.into()))
    }

    fn in_frame(&self, offset: i32) -> Site {
        match self.source.frame.is_shared(offset) {
            true => Site::Memory(Reg::FP.into(), offset, Kind::Stack),
            false => Site::Private(offset),
        }
    }

    fn site(&mut self, address: Address) -> Site {
        let facts = self.facts();
        let kind = match facts.memory.one() {
            Some(Memory::Frame { offset, .. }) => return self.in_frame(offset),
            Some(Memory::Stack) => Kind::Stack,
            Some(Memory::Context(_)) => Kind::Context,
            Some(Memory::Packet) => Kind::Packet,
            Some(Memory::Value) => facts.map.one().map_or(Kind::Any, Kind::Value),
            Some(Memory::Constants) => Kind::Constants,
            Some(Memory::Record) => Kind::Record,
            Some(Memory::Heap) => return self.in_heap(address),
            None => Kind::Any,
        };
        Site::Memory(address.base.into(), address.offset.into(), kind)
    }

    /// As in the kernel's own JIT, only an address of the kernel is tried.
    fn probe(&mut self, size: Size, Address { base, offset }: Address) -> Value {
        let (cond, bound) = match self.pair.native.arch {
            Arch::X86_64 => (Cond::SLt, i64::from(X86_KERNEL_END) as u64),
            Arch::Aarch64 => (Cond::Set, 1 << ARM64_KERNEL_BIT),
        };
        self.either(Test(cond, Width::W64, base.into(), Value::Const(bound)), |this, is_tried| {
            match is_tried {
                true => this.compute(|dst| Op::Probe(dst, size, base.into(), offset.into())),
                false => Value::Const(0),
            }
        })
    }

    fn atomic(&mut self, op: AtomicOp, size: Size, at: Address, src: Reg) {
        let expected = (op == AtomicOp::CompareExchange).then_some(Reg::R0.into());
        let arguments =
            |first| [first, src.into()].into_iter().chain(expected).enumerate().collect();
        let old = match self.site(at) {
            Site::Memory(base, offset, _) => {
                let offset = Value::Const(i64::from(offset) as u64);
                let address = self.binary(AluOp::Add, base, offset);
                self.compute(|dst| Op::Call(dst, Callee::Atomic(op, size), arguments(address)))
            }
            site @ Site::Private(_) => {
                let (old, callee) = (
                    self.compute(|dst| Op::Load(dst, size, site)),
                    Callee::PrivateAtomic(op, size),
                );
                let new = self.compute(|dst| Op::Call(dst, callee, arguments(old)));
                self.push(Op::Store(size, site, new));
                old
            }
        };
        if let Some(reg) = op.result(src) {
            self.set(reg.index(), old);
        }
    }

    fn set(&mut self, dst: Slot, value: Value) {
        self.push(Op::Unary(dst, COPY, value));
    }

    /// A branch on 64 bits, whose target is left to [`land`](Self::land).
    fn leave_if(&mut self, cond: Cond, a: Value, b: Value) -> usize {
        self.push(Op::Branch(Test(cond, Width::W64, a, b), 0))
    }

    /// Makes these steps lead to the next one.
    fn land(&mut self, steps: impl IntoIterator<Item = usize>) {
        steps.into_iter().for_each(|step| self.aim(step, self.source.ops.len()));
    }

    fn slot(&mut self) -> Slot {
        self.next_slot += 1;
        self.source.slots = self.source.slots.max(self.next_slot);
        self.next_slot - 1
    }

    fn compute(&mut self, op: impl FnOnce(Slot) -> Op) -> Value {
        let dst = self.slot();
        self.push(op(dst));
        Value::Slot(dst)
    }

    /// `arm` makes the steps for each outcome.
    fn either(&mut self, test: Test, mut arm: impl FnMut(&mut Self, bool) -> Value) -> Value {
        let (dst, branch) = (self.slot(), self.push(Op::Branch(test, 0)));
        let otherwise = arm(self, false);
        self.push(Op::Unary(dst, COPY, otherwise));
        let skip = self.push(Op::Jump(0));
        self.aim(branch, skip + 1);
        let then = arm(self, true);
        let last = self.push(Op::Unary(dst, COPY, then));
        self.aim(skip, last + 1);
        Value::Slot(dst)
    }
}
