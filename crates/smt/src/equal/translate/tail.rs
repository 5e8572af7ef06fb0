//! Tail calls, as [requests to the stub](kopsc_platform::stub).
//!
//! Here the registers and the private bytes just stay as they are while the stub runs, so the machine
//! must be shown to save all that it needs of them. Only for the shared bytes is the back ends' plan
//! believed: one that it leaves out is written before it is read again.

use kopsc_isa::{AluOp, Cond, FuncId, Reg, Size, UnaryOp};
use kopsc_lower::{Saved, TailSite};
use kopsc_platform::Import;
use kopsc_platform::stub::{Entering, TailCall};

use super::{Builder, RESULT};
use crate::equal::memory::Kind;
use crate::equal::source::{Callee, Op, STATE, Site, Value};

const ZERO: Value = Value::Const(0);

impl Builder<'_> {
    /// The branch stands for the one by which the machine code tells a start from a return.
    pub fn start_with_state(&mut self) {
        if self.source.has_requests {
            self.set(STATE, self.argument(1));
            let never = self.leave_if(Cond::Ne, ZERO, ZERO);
            self.land([never]);
        }
    }

    /// A verdict must not look like a request.
    pub fn narrow_verdict(&mut self) {
        if self.source.has_requests {
            self.push(Op::Unary(RESULT, UnaryOp::ZeroExtend(Size::B4), Reg::R0.into()));
        }
    }

    /// It leaves `r0`, which the program may not read after it.
    pub fn tail_call(&mut self) -> Value {
        let Some((_, site)) = self.tails.at(self.at) else { return Reg::R0.into() };
        let (site, [_, map, key, ..]) = (site.clone(), Reg::ARGS.map(Value::from));
        let key = self.compute(|dst| Op::Unary(dst, UnaryOp::ZeroExtend(Size::B4), key));
        let mut failures = Vec::new();
        for &(call, number) in &site.choices {
            let own = Value::Cell(Import::Map(call.map));
            let other = site.has_many_maps.then(|| self.leave_if(Cond::Ne, map, own));
            let key = call.index.map_or(key, |index| Value::Const(index.into()));
            self.leave_unless_filled(call, key, &mut failures);
            if self.tails.may_run_out {
                failures.push(self.leave_if(Cond::Eq, Value::Slot(STATE), ZERO));
            }
            let number = Value::Const(u64::from(number) << 32);
            let request = self.binary(AluOp::Or, key, number);
            self.request(&site, request);
            failures.push(self.push(Op::Jump(0)));
            self.land(other);
        }
        self.land(failures);
        Reg::R0.into()
    }

    fn leave_unless_filled(&mut self, call: TailCall, key: Value, failures: &mut Vec<usize>) {
        let count = self.pair.program.object().maps[call.map].def.max_entries;
        if call.index.is_none_or(|index| index >= count) {
            failures.push(self.leave_if(Cond::Ge, key, Value::Const(count.into())));
        }
        let slots = Value::Cell(Import::Storage(call.map));
        let offset = self.binary(AluOp::Mul, key, Value::Const(8));
        let slot = self.binary(AluOp::Add, slots, offset);
        let target = self.compute(|dst| Op::Load(dst, Size::B8, Site::Memory(slot, 0, Kind::Any)));
        failures.push(self.leave_if(Cond::Eq, target, ZERO));
    }

    fn request(&mut self, site: &TailSite, request: Value) {
        let mut kept = Vec::new();
        for &(saved, _) in &site.saved {
            if let Saved::Bytes(start, size) = saved
                && let shared @ Site::Memory(..) = self.in_frame(start)
            {
                kept.push(Op::Store(size, shared, self.compute(|dst| Op::Load(dst, size, shared))));
            }
        }
        let (call, entering) = (self.push(Op::Exit), self.slot());
        self.allow_may_goto(FuncId::ENTRY);
        self.set(STATE, self.argument(1));
        if self.tails.may_run_out {
            let finish = Value::Const(Entering::Finish as u64);
            let goes_on = self.leave_if(Cond::Ne, Value::Slot(entering), finish);
            self.set(STATE, ZERO);
            self.land([goes_on]);
        }
        kept.into_iter().for_each(|store| _ = self.push(store));
        let stub = Callee::Stub(self.source.ops.len());
        self.source.ops[call] = Op::Call(entering, stub, vec![(0, request)]);
    }
}
