//! Makes the [`Source`] of a function: of its instructions, the formulas that Linux puts in the place
//! of some, and the verifier's facts.

use foldhash::HashMap;
use kopsc_isa::{
    Address, AluOp, AtomicOp, Cond, FuncId, Insn, InsnId, MapId, Reg, Size, UnaryOp, Wide, Width,
};
use kopsc_lower::{ARM64_KERNEL_BIT, Frame, HelperCall, X86_KERNEL_END, field_formula, rewrite};
use kopsc_platform::{Arch, Export, Formula, Import, Storage, Var};
use kopsc_verifier::{InsnFacts, Memory, Verified};

use super::Pair;
use super::memory::Kind;
use super::source::{Callee, Op, Site, Slot, Source, Test, Value};

const COPY: UnaryOp = UnaryOp::ZeroExtend(Size::B8);
const NEVER: Op = Op::Holds(Test(Cond::Eq, Width::W64, Value::Const(0), Value::Const(0)), false);
const RESULT: Slot = Reg::R0.index();

struct Builder<'a> {
    pair: &'a Pair<'a>,
    source: Source,
    /// The steps that jump to an instruction.
    jumps: Vec<(usize, InsnId)>,
    at: InsnId,
    next_slot: Slot,
}

/// The first call for which all of a program's code is put behind a gate.
pub(super) fn gate(program: &Verified) -> Option<(InsnId, &'static str)> {
    let reached =
        program.code().insns().iter().filter(|&(at, _)| program.facts().insns[at].reached);
    let mut calls =
        reached.filter(|(_, insn)| matches!(insn, Insn::CallHelper(_) | Insn::CallKernel(_)));
    calls.find_map(|(at, _)| match HelperCall::new(program, at) {
        HelperCall::Call { callback: Some(_), .. } => Some((at, "a callback")),
        HelperCall::Throw => Some((at, "an exception")),
        _ => None,
    })
}

impl Source {
    /// The error names an instruction, and what about it has no model.
    pub fn new(pair: &Pair, function: FuncId) -> Result<Self, (InsnId, String)> {
        let (flow, frame) = (pair.program.flow(function), Frame::new(pair.program, function));
        let (ops, origins, starts) = Default::default();
        let source = Self { ops, origins, starts, slots: Reg::COUNT, frame };
        let mut builder = Builder { pair, source, jumps: Vec::new(), at: InsnId(0), next_slot: 0 };
        for block in flow.blocks.values() {
            for at in block.insns() {
                (builder.at, builder.next_slot) = (at, Reg::COUNT);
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

impl Builder<'_> {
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
            (Insn::Set { dst, value }, _) => self.wide(dst.index(), value)?,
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
            (Insn::CallLocal(callee), _) => {
                let live = program.live_registers(callee, kopsc_isa::Flow::ENTRY);
                let read = Reg::ARGS.into_iter().enumerate().filter(|it| live.contains(it.1));
                let arguments = read.map(|(place, reg)| (place, reg.into())).collect();
                Op::Call(RESULT, Callee::Function(callee), arguments)
            }
            (Insn::Exit, _) => Op::Exit,
            (Insn::Atomic { op, width, address, src }, _) => {
                self.atomic(op, width, address, src)?
            }
            (Insn::MayGoto { .. }, _) => return Err("`may_goto`".into()),
            (Insn::LoadPacket { .. }, _) => return Err("a legacy packet load".into()),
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

    fn wide(&self, dst: Slot, value: Wide) -> Result<Op, String> {
        let (base, offset) = match value {
            Wide::Const(value) => return Ok(Op::Unary(dst, COPY, Value::Const(value))),
            Wide::Map(map) => (Value::Cell(Import::Map(map)), 0),
            Wide::Extern(id) => (Value::Cell(Import::Symbol(id)), 0),
            Wide::MapValue(map, offset) => match self.pair.program.object().maps[map].constants() {
                Some(_) => (Value::Frozen(map), offset),
                None => (Value::Cell(Import::Storage(map)), offset),
            },
            Wide::Function(_) => return Err("a callback".into()),
        };
        Ok(Op::Alu(dst, AluOp::Add, Width::W64, base, Value::Const(offset.into())))
    }

    fn site(&self, address: Address) -> Site {
        let facts = self.facts();
        let kind = match facts.memory.one() {
            Some(Memory::Frame { offset, .. }) if self.source.frame.is_shared(offset) => {
                return Site::Memory(Reg::FP.into(), offset, Kind::Stack);
            }
            Some(Memory::Frame { offset, .. }) => return Site::Private(offset),
            Some(Memory::Stack) => Kind::Stack,
            Some(Memory::Context(_)) => Kind::Context,
            Some(Memory::Packet) => Kind::Packet,
            Some(Memory::Value) => facts.map.one().map_or(Kind::Any, Kind::Value),
            Some(Memory::Constants) => Kind::Constants,
            Some(Memory::Record) => Kind::Record,
            Some(Memory::Heap) | None => Kind::Any,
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

    fn atomic(&mut self, op: AtomicOp, width: Width, at: Address, src: Reg) -> Result<Op, String> {
        let (op, fetch) = match op {
            AtomicOp::Modify { op, fetch } if !fetch || op == AluOp::Add => (op, fetch),
            AtomicOp::Modify { .. } => return Err("atomic logic that gives a result".into()),
            _ => return Err("an atomic exchange".into()),
        };
        let Site::Memory(base, offset, _) = self.site(at) else {
            return Err("an atomic operation on the stack".into());
        };
        let offset = Value::Const(i64::from(offset) as u64);
        let address = self.compute(|dst| Op::Alu(dst, AluOp::Add, Width::W64, base, offset));
        let dst = if fetch { src.index() } else { self.slot() };
        Ok(Op::Call(
            dst,
            Callee::Atomic(op, width.size(), fetch),
            vec![(0, address), (1, src.into())],
        ))
    }

    fn call(&mut self) -> Result<Value, String> {
        let Pair { program, index, layouts, .. } = *self.pair;
        let row = match HelperCall::new(program, self.at) {
            HelperCall::ArrayLookup { map, storage } => return Ok(self.lookup(map, storage)),
            HelperCall::Call { row, callback: None } => row,
            HelperCall::Call { .. } | HelperCall::Loop(_) => return Err("a callback".into()),
            HelperCall::Tail => return Err("a tail call".into()),
            HelperCall::Throw => return Err("an exception".into()),
            _ => return Err("a service of the heap".into()),
        };
        let formula = rewrite::call(program, index, self.at, row, layouts);
        let inputs = Reg::ARGS.map(|reg| self.compute(|dst| Op::Unary(dst, COPY, reg.into())));
        Ok(self.formula(&formula.map_err(|missing| missing.to_string())?, &inputs, Kind::Any))
    }

    /// The address of an array's value is never 0.
    fn lookup(&mut self, map: MapId, storage: Storage) -> Value {
        let def = &self.pair.program.object().maps[map].def;
        let site = self.site(Address { base: Reg::ARGS[1], offset: 0 });
        let key = self.compute(|dst| Op::Load(dst, Size::B4, site));
        let stride = if storage == Storage::Flat { def.stride() as i64 } else { 8 };
        let offset = Formula::argument(0).alu(AluOp::Mul, stride);
        let mut address = Formula::Cell(Import::Storage(map)).alu(AluOp::Add, offset);
        if storage == Storage::PerCpu {
            address = Formula::ThisCpu(address.load(Size::B8, 0).into());
        }
        let is_present = Test(Cond::Lt, Width::W64, key, Value::Const(def.max_entries.into()));
        self.either(is_present, |this, is_present| {
            if !is_present {
                return Value::Const(0);
            }
            let address = this.formula(&address, &[key], Kind::Any);
            this.push(Op::Holds(Test(Cond::Eq, Width::W64, address, Value::Const(0)), false));
            address
        })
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

    fn formula(&mut self, formula: &Formula, inputs: &[Value], kind: Kind) -> Value {
        self.part(formula, &(0..).map(Var).zip(inputs.iter().copied()).collect(), kind)
    }

    fn part(&mut self, formula: &Formula, vars: &HashMap<Var, Value>, kind: Kind) -> Value {
        let count = match formula {
            Formula::If(..) => 2,
            Formula::Let(..) => 1,
            _ => usize::MAX,
        };
        let operands = formula.operands().into_iter().take(count);
        let values = Vec::from_iter(operands.map(|operand| self.part(operand, vars, kind)));
        let wide = |op, b| move |dst, a| Op::Alu(dst, op, Width::W64, a, b);
        match *formula {
            Formula::Const(number) => Value::Const(number as u64),
            Formula::Var(var) => vars.get(&var).copied().unwrap_or(Value::Const(0)),
            Formula::Cell(import) => Value::Cell(import),
            Formula::Load(size, _, offset) => {
                self.compute(|dst| Op::Load(dst, size, Site::Memory(values[0], offset, kind)))
            }
            Formula::Store(size, _, offset, _) => {
                self.push(Op::Store(size, Site::Memory(values[0], offset, kind), values[1]));
                Value::Const(0)
            }
            Formula::Alu(op, ..) => self.compute(|dst| wide(op, values[1])(dst, values[0])),
            Formula::Unary(op, _) => self.compute(|dst| Op::Unary(dst, op, values[0])),
            Formula::ThisCpu(_) => {
                let offset = Value::Cell(Import::Export(Export::ThisCpuOffset));
                self.compute(|dst| wide(AluOp::Add, offset)(dst, values[0]))
            }
            Formula::If(cond, ref parts) => {
                let test = Test(cond, Width::W64, values[0], values[1]);
                self.either(test, |this, holds| {
                    this.part(&parts[3 - usize::from(holds)], vars, kind)
                })
            }
            Formula::Let(var, _, ref body) => {
                let mut inner = vars.clone();
                inner.insert(var, values[0]);
                self.part(body, &inner, kind)
            }
            Formula::Call(import, _) => {
                let arguments = values.into_iter().enumerate().collect();
                self.compute(|dst| Op::Call(dst, Callee::Import(import), arguments))
            }
        }
    }
}
