//! What a gate and the poll must do, and the slots of the run's record.

use kopsc_isa::{Cond, FuncId, Reg, Size, UnaryOp};
use kopsc_platform::Import;
use kopsc_platform::cancel::{Release, Service, run};
use kopsc_sfi::{Confined, SlotOp};

use super::calls::number;
use super::{Builder, COPY, RESULT};
use crate::equal::Pair;
use crate::equal::memory::Kind;
use crate::equal::source::{Callee, Op, Site, Source, Value};

impl Source {
    /// The body gets all three arguments that a stub may give. A cancelled run ends as that of a
    /// stopped program does.
    pub fn of_gate(pair: &Pair, plan: &Confined) -> Self {
        let mut builder = Builder::new(pair, FuncId::ENTRY);
        let control = Site::Memory(Value::Cell(Import::Control(pair.index)), 0, Kind::Any);
        let countdown = builder.compute(|dst| Op::Load(dst, Size::B8, control));
        let is_stopped = builder.leave_if(Cond::SLt, countdown, number(0));
        let arguments = (0..3).map(|place| builder.argument(place)).chain([countdown]);
        let body = Callee::Body(builder.source.ops.len() + 2);
        builder.push(Op::Call(RESULT, body, arguments.enumerate().collect()));
        builder.push(Op::Exit);
        builder.unwind(plan);
        builder.land([is_stopped]);
        let verdict = Value::Const((pair.program.cancelled_verdict() as u32).into());
        builder.push(match plan.on_cancel() {
            Some(_) => Op::Call(RESULT, Callee::Verdict, vec![(0, verdict)]),
            None => Op::Unary(RESULT, COPY, verdict),
        });
        builder.push(Op::Exit);
        builder.source
    }

    pub fn of_poll(pair: &Pair) -> Self {
        let mut builder = Builder::new(pair, FuncId::ENTRY);
        let countdown = builder.service(Service::Poll, &[builder.record()]);
        builder.push(Op::Store(Size::B8, builder.in_record(run::COUNTDOWN), countdown));
        let cancels = builder.leave_if(Cond::SLt, countdown, number(0));
        builder.push(Op::Exit);
        builder.land([cancels]);
        builder.push(Op::Call(RESULT, Callee::Unwind, Vec::new()));
        builder.push(Op::Exit);
        builder.source
    }

    pub fn of_verdict(pair: &Pair, function: FuncId) -> Self {
        let mut builder = Builder::new(pair, FuncId::ENTRY);
        let call = builder.call_local(function, &[builder.argument(0)]);
        builder.push(call);
        builder.push(Op::Unary(RESULT, UnaryOp::ZeroExtend(Size::B4), Reg::R0.into()));
        builder.push(Op::Exit);
        builder.source
    }
}

impl Builder<'_> {
    /// Releases what each slot holds, and reports the first point. No host reads the record then.
    fn unwind(&mut self, plan: &Confined) {
        let word = |this: &mut Self, offset: u32| {
            this.compute(|dst| Op::Load(dst, Size::B8, Site::Private(offset as i32)))
        };
        let (point, first) = (Value::Slot(RESULT), word(self, run::POINT));
        let is_set = self.leave_if(Cond::Ne, first, number(0));
        self.push(Op::Store(Size::B8, Site::Private(run::POINT as i32), point));
        self.land([is_set]);
        let helpers_of = self.pair.program.object().first_like(self.pair.program.program());
        let mut offset = run::SLOTS;
        for slot in plan.slots.layout() {
            let held = word(self, offset);
            let is_empty = self.leave_if(Cond::Eq, held, number(0));
            let (callee, second) = match slot.import(helpers_of) {
                Some(import) => (Callee::Import(import), number(0)),
                None => (Callee::Pay, word(self, offset + 8)),
            };
            self.compute(|dst| Op::Call(dst, callee, vec![(0, held), (1, second)]));
            self.land([is_empty]);
            offset += slot.bytes();
        }
        let first = word(self, run::POINT);
        self.service(Service::Cancelled, &[first]);
    }

    fn record(&self) -> Value {
        Value::First(self.convention().record())
    }

    pub fn in_record(&self, offset: u32) -> Site {
        Site::Memory(self.record(), offset as i32, Kind::Run)
    }

    /// `arguments` come after the program's control.
    pub fn service(&mut self, service: Service, arguments: &[Value]) -> Value {
        let control = Value::Cell(Import::Control(self.pair.index));
        let arguments = [control].iter().chain(arguments).copied().enumerate().collect();
        self.compute(|dst| Op::Call(dst, Callee::Import(Import::Service(service)), arguments))
    }

    pub fn slots(&self) -> Option<SlotOp> {
        self.gating?.plan.slots.of(self.at)
    }

    /// Makes a call, with what it does to the slots. What a helper gives has a slot once it is there,
    /// and all else before the call.
    pub fn keeping_slots(&mut self, call: impl FnOnce(&mut Self) -> Value) -> Value {
        let Some(slots) = self.slots() else { return call(self) };
        let held = match slots.kind {
            Release::Section(_) => number(1),
            Release::Lock => Reg::ARGS[0].into(),
            _ if !slots.takes => Reg::ARGS[0].into(),
            _ => {
                let result = call(self);
                self.replace_slot(&slots, number(0), result);
                return result;
            }
        };
        let (old, new) = if slots.takes { (number(0), held) } else { (held, number(0)) };
        self.replace_slot(&slots, old, new);
        call(self)
    }

    fn replace_slot(&mut self, slots: &SlotOp, old: Value, new: Value) {
        self.with_slot(slots, old, |this, slot| {
            this.push(Op::Store(Size::B8, this.in_record(slot), new));
        });
    }

    /// `then` makes the steps for the first slot that holds a value, or else for the last.
    pub fn with_slot(&mut self, slots: &SlotOp, wanted: Value, then: impl Fn(&mut Self, u32)) {
        let Some((&last, others)) = slots.offsets.split_last() else { return };
        let mut ends = Vec::new();
        for &slot in others {
            let held = self.load_slot(slot);
            let differs = self.leave_if(Cond::Ne, held, wanted);
            then(self, slot);
            ends.push(self.push(Op::Jump(0)));
            self.land([differs]);
        }
        then(self, last);
        self.land(ends);
    }

    pub fn load_slot(&mut self, offset: u32) -> Value {
        let site = self.in_record(offset);
        self.compute(|dst| Op::Load(dst, Size::B8, site))
    }
}
