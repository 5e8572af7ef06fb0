//! Calls, and the loops that the kernel would count.

use kopsc_isa::{
    Address, AluOp, Cond, Flow, FuncId, Insn, InsnId, MapId, Reg, Size, UnaryOp, Width,
};
use kopsc_lower::{BAD_LOOP_FLAGS, HelperCall, MAX_LOOPS, TOO_MANY_LOOPS, rewrite};
use kopsc_platform::{Formula, Import, Storage};

use super::{Builder, COPY, NEVER, RESULT};
use crate::equal::Pair;
use crate::equal::memory::Kind;
use crate::equal::source::{Callee, MAY_GOTO, Op, Test, Value};

pub(super) fn number(value: i32) -> Value {
    Value::Const(i64::from(value) as u64)
}

impl Builder<'_> {
    pub fn call(&mut self) -> Result<Value, String> {
        let Pair { program, index, layouts, .. } = *self.pair;
        let row = match HelperCall::new(program, self.at) {
            HelperCall::ArrayLookup { map, storage } => return Ok(self.lookup(map, storage)),
            HelperCall::Call { row, callback: None } => row,
            HelperCall::Call { .. } => return Err("a callback".into()),
            HelperCall::Loop(callback) => return Ok(self.repeat(callback)),
            HelperCall::Tail => return Ok(self.tail_call()),
            HelperCall::Throw => return Err("an exception".into()),
            HelperCall::Cancel(_) => return Err("a panic or recursion".into()),
            HelperCall::Service { service, arguments } => {
                return Ok(self.service(service, &Reg::ARGS.map(Value::from)[1..arguments]));
            }
            HelperCall::Claim => return Ok(self.claim()),
            HelperCall::Settle => return Ok(self.settle()),
            HelperCall::Relax => return Ok(Reg::R0.into()),
        };
        let formula = rewrite::call(program, index, self.at, row, layouts);
        let formula = formula.map_err(|missing| missing.to_string())?;
        self.lend_buffers()?;
        Ok(self.keeping_slots(|this| {
            let inputs = Reg::ARGS.map(|reg| this.compute(|dst| Op::Unary(dst, COPY, reg.into())));
            this.formula(&formula, &inputs, Kind::Any)
        }))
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

    pub fn call_local(&mut self, callee: FuncId, arguments: &[Value]) -> Op {
        let live = self.pair.program.live_registers(callee, Flow::ENTRY);
        let read =
            arguments.iter().copied().enumerate().filter(|it| live.contains(Reg::ARGS[it.0]));
        Op::Call(RESULT, Callee::Function(callee), read.collect())
    }

    /// If the packet has no such bytes, the function returns 0.
    pub fn load_packet(
        &mut self,
        size: Size,
        index: Option<Reg>,
        offset: i32,
    ) -> Result<(), String> {
        let formula = rewrite::load_packet(size, self.pair.layouts).map_err(|it| it.to_string())?;
        let index = index.map_or(number(0), Value::from);
        let place = self.binary(AluOp::Add, index, number(offset));
        let loaded = self.formula(&formula, &[Reg::R6.into(), place], Kind::Any);
        let found = self.leave_if(Cond::SGe, loaded, number(0));
        self.set(RESULT, number(0));
        self.push(Op::Exit);
        self.land([found]);
        self.set(RESULT, loaded);
        Ok(())
    }

    pub fn allow_may_goto(&mut self, function: FuncId) {
        let code = self.pair.program.code();
        if code.functions()[function].insns().any(|at| matches!(code[at], Insn::MayGoto { .. })) {
            self.set(MAY_GOTO, number(MAX_LOOPS));
        }
    }

    pub fn may_goto(&mut self, target: InsnId) {
        let left = Value::Slot(MAY_GOTO);
        self.push(Op::Alu(MAY_GOTO, AluOp::Sub, Width::W64, left, number(1)));
        self.jump(Op::Branch(Test(Cond::SLt, Width::W64, left, number(0)), 0), target);
    }

    /// `bpf_loop`, which gives the number of rounds that it made. The verifier has shown that one
    /// without a callback makes none.
    fn repeat(&mut self, callback: Option<FuncId>) -> Value {
        let [count, _, data, flags, _] = Reg::ARGS.map(Value::from);
        let count = self.compute(|dst| Op::Unary(dst, UnaryOp::ZeroExtend(Size::B4), count));
        let (data, slot) = (self.compute(|dst| Op::Unary(dst, COPY, data)), self.slot());
        let refusals = [
            (Cond::Ne, flags, 0, BAD_LOOP_FLAGS),
            (Cond::Gt, count, MAX_LOOPS, TOO_MANY_LOOPS),
            (Cond::Eq, count, 0, 0),
        ];
        let mut exits = Vec::from(refusals.map(|(cond, value, limit, result)| {
            self.set(slot, number(result));
            self.leave_if(cond, value, number(limit))
        }));
        let (made, round) = (Value::Slot(slot), self.source.ops.len());
        if let Some(callback) = callback {
            self.source.rounds.insert(self.at, round);
            let call = self.call_local(callback, &[made, data]);
            self.push(call);
            self.push(Op::Alu(slot, AluOp::Add, Width::W64, made, number(1)));
            exits.push(self.leave_if(Cond::Ne, Reg::R0.into(), number(0)));
            self.push(Op::Branch(Test(Cond::Lt, Width::W64, made, count), round));
        } else {
            self.push(NEVER);
        }
        self.land(exits);
        made
    }
}
